package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func expectFrame(ref int64, stream string, expect int64) protocol.Frame {
	frame := publishFrame(ref, stream, "1")
	frame.Expect = &expect
	return frame
}

func finalFrame(stream, data string) protocol.Frame {
	return protocol.Frame{Type: protocol.TypePublish, Stream: stream, Data: json.RawMessage(data), Final: true}
}

func wantNewest(t *testing.T, what string, code protocol.Code, newest *int64, want int64) {
	t.Helper()
	if code != protocol.CodeConflict || newest == nil {
		t.Errorf("%s got the code %q, and newest is given: %t; want a conflict with %d", what, code, newest != nil, want)
	} else if *newest != want {
		t.Errorf("%s was told that the newest is %d, want %d", what, *newest, want)
	}
}

func TestAConflictNamesTheNewestAndFailsOnlyItsOwnPublish(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	client := relay.Client()
	client.Send(expectFrame(1, "a", 7), expectFrame(2, "a", 0), expectFrame(3, "a", 0), publishFrame(4, "b", "1"), expectFrame(5, "a", 1))
	answers := readAnswers(t, client, 5)
	wantNewest(t, "a publish to an empty stream", answers[1].Code, answers[1].Newest, 0)
	wantNewest(t, "a publish behind another", answers[3].Code, answers[3].Newest, 1)
	wantIDs(t, "their neighbours", []int64{answers[2].ID, answers[4].ID, answers[5].ID}, idRange(1, 3))
	client.RoundTrip()

	const stale, fresh = `{"stream":"a","data":1,"expect":1}`, `{"stream":"a","data":1,"expect":3,"key":"k"}`
	for body, want := range map[string]int64{stale: 3, arrayOf(eventBody("b", "1"), stale): 3, `[{"stream":"c","data":1,"expect":1}]`: 0} {
		refusal := refusalIn(t, relay.Post(body))
		wantNewest(t, body, refusal.Code, refusal.Newest, want)
	}
	for body, word := range map[string]string{
		arrayOf(eventBody("a", "1"), fresh):                     "event 2 of the array: only the first",
		`{"stream":"a","data":1,"expect":null}`:                 `"expect" is null`,
		`{"stream":"a","data":1,"expect":3,"ephemeral":true}`:   "never stored",
		`{"stream":"a","data":1,"final":true,"ephemeral":true}`: "never stored",
	} {
		wantAnswer(t, relay.Post(body), protocol.CodeBadRequest, word)
	}
	wantIDs(t, "after the refusals", storedIDs(t, relay), idRange(1, 3))

	decodeAnswer[[]protocol.Event](t, relay.Post(arrayOf(fresh, `{"stream":"b","data":1,"expect":2}`, eventBody("a", "2"))))
	if resent := decodeAnswer[protocol.Frame](t, relay.Post(fresh)); resent.ID != 4 || !resent.Duplicate {
		t.Errorf("a resent success got %+v, want a duplicate of 4", resent)
	}
	wantIDs(t, "in the end", storedIDs(t, relay), idRange(1, 6))
}

// exchange is [harness.Client.Request] for any goroutine.
func exchange(client *harness.Client, request protocol.Frame) (*protocol.Frame, error) {
	if err := client.Write(request); err != nil {
		return nil, err
	}
	return client.Read()
}

// appendInTurn stores events whose data is the id that they expect, and sends each success again.
func appendInTurn(client *harness.Client, writer, events int, conflicts *atomic.Int64) error {
	for newest := int64(0); events > 0; {
		request := expectFrame(1, "run", newest)
		request.Key, request.Data = fmt.Sprint(writer, "-", events), strconv.AppendInt(nil, newest, 10)
		answer, err := exchange(client, request)
		if err != nil {
			return err
		} else if answer.Code == protocol.CodeConflict && answer.Newest != nil && *answer.Newest > newest {
			newest = *answer.Newest
			conflicts.Add(1)
			continue
		} else if answer.Type != protocol.TypeOK || answer.Duplicate {
			return fmt.Errorf("expecting %d got %s", newest, harness.Show(answer))
		}
		newest, events = answer.ID, events-1
		if answer, err = exchange(client, request); err != nil {
			return err
		} else if !answer.Duplicate || answer.ID != newest {
			return fmt.Errorf("resending %d got %s", newest, harness.Show(answer))
		}
	}
	return nil
}

