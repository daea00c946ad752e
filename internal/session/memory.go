package session

import (
	"context"
	"errors"
	"io"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/notify"
)

// Account holds the session's memory. What is left in it is given back at [Session.Close].
func (s *Session) Account() *memory.Account { return s.account }

// Take is [memory.Account.Take] for a request that is refused if it fails.
func (s *Session) Take(ctx context.Context, use memory.Use, bytes int) error {
	return s.countRefusal(s.account.Take(ctx, use, bytes))
}

// TryTakeFirst is [memory.Account.TryTakeFirst] for a request that is refused if it fails.
func (s *Session) TryTakeFirst(use memory.Use, bytes, rest int) error {
	if s.account.TryTakeFirst(use, bytes, rest) {
		return nil
	}
	return s.countRefusal(memory.ErrFull)
}

// Read is [memory.Account.Read] for a request that is refused if it fails.
func (s *Session) Read(ctx context.Context, r io.Reader, limit, handling int) (*memory.Buffer, error) {
	buffer, err := s.account.Read(ctx, r, limit, handling)
	return buffer, s.countRefusal(err)
}

func (s *Session) countRefusal(err error) error {
	if errors.Is(err, memory.ErrFull) {
		s.node.Metrics.Refused(metrics.RefusedMemory)
	}
	return err
}

// Evicted reports whether the session has ended because it stalled on memory that others need.
func (s *Session) Evicted() bool { return errors.Is(context.Cause(s.ctx), ErrEvicted) }

// OnAbort calls interrupt if the session is evicted, or its node aborts. That is to fail
// a read or a write which waits for the client. Once stop has returned, it is not called.
func (s *Session) OnAbort(interrupt func()) (stop func()) {
	stopEviction := notify.AfterFunc(s.ctx, func() {
		if s.Evicted() {
			interrupt()
		}
	})
	stopAbort := notify.AfterFunc(s.node.aborted, interrupt)
	return func() {
		stopEviction()
		stopAbort()
	}
}
