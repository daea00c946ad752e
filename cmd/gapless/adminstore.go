package main

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/consumeradmin"
	"github.com/gapless-relay/gapless/internal/removal"
	"github.com/gapless-relay/gapless/store"
)

const (
	// retryWindow is how long a command retries the server's timeouts without making progress.
	retryWindow = 30 * time.Second
	retryDelay  = 100 * time.Millisecond
)

// An adminStore retries calls that hit one of the server's timeouts, which is
// safe for all of them. The store turns those timeouts off, but cannot while it
// is still connecting, or through a pooler.
type adminStore struct{ *store.Store }

func (s adminStore) Status(ctx context.Context) (store.Status, error) {
	return retried(ctx, func() (store.Status, error) { return s.Store.Status(ctx) })
}

func (s adminStore) CountEvents(ctx context.Context, through int64) (int64, error) {
	return retried(ctx, func() (int64, error) { return s.Removal().CountEvents(ctx, through) })
}

func (s adminStore) Rules(ctx context.Context) ([]removal.Rule, error) {
	return retried(ctx, func() ([]removal.Rule, error) { return s.Removal().Rules(ctx) })
}

func (s adminStore) Dangers(ctx context.Context) ([]consumeradmin.Danger, error) {
	return retried(ctx, func() ([]consumeradmin.Danger, error) { return s.ConsumerAdmin().Dangers(ctx) })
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

func retried[T any](ctx context.Context, try func() (T, error)) (result T, err error) {
	err = retryTimeouts(ctx, func() (bool, error) {
		result, err = try()
		return false, err
	})
	return result, err
}

func retryTimeouts(ctx context.Context, try func() (progressed bool, err error)) error {
	for lastProgress := time.Now(); ; {
		progressed, err := try()
		if progressed {
			lastProgress = time.Now()
		}
		if err == nil || !isServerTimeout(err) || time.Since(lastProgress) > retryWindow {
			return err
		}
		select {
		case <-time.After(retryDelay):
		case <-ctx.Done():
			return err
		}
	}
}

// isServerTimeout leaves out a statement that an admin cancelled, which has the same code as statement_timeout.
func isServerTimeout(err error) bool {
	return hasSQLState("55P03", "57P05", "25P04")(err) || hasSQLState("57014")(err) && !hasText("user request")(err)
}
