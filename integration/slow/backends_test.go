//go:build slow

package slow

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	backendsPerNode = 13 // as docs/database.md says
	ourBackends     = `FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'gapless'`
)

// keepAsking repeats a request until the context ends, and gives up on each after a second.
func keepAsking(ctx context.Context, method, url, body string) {
	for ctx.Err() == nil {
		bounded, cancel := context.WithTimeout(ctx, time.Second)
		request, _ := http.NewRequestWithContext(bounded, method, url, strings.NewReader(body))
		request.Header.Set("Content-Type", "application/json")
		if response, err := http.DefaultClient.Do(request); err == nil {
			_ = response.Body.Close()
		}
		cancel()
		time.Sleep(50 * time.Millisecond)
	}
}

func TestALockedLogTakesNoMoreBackendsThanTheDocsState(t *testing.T) {
	t.Parallel()
	server := privateServer(t)
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	var nodes []*harness.Relay
	var subscribers []*harness.Client
	for range 3 {
		node := harness.StartRelay(t, server.URL())
		subscriber := node.Client()
		subscriber.Follow(1, "after")
		nodes, subscribers = append(nodes, node), append(subscribers, subscriber)
		for range 6 {
			clients.Go(func() { keepAsking(ctx, http.MethodGet, node.URL()+"/v1/events?stream=busy", "") })
			clients.Go(func() { keepAsking(ctx, http.MethodPost, node.URL()+"/v1/events", `{"stream":"busy","data":1}`) })
		}
	}
	admin, locker := harness.Connect(t, server.URL()), harness.Connect(t, server.URL())
	harness.AwaitSQL(t, admin, `count(*) > 100 FROM gapless.events`)

	harness.ExecSQL(t, locker, `BEGIN; LOCK TABLE gapless.log`)
	harness.ExecSQL(t, admin, `SELECT gapless.publish('after', '1')`)
	most := 0
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(50 * time.Millisecond) {
		if most = max(most, harness.SelectOne[int](t, admin, `SELECT count(*) `+ourBackends)); most > len(nodes)*backendsPerNode {
			t.Fatalf("%d nodes hold %d backends", len(nodes), most)
		}
	}
	t.Logf("%d nodes held at most %d backends", len(nodes), most)
	wantReadyz(t, nodes[0], http.StatusServiceUnavailable, "locked")

	harness.ExecSQL(t, locker, `ROLLBACK`)
	for i, node := range nodes {
		harness.Eventually(t, "the node to be ready", node.Ready)
		subscribers[i].Expect(protocol.TypeEvent)
	}
	for _, node := range nodes {
		id := node.Client().Publish("after", "2").ID
		for _, subscriber := range subscribers {
			if got := subscriber.Expect(protocol.TypeEvent); got.ID != id {
				t.Errorf("got %s, want the event %d", harness.Show(got), id)
			}
		}
	}
}

func TestAStormOfResumesQueuesFairlyOnTheSameSessions(t *testing.T) {
	const clients, names, events = 2000, 100, 500_000
	server := privateServer(t)
	admin := harness.Connect(t, server.URL())
	// Each client's streams hold one event each, and the rest is none of theirs.
	harness.ExecSQL(t, admin, fmt.Sprintf(`INSERT INTO gapless.log (id, ts, stream, data)
		SELECT id, id, 's' || id, '1' FROM generate_series(1, %d) id; ANALYZE gapless.log`, events))
	relay := harness.StartRelay(t, server.URL())
	bystander := relay.Client()
	crowd := make([]*harness.Client, clients)
	for i := range crowd {
		crowd[i] = relay.Client()
	}

	var live, incomplete atomic.Int64
	var resumes sync.WaitGroup
	for i, client := range crowd {
		streams := make([]string, names)
		for n := range streams {
			streams[n] = fmt.Sprint("s", 1+i+n*events/names)
		}
		resumes.Go(func() {
			err := client.Write(protocol.Frame{Type: protocol.TypeSubscribe, Sub: 1, Streams: streams, After: new(protocol.Cursor)})
			if i%10 == 0 {
				time.Sleep(time.Duration(i) * time.Millisecond)
				client.Cut() // in the queue, or in the middle of its read
			} else if err != nil || eventsUntilSynced(client) != names {
				incomplete.Add(1)
			} else {
				live.Add(1)
			}
		})
	}
	// A bystander's turn is counted in the clients that are served while it waits.
	var longestTurn int64
	for live.Load()+incomplete.Load() < clients*8/10 {
		before := live.Load()
		if answer := bystander.Request(protocol.Frame{Type: protocol.TypeHistory, Streams: []string{"s7"}, Limit: 10}); answer.Type != protocol.TypePage {
			t.Errorf("the bystander got %s", harness.Show(answer))
			break
		}
		longestTurn = max(longestTurn, live.Load()-before)
		time.Sleep(100 * time.Millisecond)
	}
	resumes.Wait()

	t.Logf("at most %d clients went live during one of the bystander's reads", longestTurn)
	if incomplete.Load() > 0 || longestTurn > clients/4 {
		t.Errorf("%d clients missed events, and the bystander waited behind %d", incomplete.Load(), longestTurn)
	}
	if errors := strings.Count(relay.Stderr(), "level=ERROR"); errors > 0 {
		t.Errorf("the relay logged %d errors", errors)
	}
	relay.Stop()
	harness.AwaitSQL(t, admin, `count(*) = 0 `+ourBackends)
	// Ours, and the few of migrate, of the relay's check of the schema, and of the test.
	if sessions := harness.SelectOne[int](t, admin, `SELECT sessions FROM pg_stat_database WHERE datname = current_database()`); sessions > backendsPerNode+8 {
		t.Errorf("the database has had %d sessions", sessions)
	}
}

// eventsUntilSynced returns -1 if the subscription fails.
func eventsUntilSynced(client *harness.Client) (events int) {
	for {
		switch frame, err := client.Read(); {
		case err != nil || frame.Type == protocol.TypeClosed:
			return -1
		case frame.Type == protocol.TypeEvent:
			events++
		case frame.Type == protocol.TypeSynced:
			return events
		}
	}
}

func TestASlowLinkToPostgresIsNoDeadOne(t *testing.T) {
	t.Parallel()
	const pause = harness.PieceBytes * time.Second / 300_000
	databaseURL := harness.NewDatabase(t)
	proxy, proxied := harness.ProxyDatabase(t, databaseURL)
	proxy.OnLink(func(link *harness.Link) { link.Delay(harness.BothWays, pause) })
	relay := harness.StartRelay(t, proxied)
	subscriber := relay.Client()
	subscriber.Follow(1, "a")
	harness.ExecSQL(t, harness.Connect(t, databaseURL), `SELECT gapless.publish('a', to_json(repeat('x', 100000))) FROM generate_series(1, 20)`)
	for range 20 {
		subscriber.Expect(protocol.TypeEvent)
	}
	relay.Client().Publish("a", `"`+strings.Repeat("x", protocol.MaxEventBytes-2)+`"`)
	subscriber.Expect(protocol.TypeEvent)
	if strings.Contains(relay.Stderr(), "level=ERROR") {
		t.Error("the relay logged an error")
	}
}
