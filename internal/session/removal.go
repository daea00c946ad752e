package session

import (
	"context"
	"errors"
	"time"

	"github.com/gapless-relay/gapless/internal/removal"
	"github.com/gapless-relay/gapless/protocol"
)

// removalTimeout bounds the wait for an erase to reach the log, and for a list of streams.
const removalTimeout = 10 * time.Second

// Features returns what the node can serve now, as WELCOME lists it.
func (n *Node) Features() []string {
	if n.Store.Health().Upgraded {
		return []string{
			protocol.FeatureSync, protocol.FeatureRemoval, protocol.FeatureState, protocol.FeatureAccess, protocol.FeaturePresence, protocol.FeatureConsumers,
			protocol.FeatureLag,
		}
	}
	return []string{protocol.FeatureSync}
}

func (s *Session) checkUpgraded(what string) error {
	if s.node.Store.Health().Upgraded {
		return nil
	}
	return protocol.CodeBadRequest.Errorf("%s needs the database's upgrade to be finished; once every node is new, run `gapless migrate finish`", what)
}

// Erase erases one event of a stream, or for an id of 0 all of them, and returns once that
// is in the log. It does not say whether there was any, since the client may have no right
// to read. It counts as one publish: over the rate a connection waits, and a request gets a [RateError].
func (s *Session) Erase(ctx context.Context, stream string, id int64, asOf time.Time) error {
	if err := s.admitErase(ctx, stream, asOf); err != nil {
		return err
	}
	target := removal.Target{Stream: &stream}
	if id != 0 {
		target.ID = &id
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	client := s.node.Store.Removal()
	ticket, err := client.Erase(ctx, target)
	if err == nil {
		err = client.AwaitInLog(ctx, ticket)
	}
	if err != nil {
		return s.node.hideFailure(err, "the erase was not confirmed, and may still take effect; send it again")
	}
	// This node then serves nothing of it after the answer. If the wait fails, the erase still holds.
	_ = s.node.Store.CatchUp(ctx, time.Now())
	return nil
}

func (s *Session) admitErase(ctx context.Context, stream string, asOf time.Time) error {
	if s.feed != nil {
		// The wait comes first, so that the token is checked after it.
		if err := s.awaitRate(ctx); err != nil {
			return err
		}
	}
	if err := protocol.CheckStream(stream); err != nil {
		return err
	}
	if err := s.checkWrite(ctx, asOf, func() error {
		grant, err := s.access()
		if err != nil {
			return err
		}
		return grant.CanErase(stream)
	}); err != nil {
		return err
	} else if err := s.checkUpgraded("erasing"); err != nil {
		return err
	} else if s.feed == nil {
		return s.checkRate(1)
	}
	return ctx.Err()
}

// hideFailure passes on a refusal. Any other error is the database's, which goes to the log and not to the client.
func (n *Node) hideFailure(err error, message string) error {
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		return refusal
	} else if !errors.Is(err, context.Canceled) {
		n.failureLines.Do(func() { n.log.Warn("the database failed a client's request", "answer", message, "error", err) })
	}
	return protocol.CodeUnavailable.Errorf("%s", message)
}
