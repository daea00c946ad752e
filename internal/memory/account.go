package memory

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// ErrFull refuses a request for which no room could be made.
var ErrFull = protocol.CodeUnavailable.Errorf("this node is short of memory; try again later, add a node, or give this one more")

const (
	// smallBytes is the most that a request may need and still use the reserve.
	smallBytes = 64 << 10
	// A client may add to its backlog while that is at most one part in so many of what is free.
	backlogParts = 128
	// A connection may grow to one part in so many of the room left for connections.
	connectionParts = 8
)

// An Account is the pinned memory of one client: a connection or an HTTP request.
//
// Its backlog, of publishes and unread answers, may be a fixed fraction of what is
// free. So the bound falls as the budget fills, stops the clients with the largest
// backlogs first, and never stops one that has none. Network switches share their
// buffers this way, as "dynamic thresholds". It needs no list of who holds what.
type Account struct {
	budget *Budget
	evict  func()

	held [Uses]atomic.Int64
	// These run while a read or a write waits for the client.
	reading, writing stopwatch

	// Guarded by the budget's mu.
	evicted bool
	// shared is the large event being written, if any.
	shared *sharedEvent
}

// Open returns an account, which the caller must close. evict is called at most
// once, if the client has stalled on memory that others need. It must lead to the close.
func (b *Budget) Open(evict func()) *Account {
	a := &Account{budget: b, evict: evict}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	return a
}

// Close gives back all that the account holds. It must not be used again.
func (a *Account) Close() {
	for use := range Uses {
		a.budget.Add(use, -int(a.held[use].Swap(0)))
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	delete(a.budget.accounts, a)
}

// Add counts bytes without asking, or gives them back if negative. It is for what
// is small, or stands in for bytes that were asked for.
func (a *Account) Add(use Use, bytes int) {
	if bytes != 0 {
		a.held[use].Add(int64(bytes))
		a.budget.Add(use, bytes)
	}
}

// TryTake counts the bytes if the account may have them now.
func (a *Account) TryTake(use Use, bytes int) bool { return a.tryTake(claim{use, bytes, bytes}) }

// TryTakeFirst is [Account.TryTake] for the first bytes of a request, which it gets only if there is room for the rest too.
func (a *Account) TryTakeFirst(use Use, bytes, rest int) bool {
	return a.tryTake(claim{use, bytes, bytes + rest})
}

// Take counts the bytes once the account may have them. It waits for the account's
// own backlog for as long as that takes, but for others only [maxWait], and then
// fails with [ErrFull].
func (a *Account) Take(ctx context.Context, use Use, bytes int) error {
	_, err := a.take(ctx, claim{use, bytes, bytes}, maxWait)
	return err
}

// A claim asks for bytes. It is granted only while need bytes are free, which is
// more if the claimant must come back for more before it can give any back.
type claim struct {
	use         Use
	bytes, need int
}

// take waits for others' memory until the timeout, and returns what is left of that.
func (a *Account) take(ctx context.Context, c claim, timeout time.Duration) (left time.Duration, err error) {
	if a.tryTake(c) {
		return timeout, nil
	}
	w := &waiter{a, c, time.Now().Add(timeout), make(chan error, 1)}
	err = a.budget.wait(ctx, w)
	return time.Until(w.deadline), err
}

func (a *Account) tryTake(c claim) bool {
	if a.backlogTooLarge(c) || !a.pin(c) {
		return false
	}
	a.budget.handlePressure()
	return true
}

// pin counts a claim if its need is free. It checks and counts in one step, or two
// readers could each count on the same room to finish in.
func (a *Account) pin(c claim) bool {
	b := a.budget
	limit := b.pinnedLimit - int64(c.need)
	if c.need > smallBytes {
		limit -= b.reserve
	}
	for pinned := b.pinned.Load(); pinned <= limit; pinned = b.pinned.Load() {
		if b.pinned.CompareAndSwap(pinned, pinned+int64(c.bytes)) {
			b.used[c.use].Add(int64(c.bytes))
			a.held[c.use].Add(int64(c.bytes))
			return true
		}
	}
	return false
}

// backlogTooLarge never holds up a write, since writing is what clears a backlog of answers.
func (a *Account) backlogTooLarge(c claim) bool {
	return c.use != Writes && a.held[Publishes].Load()+a.held[Answers].Load() > max(0, a.budget.free())/backlogParts
}

// Admit counts a connection or a subscription, if there is room. These are long-lived,
// so waiting for one to end would not help. The connections that hold the most are refused first.
func (a *Account) Admit(bytes int) bool {
	b := a.budget
	room := b.connectionLimit - b.connectionLimit/32 - b.Used(Connections)
	if a.held[Connections].Load()+int64(bytes) > room/connectionParts || !a.pin(claim{Connections, bytes, bytes}) {
		return false
	}
	b.handlePressure()
	return true
}
