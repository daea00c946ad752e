package fanout

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

func allowedRequest(g Rights) Request {
	return Request{ID: 1, Patterns: patterns("*"), Rights: g, Allowed: true, Access: true, Removal: true}
}

func (r *rig) liveAllowed(g *grants) *client {
	c := r.open()
	c.subscribe(allowedRequest(g))
	c.drain()
	return c
}

func TestEventsFromBeforeALostRightWaitForASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := newRig(t, Config{}), &grants{"a", "b", "c"}
		c := r.liveAllowed(g)
		r.publish("a", 1)
		r.change(c, g, "a")
		time.Sleep(time.Second - time.Millisecond)
		r.publish("b", 1)
		r.change(c, g, "b")
		r.publish("c", 1)
		time.Sleep(2 * time.Millisecond)
		c.expect("ACCESS(2,+[],-[a]) 3 ACCESS(4,+[],-[b]) 5")
		time.Sleep(time.Second)
		synctest.Wait()
		equal(t, "connections that wait for a sweep", len(r.hub.unswept), 0)
	})
}

func TestANewTokenDropsWhatItDoesNotAllowAtOnce(t *testing.T) {
	r, g := newRig(t, Config{}), &grants{"a", "b"}
	c := r.liveAllowed(g)
	r.publish("a", 1)
	r.ephemeral("a", 1)
	r.publish("b", 1)
	g.toggle("a")
	c.Review(patterns("a"), nil)
	c.expect("2 ACCESS(2,+[],-[a])")
}

func TestAnEraseReachesEventsThatWaitOutTheirGrace(t *testing.T) {
	r, g := newRig(t, Config{}), &grants{"a"}
	c := r.liveAllowed(g)
	r.publish("a", 1)
	r.change(c, g, "a")
	r.erase("a", 1)
	r.change(c, g, "a")
	c.expect("ACCESS(2,+[],-[a]) ACCESS(4,+[a],-[])")
}

func TestRightsThatChangeDuringEveryReadDoNotStarveAReplay(t *testing.T) {
	r, g := newRig(t, Config{ringBytes: 1}), &grants{"a"}
	r.publish("a", 21)
	c, request := r.open(), allowedRequest(g)
	request.Earliest = true
	c.subscribe(request)
	var got []Delivery
	for range 4 {
		r.log.duringRead = func() { r.change(c, g, "b") }
		taken, _ := c.take()
		got = append(got, taken...)
	}
	equal(t, "frames", describe(got), "SUBSCRIBED(0) RESET(0,[a]) 1..7 RESET(7,[a]) 8..21")
}

func TestAGainWhileAPageIsScannedTakesEffectWithinIt(t *testing.T) {
	r, g := newRig(t, Config{}), &grants{"a", "b"}
	r.publish("a", 1)
	r.publish("b", 1)
	c, request := r.open(), allowedRequest(g)
	request.Earliest = true
	c.subscribe(request)
	// These are the steps of nextPage, with changes between them.
	sub := c.subs[1]
	c.queue.purge(func(entry) bool { return true })
	sub.setState(replaying)
	p := &page{sub: sub, patterns: sub.patterns, maxBytes: pageBytes}
	recent, _ := r.hub.snapshot()
	p.scan(recent.events, recent.head)
	r.change(c, g, "b")
	r.change(c, g, "c")
	r.publish("b", 1)
	r.publish("c", 1)
	c.finishFromRing(p)
	c.expect("RESET(0,[a]) 1 RESET(2,[a c]) 6 SYNCED(6)")
}

func TestAResetThatIsShedWithItsPageIsSentAgain(t *testing.T) {
	r, g := newRig(t, Config{ringBytes: 1}), &grants{"a"}
	r.publish("a", 14)
	c, request := r.open(), allowedRequest(g)
	request.Earliest = true
	c.subscribe(request)
	c.take()
	r.change(c, g, "b")
	c.take()
	equal(t, "the page that waits", describe([]Delivery{{Event: c.page.events[0]}}), "RESET(7,[a b])")
	c.shed()
	c.expect("RESET(7,[a b]) 8..14 SYNCED(15)")
}

