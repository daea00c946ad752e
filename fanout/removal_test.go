package fanout

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// follow returns a client whose subscription 1 has been asked for, and nothing taken.
func (r *rig) follow(pattern string, request Request) *client {
	c := r.open()
	request.ID, request.Patterns = 1, patterns(pattern)
	c.subscribe(request)
	return c
}

func TestAnErasePurgesEveryQueueButOnlyThoseWhoAskedGetItsNotice(t *testing.T) {
	r := newRig(t, Config{})
	released, current := r.live("a", Signal), r.follow("a", Request{Removal: true})
	current.drain()
	r.publish("a", 3)
	r.erase("a", 2)
	r.feed()
	released.expect("1 3")
	current.expect("1 3 ERASED(4)")
	r.follow("a", Request{Earliest: true, Removal: true}).expect("SUBSCRIBED(0) 1 3 ERASED(4) SYNCED(4)")
	equal(t, "reads of the log", r.log.reads, 0)

	r.publish("a", 1)
	r.erase("a", 5)
	r.feed()
	r.erase("a")
	r.feed()
	current.expect("ERASED(7)")
	released.expect("")
}

func TestAnEraseReachesAPageThatWaitsAndOneThatIsBeingRead(t *testing.T) {
	for name, ring := range map[string]int{"waiting": 1 << 30, "being read": 1} {
		r := newRig(t, Config{ringBytes: ring})
		for range 3 {
			r.hub.Deliver(r.commit("a", 40_000))
		}
		erase := func() {
			r.erase("a", 3)
			r.feed()
		}
		r.log.duringRead = erase
		c := r.follow("a", Request{Earliest: true, Removal: true})
		first, _ := c.take()
		if r.log.duringRead != nil {
			erase()
		}
		equal(t, name, describe(append(first, c.drain()...)), map[string]string{
			"waiting": "SUBSCRIBED(0) 1..2 SYNCED(3) ERASED(4)", "being read": "SUBSCRIBED(0) 1..2 ERASED(4) SYNCED(4)",
		}[name])
	}
}

func TestAnEraseReachesAPageThatIsBeingScannedFromTheRing(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 3)
	c := r.follow("a", Request{Earliest: true})
	// These are the steps of nextPage, with an erase between them.
	sub := c.subs[1]
	c.queue.pop()
	sub.setState(replaying)
	p := &page{sub: sub, patterns: sub.patterns, maxBytes: pageBytes, erasures: r.hub.erasures.Watch()}
	recent, _ := r.hub.snapshot()
	r.erase("a", 2)
	r.feed()
	p.scan(recent.events, recent.head)
	c.finishFromRing(p)
	c.expect("1 3 SYNCED(4)")
}

func TestAPageIsReadAgainIfTheNodeMissedANoticeMeanwhile(t *testing.T) {
	r := newRig(t, Config{ringBytes: 1})
	r.publish("a", 3)
	r.log.duringRead = func() {
		r.erase("a", 2)
		r.expire("a", 4)
		r.feed()
	}
	r.follow("a", Request{Earliest: true}).expect("SUBSCRIBED(0) SYNCED(4)")
}

func TestAnEraseReachesABackfillThatIsBeingRead(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 5)
	r.hub.Reset(at(5), at(0))
	r.log.duringRead = func() {
		r.erase("a", 3)
		r.feed()
	}
	r.follow("a", Request{After: new(at(1))}).expect("SUBSCRIBED(1) 2 4..5 SYNCED(6)")
	equal(t, "reads of the log", r.log.reads, 1)
}

func TestABackfillStopsAboveWhatRetentionRemovedBeforeTheHubIsTold(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("b", 1)
	r.publish("a", 4)
	r.hub.Reset(at(5), at(0))
	r.expire("a", 3)
	if err := r.open().Subscribe(t.Context(), Request{ID: 1, Patterns: patterns("a"), After: new(at(1))}); !errors.Is(err, protocol.CodeCursorExpired) {
		t.Fatalf("got %v", err)
	}
}

func TestABackfillDoesNotTakeARewoundLogForHoles(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 6)
	r.hub.Reset(at(6), at(0))
	r.log.events = r.log.events[:3]
	r.hub.backfill(t.Context(), 1)
	equal(t, "the ring's start", r.hub.ring.base, at(6))
}

