package integration

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestErasingAtTheHeadACursorAndTheFloorDisturbsNobody(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	conn := harness.Connect(t, databaseURL)
	at := publishEach(nodes[0], "a", "a", "b", "a", "b", "a")
	harness.MustRun(t, "trim", "--through", "1", "--database-url", databaseURL)
	released, current, bystander := followAll(nodes[1]), nodes[1].Client(protocol.FeatureRemoval), nodes[0].Client(protocol.FeatureRemoval)
	current.Follow(1, "*")
	bystander.Follow(1, "b", endStream)
	releasedSSE, currentSSE := nodes[0].SSE("stream=*"), nodes[0].SSE("stream=*&features=removal")

	decodeAnswer[struct{}](t, deleteEvents(t, nodes[0], "stream=a&id=6"))
	if answer := nodes[1].Client().Request(protocol.Frame{Type: protocol.TypeErase, Stream: "a", ID: 4}); answer.Type != protocol.TypeOK {
		t.Fatalf("ERASE got %s", harness.Show(answer))
	}
	decodeAnswer[struct{}](t, deleteEvents(t, nodes[0], "stream=a&id=5")) // it is another stream's
	harness.ExecSQL(t, conn, "SELECT gapless.erase(id => 2), gapless.publish('b', '1')")
	end := markEnd(t, nodes)

	const notices = "ERASED(6) ERASED(4) ERASED(2) 10"
	wantTranscript(t, "a released client", transcribeSocket(t, released, end), "10")
	wantTranscript(t, "a released EventSource", transcribeSSE(t, releasedSSE, end), "10")
	wantTranscript(t, "another stream's reader", transcribeSocket(t, bystander, end), "10")
	wantTranscript(t, "a live client", transcribeSocket(t, current, end), notices)
	wantTranscript(t, "a live EventSource", transcribeSSE(t, currentSSE, end), notices)

	nodes[0].Restart() // so one node's ring was purged, and the other's is read back
	for after, want := range map[int64]string{1: "3 5 " + notices, 2: "3 5 " + notices, 4: "5 " + notices, 6: notices} {
		wantRead(t, nodes, end, logRead{pattern: "*", after: at[after]}, want)
		// This is what a cursor from before a restore looks like.
		wantRead(t, nodes, end, logRead{pattern: "*", after: &protocol.Cursor{ID: after, TS: at[after].TS + 1}}, "cursor_invalid")
	}
	wantTranscript(t, "the last three", transcribeSSE(t, nodes[1].SSE("stream=*&last=3&features=removal"), end), "5 "+notices)

	harness.MustRun(t, "trim", "--through", "6", "--database-url", databaseURL)
	end = markEnd(t, nodes)
	wantRead(t, nodes, end, logRead{pattern: "*", after: at[6]}, notices)
	wantRead(t, nodes, end, logRead{pattern: "*", after: at[5]}, "cursor_expired")
	for _, node := range nodes {
		wantMetric(t, node, "gapless_rewinds_total", 0)
	}
}

func TestErasedTextComesFromNoQueueOfAStalledReader(t *testing.T) {
	t.Parallel()
	// The filler is more than a socket holds, and less than a send buffer.
	const fillers, fillerBytes = 24, 250_000
	databaseURL, nodes := startNodes(t, 2)
	conn := harness.Connect(t, databaseURL)
	var sockets []*harness.Client
	var streams []*harness.SSE
	for _, node := range nodes {
		client := node.Client(protocol.FeatureRemoval)
		client.Follow(1, "filler", "run.*", endStream)
		sockets, streams = append(sockets, client), append(streams, node.SSE("stream=filler&stream=run.*&stream=end&features=removal"))
	}
	released := nodes[1].Client()
	released.Follow(1, "filler", "run.*", endStream)
	nodes[0].Client().PublishMany("filler", jsonOfSize(fillerBytes), fillers)
	publishEach(nodes[0], "run.1", "run.1", "run.2", "run.2")
	markEnd(t, nodes)

	// These stall in a replay, and with a page of history in their queue of answers.
	replaying, pager, watcher := nodes[1].Client(protocol.FeatureRemoval), nodes[1].Client(), nodes[1].Client()
	replaying.Subscribe(subscribeFrame(1, 0, "filler", "run.*", endStream))
	watcher.Follow(1, "asked")
	var requests []protocol.Frame
	for ref := range int64(fillers) {
		requests = append(requests, protocol.Frame{Type: protocol.TypeHistory, Ref: ref + 1, Streams: []string{"filler"}, Limit: 1})
	}
	pager.Send(append(requests, protocol.Frame{Type: protocol.TypeHistory, Ref: 100, Streams: []string{"run.*"}}, publishFrame(101, "asked", "1"))...)
	wantEvents(t, watcher, "30 asked 1")

	harness.ExecSQL(t, conn, "SELECT gapless.publish('run.1', '1'), gapless.erase(stream => 'run.1'), gapless.erase(id => 27)")
	end := markEnd(t, nodes)

	const want = "28 ERASED(..31) ERASED(27)"
	for i := range nodes {
		wantTranscript(t, "a stalled client", transcribeSocket(t, sockets[i], end)[fillers:], want)
		wantTranscript(t, "a stalled EventSource", transcribeSSE(t, streams[i], end)[fillers:], want)
	}
	wantTranscript(t, "a stalled replay", transcribeSocket(t, replaying, end)[fillers:], want)
	wantTranscript(t, "a stalled released client", transcribeSocket(t, released, end)[fillers:], "28")
	if page := readAnswers(t, pager, fillers+2)[100].Page; len(page.Events) != 1 || page.Events[0].ID != 28 {
		t.Errorf("the page that waited has %+v, want only event 28", page.Events)
	}
	wantRead(t, nodes, end, logRead{pattern: "run.*", after: &protocol.Cursor{}}, want)
	wantRead(t, nodes, end, logRead{pattern: "run.1", after: &protocol.Cursor{ID: 26}}, "ERASED(..31)")
}

