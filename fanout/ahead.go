package fanout

import (
	"context"

	"github.com/gapless-relay/gapless/protocol"
)

// A readAhead is the query for a replay's next page. It runs while the last page is
// encoded and sent, so that the database and the relay do not wait for each other.
//
// It is only a shortcut. Whatever could make its answer stale drops it, as does a
// shortage of memory, and the page is then read as usual. Once a page has taken it
// over, erases reach it like any other read in progress, and shedding still drops it.
type readAhead struct {
	// Set by readAheadOf.
	sub      *subscription
	after    protocol.Cursor
	revision revision
	cancel   context.CancelFunc

	// cost is what it counts for in the budget. It is guarded by the connection's mu.
	cost int

	// These may be read once done is closed.
	done chan struct{}
	page protocol.Page
	err  error
}

// readAheadOf starts the query for the page after p. It leaves that out if it would
// probably be wasted, if other replays wait for their turn, or if memory is short.
func (c *Conn) readAheadOf(p *page, q protocol.Query) {
	recent, _ := c.hub.snapshot()
	nearQuota := p.quota.maxBytes > 0 && p.quota.used+2*int64(q.MaxBytes) > p.quota.maxBytes
	if q.Latest || nearQuota || q.MaxBytes <= minPageBytes || recent.has(q.After.ID) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.sub.state != replaying || len(c.replayQueue) > 0 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	a := &readAhead{sub: p.sub, after: *q.After, revision: p.revision, cancel: cancel, cost: q.MaxBytes, done: make(chan struct{})}
	c.ahead = a
	c.updateBudgetLocked()
	c.reads.Go(func() {
		defer cancel()
		a.page, a.err = c.hub.log.Page(ctx, q)
		cost := 0
		for _, e := range a.page.Events {
			cost += e.Size() + eventOverhead
		}
		c.mu.Lock()
		a.cost = cost
		c.updateBudgetLocked()
		c.mu.Unlock()
		close(a.done)
		c.hub.shed()
	})
}

// likelyToFit returns how many events like these a page should ask for. Too few cost more
// queries, and too many make the log read them twice. One large event among many says nothing.
func likelyToFit(events []protocol.Event, maxBytes int) int {
	largest := 0
	for _, e := range events {
		largest = max(largest, e.Size()+len(e.Stream)+len(e.From))
	}
	if fit := maxBytes / (largest + largest/32); 4*fit > 3*len(events) {
		return min(fit, 2*protocol.MaxPageEvents)
	}
	return protocol.MaxPageEvents
}

// takeAheadLocked returns the read ahead if it is this page's, and otherwise drops it.
// The page must already watch for erases, and have taken the hub's lock since: then
// each erase has either dropped the read, or will be seen by the page.
func (c *Conn) takeAheadLocked(p *page) *readAhead {
	a := c.ahead
	if a == nil || a.sub != p.sub || a.after != p.start || a.revision != p.revision {
		c.dropAheadLocked()
		return nil
	}
	c.ahead, c.takenAhead = nil, a
	return a
}

// dropAheadLocked must be followed by updateBudgetLocked.
func (c *Conn) dropAheadLocked() {
	if c.ahead != nil {
		c.ahead.cancel()
		c.ahead = nil
	}
}

// wait returns the answer, and cancels the read if the context ends first.
func (a *readAhead) wait(ctx context.Context) (protocol.Page, error) {
	defer context.AfterFunc(ctx, a.cancel)()
	<-a.done
	return a.page, a.err
}
