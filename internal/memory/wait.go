package memory

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
)

const (
	// maxWait bounds a wait for memory that others hold.
	maxWait = 10 * time.Second
	// evictInterval is how often a budget that is short looks for stalled clients.
	evictInterval = 100 * time.Millisecond
)

// A waitQueue holds the claims that could not be granted at once. One goroutine
// grants them, oldest first, and passes over those that do not fit yet. It runs
// only while memory is short, so a budget needs no closing.
type waitQueue struct {
	// changed says that a claim may fit now.
	changed notify.Signal
	// These change under mu, and are read without it.
	length  atomic.Int64
	running atomic.Bool

	mu sync.Mutex
	// Guarded by mu.
	waiters []*waiter
}

type waiter struct {
	account  *Account
	claim    claim
	deadline time.Time
	result   chan error
}

func (b *Budget) wait(ctx context.Context, w *waiter) error {
	q := &b.waits
	q.mu.Lock()
	q.waiters = append(q.waiters, w)
	q.length.Add(1)
	b.startLocked()
	q.mu.Unlock()
	q.changed.Notify()

	select {
	case err := <-w.result:
		b.handlePressure()
		return err
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiters, w)
	if i < 0 {
		return <-w.result // it was decided meanwhile
	}
	q.waiters = slices.Delete(q.waiters, i, i+1)
	q.length.Add(-1)
	q.changed.Notify()
	return context.Cause(ctx)
}

func (b *Budget) startLocked() {
	if !b.waits.running.Swap(true) {
		go b.serveWaiters()
	}
}

func (b *Budget) serveWaiters() {
	ticker := time.NewTicker(evictInterval)
	defer ticker.Stop()
	for {
		began := time.Now()
		needed, done := b.grant(began)
		if done {
			return
		}
		// A long queue must not take a whole core.
		time.Sleep(min(4*time.Since(began), evictInterval))
		select {
		case <-b.waits.changed:
		case <-ticker.C:
			if needed > 0 || b.nearlyFull() {
				b.evictStalled(int64(needed) + 2*b.reserve - b.free())
			}
		}
	}
}

// grant answers each claim that fits or has timed out. It returns how much must be
// free for all that still wait for others' memory, and whether the shortage is over.
// Freeing only enough for the largest would starve it, since smaller ones would take the room first.
func (b *Budget) grant(now time.Time) (needed int, done bool) {
	q := &b.waits
	q.mu.Lock()
	defer q.mu.Unlock()
	headroom := 0
	q.waiters = slices.DeleteFunc(q.waiters, func(w *waiter) bool {
		switch {
		case w.account.backlogTooLarge(w.claim):
			w.deadline = now.Add(maxWait)
			return false
		case w.account.pin(w.claim):
			w.result <- nil
			return true
		case !now.Before(w.deadline):
			w.result <- ErrFull
			return true
		}
		needed += w.claim.bytes
		headroom = max(headroom, w.claim.need-w.claim.bytes)
		return false
	})
	q.length.Store(int64(len(q.waiters)))
	done = len(q.waiters) == 0 && !b.nearlyFull()
	q.running.Store(!done)
	return needed + headroom, done
}
