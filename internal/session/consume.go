package session

import (
	"cmp"
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/consumer"
	"github.com/gapless-relay/gapless/protocol"
)

// Consume accepts one CONSUME of a connection. It counts against the publish rate, since it may write.
func (s *Session) Consume(ctx context.Context, f *protocol.Frame, asOf time.Time) error {
	r, err := s.workerRequest(f)
	if err != nil {
		return err
	} else if err := s.awaitRate(ctx); err != nil {
		return err
	} else if err := s.checkRead(ctx, asOf, r.Allowed); err != nil {
		return err
	}
	if err := s.countRefusal(s.workers.Consume(ctx, r)); err != nil {
		return s.unlessEnded(s.node.hideFailure(err, "the consumer could not be opened; try again"))
	}
	return nil
}

func (s *Session) workerRequest(f *protocol.Frame) (consumer.Request, error) {
	r := consumer.Request{
		Sub: f.Sub, Name: f.Name, Start: cmp.Or(f.From, protocol.FromNow), Partitions: int(f.Partitions), MaxAttempts: f.MaxAttempts,
	}
	if f.After != nil {
		r.Start = f.After.String()
	}
	room, err := s.roomForSub(f.Sub)
	if err = cmp.Or(err, checkFrom(f.From), s.checkUpgraded("consuming")); err != nil {
		return r, err
	} else if protocol.CheckStream(f.Name) != nil {
		return r, protocol.CodeBadRequest.Errorf(
			"%.64q is no name for a consumer; use 1 to 255 bytes of UTF-8 with no space, control character, '*' or ',', and no '$' at the start", f.Name)
	} else if s.feed.Has(f.Sub) {
		return r, subInUse(f.Sub)
	} else if len(f.Streams) > consumer.MaxPatterns {
		return r, protocol.CodeTooMany.Errorf("a consumer may have %d patterns; use a prefix such as chat.* in place of many names", consumer.MaxPatterns)
	}
	r.Patterns, err = s.parsePatterns(f.Streams, room)
	r.Allowed = func() error {
		grant, err := s.access()
		if err != nil {
			return err
		}
		return cmp.Or(grant.CanConsume(r.Name), grant.CanRead(r.Patterns))
	}
	return r, err
}

// Workers takes the frames that follow a CONSUME. They need no right, since a worker ends with its rights.
func (s *Session) Workers() *consumer.Conn { return s.workers }
