package fanout

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// Rights say what a client may read now. Their methods must not block, and
// [Conn.Review] must follow each change of their answers.
type Rights interface {
	// CanRead returns a [protocol.Error] unless all of the patterns may be read.
	CanRead(protocol.Patterns) error
	// Readable returns the part of the patterns that may be read.
	Readable(protocol.Patterns) protocol.Patterns
}

// Review brings the subscriptions up to date with rights that have changed within
// some patterns. One with Allowed follows them, and any other ends if it has lost a part.
//
// change is the position of a change that is in the log. The hub must have been fed all
// that comes before it, and nothing after. Events that were queued by then get a second
// to be taken. With nil, the change takes effect at the head, and they are dropped at once.
//
// A review asks the rights as they are, and is not told what changed. So it does not
// matter if a subscription or another review has seen the change first.
func (c *Conn) Review(within protocol.Patterns, change *protocol.Cursor) {
	c.reviewMu.Lock()
	defer c.reviewMu.Unlock()
	c.reviews.Add(1)
	c.mu.Lock()
	subs := slices.Collect(maps.Values(c.subs))
	c.mu.Unlock()
	lost := false
	for _, sub := range subs {
		affected := sub.asked.Intersect(within)
		if sub.rights == nil || affected.Len() == 0 {
			continue
		} else if sub.allowed {
			lost = c.follow(sub, within, sub.rights.Readable(affected), change) || lost
		} else if err := sub.rights.CanRead(affected); err != nil {
			c.refuse(sub, err)
			lost = true
		}
	}
	if lost && change == nil {
		c.dropUnreadable(math.MaxInt64, func(sub *subscription) bool { return sub.lastSweep != nil })
	}
	c.hub.shed()
}

// follow gives a subscription with Allowed what it may now read within some patterns.
// It reports whether that lost it anything.
func (c *Conn) follow(sub *subscription, within, readable protocol.Patterns, change *protocol.Cursor) (lost bool) {
	patterns, added, dropped := sub.patterns.Replace(within, readable)
	if len(added)+len(dropped) == 0 {
		return false
	}
	growth := allowedCost(slices.Values(added)) - allowedCost(slices.Values(dropped))
	if growth <= 0 {
		c.account.Add(memory.Connections, growth)
	} else if !c.account.Admit(growth) {
		c.refuse(sub, memory.ErrFull)
		return true
	}
	h := c.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if sub.state == removed {
		c.account.Add(memory.Connections, -growth)
		return false
	}
	sub.patterns, sub.cost = patterns, sub.cost+growth
	h.index.update(sub, slices.Values(added), slices.Values(dropped))
	lost = slices.ContainsFunc(dropped, func(pattern string) bool { return !patterns.Match(pattern) })
	if len(added) > 0 {
		sub.revision.gains++
	}
	if lost {
		sub.revision.losses++
	}
	if lost && (sub.queued > 0 || c.page != nil) {
		c.scheduleSweepLocked()
	}
	if sub.access && sub.state == live {
		at := h.ring.head
		if change != nil {
			at = *change
		}
		if e := encodeAccess(protocol.AccessChange{ID: at.ID, TS: at.TS, Added: added, Removed: dropped}); sub.offer(e, h.ring.head) {
			h.retain(e, 1)
		}
		c.ready.Notify()
	}
	return lost
}

// refuse ends a subscription, in any state, after what the grace lets its writer take.
func (c *Conn) refuse(sub *subscription, cause error) {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if sub.state == removed || sub.lastSweep != nil {
		return
	}
	if p := c.page; p != nil && p.sub == sub && p.outcome != wentLive {
		c.page = nil // CLOSED could overtake it
		c.updateBudgetLocked()
	}
	if sub.state != ending {
		sub.end(cause)
	}
	c.scheduleSweepLocked()
	sub.lastSweep = c.sweep
	c.ready.Notify()
}

// A sweep ends the grace of the events that a connection held when it lost a right.
// Losses that come close together share one, since each is a pass over the queue.
type sweep struct {
	due time.Time
	// through is the head at the latest of those losses. It is guarded by the hub's mu.
	through int64
}

// scheduleSweepLocked needs the hub's lock too.
func (c *Conn) scheduleSweepLocked() {
	if grace := c.hub.config.grace; c.sweep == nil || time.Until(c.sweep.due) < grace*3/4 {
		next := &sweep{due: time.Now().Add(grace)}
		time.AfterFunc(grace, func() { c.runSweep(next) })
		c.sweep, c.hub.unswept[c] = next, struct{}{}
	}
	c.sweep.through = c.hub.ring.head.ID
}

func (c *Conn) runSweep(s *sweep) {
	h := c.hub
	h.mu.Lock()
	through := s.through
	h.mu.Unlock()
	c.dropUnreadable(through, func(sub *subscription) bool { return sub.lastSweep == s })
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.sweep == s {
		c.sweep = nil
		delete(h.unswept, c)
	}
}

// dropUnreadable drops the waiting events, up to an id, that their subscription no longer
// takes. One that was refused loses all of them, so that its cursor passes none.
func (c *Conn) dropUnreadable(through int64, refused func(*subscription) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	unreadable := func(sub *subscription, e *Event) bool { return e.Cursor.ID <= through && !sub.takes(e) }
	c.queue.purge(func(en entry) bool {
		if refused(en.sub) {
			return en.control != controlSubscribed && en.control != controlClosed
		}
		return en.event != nil && unreadable(en.sub, en.event)
	})
	if p := c.page; p != nil && refused(p.sub) {
		c.page = nil
	} else if p != nil {
		p.drop(func(e *Event) bool { return unreadable(p.sub, e) })
	}
	c.updateBudgetLocked()
	c.ready.Notify()
}

// takes reports whether the event is one that the subscription would be sent now.
func (s *subscription) takes(e *Event) bool { return e.access || s.patterns.Match(e.stream) }
