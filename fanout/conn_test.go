package fanout

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"
	"weak"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

func TestASharedEventCountsOnceUntilItsLastQueueLetsGo(t *testing.T) {
	r := newRig(t, Config{})
	taking, leaving, closing := r.live("a", Signal), r.live("a", Signal), r.live("a", Signal)
	r.publish("a", 1)
	r.publish("unwanted", 1)
	size := int64(r.hub.ring.events[0].cost())
	equal(t, "in three queues", r.hub.Stats().QueuedBytes, size+3*slotBytes)
	taking.drain()
	leaving.Unsubscribe(1)
	equal(t, "in one queue", r.hub.Stats().QueuedBytes, size+slotBytes)
	closing.Close()
	equal(t, "in no queue", r.hub.Stats().QueuedBytes, 0)
}

func TestAQueuedEventKeepsNoPartOfItsPageAlive(t *testing.T) {
	names := strings.Repeat("a\n", 10_000) // as the store reads a page's streams
	page := weak.Make(unsafe.StringData(names))
	events := encodeAll([]protocol.Event{{ID: 1, Stream: names[:1], Data: []byte("1")}})
	runtime.GC()
	equal(t, "the page is freed", page.Value() == nil, true)
	equal(t, "stream", events[0].stream, "a")
}

func TestUnregisteringTwiceMovesEachGaugeOnce(t *testing.T) {
	r := newRig(t, Config{SendBuffer: slot})
	leaving, closing := r.live("a", Signal), r.live("a", Signal)
	r.live("a", Signal)
	r.publish("a", 2)
	gauges := func() [3]int64 {
		stats := r.hub.Stats()
		return [3]int64{stats.Connections, stats.Subscriptions, stats.Paused}
	}
	equal(t, "at first", gauges(), [3]int64{3, 3, 3})
	equal(t, "unsubscribed", [2]bool{leaving.Unsubscribe(1), leaving.Unsubscribe(1)}, [2]bool{true, false})
	equal(t, "after unsubscribing", gauges(), [3]int64{3, 2, 2})
	equal(t, "closed", [2]bool{closing.Close(), closing.Close()}, [2]bool{true, false})
	equal(t, "after closing", gauges(), [3]int64{2, 1, 1})
	leaving.expect("")
}

func TestASubscriptionsNumberCannotBeUsedTwiceAtOnce(t *testing.T) {
	r := newRig(t, Config{})
	c := r.live("a", Signal)
	if err := c.Subscribe(t.Context(), Request{ID: 1, Patterns: patterns("b")}); !errors.Is(err, protocol.CodeBadRequest) {
		t.Fatalf("got %v", err)
	}
	r.publish("a", 1)
	c.expect("1")
}

func TestRestrictDiscardsWhatWasQueuedForRefusedSubscriptions(t *testing.T) {
	r := newRig(t, Config{})
	c := r.live("secret", Signal)
	c.subscribe(Request{ID: 2, Patterns: patterns("open")})
	c.drain()
	r.publish("secret", 2)
	r.publish("open", 1)
	refusals := c.Restrict(func(p protocol.Patterns) error {
		if p.Match("secret") {
			return protocol.CodeForbidden
		}
		return nil
	})
	equal(t, "refusals", fmt.Sprint(refusals), "map[1:forbidden]")
	c.expect("3")
}

func TestRestrictPassesOverTheQueueOnceOutsideTheHubsLock(t *testing.T) {
	const subs, events = 1000, 20
	r := newRig(t, Config{SendBuffer: 1 << 30})
	c := r.live("open", Signal)
	for id := range int64(subs - 1) {
		c.subscribe(Request{ID: 2 + id, Patterns: patterns("secret")})
	}
	c.drain()
	r.publish("secret", events)
	r.publish("open", 1)
	queued, kept := c.queue.len(), int64(r.hub.ring.events[events].cost()+slotBytes)

	// The hub's lock is held here until the queue has been purged.
	refusals := make(chan map[int64]error)
	r.hub.mu.Lock()
	go func() {
		refusals <- c.Restrict(func(p protocol.Patterns) error {
			if p.Match("secret") {
				return protocol.CodeForbidden
			}
			return nil
		})
	}()
	for deadline := time.Now().Add(time.Minute); r.hub.budget.Used(memory.Queues) != kept; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Error("Restrict waits for the hub's lock before it purges the queue")
			break
		}
	}
	r.hub.mu.Unlock()
	equal(t, "refusals", len(<-refusals), subs-1)
	equal(t, "entries examined", c.queue.examined, queued)
	equal(t, "streams in the index", len(r.hub.index.exact), 1)
	c.expect("21")
}

func TestATakeFits64KiBOrIsOneFrame(t *testing.T) {
	r := newRig(t, Config{})
	const subs = 400 // their control frames alone are more than one Take
	c := r.open()
	c.subscribe(Request{ID: math.MaxInt64, Patterns: patterns("a")})
	c.drain()
	sizes := []int{2, 65_300, 65_400, 2, 200_000, 30_000, 30_000, 30_000}
	for i := range 2000 {
		sizes = append(sizes, 2+i%50)
	}
	for _, size := range sizes {
		r.hub.Deliver(r.commit("a", size))
	}
	c.subscribe(Request{ID: math.MaxInt64 - 1, Patterns: patterns("a"), Earliest: true})
	for i := range int64(subs) {
		c.subscribe(Request{ID: math.MaxInt64 - 2 - i, Patterns: patterns("b")})
	}
	frames := 0
	for taken, woken := c.take(); woken; taken, woken = c.take() {
		bytes := len("[")
		for _, d := range taken {
			if d.Event != nil {
				bytes += len(fmt.Sprintf(`{"type":"EVENT","sub":%d,%s,`, d.Sub, d.Event.JSON[1:]))
			} else {
				bytes += len(d.Frame.AppendJSON(nil)) + len(",")
			}
		}
		if frames += len(taken); len(taken) > 1 && bytes > 64<<10 {
			t.Fatalf("%d frames of %d bytes", len(taken), bytes)
		}
	}
	equal(t, "frames", frames, 2*len(sizes)+2*(subs+1))
}
