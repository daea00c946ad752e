package fanout

import (
	"cmp"
	"context"
	"slices"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// SharedPatterns bounds the patterns of one read that subscriptions share.
	SharedPatterns = 128
	// sharedTurns bounds the shared reads of one replay, so that a slow search holds the others back only so long.
	sharedTurns = 8
)

// A sharedRead is one page of the log for several subscriptions of a connection, read
// with all their patterns from the lowest of their cursors. Each then makes its own page
// from it, in its turn, as it would from the ring.
//
// It never refuses anyone. If it fails, or retention has removed one of its matches after a
// subscription's cursor, that subscription asks the log alone, which judges it by its own streams.
//
// The goroutine that reads it owns it until it is set as [Conn.shared]. From then on it is
// guarded by the connection's mu.
type sharedRead struct {
	patterns protocol.Patterns
	// events are the matches after start, up to reached. They are nil once the connection has dropped them.
	events         []*Event
	start, reached protocol.Cursor
	// whole is set if reached was the hub's head.
	whole bool
	// lostThrough is the highest id that retention may have removed from the matches.
	lostThrough int64
	// cost is the memory of the events as they were read.
	cost int
	// readers have yet to make their page from it.
	readers map[*subscription]struct{}
	// erasures is watched until it is set.
	erasures erasure.Watch
}

// A party lists the subscriptions that are to share a read.
type party struct {
	patterns []string
	cursors  []protocol.Cursor
}

// join reports whether there was room.
func (p *party) join(patterns protocol.Patterns, cursor protocol.Cursor) bool {
	if len(p.patterns)+patterns.Len() > SharedPatterns {
		return false
	}
	p.patterns, p.cursors = slices.AppendSeq(p.patterns, patterns.All()), append(p.cursors, cursor)
	return true
}

func (p *party) lowest() protocol.Cursor {
	return slices.MinFunc(p.cursors, func(a, b protocol.Cursor) int { return cmp.Compare(a.ID, b.ID) })
}

// readShared returns nil if the read fails. Like a replay's own, it stops at the hub's head.
func (h *Hub) readShared(ctx context.Context, p party) *sharedRead {
	patterns, err := protocol.ParsePatterns(p.patterns...)
	if err != nil {
		return nil
	}
	s := &sharedRead{patterns: patterns, start: p.lowest(), readers: map[*subscription]struct{}{}, erasures: h.erasures.Watch()}
	recent, _ := h.snapshot()
	read, err := h.log.Page(ctx, protocol.Query{
		Patterns: patterns, After: new(s.start), Before: new(recent.head.ID + 1),
		Limit: protocol.MaxPageEvents, MaxBytes: h.pageSize(), SkipRemoved: true,
	})
	if err != nil {
		return nil
	}
	s.events, s.reached, s.whole = encodePage(&read), read.Next, read.Next == recent.head
	if read.Skipped {
		s.lostThrough = read.SkippedThrough.ID
	}
	for _, e := range s.events {
		s.cost += e.cost()
	}
	return s
}

// spares reports whether the read shows that retention has removed no match of the patterns after an id.
func (s *sharedRead) spares(patterns protocol.Patterns, id int64) bool {
	return id >= max(s.start.ID, s.lostThrough) && s.patterns.Covers(patterns)
}

// saw reports whether the log had this very cursor, with its ts, when it was read.
func (s *sharedRead) saw(cursor protocol.Cursor) bool {
	rest := eventsAfter(s.events, cursor.ID-1)
	return cursor.TS != 0 && cursor == s.start || len(rest) > 0 && rest[0].Cursor == cursor
}

// serves reports whether a subscription may go on from the read. Its cursor was checked before,
// but the log may have been rewound since, unless the read saw that cursor or the hub's head.
func (s *sharedRead) serves(sub *subscription) bool {
	return s.spares(sub.patterns, sub.cursor.ID) && sub.cursor.ID < s.reached.ID && (s.whole || sub.cursor == s.start || s.saw(sub.cursor))
}