func TestWritersThatRaceWithExpectEachNameTheirPredecessor(t *testing.T) {
	t.Parallel()
	const writers, eventsEach = 16, 4
	databaseURL, nodes := startNodes(t, 3)
	var racers, bystanders sync.WaitGroup
	var conflicts atomic.Int64
	var over atomic.Bool
	for _, node := range nodes {
		client := node.Client()
		bystanders.Go(func() {
			for again := true; again; again = !over.Load() {
				if answer, err := exchange(client, publishFrame(1, "other", "1")); err != nil || answer.Type != protocol.TypeOK {
					t.Errorf("a bystander got %+v, %v", answer, err)
					return
				}
			}
		})
	}
	for writer := range writers {
		client := nodes[writer%len(nodes)].Client()
		racers.Go(func() {
			if err := appendInTurn(client, writer, eventsEach, &conflicts); err != nil {
				t.Errorf("writer %d: %v", writer, err)
			}
		})
	}
	racers.Wait()
	over.Store(true)
	bystanders.Wait()

	ids := harness.Query[int64](t, databaseURL, "SELECT id FROM gapless.events WHERE stream = 'run' ORDER BY id")
	if len(ids) != writers*eventsEach || conflicts.Load() < writers-1 {
		t.Fatalf("%d events were stored after %d conflicts, want %d after at least %d", len(ids), conflicts.Load(), writers*eventsEach, writers-1)
	}
	named := harness.Query[int64](t, databaseURL, "SELECT data::text::bigint FROM gapless.events WHERE stream = 'run' ORDER BY id")
	wantIDs(t, "the predecessors", named, append([]int64{0}, ids[:len(ids)-1]...))
}

func TestAfterAFinalEventNoWayInStoresAnother(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	conn := harness.Connect(t, databaseURL)
	const finalBody = `{"stream":%q,"data":2,"key":"end","final":true}`
	for stream, end := range map[string]func(stream string){
		"run.socket": func(stream string) {
			frame := finalFrame(stream, "2")
			frame.Key = "end"
			nodes[0].Client().Request(frame)
		},
		"run.post":  func(stream string) { nodes[0].Post(fmt.Sprintf(finalBody, stream)) },
		"run.array": func(stream string) { nodes[0].Post(arrayOf(eventBody("other", "1"), fmt.Sprintf(finalBody, stream))) },
		"run.sql": func(stream string) {
			harness.ExecSQL(t, conn, "SELECT gapless.publish($1, '2', key => 'end', final => true)", stream)
		},
	} {
		reader := nodes[1].Client()
		reader.Follow(1, stream)
		end(stream)
		final := reader.Expect(protocol.TypeEvent)
		if !final.Final {
			t.Fatalf("got %s, want a final event", harness.Show(final))
		}
		for _, node := range nodes {
			client := node.Client()
			client.Send(publishFrame(1, stream, "3"), expectFrame(2, stream, final.ID), publishFrame(3, "other", "3"))
			answers := readAnswers(t, client, 3)
			wantRefusal(t, answers[1], protocol.TypeError, protocol.CodeStreamEnded, stream)
			wantRefusal(t, answers[2], protocol.TypeError, protocol.CodeStreamEnded, stream)
			if answers[3].Type != protocol.TypeOK {
				t.Errorf("the publish behind them got %s", harness.Show(answers[3]))
			}
			wantAnswer(t, node.Post(eventBody(stream, "3")), protocol.CodeStreamEnded, stream)
			wantAnswer(t, node.Post(arrayOf(eventBody("run.neighbour", "3"), eventBody(stream, "3"))), protocol.CodeStreamEnded, stream)
			if resent := decodeAnswer[protocol.Frame](t, node.Post(fmt.Sprintf(finalBody, stream))); resent.ID != final.ID || !resent.Duplicate {
				t.Errorf("the final event, sent again, got %+v", resent)
			}
			client.PublishEphemeral(stream, "4")
			if passed := reader.Expect(protocol.TypeEvent); !passed.Event().Ephemeral() {
				t.Errorf("after the final event came %s", harness.Show(passed))
			}
		}
		harness.ExecSQL(t, conn, "SELECT gapless.publish($1, '3')", stream)
	}
	harness.AwaitSQL(t, conn, "count(*) = 4 FROM gapless.rejected WHERE reason = 'stream_ended'")
	wantAnswer(t, nodes[0].Post(arrayOf(fmt.Sprintf(finalBody, "run.new"), eventBody("run.new", "3"))), protocol.CodeStreamEnded, "run.new")
	page := decodeAnswer[httpPage](t, nodes[1].Page("stream=run.*"))
	if len(page.Events) != 4 || slices.ContainsFunc(page.Events, func(e protocol.Event) bool { return !e.Final }) {
		t.Errorf("the runs hold %+v, want their four final events", page.Events)
	}

	decodeAnswer[struct{}](t, deleteEvents(t, nodes[0], "stream=run.sql"))
	nodes[1].Client().Publish("run.sql", `"again"`)
}

