package fanout

import (
	"errors"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

func (r *rig) publishEach(streams ...string) {
	for _, stream := range streams {
		r.publish(stream, 1)
	}
}

func TestLatestLeavesReplacedEventsOutOfAReplayAndNoneOutOfTheLiveFlow(t *testing.T) {
	for name, c := range map[string]struct {
		config   Config
		readsLog bool
	}{"in the ring": {}, "behind the ring": {Config{ringBytes: 1}, true}, "far back in the ring": {Config{latestSpan: 3}, true}} {
		r := newRig(t, c.config)
		r.publishEach("a.1", "a.2", "a.1", "b", "a.3", "a.3", "a.1")
		r.erase("a.3", 6)
		r.feed()
		client := r.follow("a.*", Request{Earliest: true, Latest: true, Removal: true})
		client.expect("SUBSCRIBED(0) 2 5 7 ERASED(8) SYNCED(8)")
		equal(t, name+": the log was read", r.log.reads > 0, c.readsLog)
		r.publish("a.1", 3)
		client.expect("9..11")
	}
}

func TestLatestLeavesReplacedEventsOutOfARepair(t *testing.T) {
	r := newRig(t, Config{SendBuffer: 2 * slot})
	asked, unasked := r.follow("*", Request{Latest: true}), r.follow("*", Request{Latest: true, Overflow: Repair})
	asked.drain()
	unasked.drain()
	r.publishEach("a", "a", "a", "b", "a", "a")
	unasked.expect("1..2 4 6 SYNCED(6)")
	asked.expect("1..2 backpressure(after=2,dropped=1)")
	asked.sync(2, 0)
	asked.expect("4 6 SYNCED(6)")
}

func TestLatestIsNotLiveUntilTheHubHasWhatReplacedAnEvent(t *testing.T) {
	r := newRig(t, Config{ringBytes: 1})
	r.publishEach("a", "b")
	r.commit("b", usualData)
	r.commit("a", usualData)
	c := r.follow("a", Request{Earliest: true, Latest: true})
	c.expect("SUBSCRIBED(0)")

	// The wait holds up no other subscription, and costs no reads.
	reads := r.log.reads
	c.subscribe(Request{ID: 2, Patterns: patterns("b")})
	c.expect("SUBSCRIBED(2) SYNCED(2)")
	r.hub.Deliver(r.log.events[2:3])
	c.expect("3")
	equal(t, "reads of the log", r.log.reads, reads)

	r.feed()
	c.expect("4 SYNCED(4)")
}

func TestLatestResumesOnlyOnANodeThatHasCaughtUp(t *testing.T) {
	r := newRig(t, Config{})
	r.publishEach("a", "b")
	r.commit("a", usualData) // for which another node has left out the first
	resume := Request{ID: 1, Patterns: patterns("*"), After: new(at(2)), Latest: true}

	r.fail(protocol.CodeUnavailable.Errorf("the database is unreachable"))
	err := r.open().Subscribe(t.Context(), resume)
	equal(t, "refused while behind", errors.Is(err, protocol.CodeUnavailable), true)

	r.fail(nil)
	r.log.catchUp = r.feed
	r.follow("*", resume).expect("SUBSCRIBED(2) 3 SYNCED(3)")
}

func TestOnlyTheRemovalOfAnEventThatNothingReplacedExpiresLatest(t *testing.T) {
	r := newRig(t, Config{})
	r.publishEach("c", "a", "b", "a")
	r.expire("a", 2)
	r.noteRemoved()
	resume := Request{ID: 1, Patterns: patterns("*"), After: new(at(1)), Latest: true}
	r.follow("*", resume).expect("SUBSCRIBED(1) 3..4 SYNCED(4)")

	r.expire("b", 3)
	r.noteRemoved()
	equal(t, "expired", errors.Is(r.open().Subscribe(t.Context(), resume), protocol.CodeCursorExpired), true)
}

func TestSinceRanksBetweenACursorAndLast(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 4)
	r.follow("a", Request{Since: new(at(2).TS), Last: new(int64(1)), Earliest: true}).expect("SUBSCRIBED(1) 2..4 SYNCED(4)")
	r.follow("a", Request{Since: new(at(2).TS), After: new(at(3))}).expect("SUBSCRIBED(3) 4 SYNCED(4)")

	r.expire("a", 2)
	r.noteRemoved()
	err := r.open().Subscribe(t.Context(), Request{ID: 1, Patterns: patterns("a"), Since: new(at(2).TS), Earliest: true})
	equal(t, "expired", errors.Is(err, protocol.CodeCursorExpired), true)
	r.follow("a", Request{Since: new(at(2).TS), SkipRemoved: true}).expect("SUBSCRIBED(1) SKIPPED(2) 3..4 SYNCED(4)")
}

func TestATimeInTheFutureStartsNowThoughTheLogHasMovedOn(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 1)
	r.commit("a", usualData)
	c := r.follow("a", Request{Since: new(at(100).TS)})
	r.feed()
	c.expect("SUBSCRIBED(1) 2 SYNCED(2)")
}
