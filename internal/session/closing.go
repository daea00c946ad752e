package session

import (
	"errors"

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
	s.node.Metrics.Closed(transport, reason, attributes...)
}