func TestAnEraseCoversItsConnectionsEarlierPublishesAndNoLaterOne(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	client := relay.Client()
	client.Send(publishFrame(1, "a", "1"), publishFrame(2, "a", "2"), protocol.Frame{Type: protocol.TypeErase, Ref: 3, Stream: "a"}, publishFrame(4, "a", "3"))
	readAnswers(t, client, 4)
	nodes := []*harness.Relay{relay}
	wantRead(t, nodes, markEnd(t, nodes), logRead{pattern: "a"}, "ERASED(..2) 4")
}

func TestErasingNeedsItsRightAndAnExactTarget(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret, "--allow-origin", "https://app.example")
	member := harness.Token(t, "ann", "*")
	janitor := strings.TrimSpace(harness.MustRun(t, "token", "janitor", "--jwt-secret", harness.Secret, "--erase", "chat.*").Stdout)
	publisher := relay.ClientWith(member)
	publisher.PublishMany("chat.a", "1", 2)
	publisher.Publish("other", "1")

	wantAnswer(t, deleteEvents(t, relay, "stream=chat.a"), protocol.CodeUnauthorized, "")
	wantAnswer(t, deleteEvents(t, relay, "stream=chat.a", harness.Bearer(member)), protocol.CodeForbidden, `"erase"`)
	wantAnswer(t, deleteEvents(t, relay, "stream=other", harness.Bearer(janitor)), protocol.CodeForbidden, `"erase"`)
	wantRefusal(t, publisher.Request(protocol.Frame{Type: protocol.TypeErase, Stream: "chat.a"}), protocol.TypeError, protocol.CodeForbidden, `"erase"`)
	for query, word := range map[string]string{
		"": `"stream" is missing`, "id=1": `"stream" is missing`, "stream=chat.*": "'*'", "stream=chat.a&stream=chat.b": "more than once",
		"stream=chat.a&id=": `"id" is empty`, "stream=chat.a&id=0": "from 1", "stream=chat.a&id=undefined": "from 1",
		"stream=chat.a&id=1&id=2": "more than once", "stream=chat.a&ids=1": "unknown parameter", "stream=chat.a&sender=bob": "unknown parameter",
	} {
		wantAnswer(t, deleteEvents(t, relay, query, harness.Bearer(janitor)), protocol.CodeBadRequest, word)
	}
	wantAnswer(t, harness.Do(t, http.MethodDelete, relay.URL()+"/v1/events?stream=chat.a", `{"id":1}`, harness.Bearer(janitor)), protocol.CodeBadRequest, "no body")
	decodeAnswer[struct{}](t, deleteEvents(t, relay, "stream=chat.a&id=3", harness.Bearer(janitor)))
	wantIDs(t, "after the refusals", storedIDs(t, relay), idRange(1, 3))

	// One who may not read cannot tell whether there was an event.
	hit, miss := deleteEvents(t, relay, "stream=chat.a&id=1&access_token="+janitor), deleteEvents(t, relay, "stream=chat.none&access_token="+janitor)
	if hit.Status != http.StatusOK || miss.Status != hit.Status || miss.Body != hit.Body {
		t.Errorf("an erase that found its event got %+v, and one that found none %+v", hit, miss)
	}
	wantIDs(t, "after the erase", storedIDs(t, relay), idRange(2, 3))
	preflight := harness.Do(t, http.MethodOptions, relay.URL()+"/v1/events", "", "Origin: https://app.example")
	if got := preflight.Header.Get("Access-Control-Allow-Methods"); !slices.Contains(strings.Split(got, ", "), http.MethodDelete) {
		t.Errorf("an allowed page may use only %s", got)
	}
}

func TestAnEraseCountsAgainstThePublishRate(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--publish-rate", "1")
	// An array is taken on credit, so the next minutes have no room.
	decodeAnswer[[]protocol.Event](t, relay.Post(arrayOf(slices.Repeat([]string{eventBody("a", "1")}, 300)...)))
	wantAnswer(t, deleteEvents(t, relay, "stream=a"), protocol.CodeRateLimited, "publish rate")
	wantIDs(t, "after the refusal", storedIDs(t, relay), idRange(1, 300))
}

func TestTheDatabasesErrorReachesTheLogAndNotTheEraser(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	harness.ExecSQL(t, harness.Connect(t, relay.DatabaseURL), "ALTER TABLE gapless.outbox ADD CONSTRAINT private_detail CHECK (false)")
	answer := deleteEvents(t, relay, "stream=a")
	if wantAnswer(t, answer, protocol.CodeUnavailable, "not confirmed"); strings.Contains(answer.Body, "private_detail") {
		t.Errorf("the client was told %s", answer.Body)
	}
	relay.WaitForOutput("private_detail")
}