func (s *sharedRead) purge(erased erasure.Set) {
	s.events = slices.DeleteFunc(s.events, func(e *Event) bool { return e.erasedBy(erased) })
}

// eraseShared reports whether the connection still holds a shared read.
func (c *Conn) eraseShared(erased erasure.Set) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shared != nil {
		c.shared.purge(erased)
	}
	return c.shared != nil
}

// setShared gives the connection a read in place of any other, unless it may have erased
// events. enlist is called first, under the lock, and may add readers.
func (c *Conn) setShared(s *sharedRead, enlist func()) {
	h := c.hub
	defer h.shed()
	h.mu.Lock()
	defer h.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	enlist()
	erased, complete := s.erasures.Advance()
	s.erasures = erasure.Watch{}
	s.purge(erased)
	c.dropSharedLocked()
	if complete && c.err == nil {
		c.shared, h.sharing[c] = s, struct{}{}
	} else {
		s.events = nil
	}
	c.updateBudgetLocked()
}

func (c *Conn) dropSharedLocked() {
	if s := c.shared; s != nil {
		c.shared, s.events, s.readers = nil, nil, nil
	}
}

// sharedCostLocked drops a shared read for which nobody is left, and otherwise returns its memory.
func (c *Conn) sharedCostLocked() int {
	s := c.shared
	if s != nil && len(s.readers) == 0 && (c.prepared == nil || c.prepared.read != s || c.err != nil) {
		c.dropSharedLocked()
	} else if s != nil {
		return s.cost
	}
	return 0
}

// mayShareLocked reports whether the subscription's next page could come from a shared read.
func (s *subscription) mayShareLocked() bool {
	return s.state == replaying && !s.latest && s.sharedTurns < sharedTurns
}

// shareNextPage starts a read for all the replays that wait for the log, if the one
// whose turn it is has company. It reports whether it did.
func (c *Conn) shareNextPage() bool {
	c.mu.Lock()
	possible := c.page == nil && c.cancelRead == nil && c.shared == nil && len(c.replayQueue) > 1
	c.mu.Unlock()
	if !possible {
		return false
	}
	recent, floor := c.hub.snapshot()
	c.mu.Lock()
	defer c.mu.Unlock()
	var p party
	var members []*subscription
	for _, sub := range c.replayQueue {
		if id := sub.cursor.ID; sub.mayShareLocked() && floor.ID <= id && id < recent.base.ID && p.join(sub.patterns, sub.cursor) {
			members = append(members, sub)
		} else if len(members) == 0 {
			break
		}
	}
	if len(members) < 2 {
		return false
	}
	ctx, stop := context.WithCancel(context.Background())
	c.cancelRead = stop
	c.reads.Go(func() {
		defer stop()
		c.readFor(ctx, p, members)
	})
	return true
}

// readFor makes a shared read. The members that it does not serve read alone from then on.
func (c *Conn) readFor(ctx context.Context, p party, members []*subscription) {
	s := c.hub.readShared(ctx, p)
	settle := func() {
		for _, sub := range members {
			if sub.sharedTurns++; s != nil && sub.state == replaying && s.serves(sub) {
				s.readers[sub] = struct{}{}
			} else {
				sub.sharedTurns = sharedTurns
			}
		}
		c.cancelRead = nil
		c.ready.Notify()
	}
	if s != nil {
		c.setShared(s, settle)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	settle()
}

// fillFromSharedLocked starts the page with what the shared read has for it, and reports whether it did.
func (c *Conn) fillFromSharedLocked(p *page) bool {
	s := c.shared
	if s == nil {
		return false
	}
	_, reads := s.readers[p.sub]
	delete(s.readers, p.sub)
	if !reads || !s.patterns.Covers(p.patterns) {
		return false
	}
	p.scan(eventsAfter(s.events, p.reached.ID), s.reached)
	if !s.whole && 4*len(p.events) > len(s.events) {
		p.sub.sharedTurns = sharedTurns // it would go on crowding out the others
	}
	return true
}
