package main

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/store"
)

const (
	// timeoutPatience is how long a command goes on while the server's timeouts end each try.
	timeoutPatience = 30 * time.Second
	timeoutPause    = 100 * time.Millisecond
)

// An adminStore repeats the calls that a timeout of the server's has ended, which
// is safe for all of them. The store turns those timeouts off, but cannot while it
// is still connecting, or through a pooler.
type adminStore struct{ *store.Store }

func (s adminStore) Status(ctx context.Context) (status store.Status, err error) {
	err = retryTimeouts(ctx, func() (bool, error) {
		status, err = s.Store.Status(ctx)
		return false, err
	})
	return status, err
}

func (s adminStore) Revoke(ctx context.Context, subject string) error {
	return retryTimeouts(ctx, func() (bool, error) { return false, s.Store.Revoke(ctx, subject) })
}

func (s adminStore) Trim(ctx context.Context, through int64, progress func(removed int64)) (removed, floor int64, err error) {
	err = retryTimeouts(ctx, func() (bool, error) {
		var step int64
		step, floor, err = s.Store.Trim(ctx, through, func(step int64) { progress(removed + step) })
		removed += step
		return step > 0, err
	})
	return removed, floor, err
}

func retryTimeouts(ctx context.Context, try func() (progressed bool, err error)) error {
	for lastProgress := time.Now(); ; {
		progressed, err := try()
		if progressed {
			lastProgress = time.Now()
		}
		if err == nil || !isServerTimeout(err) || time.Since(lastProgress) > timeoutPatience {
			return err
		}
		select {
		case <-time.After(timeoutPause):
		case <-ctx.Done():
			return err
		}
	}
}

// isServerTimeout leaves out a statement that an admin cancelled, which has the same code as statement_timeout.
func isServerTimeout(err error) bool {
	return hasState("55P03", "57P05", "25P04")(err) || hasState("57014")(err) && !says("user request")(err)
}