func TestALostRightEndsASubscriptionInAnyState(t *testing.T) {
	for name, test := range map[string]struct {
		config  Config
		prepare func(*rig, *client)
		want    string
	}{
		"opening": {Config{}, func(*rig, *client) {}, "SUBSCRIBED(0) CLOSED(forbidden)"},
		"with a page waiting": {Config{ringBytes: 1}, func(r *rig, c *client) {
			r.publish("a", 14)
			c.take()
		}, "CLOSED(forbidden)"},
		"pausing": {Config{SendBuffer: slot}, func(r *rig, c *client) {
			c.drain()
			r.publish("a", 2)
		}, "1 CLOSED(forbidden)"},
		"paused": {Config{SendBuffer: slot}, func(r *rig, c *client) {
			c.drain()
			r.publish("a", 2)
			c.drain()
		}, "CLOSED(forbidden)"},
	} {
		t.Run(name, func(t *testing.T) {
			r, g := newRig(t, test.config), &grants{"a"}
			c := r.open()
			c.subscribe(Request{ID: 1, Patterns: patterns("a"), Rights: g})
			test.prepare(r, c)
			r.change(c, g, "a")
			r.publish("a", 1)
			c.expect(test.want)
			equal(t, "subscriptions, and those paused", r.hub.Stats().Subscriptions+r.hub.Stats().Paused, 0)
		})
	}
}

func TestAStartByLastIsWorkedOutAgainUnderRightsThatChangedMeanwhile(t *testing.T) {
	r, g := newRig(t, Config{}), &grants{"a", "b"}
	r.publish("a", 2)
	r.publish("b", 2)
	c, request := r.open(), allowedRequest(g)
	request.Last = new(int64(1))
	r.log.duringRead = func() { r.change(c, g, "b") }
	c.subscribe(request)
	c.expect("SUBSCRIBED(1) RESET(1,[a]) 2 SYNCED(5)")

	r.log.duringRead = func() { r.change(c, g, "a") }
	err := c.Subscribe(t.Context(), Request{ID: 2, Patterns: patterns("a"), Rights: g, Last: new(int64(1))})
	equal(t, "one that needs all of its patterns is refused", errors.Is(err, protocol.CodeForbidden), true)
}

func TestASubscriptionThatOutgrowsTheMemoryEnds(t *testing.T) {
	r, g := newRig(t, Config{Budget: memory.New(memory.Minimum)}), &grants{}
	c := r.liveAllowed(g)
	_, counted := c.Load()
	equal(t, "patterns that count against the limit", counted, 1)
	for n := range 10_000 {
		*g = append(*g, fmt.Sprint(strings.Repeat("x", 240), n))
	}
	c.Review(everything, nil)
	c.expect("CLOSED(unavailable)")
	equal(t, "bytes of subscriptions", r.hub.budget.Used(memory.Connections), 0)
}

// lockedGrants may be read while they change.
type lockedGrants struct {
	mu sync.Mutex
	grants
}

func (g *lockedGrants) Readable(asked protocol.Patterns) protocol.Patterns {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.grants.Readable(asked)
}

func TestASubscriptionThatRacesAChangeEndsUpWithIt(t *testing.T) {
	r, g := newRig(t, Config{}), new(lockedGrants)
	for range 2000 {
		c := r.open()
		var changer sync.WaitGroup
		changer.Go(func() {
			g.mu.Lock()
			g.toggle("a")
			g.mu.Unlock()
			c.Review(patterns("a"), new(at(0)))
		})
		c.subscribe(allowedRequest(g))
		changer.Wait()
		equal(t, "entries in the index", len(r.hub.index.exact), len(g.grants))
		c.Close()
	}
}
