package fanout

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// freshWait is how long a request waits for news of the log that it can do without.
const freshWait = time.Second

// A Request describes a subscription. After beats Last, which beats Earliest;
// with none of them it starts now.
type Request struct {
	ID       int64
	Patterns protocol.Patterns
	After    *protocol.Cursor
	// Last starts before so many of the newest matches.
	Last     *int64
	Earliest bool
	// AsOf is when the client asked. What was committed by then is history.
	AsOf     time.Time
	Overflow Overflow
	// MaxBytes, unless zero, bounds the first replay. It counts only with [Signal].
	MaxBytes int64
}

// Subscribe fixes the start, which may wait for the log, and queues SUBSCRIBED.
// Unless the context has ended, a failure is a [protocol.Error].
func (c *Conn) Subscribe(ctx context.Context, r Request) error {
	start, err := c.hub.start(ctx, r)
	if err != nil {
		return err
	}
	sub := &subscription{id: r.ID, conn: c, patterns: r.Patterns, overflow: r.Overflow, cursor: start}
	if r.Overflow == Signal {
		sub.allowance.maxBytes = r.MaxBytes
	}
	sub.cost = subscriptionCost(r.Patterns)
	if !c.account.Admit(sub.cost) {
		return memory.ErrFull
	}
	if err = c.add(sub); err != nil {
		c.account.Add(memory.Connections, -sub.cost)
	}
	return err
}

// subscriptionCost is the memory of a subscription, and of its entries in the index.
func subscriptionCost(patterns protocol.Patterns) int {
	bytes := 512
	for pattern := range patterns.All() {
		bytes += 160 + len(pattern)
	}
	return bytes
}

func (c *Conn) add(sub *subscription) error {
	defer c.lockBoth()()
	if c.err != nil {
		return protocol.CodeUnavailable.Errorf("%v", c.err)
	} else if c.subs[sub.id] != nil {
		return protocol.CodeBadRequest.Errorf("sub %d is in use; pick a new number for each subscription", sub.id)
	}
	c.subs[sub.id] = sub
	c.patterns += sub.patterns.Len()
	c.hub.index.add(sub)
	c.hub.counters.subscriptions.Add(1)
	sub.mark(markOpened)
	c.wake()
	return nil
}

// Sync resumes a paused subscription, from the lower of after and its bound. For
// any other it does nothing. maxBytes, unless zero, bounds the replay.
func (c *Conn) Sync(ctx context.Context, id int64, after protocol.Cursor, maxBytes int64, asOf time.Time) {
	c.mu.Lock()
	sub := c.subs[id]
	if sub == nil || sub.state != paused {
		c.mu.Unlock()
		return
	}
	bound := sub.cursor
	c.mu.Unlock()

	c.hub.freshen(ctx, asOf)
	// The bound is the relay's own, and the replay checks it, riding out any outage.
	var err error
	if after.ID > bound.ID || after == bound || after == (protocol.Cursor{ID: bound.ID}) {
		after = bound
	} else {
		after, err = c.hub.locate(ctx, after, asOf)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if sub.state != paused {
		return
	} else if err != nil {
		sub.end(err)
	} else {
		sub.repair(after, maxBytes)
	}
	c.wake()
}

func (h *Hub) start(ctx context.Context, r Request) (protocol.Cursor, error) {
	h.freshen(ctx, r.AsOf)
	recent, floor := h.view()
	switch {
	case r.After != nil:
		h.backfill(ctx, r.After.ID)
		return h.locate(ctx, *r.After, r.AsOf)
	case r.Last != nil:
		return h.beforeLast(ctx, r, recent.head())
	case r.Earliest:
		return floor, nil
	}
	return recent.head(), nil
}

// freshen lets the hub hear of other nodes' events, and of trims. Failing that,
// it goes by what it knows: starting too early loses nothing.
func (h *Hub) freshen(ctx context.Context, asOf time.Time) {
	ctx, cancel := context.WithDeadline(ctx, asOf.Add(freshWait))
	defer cancel()
	_ = h.log.CatchUp(ctx, asOf)
}

// locate checks a cursor, and returns it with its ts.
func (h *Hub) locate(ctx context.Context, cursor protocol.Cursor, asOf time.Time) (protocol.Cursor, error) {
	recent, floor := h.view()
	if cursor.ID > recent.head().ID || recent.has(cursor.ID) && cursor.Check(floor, recent.head(), recent.at(cursor.ID).TS) != nil {
		// It may be this node that is behind. Only the database can say.
		if err := h.log.CatchUp(ctx, asOf); err != nil {
			return cursor, err
		}
		recent, floor = h.view()
	}
	switch {
	case recent.has(cursor.ID):
		return recent.at(cursor.ID), cursor.Check(floor, recent.head(), recent.at(cursor.ID).TS)
	case cursor.ID < floor.ID || cursor.ID > recent.head().ID:
		return cursor, cursor.Check(floor, recent.head(), 0)
	case cursor.ID == floor.ID:
		return floor, cursor.Check(floor, recent.head(), floor.TS)
	}
	page, err := h.log.Page(ctx, protocol.Query{After: &cursor, Before: new(cursor.ID + 1)})
	return page.Next, err
}

// beforeLast returns the position just before the newest matches up to head.
func (h *Hub) beforeLast(ctx context.Context, r Request, head protocol.Cursor) (protocol.Cursor, error) {
	start, before := head.ID, head.ID+1
	for wanted, more := int(*r.Last), true; wanted > 0 && more; {
		page, err := h.log.Page(ctx, protocol.Query{Patterns: r.Patterns, Before: &before, Reverse: true, Limit: wanted})
		if err != nil {
			return head, err
		}
		if n := len(page.Events); n > 0 {
			start, wanted = page.Events[n-1].ID-1, wanted-n
		}
		before, more = page.Next.ID, page.More
	}
	if _, floor := h.view(); start < floor.ID {
		return floor, nil // trimmed since
	}
	return h.locate(ctx, protocol.Cursor{ID: start}, r.AsOf)
}
