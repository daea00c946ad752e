package fanout

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// tightRig returns a rig whose publishes leave little room for queues and pages, and that room.
func tightRig(t *testing.T) (*rig, int) {
	const room = 8 << 20
	budget := memory.New(memory.Minimum)
	_, all := budget.Droppable()
	budget.Add(memory.Publishes, int(all)-room)
	return newRig(t, Config{Budget: budget, SendBuffer: 1 << 30}), room
}

func TestPastTheBudgetTheLargestQueueIsPausedAndRepairs(t *testing.T) {
	r, room := tightRig(t)
	large, small := r.live("large", Signal), r.live("small", Signal)
	r.publish("small", 2)
	for range 10 {
		r.hub.Deliver(r.commit("large", room/10))
		if used, _ := r.hub.budget.Droppable(); used > int64(room) {
			t.Fatalf("the queues hold %d bytes, with room for %d", used, room)
		}
	}
	small.expect("1..2")
	large.expect("backpressure(after=0,dropped=10)")
	large.sync(0, 0)
	large.expect("3..12 SYNCED(12)")
}

func TestAStalledClientIsShedBeforeALargerOneThatReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, room := tightRig(t)
		stalled, reading := r.live("stalled", Signal), r.live("reading", Signal)
		_ = stalled.account.Write(func() error {
			time.Sleep(time.Second)
			r.hub.Deliver(r.commit("stalled", room*4/10))
			r.hub.Deliver(r.commit("reading", room*7/10))
			return nil
		})
		reading.expect("2")
		stalled.expect("backpressure(after=0,dropped=1)")
	})
}

func TestPinnedBytesPushQueuesOut(t *testing.T) {
	budget := memory.New(memory.Minimum)
	r := newRig(t, Config{Budget: budget, SendBuffer: 1 << 30})
	c, publisher := r.live("a", Signal), budget.Open(func() {})
	defer publisher.Close()
	r.hub.Deliver(r.commit("a", int(budget.Limit()/2)))
	equal(t, "paused at first", r.hub.Stats().Paused, 0)
	equal(t, "taken", publisher.TryTake(memory.Publishes, int(budget.Limit()/2)), true)
	c.expect("backpressure(after=0,dropped=1)")
}

func TestStalledReplaysStayWithinTheBudgetAndEndComplete(t *testing.T) {
	r, room := tightRig(t)
	const events, eventBytes = 4, 300_000
	for range events {
		r.hub.Deliver(r.commit("a", 10))
		r.hub.Deliver(r.commit("a", eventBytes))
	}
	clients := make([]*client, 2*room/eventBytes)
	taken := make([][]Delivery, len(clients))
	for i := range clients {
		clients[i] = r.open()
		clients[i].subscribe(Request{ID: 1, Patterns: patterns("a"), Earliest: true})
		taken[i], _ = clients[i].take()
		if used := r.hub.budget.Used(memory.Replays); used > int64(room) || i == 0 && used < eventBytes {
			t.Fatalf("%d pages hold %d bytes, with room for %d", i+1, used, room)
		}
	}
	for i, c := range clients {
		equal(t, "delivered", describe(append(taken[i], c.drain()...)), "SUBSCRIBED(0) 1..8 SYNCED(8)")
	}
	equal(t, "bytes in pages", r.hub.budget.Used(memory.Replays), 0)
}

func TestSheddingVoidsACheckpointAndSignalsEphemeralLoss(t *testing.T) {
	r := newRig(t, Config{})
	c := r.live("a", Signal)
	r.publish("a", 2)
	r.ephemeral("a", 3)
	r.hub.Checkpoint()
	c.shed()
	c.expect("ephemeral(after=0,dropped=3) backpressure(after=0,dropped=2)")
}

func TestAConnectionWithManyPatternsIsRefusedBeforeOthers(t *testing.T) {
	r := newRig(t, Config{Budget: memory.New(memory.Minimum)})
	names := make([]string, 1000)
	for i := range names {
		names[i] = fmt.Sprintf("%0200d", i)
	}
	greedy := r.open()
	var err error
	for id := int64(1); err == nil && id <= 100; id++ {
		err = greedy.Subscribe(t.Context(), Request{ID: id, Patterns: patterns(names...)})
	}
	if !errors.Is(err, protocol.CodeUnavailable) {
		t.Fatalf("36 MB of patterns got %v", err)
	}
	modest := r.live("a", Signal)
	r.publish("a", 1)
	modest.expect("1")
}
