package session

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/protocol"
)

// CloseReason classifies an error that ends a connection: that of its session, its
// feed or its only subscription.
func CloseReason(err error) metrics.Close {
	switch {
	case errors.Is(err, ErrStopping):
		return metrics.CloseStopping
	case errors.Is(err, ErrRevoked):
		return metrics.CloseRevoked
	case errors.Is(err, ErrEvicted), errors.Is(err, memory.ErrFull):
		return metrics.CloseMemory
	case errors.Is(err, protocol.CodeUnauthorized):
		return metrics.CloseUnauthorized
	case errors.Is(err, protocol.CodeRateLimited):
		return metrics.CloseLimit
	case errors.Is(err, protocol.CodeCursorExpired), errors.Is(err, protocol.CodeCursorInvalid):
		return metrics.CloseCursor
	case errors.Is(err, protocol.CodeStreamEnded):
		return metrics.CloseEnded
	case errors.Is(err, protocol.CodeForbidden):
		return metrics.CloseForbidden
	case errors.Is(err, fanout.ErrOverflow):
		return metrics.CloseOverflow
	case errors.Is(err, fanout.ErrRewound):
		return metrics.CloseRewound
	}
	return metrics.CloseUnavailable
}

// RecordClose counts and logs the end of the session's connection, which has this id and peer.
func (s *Session) RecordClose(transport metrics.Transport, reason metrics.Close, id, peer string) {
	attributes := []any{"conn", id, "peer", peer}
	if s.subject != nil && s.subject.name != "" {
		attributes = append(attributes, "subject", s.subject.name)
	}
	s.node.closeLog.write(transport, reason, attributes...)
	s.node.Metrics.Closed(transport, reason)
}

// Each reason to close may write closeLines at once, and then one each closeLinePause.
const (
	closeLines     = 20
	closeLinePause = 10 * time.Second
)

// A closeLog says why the relay closed connections. Anyone can cause that, so its
// lines are limited. Each reason has its own limit, so that a flood of one hides no other.
type closeLog struct {
	log *slog.Logger
	// limits holds a *closeLimit for each [metrics.Close].
	limits sync.Map
}

type closeLimit struct {
	lines   *rate.Limiter
	skipped atomic.Int64
}

func (l *closeLog) write(transport metrics.Transport, reason metrics.Close, attributes ...any) {
	if reason == metrics.CloseClient || reason == metrics.CloseStopping || reason == metrics.CloseEnded {
		return // these do not concern the one connection
	}
	stored, _ := l.limits.LoadOrStore(reason, &closeLimit{lines: rate.NewLimiter(rate.Every(closeLinePause), closeLines)})
	limit := stored.(*closeLimit)
	if !limit.lines.Allow() {
		limit.skipped.Add(1)
		return
	}
	attributes = append(attributes, "transport", transport, "reason", reason)
	if skipped := limit.skipped.Swap(0); skipped > 0 {
		attributes = append(attributes, "skipped", skipped)
	}
	l.log.Info("closed a connection", attributes...)
}
