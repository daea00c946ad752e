package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestEveryNodeShowsOneLogThroughARollingRestart(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 3)
	load := harness.NewLoad(t)
	for _, node := range nodes {
		load.AddGoClient(node.Addr)
	}
	load.AddSQL(databaseURL)
	load.Advance()
	for _, node := range nodes {
		if code := node.Stop().Code; code != 0 {
			t.Errorf("a node exited with %d, want 0", code)
		}
		node.Restart()
	}
	load.Finish(databaseURL)
}

func TestGoClientMovesToAnotherOfItsAddresses(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	load := harness.NewLoad(t)
	load.AddGoClient(nodes[0].Addr + "," + nodes[1].Addr)
	load.Advance()
	used := slices.IndexFunc(nodes, func(node *harness.Relay) bool { return node.Metric(connectionsGauge) == 1 })
	nodes[used].Kill()
	load.Finish(databaseURL)
}

func TestCursorFromOneNodeResumesOnAThird(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	publisher, subscriber := nodes[0].Client(), followAll(nodes[1])
	publisher.Publish("a", "1")
	cursor := subscriber.Expect(protocol.TypeEvent).Cursor()
	nodes[1].Kill()
	head := publisher.PublishMany("a", "2", 20)
	wantResume(t, harness.StartRelay(t, databaseURL), cursor, head)
}

func TestEphemeralEventsOfAnySizeCrossNodes(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	publisher, near, far := nodes[0].Client(), followAll(nodes[0]), followAll(nodes[1])
	for _, data := range []string{
		"1", "1", // Postgres folds equal notifications
		jsonOfSize(8000),
		`"` + strings.Repeat("é😀€", 5000) + `\u0000"`,
		jsonOfSize(protocol.MaxEventBytes),
		"2",
	} {
		publisher.PublishEphemeral("a", data)
		for _, subscriber := range []*harness.Client{near, far} {
			if got := subscriber.Expect(protocol.TypeEvent); got.ID >= 0 || string(got.Data) != data {
				t.Fatalf("got %d bytes in %s, want an ephemeral event of %d", len(got.Data), harness.Show(got), len(data))
			}
		}
	}
	wantIDs(t, "the log", harness.Query[int64](t, databaseURL, "SELECT id FROM gapless.events"), nil)
}

func TestNoIDIsShownWhileALowerOneCanStillCommit(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	gate := closeAppendGate(t, databaseURL)
	first, second, subscriber := nodes[0].Client(), nodes[1].Client(), followAll(nodes[1])
	first.Send(publishFrame(1, "held", "1"))
	gate.awaitWaiting(1)
	second.Send(publishFrame(1, "free", "2"))
	gate.awaitWaiting(2)

	for _, node := range nodes {
		wantResume(t, node, protocol.Cursor{}, 0)
	}
	second.RoundTrip()
	subscriber.RoundTrip()

	gate.open()
	// A held append may time out and lose its turn, so either may come first.
	oks := []*protocol.Frame{first.Expect(protocol.TypeOK), second.Expect(protocol.TypeOK)}
	want := []string{fmt.Sprint(oks[0].ID, " held 1"), fmt.Sprint(oks[1].ID, " free 2")}
	slices.Sort(want)
	wantEvents(t, subscriber, want...)
	wantIDs(t, "the log", storedIDs(t, nodes[0]), idRange(1, 2))
}

func TestNodeFrozenInsideAnAppendStopsNobody(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	frozen, other := nodes[0], nodes[1]
	gate := closeAppendGate(t, databaseURL)
	publisher, subscriber, bystander := frozen.Client(), followAll(frozen), followAll(other)
	publisher.Send(publishFrame(1, "held", "0"))
	gate.awaitWaiting(1)
	frozen.Freeze()
	gate.open()

	// More than a page, and more notifications than the frozen node's socket holds.
	other.Client().PublishMany("a", "1", 1100)
	for range 8 {
		other.Client().PublishEphemeral("a", jsonOfSize(64<<10))
	}
	harness.ExecSQL(t, gate.conn, "SELECT gapless.publish('a', '2')")
	const head = 1102
	durable := func(client *harness.Client) []int64 {
		return slices.DeleteFunc(readThrough(t, client, head), func(id int64) bool { return id < 0 })
	}
	wantIDs(t, "on the other node", durable(bystander), idRange(1, head))

	frozen.Thaw()
	wantIDs(t, "on the thawed node", durable(subscriber), idRange(1, head))
	wantIDs(t, "its publish", []int64{publisher.Expect(protocol.TypeOK).ID}, []int64{1})
	wantIDs(t, "the log", storedIDs(t, other), idRange(1, head))
}

// listeningLinks holds each link that sends LISTEN, once told to.
type listeningLinks struct {
	mu      sync.Mutex
	links   []*harness.Link
	holding bool
}

func (l *listeningLinks) observe(link *harness.Link, direction harness.Direction, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if direction == harness.ToServer && bytes.Contains(data, []byte("LISTEN")) && !slices.Contains(l.links, link) {
		if l.links = append(l.links, link); l.holding {
			link.BlackHole()
		}
	}
}

func (l *listeningLinks) blackHole() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holding = true
	for _, link := range l.links {
		link.BlackHole()
	}
}

// allowReplacements leaves the first link dead for good.
func (l *listeningLinks) allowReplacements() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holding = false
	for _, link := range l.links[1:] {
		link.Heal()
	}
}

func TestNodeWithoutNotificationsIsCompleteAndRecovers(t *testing.T) {
	t.Parallel()
	hearing := harness.NewRelay(t)
	proxy, proxied := harness.ProxyDatabase(t, hearing.DatabaseURL)
	var listeners listeningLinks
	proxy.OnData(listeners.observe)
	deaf := harness.StartRelay(t, proxied)
	deaf.WaitForMetric(notificationsGauge, 1)
	publisher, subscriber := hearing.Client(), followAll(deaf)
	listeners.blackHole()

	// Each publish follows a poll, and so waits the longest. A busy machine only
	// adds to that, so one delay within the bound shows that the bound is kept.
	var head int64
	harness.Eventually(t, "an event to arrive within a second", func() bool {
		head = publisher.Publish("a", "1").ID
		began := time.Now()
		wantEvents(t, subscriber, fmt.Sprint(head, " a 1"))
		return head > 1 && time.Since(began) < time.Second
	})

	// These cursors are newer than anything that the deaf node has polled.
	for range 10 {
		cursor := publisher.Publish("a", "1").Cursor()
		head = publisher.Publish("a", "1").ID
		wantResume(t, deaf, cursor, head)
		wantEvents(t, subscriber, fmt.Sprint(cursor.ID, " a 1"), fmt.Sprint(head, " a 1"))
	}

	deaf.WaitForMetric(notificationsGauge, 0)
	wantReadyz(t, deaf, http.StatusOK, `"status":"degraded"`)
	wantMetric(t, deaf, databaseGauge, 1)

	listeners.allowReplacements()
	deaf.WaitForMetric(notificationsGauge, 1)
	wantReadyz(t, deaf, http.StatusOK, `"status":"ok"`)
	follower := followAll(deaf)
	publisher.PublishEphemeral("a", "2")
	wantEphemeral(t, follower.Next(), "2")
}
