package store

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

// outageLimit is how long requests wait for a database that is unreachable.
const outageLimit = 10 * time.Second

// outageExceeded reports whether the database has been unreachable for the whole limit.
func (s *Store) outageExceeded() bool {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	return s.health.read.err != nil && time.Since(s.health.read.since) >= outageLimit
}

// retry repeats a query that is safe to repeat, until it works or the database
// has failed for too long. A wait in a lane that is moving is no failure.
func (s *Store) retry(ctx context.Context, what string, lane *pgpool.Lane, q pgpool.Query) error {
	var failingSince time.Time
	var refusal error // the latest failure with a known cause
	failedTooLong := func() bool {
		return s.outageExceeded() || !failingSince.IsZero() && time.Since(failingSince) >= outageLimit
	}
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		took, err := lane.RunUntil(ctx, q, func(silence time.Duration) bool {
			// A write's wait for a lock ends at the limit too, and its error names the cause.
			return silence >= outageLimit+time.Second || s.outageExceeded() || silence >= time.Second && failedTooLong()
		})
		if err == nil || ctx.Err() != nil {
			return err
		}
		if failingSince.IsZero() {
			failingSince = time.Now().Add(-took)
		}
		if causeOf(err) != "" {
			refusal = err
		}
		if errors.Is(err, pgpool.ErrSilent) || failedTooLong() {
			err = cmp.Or(refusal, err)
			if s.Health().Reachable { // otherwise the outage is already in the log
				s.failureLog.Do(func() { s.log.Error("the database failed a request", "request", what, "error", err) })
			}
			return err
		}
		if !notify.Sleep(ctx, pause) {
			return err
		}
	}
}

// logBackgroundFailure logs a statement that the server refused. A broken connection
// is for the follower to report, if it lasts.
func (s *Store) logBackgroundFailure(err error, message string, attributes ...any) {
	if code := pgpool.Code(err); code != "" && !strings.HasPrefix(code, "57P") && s.Health().Reachable {
		s.failureLog.Do(func() { s.log.Error(message, append(attributes, "error", err)...) })
	}
}

// causeOf names a failure that has a remedy, or returns "". The error's own text
// can name hosts and roles, so that is only for the relay's log.
func causeOf(err error) string {
	switch pgpool.Code(err) {
	case readOnly:
		return "the database is read-only"
	case "53100":
		return "the database's disk is full"
	case "53300":
		return "the database has no connection to spare"
	case lockTimeout:
		return "one of Gapless's tables is locked"
	}
	return ""
}

// These are SQLSTATEs.
const (
	lockTimeout = "55P03"
	readOnly    = "25006"
)

// isStorageFailure reports whether the server lacks a resource, or could not use its disk.
func isStorageFailure(err error) bool {
	code := pgpool.Code(err)
	return code != "53300" && (strings.HasPrefix(code, "53") || strings.HasPrefix(code, "58"))
}

// unavailable is what a client hears of a failure.
func unavailable(err error) error {
	if cause := causeOf(err); cause != "" {
		return protocol.CodeUnavailable.Errorf("%s; %s", cause, retryAdvice)
	}
	return errUnavailable
}

const retryAdvice = "try again, and send unanswered publishes again in order, with the same keys"

var errUnavailable = protocol.CodeUnavailable.Errorf("the relay cannot reach its database; %s", retryAdvice)
