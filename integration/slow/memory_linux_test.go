//go:build slow

package slow

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// largeEvent is 100 kB of JSON.
var largeEvent = `"` + strings.Repeat("x", 100_000-2) + `"`

// A boundedRelay fails the test if it ever had more resident than its --memory.
type boundedRelay struct {
	*harness.Relay
	t *testing.T
}

func startBoundedRelay(t *testing.T, databaseURL string) boundedRelay {
	return startRelayWithin(t, 512, databaseURL)
}

func startRelayWithin(t *testing.T, mib int64, databaseURL string, flags ...string) boundedRelay {
	// However long the test takes, a stalled client is not closed for its silence.
	flags = append(flags, fmt.Sprintf("--memory=%dMiB", mib), "--pong-timeout=1h", "--write-timeout=1h")
	r := boundedRelay{harness.StartRelay(t, databaseURL, flags...), t}
	t.Cleanup(func() {
		peak := r.peakResident()
		if t.Logf("at most %d MiB were resident", peak>>20); peak >= mib<<20 {
			t.Errorf("that is over --memory")
		}
	})
	return r
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

func (r boundedRelay) peakResident() int64 {
	match := highWaterMark.FindStringSubmatch(harness.ReadFile(r.t, fmt.Sprintf("/proc/%d/status", r.PID())))
	if match == nil {
		r.t.Fatal("the relay has exited")
	}
	kib, _ := strconv.ParseInt(match[1], 10, 64)
	return kib << 10
}

// awaitFull waits until the process has stopped growing. The load must then show under a use.
func (r boundedRelay) awaitFull(use string) {
	r.t.Helper()
	var peak int64
	var grew time.Time
	harness.Eventually(r.t, "the relay to stop growing", func() bool {
		if now := r.peakResident(); now > peak+1<<20 {
			peak, grew = now, time.Now()
		}
		return time.Since(grew) > 2*time.Second
	})
	name := fmt.Sprintf("gapless_memory_bytes{use=%q}", use)
	harness.Eventually(r.t, name+" to show the load", func() bool { return r.Metric(name) >= 16<<20 })
	all, budget := r.Metric("gapless_memory_bytes"), r.Metric("gapless_memory_budget_bytes")
	r.t.Logf("%s hold %d MiB, and all uses %d of %d MiB", use, r.Metric(name)>>20, all>>20, budget>>20)
}

// wantHealthyServed has new clients subscribe, publish in both ways, and read history.
func (r boundedRelay) wantHealthyServed() {
	r.t.Helper()
	subscriber, publisher := r.Client(protocol.FeatureSync), r.Client()
	defer subscriber.Cut()
	defer publisher.Cut()
	start := subscriber.Follow(1, "healthy").Cursor()
	for _, data := range []string{"1", largeEvent} {
		publisher.Publish("healthy", data)
		if answer := r.Post(`{"stream":"healthy","data":` + data + `}`); answer.Status != http.StatusOK {
			r.t.Fatalf("a healthy POST got %+v", answer)
		}
		subscriber.Expect(protocol.TypeEvent)
		subscriber.Expect(protocol.TypeEvent)
	}
	page := publisher.Request(protocol.Frame{Type: protocol.TypeHistory, Streams: []string{"healthy"}, After: &start})
	if page.Page == nil || len(page.Page.Events) != 4 {
		r.t.Fatalf("a healthy HISTORY got %s", harness.Show(page))
	}
}

// wantWholeStream reads the first subscription until it has had every event of its
// stream, once and in order. It answers gap signals.
func (r boundedRelay) wantWholeStream(client *harness.Client, ids []int64) {
	r.t.Helper()
	for len(ids) > 0 {
		switch frame := client.Next(); {
		case frame.Type == protocol.TypeEvent && frame.ID == ids[0]:
			ids = ids[1:]
		case frame.Type == protocol.TypeSyncRequired:
			client.Send(protocol.Frame{Type: protocol.TypeSync, Sub: 1, After: frame.After})
		case frame.Type != protocol.TypeSynced:
			r.t.Fatalf("got %s, want the event %d", harness.Show(frame), ids[0])
		}
	}
}

func (r boundedRelay) idsOf(stream string) []int64 {
	return harness.Query[int64](r.t, r.DatabaseURL, "SELECT id FROM gapless.events WHERE stream = $1 ORDER BY id", stream)
}

func TestMemoryHoldsUnderUnreadHistory(t *testing.T) {
	const clients, requests = 150, 50
	relay := startBoundedRelay(t, harness.NewDatabase(t))
	relay.Client().PublishMany("a", largeEvent, 2)
	stalled := make([]*harness.Client, clients)
	for i := range stalled {
		stalled[i] = relay.Client()
		for ref := range int64(requests) {
			stalled[i].Send(protocol.Frame{Type: protocol.TypeHistory, Ref: 1 + ref, Streams: []string{"a"}})
		}
	}
	relay.awaitFull("answers")
	relay.wantHealthyServed()

	for _, client := range stalled {
		for ref := range int64(requests) {
			if page := client.Expect(protocol.TypePage); page.Ref != 1+ref || len(page.Page.Events) != 2 {
				t.Fatalf("got %s, want both events for request %d", harness.Show(page), 1+ref)
			}
		}
	}
}

func TestMemoryHoldsUnderStalledReadersOfDifferentStreams(t *testing.T) {
	const readers, events = 200, 40
	relay := startBoundedRelay(t, harness.NewDatabase(t))
	stalled := make([]*harness.Client, readers)
	for i := range stalled {
		// The relay repairs for half of them, and signals to the rest.
		stalled[i] = relay.Client([]string{protocol.FeatureSync}[:i%2]...)
		stalled[i].Follow(1, fmt.Sprint("room.", i))
	}
	publisher, published := relay.Client(), make([][]int64, readers)
	for range events / 5 {
		for i := range stalled {
			last := publisher.PublishMany(fmt.Sprint("room.", i), largeEvent, 5)
			published[i] = append(published[i], last-4, last-3, last-2, last-1, last)
		}
		relay.wantHealthyServed()
	}
	relay.awaitFull("queues")

	for i, client := range stalled {
		relay.wantWholeStream(client, published[i])
	}
}

func TestMemoryHoldsUnderStalledReplays(t *testing.T) {
	const readers = 1000
	relay := startBoundedRelay(t, harness.NewDatabase(t))
	publisher := relay.Client()
	publisher.PublishMany("old", `"`+strings.Repeat("x", 450)+`"`, 1200)
	// These push it out of the ring, so that each reader has pages of its own.
	publisher.PublishMany("new", largeEvent, 400)
	stalled := make([]*harness.Client, readers)
	for i := range stalled {
		stalled[i] = relay.Client()
		stalled[i].Subscribe(protocol.Frame{Sub: 1, Streams: []string{"old"}, From: protocol.FromEarliest})
	}
	relay.awaitFull("replays")
	relay.wantHealthyServed()

	ids := relay.idsOf("old")
	for _, client := range stalled {
		relay.wantWholeStream(client, ids)
	}
}

func TestMemoryHoldsUnderPublishersWhilePostgresIsFrozen(t *testing.T) {
	const publishers, events = 100, 80
	databaseURL := harness.NewDatabase(t)
	proxy, proxiedURL := harness.ProxyDatabase(t, databaseURL)
	relay := startBoundedRelay(t, proxiedURL)
	// An OK does not say that the ring has the event: a poll may be ahead of it, and freeze too.
	witness := relay.Client()
	witness.Follow(1, "recent")
	recent := relay.Client().Publish("recent", largeEvent)
	witness.Expect(protocol.TypeEvent)
	witness.Cut()

	proxy.OnLink((*harness.Link).BlackHole)
	proxy.BlackHole()
	floods := make([]*burst, publishers)
	for i := range floods {
		floods[i] = relay.startBurst(fmt.Sprint("flood.", i), largeEvent, events)
	}
	relay.awaitFull("publishes")
	// With no database, a subscriber can be served from the ring, and a publish can wait its turn.
	subscriber := relay.Client()
	subscriber.Subscribe(protocol.Frame{Sub: 1, Streams: []string{"recent"}, From: protocol.FromEarliest})
	relay.wantWholeStream(subscriber, []int64{recent.ID})
	subscriber.Expect(protocol.TypeSynced)
	subscriber.RoundTrip()
	healthy := relay.startBurst("recent", "1", 1)

	proxy.OnLink(nil)
	proxy.Heal()
	harness.Eventually(t, "the relay to be ready again", relay.Ready)
	healthy.finish()
	subscriber.Expect(protocol.TypeEvent)
	relay.wantHealthyServed()
	for _, flood := range floods {
		flood.finish()
	}
	counts := harness.Query[int](t, databaseURL, "SELECT count(*) FROM gapless.events WHERE stream LIKE 'flood.%' GROUP BY stream")
	if !slices.Equal(counts, slices.Repeat([]int{events}, publishers)) {
		t.Errorf("the publishers' streams hold %v events, want %d each", counts, events)
	}
}

// A burst sends its publishes without waiting for any answer, where the Go client
// would hold most of them back.
type burst struct {
	relay    boundedRelay
	client   *harness.Client
	requests []protocol.Frame
}

func (r boundedRelay) startBurst(stream, data string, count int) *burst {
	b, raw := &burst{relay: r, client: r.Client()}, json.RawMessage(data)
	for ref := range int64(count) {
		b.requests = append(b.requests, protocol.Frame{Type: protocol.TypePublish, Ref: 1 + ref, Stream: stream, Key: fmt.Sprint(ref), Data: raw})
	}
	var sender sync.WaitGroup
	r.t.Cleanup(sender.Wait)
	sender.Go(func() {
		for _, request := range b.requests {
			if b.client.Write(request) != nil {
				return // finish sends the rest
			}
		}
	})
	return b
}

// finish waits for each OK. If the freeze outlasted the relay's retries, it sends
// what was not confirmed again, as the protocol asks.
func (b *burst) finish() {
	unconfirmed := b.requests
	for len(unconfirmed) > 0 {
		answer, err := b.client.Read()
		if err != nil || answer.Code == protocol.CodeUnavailable {
			break
		} else if answer.Type != protocol.TypeOK || answer.Ref != unconfirmed[0].Ref {
			b.relay.t.Fatalf("got %s, want OK for %d", harness.Show(answer), unconfirmed[0].Ref)
		}
		unconfirmed = unconfirmed[1:]
	}
	if len(unconfirmed) == 0 {
		return
	}
	client := b.relay.Client()
	for _, request := range unconfirmed {
		client.Send(request)
	}
	for range unconfirmed {
		client.Expect(protocol.TypeOK)
	}
}
