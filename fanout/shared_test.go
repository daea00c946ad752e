package fanout

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// farBack returns a rig with an event for each letter, in the stream of that name, and a ring that holds none.
func farBack(t *testing.T, streams string) *rig {
	r := newRig(t, Config{ringBytes: 1})
	r.log.span = 1000
	for _, stream := range streams {
		r.publish(string(stream), 1)
	}
	return r
}

// resumes returns a request for each cursor: the first for stream "a", the second for "b", and so on.
func resumes(cursors ...protocol.Cursor) (requests []Request) {
	for i, cursor := range cursors {
		requests = append(requests, Request{ID: int64(i + 1), Patterns: patterns(string(rune('a' + i))), After: &cursor, Removal: true})
	}
	return requests
}

// subscribeTogether returns the refusals.
func (c *client) subscribeTogether(requests []Request) map[int64]error {
	defer c.Prepare(context.Background(), requests)()
	refusals := map[int64]error{}
	for _, r := range requests {
		if err := c.Subscribe(context.Background(), r); err != nil {
			refusals[r.ID] = err
		}
	}
	return refusals
}

// expectEach drains the connection, and compares what each subscription got, from number 1 on.
func (c *client) expectEach(want ...string) {
	c.t.Helper()
	all := c.drain()
	for i := range want {
		equal(c.t, fmt.Sprint("subscription ", i+1), describe(only(int64(i+1), all)), want[i])
	}
	equal(c.t, "bytes of pages", c.hub.budget.Used(memory.Replays), 0)
}

func TestResumesThatComeTogetherShareAQuery(t *testing.T) {
	for name, test := range map[string]struct {
		cursors []protocol.Cursor
		reads   int
	}{
		"from one place":        {[]protocol.Cursor{at(1), at(1), at(1)}, 1},
		"from their own events": {[]protocol.Cursor{at(2), at(1), at(4)}, 1},
		"from another place":    {[]protocol.Cursor{at(1), at(5), at(5)}, 2},
		"from a bare id":        {[]protocol.Cursor{{ID: 1}, {ID: 1}, {ID: 1}}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := farBack(t, "xabcxabcx")
			c := r.open()
			equal(t, "refusals", len(c.subscribeTogether(resumes(test.cursors...))), 0)
			var want []string
			for i, cursor := range test.cursors {
				events := fmt.Sprint(6 + i)
				if first := int64(2 + i); first > cursor.ID {
					events = fmt.Sprint(first, 6+i)
				}
				want = append(want, fmt.Sprintf("SUBSCRIBED(%d) %s SYNCED(9)", cursor.ID, events))
			}
			c.expectEach(want...)
			equal(t, "reads", r.log.reads, test.reads)
		})
	}
}

func TestResumesThatComeApartStillShareTheirReads(t *testing.T) {
	r := farBack(t, "xabcdeabcdeabcde")
	r.log.span = 5
	c := r.open()
	for _, request := range resumes(at(1), at(1), at(1), at(1), at(1)) {
		c.subscribe(request)
	}
	r.log.reads = 0
	c.expectEach("SUBSCRIBED(1) 2 7 12 SYNCED(16)", "SUBSCRIBED(1) 3 8 13 SYNCED(16)")
	equal(t, "reads", r.log.reads, 3)
}

func TestEachOfASharedResumeIsJudgedByItself(t *testing.T) {
	r := farBack(t, "xabcdefabcdefx")
	r.expire("a", 2)
	r.expire("b", 3)
	r.noteRemoved()
	requests := resumes(at(1), at(1), at(1), protocol.Cursor{ID: 5, TS: 1}, at(1), at(7))
	requests[1].SkipRemoved = true
	requests[4].Rights = &grants{"x"}
	c := r.open()
	refusals := c.subscribeTogether(requests)
	equal(t, "refusals", len(refusals), 3)
	for id, code := range map[int64]error{1: protocol.CodeCursorExpired, 4: protocol.CodeCursorInvalid, 5: protocol.CodeForbidden} {
		equal(t, fmt.Sprint(refusals[id]), errors.Is(refusals[id], code), true)
	}
	c.expectEach("", "SUBSCRIBED(1) SKIPPED(3) 9 SYNCED(14)", "SUBSCRIBED(1) 4 10 SYNCED(14)", "", "", "SUBSCRIBED(7) 13 SYNCED(14)")
}