func TestACursorOnAHoleIsCheckedByTheLog(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 3)
	r.erase("a", 2)
	r.feed()
	r.follow("a", Request{After: new(at(2))}).expect("SUBSCRIBED(2) 3 SYNCED(4)")
	err := r.open().Subscribe(t.Context(), Request{ID: 1, Patterns: patterns("a"), After: &protocol.Cursor{ID: 2, TS: 1}})
	equal(t, "another ts is invalid", errors.Is(err, protocol.CodeCursorInvalid), true)
}

func TestWhoCarriesOnPastWhatRetentionRemoved(t *testing.T) {
	for name, test := range map[string]struct {
		pattern string
		request Request
		want    string
	}{
		"another stream's reader": {"b", Request{After: new(at(0))}, "SUBSCRIBED(0) 1 SYNCED(21)"},
		"a later cursor":          {"a", Request{After: new(at(11))}, "SUBSCRIBED(11) 12..21 SYNCED(21)"},
		"skip_removed":            {"*", Request{After: new(at(0)), SkipRemoved: true}, "SUBSCRIBED(0) SKIPPED(11) 1 12..21 SYNCED(21)"},
		"earliest":                {"*", Request{Earliest: true, Removal: true}, "SUBSCRIBED(0) SKIPPED(11) 1 12..21 SYNCED(21)"},
		"earliest, as released":   {"*", Request{Earliest: true}, "SUBSCRIBED(0) 1 12..21 SYNCED(21)"},
		"last":                    {"*", Request{Last: new(int64(11))}, "SUBSCRIBED(0) 1 12..21 SYNCED(21)"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			r.publish("b", 1)
			r.publish("a", 20)
			r.expire("a", 11)
			r.noteRemoved()
			r.follow(test.pattern, test.request).expect(test.want)
		})
	}
}

func TestANodeThatRetentionOvertookAsksTheLogForEachSubscriber(t *testing.T) {
	r := newRig(t, Config{})
	quiet, loser, stalled := r.live("quiet", Disconnect), r.follow("a", Request{Earliest: true}), r.live("secret", Signal)
	skipper := r.follow("a", Request{SkipRemoved: true})
	loser.drain()
	skipper.drain()
	r.publish("secret", 1)
	r.erase("secret")
	r.commit("a", 10)
	r.commit("a", 10)
	r.commit("quiet", 10)
	r.expire("secret", 2)
	r.expire("a", 3)
	r.feed()
	quiet.expect("5 SYNCED(5)")
	loser.expect("CLOSED(cursor_expired)") // it asked for what is kept, but has been at the head since
	skipper.expect("SKIPPED(3) 4 SYNCED(5)")
	stalled.expect("backpressure(after=0,dropped=1)")
}

func TestLastCountsEventsAndNotNotices(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 5)
	r.erase("a", 4)
	r.erase("a", 1)
	r.feed()
	r.follow("a", Request{Last: new(int64(2)), Removal: true}).expect("SUBSCRIBED(2) 3 5 ERASED(6) ERASED(7) SYNCED(7)")
}

func TestALongQuietReplayReportsProgressOnceASecond(t *testing.T) {
	for progress, want := range map[bool]string{true: "SUBSCRIBED(0) PROGRESS(14) PROGRESS(28) SYNCED(35)", false: "SUBSCRIBED(0) SYNCED(35)"} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, Config{ringBytes: 1})
			r.publish("b", 35)
			var slowly func()
			slowly = func() {
				time.Sleep(progressInterval / 2)
				r.log.duringRead = slowly
			}
			r.log.duringRead = slowly
			r.follow("a", Request{Earliest: true, Progress: progress}).expect(want)
		})
	}
}

// Of a removed event that is over a day old, the log knows only the minute.
func TestACursorAtTheFloorIsValidThoughTheFloorsTimeIsNotExact(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 5)
	r.trim(3)
	r.hub.Reset(at(5), protocol.Cursor{ID: 3, TS: at(3).TS + 1})
	r.follow("a", Request{After: new(at(3))}).expect("SUBSCRIBED(3) 4..5 SYNCED(5)")
}
