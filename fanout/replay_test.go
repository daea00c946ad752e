package fanout

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

func TestAReplayIsTheSameFromTheRingAndFromTheLog(t *testing.T) {
	for _, ring := range []int{1, 10 * slot, 1 << 20} {
		r := newRig(t, Config{ringBytes: ring})
		r.publish("a", 10)
		r.publish("b", 30)
		r.publish("a", 10)
		c := r.open()
		c.subscribe(Request{ID: 1, Patterns: patterns("a"), After: &protocol.Cursor{ID: 4}})
		c.expect("SUBSCRIBED(4) 5..10 41..50 SYNCED(50)")
		equal(t, "the log was read", r.log.reads > 0, ring < 1<<20)
	}
}

func TestAReplayNeverPassesTheHubsHead(t *testing.T) {
	r := newRig(t, Config{ringBytes: 1})
	r.publish("a", 3)
	late := r.commit("a", usualData)
	c := r.open()
	c.subscribe(Request{ID: 1, Patterns: patterns("a"), Earliest: true})
	c.expect("SUBSCRIBED(0) 1..3 SYNCED(3)")
	r.hub.Deliver(late)
	c.expect("4")
}

func TestReplaysTakeTurns(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 1000)
	c := r.open()
	c.subscribe(Request{ID: 1, Patterns: patterns("a"), Earliest: true})
	c.subscribe(Request{ID: 2, Patterns: patterns("*"), Earliest: true})
	all := c.drain()
	for sub := range int64(2) {
		equal(t, "frames", describe(only(sub+1, all)), "SUBSCRIBED(0) 1..1000 SYNCED(1000)")
	}
	second := slices.IndexFunc(all, func(d Delivery) bool { return d.Sub == 2 && d.Event != nil })
	if second > pageBytes/usualData {
		t.Fatalf("the second replay waited for %d frames, which is more than a page", second)
	}
}

func TestAFloodOfEphemeralEventsDoesNotStarveAReplay(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 200)
	c := r.open()
	c.subscribe(Request{ID: 1, Patterns: patterns("a"), Earliest: true})
	var durable []Delivery
	for range 12 {
		r.ephemeral("a", 100) // more than one Take
		taken, _ := c.take()
		durable = append(durable, slices.DeleteFunc(taken, func(d Delivery) bool { return d.Event != nil && d.Event.ephemeral() })...)
	}
	equal(t, "frames", describe(durable), "SUBSCRIBED(0) 1..200 SYNCED(200)")
}

func TestUnsubscribingPassesThePageOn(t *testing.T) {
	r := newRig(t, Config{})
	r.publish("a", 200)
	c := r.open()
	c.subscribe(Request{ID: 1, Patterns: patterns("a"), Earliest: true})
	c.subscribe(Request{ID: 2, Patterns: patterns("a"), After: new(at(198))})
	c.take()
	c.Unsubscribe(1)
	c.expect("199..200 SYNCED(200)")
}

func TestWhereASubscriptionStarts(t *testing.T) {
	cases := map[string]struct {
		request Request
		want    string
		refusal error
	}{
		"now":                {Request{}, "SUBSCRIBED(30) SYNCED(30)", nil},
		"earliest":           {Request{Earliest: true}, "SUBSCRIBED(5) 6..10 SYNCED(30)", nil},
		"last":               {Request{Last: new(int64(2)), Earliest: true}, "SUBSCRIBED(8) 9..10 SYNCED(30)", nil},
		"last of too few":    {Request{Last: new(int64(50))}, "SUBSCRIBED(5) 6..10 SYNCED(30)", nil},
		"last of none":       {Request{Last: new(int64(0))}, "SUBSCRIBED(30) SYNCED(30)", nil},
		"after beats last":   {Request{After: new(at(9)), Last: new(int64(3))}, "SUBSCRIBED(9) 10 SYNCED(30)", nil},
		"at the floor":       {Request{After: new(at(5))}, "SUBSCRIBED(5) 6..10 SYNCED(30)", nil},
		"below the floor":    {Request{After: new(at(4))}, "", protocol.CodeCursorExpired},
		"the whole log":      {Request{After: new(at(0))}, "", protocol.CodeCursorExpired},
		"past the head":      {Request{After: new(at(31))}, "", protocol.CodeCursorInvalid},
		"another ts":         {Request{After: &protocol.Cursor{ID: 9, TS: 1}}, "", protocol.CodeCursorInvalid},
		"another floor's ts": {Request{After: &protocol.Cursor{ID: 5, TS: 1}}, "", protocol.CodeCursorInvalid},
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			for _, ring := range []int{1, 1 << 20} {
				r := newRig(t, Config{ringBytes: ring})
				r.publish("a", 10)
				r.publish("b", 20)
				r.trim(5)
				c := r.open()
				test.request.ID, test.request.Patterns = 1, patterns("a")
				if err := c.Subscribe(t.Context(), test.request); !errors.Is(err, test.refusal) {
					t.Fatalf("got %v, want %v", err, test.refusal)
				}
				c.expect(test.want)
			}
		})
	}
}