func TestEndingAStreamNeedsBothRights(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret)
	tokenWith := func(rights map[string][]string) string {
		claims := harness.Claims("ann")
		claims["gapless"] = rights
		return harness.Sign(t, claims)
	}
	const body = `{"stream":"run.1","data":1,"final":true}`
	for token, missing := range map[string]string{
		tokenWith(map[string][]string{"publish": {"*"}, "erase": {"*"}}):   `"end"`,
		tokenWith(map[string][]string{"publish": {"*"}, "end": {"run.2"}}): `"end"`,
		tokenWith(map[string][]string{"ephemeral": {"*"}, "end": {"*"}}):   `"publish"`,
	} {
		wantRefusal(t, relay.ClientWith(token).Request(finalFrame("run.1", "1")), protocol.TypeError, protocol.CodeForbidden, missing)
		wantAnswer(t, relay.Post(body, harness.Bearer(token)), protocol.CodeForbidden, missing)
		wantAnswer(t, relay.Post(arrayOf(body), harness.Bearer(token)), protocol.CodeForbidden, missing)
	}
	wantAnswer(t, relay.Post(body, harness.Bearer(tokenWith(map[string][]string{"publish": {"run.*"}, "end": {"run.*"}}))), "", "")
	wantIDs(t, "in the end", storedIDs(t, relay), idRange(1, 1))
}

func TestStateIsUnlistedAndRefusedUntilTheUpgradeIsFinished(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewUpgradedDatabase(t)
	relay := harness.StartRelay(t, databaseURL)
	client, streams := relay.Client(), []string{"a"}
	if slices.Contains(client.Welcome.Features, protocol.FeatureState) {
		t.Error("state is listed while released nodes may run")
	}
	const remedy = "gapless migrate finish"
	requests := []protocol.Frame{
		expectFrame(0, "a", 0), finalFrame("a", "1"),
		{Type: protocol.TypeHistory, Streams: streams, Latest: true}, {Type: protocol.TypeHistory, Streams: streams, Since: new(int64)},
	}
	for _, request := range requests {
		wantRefusal(t, client.Request(request), protocol.TypeError, protocol.CodeBadRequest, remedy)
		if request.Type == protocol.TypeHistory {
			request.Type, request.Sub = protocol.TypeSubscribe, 1
			client.Send(request)
			wantRefusal(t, client.Next(), protocol.TypeClosed, protocol.CodeBadRequest, remedy)
		}
	}
	for _, body := range []string{`{"stream":"a","data":1,"expect":0}`, `{"stream":"a","data":1,"final":true}`} {
		wantAnswer(t, relay.Post(body), protocol.CodeBadRequest, remedy)
		wantAnswer(t, relay.Post(arrayOf(eventBody("b", "1"), body)), protocol.CodeBadRequest, remedy)
	}
	for _, route := range []string{"events", "sse"} {
		for _, option := range []string{"latest=true", "since=2026-12-25T09:00:00Z"} {
			wantAnswer(t, harness.Do(t, http.MethodGet, relay.URL()+"/v1/"+route+"?stream=a&"+option, ""), protocol.CodeBadRequest, remedy)
		}
	}
	wantIDs(t, "after the refusals", storedIDs(t, relay), nil)

	harness.MustRun(t, "migrate", "finish", "--database-url", databaseURL)
	harness.Eventually(t, "state to be listed", func() bool {
		newcomer := relay.Client()
		defer newcomer.Cut()
		return slices.Contains(newcomer.Welcome.Features, protocol.FeatureState)
	})
	for _, request := range requests {
		if answer := client.Request(request); answer.Type == protocol.TypeError {
			t.Errorf("after the upgrade, %s on an open connection got %s", request.Type, harness.Show(answer))
		}
	}
}
