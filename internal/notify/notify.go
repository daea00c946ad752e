// Package notify wakes a goroutine that has work to do.
package notify

import (
	"context"
	"time"
)

// A Signal wakes one goroutine, which receives from it. Notifications that come
// while that goroutine is busy count as one, so it must look for all the work
// there is each time that it wakes.
type Signal chan struct{}

// New returns a Signal with no notification pending.
func New() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Clear drops the pending notification, if there is one.
func (s Signal) Clear() {
	select {
	case <-s:
	default:
	}
}

// Wait reports whether a notification came before the context ended.
func (s Signal) Wait(ctx context.Context) bool {
	select {
	case <-s:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Sleep reports whether the time passed before the context ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// AfterFunc is [context.AfterFunc] with a stop that waits for f, if f has begun.
func AfterFunc(ctx context.Context, f func()) (stop func()) {
	done := make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		defer close(done)
		f()
	})
	return func() {
		if !cancel() {
			<-done
		}
	}
}