func TestACursorPastALaggingHubIsNotRefused(t *testing.T) {
	r := newRig(t, Config{})
	missed, asked := slices.Concat(r.commit("a", 10), r.commit("a", 10)), 0
	r.log.catchUp = func() {
		if asked++; asked == 2 { // the first, optional wait came to nothing
			r.hub.Deliver(missed)
		}
	}
	c := r.open()
	c.subscribe(Request{ID: 1, Patterns: patterns("a"), After: new(at(1))})
	c.expect("SUBSCRIBED(1) 2 SYNCED(2)")
}

func TestATrimBetweenSignalAndSyncExpiresOnlyBelowTheFloor(t *testing.T) {
	for floor, want := range map[int64]string{3: "4..9 SYNCED(9)", 4: "CLOSED(cursor_expired)"} {
		r := newRig(t, Config{SendBuffer: 3 * slot})
		c := r.live("a", Signal)
		r.publish("a", 9)
		c.drain()
		r.trim(floor)
		c.sync(3, 0)
		c.expect(want)
		equal(t, "still subscribed", c.Has(1), floor == 3)
		equal(t, "paused", r.hub.Stats().Paused, 0)
	}
}

func TestATrimThatOvertakesAReplayExpiresIt(t *testing.T) {
	r := newRig(t, Config{ringBytes: 1})
	r.publish("a", 30)
	c := r.open()
	c.subscribe(Request{ID: 1, Patterns: patterns("a"), Earliest: true})
	c.take()
	r.log.floor = 20                         // the hub has yet to hear of it
	c.expect("1..14 CLOSED(cursor_expired)") // the second page was read ahead, before the trim
}

func TestAFloorPastTheHeadExpiresLiveSubscriptions(t *testing.T) {
	r := newRig(t, Config{})
	c := r.live("a", Signal)
	r.publish("a", 2)
	r.trim(2)
	c.expect("1..2")
	r.publish("a", 1)
	r.commit("a", usualData)
	r.trim(4)
	r.publish("a", 1)
	c.expect("CLOSED(cursor_expired)") // 3 was queued, but the hub may have missed the notice of its erasure
}

func TestAReplayThatFindsTheLogRewoundEndsTheConnection(t *testing.T) {
	r := newRig(t, Config{ringBytes: 1})
	r.publish("a", 30)
	c := r.open()
	c.subscribe(Request{ID: 1, Patterns: patterns("a"), After: new(at(20))})
	r.log.events = r.log.events[:10]
	c.drain()
	equal(t, "end", c.ended, ErrRewound)
}

func TestAReplayRetriesAnyFailedReadWithoutSpinning(t *testing.T) {
	for _, failure := range []error{protocol.CodeUnavailable.Errorf("unreachable"), errors.New("of no known kind")} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, Config{ringBytes: 1})
			r.publish("a", 3)
			c := r.open()
			c.subscribe(Request{ID: 1, Patterns: patterns("a"), Earliest: true})
			r.fail(failure)
			began := time.Now()
			for range 4 {
				c.take()
			}
			equal(t, "time for four reads", time.Since(began), 4*retryDelay)
			r.fail(nil)
			c.expect("1..3 SYNCED(3)")
		})
	}
}

func TestSyncDuringAnOutageKeepsTheSubscription(t *testing.T) {
	r := newRig(t, Config{SendBuffer: 3 * slot, ringBytes: 1})
	c := r.live("a", Signal)
	r.publish("a", 5)
	c.drain()
	r.fail(protocol.CodeUnavailable.Errorf("unreachable"))
	c.sync(3, 0)
	r.fail(nil)
	c.expect("4..5 SYNCED(5)")
}

func TestAReadEndsWithItsSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{ringBytes: 1})
		r.publish("a", 3)
		c := r.open()
		c.subscribe(Request{ID: 1, Patterns: patterns("a"), Earliest: true})
		c.subscribe(Request{ID: 2, Patterns: patterns("a")})
		r.fail(protocol.CodeUnavailable.Errorf("unreachable"))
		began := time.Now()
		_, _ = c.Take(nil)
		c.Unsubscribe(1)
		c.reads.Wait()
		c.expect("SYNCED(3)")
		equal(t, "the other subscription's wait", time.Since(began), 0)
	})
}

func TestClientsThatResumeAfterARestartShareTheirReads(t *testing.T) {
	for _, floor := range []int64{0, 4} {
		r := newRig(t, Config{})
		r.publish("a", 20)
		r.trim(floor)
		r.hub.Reset(at(20), at(floor))
		r.publish("a", 2)
		resume := func(after int64) {
			c := r.open()
			c.subscribe(Request{ID: 1, Patterns: patterns("a"), After: new(at(after))})
			c.expect(fmt.Sprintf("SUBSCRIBED(%d) %d..22 SYNCED(22)", after, after+1))
		}
		resume(15)
		resume(floor)
		reads := r.log.reads
		for after := floor; after < 20; after++ {
			resume(after)
		}
		equal(t, "reads for the later clients", r.log.reads-reads, 0)
	}
}
