package fanout

import (
	"context"
	"iter"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// syncHeadTimeout bounds the wait in syncHead, which a request can do without.
const syncHeadTimeout = time.Second

// startAttempts bounds how often a start by Last is worked out, while the rights keep changing.
const startAttempts = 3

// A Request describes a subscription. Its start is given by the first that is set of
// After, Since, Last and Earliest. With none of them it starts now.
type Request struct {
	ID       int64
	Patterns protocol.Patterns
	After    *protocol.Cursor
	// Since starts before the first event at or after this time, in microseconds since the Unix epoch.
	Since *int64
	// Last starts before so many of the newest matches.
	Last     *int64
	Earliest bool
	// AsOf is when the client asked. What was committed by then is history.
	AsOf     time.Time
	Overflow Overflow
	// MaxBytes, unless zero, bounds the first replay. It counts only with [Signal].
	MaxBytes int64

	// Removal is for a client that understands notices and SKIPPED, and Progress for one that understands PROGRESS.
	Removal, Progress bool
	// SkipRemoved carries on, with SKIPPED, where retention has removed a match.
	SkipRemoved bool
	// SkipUntilSynced carries on until the head is first reached. A start by Last or Earliest implies it.
	SkipUntilSynced bool
	// Latest leaves out of every replay the events that a newer one of their stream has replaced.
	Latest bool

	// Rights, unless nil, are checked as the subscription is added, and at each [Conn.Review].
	Rights Rights
	// Allowed takes the part of the patterns that Rights allow, and follows it as it changes.
	// Access is for a client that understands ACCESS, which tells it that part.
	Allowed, Access bool
}

// Subscribe resolves the start, which may wait for the log, and queues SUBSCRIBED.
// Unless the context has ended, a failure is a [protocol.Error].
func (c *Conn) Subscribe(ctx context.Context, r Request) error {
	if r.After == nil && r.Since == nil && (r.Last == nil && r.Earliest || r.Last != nil && *r.Last > 0) {
		r.SkipUntilSynced = true
	}
	if err := c.hub.syncForStart(ctx, r); err != nil {
		return err
	}
	allowed := r.Allowed && r.Rights != nil
	sub := &subscription{
		id: r.ID, conn: c, asked: r.Patterns, rights: r.Rights, overflow: r.Overflow, allowed: allowed, access: allowed && r.Access,
		removal: r.Removal, progress: r.Progress, skipRemoved: r.SkipRemoved, skipUntilSynced: r.SkipUntilSynced, latest: r.Latest,
		startedAt: time.Now(),
	}
	if r.Overflow == Signal {
		sub.quota.maxBytes = r.MaxBytes
	}
	for attempt := 1; ; attempt++ {
		reviews := c.reviews.Load()
		err := sub.applyRights()
		if r.Patterns = sub.patterns; err == nil {
			sub.cursor, err = c.resolveStart(ctx, r)
		}
		if err != nil {
			return err
		} else if !allowed || r.Last == nil || reviews == c.reviews.Load() || attempt == startAttempts {
			return c.admit(sub, reviews)
		}
	}
}

// applyRights sets the patterns of a subscription that has yet to be added.
func (s *subscription) applyRights() error {
	s.patterns = s.asked
	if s.allowed {
		s.patterns = s.rights.Readable(s.asked)
	} else if s.rights != nil {
		return s.rights.CanRead(s.asked)
	}
	return nil
}

// admit adds a subscription whose rights were applied after so many reviews. A change
// is either seen here, or its review has yet to begin and will find the subscription.
func (c *Conn) admit(sub *subscription, reviews int64) error {
	c.reviewMu.Lock()
	defer c.reviewMu.Unlock()
	if reviews != c.reviews.Load() {
		if err := sub.applyRights(); err != nil {
			return err
		}
	}
	cost := subscriptionCost(sub.asked)
	if sub.allowed {
		cost += allowedCost(sub.patterns.All())
	}
	if !c.account.Admit(cost) {
		return memory.ErrFull
	}
	sub.cost = cost
	err := c.add(sub)
	if err != nil {
		c.account.Add(memory.Connections, -cost)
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

// allowedCost is the memory of patterns that a subscription takes by its rights.
func allowedCost(patterns iter.Seq[string]) (bytes int) {
	for pattern := range patterns {
		bytes += 200 + len(pattern)
	}
	return bytes
}

func (c *Conn) add(sub *subscription) error {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return protocol.CodeUnavailable.Errorf("%v", c.err)
	} else if c.subs[sub.id] != nil {
		return protocol.CodeBadRequest.Errorf("sub %d is in use; pick a new number for each subscription", sub.id)
	}
	c.subs[sub.id] = sub
	c.patterns += sub.asked.Len()
	c.hub.index.add(sub)
	c.hub.counters.subscriptions.Add(1)
	c.joinPreparedLocked(sub)
	sub.queueControl(controlSubscribed)
	if sub.access {
		sub.queueControl(controlFirstReset)
	}
	c.ready.Notify()
	return nil
}

// Sync resumes a paused subscription, from the lower of after and the start of its gap.
// For any other it does nothing. maxBytes, unless zero, bounds the replay.
func (c *Conn) Sync(ctx context.Context, id int64, after protocol.Cursor, maxBytes int64, asOf time.Time) {
	c.mu.Lock()
	sub := c.subs[id]
	if sub == nil || sub.state != paused {
		c.mu.Unlock()
		return
	}
	gapStart := sub.cursor
	c.mu.Unlock()

	c.hub.syncHead(ctx, asOf)
	// The gap's start needs no check here, which an outage could fail: it is the
	// relay's own cursor, and the replay checks it and retries.
	var err error
	if after.ID > gapStart.ID || after == gapStart || after == (protocol.Cursor{ID: gapStart.ID}) {
		after = gapStart
	} else {
		after, err = c.hub.resolveCursor(ctx, after, asOf)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if sub.state != paused {
		return
	} else if err != nil {
		sub.end(err)
	} else {
		sub.startRepair(after, maxBytes)
	}
	c.ready.Notify()
}

func (h *Hub) syncForStart(ctx context.Context, r Request) error {
	if r.Latest && r.After != nil {
		// What another node left out before the cursor was replaced by events that this one may lack.
		return h.log.CatchUp(ctx, r.AsOf)
	}
	h.syncHead(ctx, r.AsOf)
	return nil
}

func (h *Hub) resolveStart(ctx context.Context, r Request) (protocol.Cursor, error) {
	recent, floor := h.snapshot()
	switch {
	case r.After != nil:
		return h.resolveResume(ctx, r)
	case r.Since != nil:
		return h.resolveTime(ctx, r)
	case r.Last != nil:
		return h.beforeLast(ctx, r, recent.head)
	case r.Earliest:
		return floor, nil
	}
	return recent.head, nil
}

// syncHead waits until the hub has other nodes' events, and knows of trims. After a
// timeout the caller uses the head as it is, since starting too early loses nothing.
func (h *Hub) syncHead(ctx context.Context, asOf time.Time) {
	ctx, cancel := context.WithDeadline(ctx, asOf.Add(syncHeadTimeout))
	defer cancel()
	_ = h.log.CatchUp(ctx, asOf)
}

// resolveResume also refuses a cursor after which retention has removed a match. The replay
// would find that too, but only after the client had been told that it is subscribed.
func (h *Hub) resolveResume(ctx context.Context, r Request) (start protocol.Cursor, err error) {
	start = *r.After
	h.backfill(ctx, start.ID)
	h.mu.Lock()
	mayHaveLost := start.ID < min(h.removed, h.ring.head.ID) && !r.SkipRemoved && !r.SkipUntilSynced
	h.mu.Unlock()
	// The read below checks a whole cursor by itself.
	if !mayHaveLost || start.TS == 0 {
		start, err = h.resolveCursor(ctx, start, r.AsOf)
	}
	if mayHaveLost && err == nil {
		_, err = h.log.Page(ctx, protocol.Query{Patterns: r.Patterns, After: &start, Before: new(start.ID + 2), Limit: 1, Latest: r.Latest})
	}
	return start, err
}

// resolveTime asks the log for the cursor just before a time, and resumes from that.
func (h *Hub) resolveTime(ctx context.Context, r Request) (protocol.Cursor, error) {
	page, err := h.log.Page(ctx, protocol.Query{Patterns: r.Patterns, Since: r.Since, Before: new(int64(0)), SkipRemoved: true})
	if recent, _ := h.snapshot(); err == nil && page.Next.ID > recent.head.ID {
		err = h.log.CatchUp(ctx, r.AsOf)
	}
	if err != nil {
		return protocol.Cursor{}, err
	}
	if recent, _ := h.snapshot(); page.Next.ID > recent.head.ID {
		return recent.head, nil // events came after the request and before the time, so that was in the future
	}
	r.After = &page.Next
	return h.resolveResume(ctx, r)
}

// resolveCursor checks a cursor, and returns it with its ts.
func (h *Hub) resolveCursor(ctx context.Context, cursor protocol.Cursor, asOf time.Time) (protocol.Cursor, error) {
	recent, floor := h.snapshot()
	at, known := recent.at(cursor.ID)
	if cursor.ID > recent.head.ID || known && cursor.Check(floor, recent.head, at.TS) != nil {
		// It may be this node that is behind. Only the database can say.
		if err := h.log.CatchUp(ctx, asOf); err != nil {
			return cursor, err
		}
		recent, floor = h.snapshot()
		at, known = recent.at(cursor.ID)
	}
	switch {
	case cursor.ID == floor.ID && cursor.Check(floor, recent.head, floor.TS) != nil:
		// A trim may have stopped at an old hole, of which the log knows only the minute.
		_, err := h.askLog(ctx, cursor)
		return floor, err
	case known:
		return at, cursor.Check(floor, recent.head, at.TS)
	case cursor.ID < floor.ID || cursor.ID > recent.head.ID:
		return cursor, cursor.Check(floor, recent.head, 0)
	case cursor.ID == floor.ID:
		return floor, nil
	}
	return h.askLog(ctx, cursor)
}

// askLog checks a cursor with an empty page.
func (h *Hub) askLog(ctx context.Context, cursor protocol.Cursor) (protocol.Cursor, error) {
	page, err := h.log.Page(ctx, protocol.Query{After: &cursor, Before: new(cursor.ID + 1)})
	return page.Next, err
}

// beforeLast returns the position just before the newest matches up to head. Notices do not count.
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
	if _, floor := h.snapshot(); start < floor.ID {
		return floor, nil // trimmed since
	}
	return h.resolveCursor(ctx, protocol.Cursor{ID: start}, r.AsOf)
}