func TestABadLowestCursorFailsAlone(t *testing.T) {
	c := farBack(t, "xabc").open()
	refusals := c.subscribeTogether(resumes(protocol.Cursor{ID: 1, TS: 1}, at(2), at(2)))
	equal(t, "is invalid", errors.Is(refusals[1], protocol.CodeCursorInvalid), true)
	c.expectEach("", "SUBSCRIBED(2) 3 SYNCED(4)", "SUBSCRIBED(2) 4 SYNCED(4)")
}

func TestAnEraseReachesASharedRead(t *testing.T) {
	for _, when := range []string{"during the read", "before the subscriptions"} {
		t.Run(when, func(t *testing.T) {
			r := farBack(t, "xabab")
			erase := func() { r.erase("b", 3); r.feed() }
			if when == "during the read" {
				r.log.duringRead, erase = erase, func() {}
			}
			c, requests := r.open(), resumes(at(1), at(1))
			done := c.Prepare(context.Background(), requests)
			erase()
			c.subscribe(requests[0])
			c.subscribe(requests[1])
			done()
			c.expectEach("SUBSCRIBED(1) 2 4 SYNCED(6)", "SUBSCRIBED(1) 5 ERASED(6) SYNCED(6)")
		})
	}
}

func TestASharedReadOfRemovedEventsIsDropped(t *testing.T) {
	r := farBack(t, "xabab")
	c := r.open()
	c.subscribeTogether(resumes(at(1), at(1)))
	r.expire("b", 3)
	r.noteRemoved()
	r.hub.DropRemoved()
	c.expectEach("SUBSCRIBED(1) 2 4 SYNCED(5)", "SUBSCRIBED(1) CLOSED(cursor_expired)")
}

func TestABusyStreamDoesNotHoldBackThoseThatSharedWithIt(t *testing.T) {
	r := farBack(t, "x")
	r.publish("a", 500)
	r.publish("b", 1)
	r.publish("c", 1)
	r.log.span = 100
	c := r.open()
	c.subscribeTogether(resumes(at(1), at(1), at(1)))
	for r.log.reads < 2 {
		c.take()
	}
	equal(t, "the busy one shares", c.subs[1].mayShareLocked(), false)
	equal(t, "a quiet one shares", c.subs[2].mayShareLocked(), true)
}

func TestASharedReadDoesNotHideARewind(t *testing.T) {
	r := farBack(t, "xabababababab")
	r.log.span = 7
	c := r.open()
	for _, request := range resumes(at(1), at(3)) {
		c.subscribe(request)
	}
	c.subs[2].cursor.TS++ // as if the log had been replaced from there on
	got := describe(only(2, c.drain()))
	equal(t, "frames", got, "SUBSCRIBED(3)")
	equal(t, "the connection's end", c.ended, ErrRewound)
}

func TestASharedReadIsNotUsedIfTheNodeMayHaveMissedAnErase(t *testing.T) {
	r := farBack(t, "xabab")
	r.log.duringRead = func() {
		r.erase("b", 3)
		r.commit("x", 10)
		r.expire("x", 7) // so that retention overtakes the node
		r.feed()
	}
	c := r.open()
	c.subscribeTogether(resumes(at(1), at(1)))
	c.expectEach("SUBSCRIBED(1) 2 4 SYNCED(7)", "SUBSCRIBED(1) 5 ERASED(6) SYNCED(7)")
}
