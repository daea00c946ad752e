package session

import (
	"context"
	"errors"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/removal"
	"github.com/gapless-relay/gapless/protocol"
)

// removalTimeout bounds the wait for an erase to reach the log, and for a list of streams.
const removalTimeout = 10 * time.Second

// Features returns what the node can serve now, as WELCOME lists it.
func (n *Node) Features() []string {
	if n.Store.Health().Upgraded {
		return []string{protocol.FeatureSync, protocol.FeatureRemoval, protocol.FeatureState}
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
func (s *Session) Erase(ctx context.Context, stream string, id int64) error {
	if err := s.admitErase(ctx, stream); err != nil {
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

func (s *Session) admitErase(ctx context.Context, stream string) error {
	if s.feed != nil {
		// The wait comes first, so that the token is checked after it.
		if err := s.awaitRate(ctx); err != nil {
			return err
		}
	}
	if err := protocol.CheckStream(stream); err != nil {
		return err
	}
	grant, err := s.access()
	if err != nil {
		return err
	} else if err := grant.CanErase(stream); err != nil {
		return err
	} else if err := s.checkUpgraded("erasing"); err != nil {
		return err
	} else if s.feed == nil {
		return s.checkRate(1)
	}
	return ctx.Err()
}

// Streams lists the streams after a name that match and that the client may read, and has
// encode append the list to an empty buffer. The result counts as that of [Session.History] does.
func (s *Session) Streams(
	ctx context.Context, streams []string, after string, limit int, encode func([]byte, *protocol.StreamList) []byte,
) ([]byte, error) {
	patterns, err := s.listable(streams, after)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	list, err := s.node.Store.Removal().Streams(ctx, patterns, after, limit)
	if err != nil {
		err = s.node.hideFailure(err, "the streams could not be listed; try again")
	}
	if err = s.unlessEnded(err); err != nil {
		return nil, err
	}
	const listBytes, streamBytes = 192, 140
	size := listBytes + len(list.Next)
	for _, info := range list.Streams {
		size += streamBytes + len(info.Stream)
	}
	if err := s.Take(ctx, memory.Answers, size); err != nil {
		return nil, err
	}
	answer := encode(make([]byte, 0, size), &list)
	s.account.Add(memory.Answers, cap(answer)-size)
	return answer, nil
}

func (s *Session) listable(streams []string, after string) (protocol.Patterns, error) {
	patterns, err := s.parsePatterns(streams, s.node.Limits.MaxPatterns)
	if err == nil && after != "" {
		err = protocol.CheckStream(after)
	}
	if err != nil {
		return patterns, err
	}
	grant, err := s.access()
	if err != nil {
		return patterns, err
	} else if patterns, err = grant.Readable(patterns); err != nil {
		return patterns, err
	}
	return patterns, s.checkUpgraded("listing streams")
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
