package fanout

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// Why the hub ends a connection, as [Conn.Take] reports it. After either, the
// client resumes from its cursor.
var (
	ErrOverflow = errors.New("the send buffer overflowed; connect again and resume from your cursor")
	ErrRewound  = errors.New("the log was rewound; connect again and resume from your cursor")
)

var errClosed = errors.New("the connection is closed")

// A Conn is one client's subscriptions and send buffer.
//
// Its writer has two sources: the queue, which the hub fills with live events, and
// one page of history. Putting replays in the queue would be simpler, but a long
// one would overflow it and open a new gap. So a page is made only when the writer
// has taken the previous one, and the replaying subscriptions take turns. A
// connection thus holds at most one queue, one page, one [readAhead] and one
// [sharedRead], however far behind it is.
type Conn struct {
	// Set by Open or OpenFor.
	hub     *Hub
	account *memory.Account
	// ownsAccount is set if the account closes with the connection.
	ownsAccount bool
	// ready wakes the writer.
	ready notify.Signal

	// Guarded by hub.mu.
	wakePending bool
	// sweep is the latest one that has yet to run, if any.
	sweep *sweep

	// reviewMu lets one goroutine at a time bring the subscriptions in line with their
	// rights, by a review or by adding one. It is taken before the hub's locks.
	reviewMu sync.Mutex
	// reviews counts the reviews that have begun.
	reviews atomic.Int64

	// reads counts the goroutines of readPage and readAheadOf.
	reads sync.WaitGroup

	mu sync.Mutex
	// Guarded by mu.
	subs     map[int64]*subscription
	patterns int
	queue    queue
	err      error
	// replayQueue lists the replaying subscriptions that wait for their next page.
	replayQueue []*subscription
	// page is the one piece of history that the connection holds, if any.
	page *page
	// ahead is the read of the page after that, if it has begun.
	ahead *readAhead
	// takenAhead is the one from which the page is being made, if any. That page is not used if this is cleared.
	takenAhead *readAhead
	// shared is what the next pages of several subscriptions are made from, if anything.
	shared *sharedRead
	// prepared is set from Prepare until its requests have been made.
	prepared *preparation
	// pageCost is what the budget has been charged for page, ahead and shared.
	pageCost int
	// reading and cancelRead are set while the page is being read from the log. A shared read sets only cancelRead.
	reading    *subscription
	cancelRead context.CancelFunc
	// pageFirst says whether the latest fill began with the page or with the queue.
	pageFirst bool
	// ended lists the subscriptions whose CLOSED the writer has just taken.
	ended []*subscription
}

// Open returns a new connection, which the caller must close.
func (h *Hub) Open() *Conn {
	c := h.OpenFor(h.budget.Open(func() {}))
	c.ownsAccount = true
	return c
}

// OpenFor is [Hub.Open] for the relay, whose client has an account in [Config.Budget].
func (h *Hub) OpenFor(account *memory.Account) *Conn {
	c := &Conn{hub: h, account: account, ready: notify.New(), subs: map[int64]*subscription{}}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.conns[c] = struct{}{}
	return c
}

// Close drops the subscriptions and all that is queued. It reports whether the
// connection was still open.
func (c *Conn) Close() bool {
	h := c.hub
	c.reviewMu.Lock() // a review in progress still uses the account
	subs := c.end(errClosed)
	c.reviewMu.Unlock()
	h.mu.Lock()
	_, open := h.conns[c]
	delete(h.conns, c)
	delete(h.sharing, c)
	h.unindexLocked(subs)
	h.mu.Unlock()
	c.reads.Wait()
	if open && c.ownsAccount {
		c.account.Close()
	}
	return open
}

// end removes all subscriptions, and returns them to be taken out of the index.
func (c *Conn) end(cause error) []*subscription {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = cause
	}
	subs := slices.Collect(maps.Values(c.subs))
	c.removeLocked(subs)
	c.ready.Notify()
	return subs
}

// Unsubscribe drops a subscription and all that is queued for it. It reports
// whether there was one.
func (c *Conn) Unsubscribe(id int64) bool {
	c.mu.Lock()
	sub, ok := c.subs[id]
	c.mu.Unlock()
	if ok {
		c.remove(sub)
	}
	return ok
}

// Restrict drops, like [Conn.Unsubscribe], each subscription that check refuses,
// and returns the refusals by id. It leaves alone those with Allowed. check must not block.
func (c *Conn) Restrict(check func(protocol.Patterns) error) map[int64]error {
	c.mu.Lock()
	subs := slices.Collect(maps.Values(c.subs))
	c.mu.Unlock()
	refusals := map[int64]error{}
	var refused []*subscription
	for _, sub := range subs {
		if sub.allowed {
			continue
		} else if err := check(sub.asked); err != nil {
			refusals[sub.id] = err
			refused = append(refused, sub)
		}
	}
	c.remove(refused...)
	return refusals
}

// Load returns how many subscriptions the connection has, with how many patterns.
func (c *Conn) Load() (subscriptions, patterns int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.subs), c.patterns
}

// Has reports whether a subscription has this id.
func (c *Conn) Has(id int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.subs[id] != nil
}

// remove takes the hub's lock only for the index. Until then the hub may still
// offer events to the subscriptions, which take none.
func (c *Conn) remove(subs ...*subscription) {
	c.mu.Lock()
	c.removeLocked(subs)
	c.mu.Unlock()
	c.hub.unindex(subs)
}

// removeLocked passes over the queue once, however many subscriptions go.
func (c *Conn) removeLocked(subs []*subscription) {
	queued := 0
	for _, sub := range subs {
		if sub.state == removed {
			continue
		}
		sub.setState(removed)
		delete(c.subs, sub.id)
		c.patterns -= sub.asked.Len()
		c.account.Add(memory.Connections, -sub.cost)
		c.hub.counters.subscriptions.Add(-1)
		queued += sub.queued
		if c.shared != nil {
			delete(c.shared.readers, sub)
		}
	}
	if queued > 0 {
		c.queue.purge(func(en entry) bool { return en.sub.state == removed })
	}
	c.replayQueue = slices.DeleteFunc(c.replayQueue, func(s *subscription) bool { return s.state == removed })
	if c.page != nil && c.page.sub.state == removed {
		c.page = nil
		c.ready.Notify() // for the next subscription's page
	} else if c.reading != nil && c.reading.state == removed || c.cancelRead != nil && len(c.subs) == 0 {
		c.cancelRead()
	}
	c.updateBudgetLocked()
}

func (h *Hub) unindex(subs []*subscription) {
	if len(subs) > 0 {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.unindexLocked(subs)
	}
}

func (h *Hub) unindexLocked(subs []*subscription) {
	for _, sub := range subs {
		h.index.remove(sub)
		delete(h.parked, sub)
	}
}

// updateBudgetLocked must follow any change to the page or the shared read, and any removal from the queue.
func (c *Conn) updateBudgetLocked() {
	cost := c.sharedCostLocked()
	if p := c.page; p != nil {
		cost += p.bytes + len(p.events)*(eventOverhead-frameBytes)
	}
	if a := c.ahead; a != nil && a.sub.state == replaying {
		cost += a.cost
	} else {
		c.dropAheadLocked()
	}
	c.hub.budget.Add(memory.Replays, cost-c.pageCost)
	c.hub.budget.Add(memory.Queues, -c.queue.freed)
	c.pageCost, c.queue.freed = cost, 0
}

// Ready receives whenever [Conn.Take] may have something new.
func (c *Conn) Ready() <-chan struct{} { return c.ready }
