package memory

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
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
	changed chan struct{}
	// These change under mu, and are read without it.
	length  atomic.Int64
	running atomic.Bool

	mu      sync.Mutex
	waiters []*waiter
}

type waiter struct {
	account  *Account
	claim    claim
	deadline time.Time
	outcome  chan error
}

func (q *waitQueue) notify() {
	select {
	case q.changed <- struct{}{}:
	default:
	}
}

func (b *Budget) wait(ctx context.Context, w *waiter) error {
	q := &b.waits
	q.mu.Lock()
	q.waiters = append(q.waiters, w)
	q.length.Add(1)
	b.startLocked()
	q.mu.Unlock()
	q.notify()

	select {
	case err := <-w.outcome:
		b.relieve()
		return err
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiters, w)
	if i < 0 {
		return <-w.outcome // it was decided meanwhile
	}
	q.waiters = slices.Delete(q.waiters, i, i+1)
	q.length.Add(-1)
	q.notify()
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
		starved, done := b.grant(began)
		if done {
			return
		}
		// A long queue must not take a whole core.
		time.Sleep(min(4*time.Since(began), evictInterval))
		select {
		case <-b.waits.changed:
		case <-ticker.C:
			if starved > 0 || b.tight() {
				b.evictStalled(int64(starved) + 2*b.reserve - b.free())
			}
		}
	}
}

// grant returns how much must be free for all claims that wait for others' memory,
// and whether the shortage is over. Room for just the largest would go to the
// smaller ones first, again and again.
func (b *Budget) grant(now time.Time) (starved int, done bool) {
	q := &b.waits
	q.mu.Lock()
	defer q.mu.Unlock()
	headroom := 0
	q.waiters = slices.DeleteFunc(q.waiters, func(w *waiter) bool {
		switch {
		case w.account.overShare(w.claim):
			w.deadline = now.Add(maxWait)
			return false
		case w.account.pin(w.claim):
			w.outcome <- nil
			return true
		case !now.Before(w.deadline):
			w.outcome <- ErrFull
			return true
		}
		starved, headroom = starved+w.claim.bytes, max(headroom, w.claim.need-w.claim.bytes)
		return false
	})
	q.length.Store(int64(len(q.waiters)))
	done = len(q.waiters) == 0 && !b.tight()
	q.running.Store(!done)
	return starved + headroom, done
}
