package session

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/protocol"
)

// Subscribe fills in the request's patterns, rights and start, and opens the subscription.
// from is "now", "earliest" or empty.
func (s *Session) Subscribe(ctx context.Context, streams []string, from string, r fanout.Request) (err error) {
	r.Earliest = StartsAtEarliest(from, r.Latest)
	if err := checkFrom(from); err != nil {
		return err
	}
	if r.Latest && r.Last != nil {
		return protocol.CodeBadRequest.Errorf(`"latest" does not go with "last"; leave out one of the two`)
	} else if err := s.checkReadOptions(r.SkipRemoved, r.Latest, r.Since); err != nil {
		return err
	}
	room, err := s.roomForSub(r.ID)
	if err != nil {
		return err
	}
	if r.Patterns, err = s.readable(ctx, streams, room, r.Allowed, r.AsOf); err != nil {
		return err
	}
	r.Rights = liveRights{s}
	return s.unlessEnded(s.countRefusal(s.feed.Subscribe(ctx, r)))
}

// A SubscribeRequest holds the arguments of [Session.Subscribe].
type SubscribeRequest struct {
	Streams []string
	From    string
	fanout.Request
}

// PrepareSubscriptions lets the requests that resume share a query, as [fanout.Conn.Prepare] describes.
func (s *Session) PrepareSubscriptions(ctx context.Context, requests []SubscribeRequest) (done func()) {
	var resumes []fanout.Request
	for _, r := range requests {
		room, err := s.roomForSub(r.ID)
		if r.After == nil || err != nil {
			continue
		}
		if r.Patterns, err = s.parsePatterns(r.Streams, room); err == nil {
			r.Rights = liveRights{s}
			resumes = append(resumes, r.Request)
		}
	}
	return s.feed.Prepare(ctx, resumes)
}

func checkFrom(from string) error {
	if from != "" && from != protocol.FromEarliest && from != protocol.FromNow {
		return protocol.CodeBadRequest.Errorf(`"from" is %.64q; use "now" or "earliest"`, from)
	}
	return nil
}

// roomForSub returns how many patterns another subscription or worker may have. The two share their ids and limits.
func (s *Session) roomForSub(id int64) (patterns int, err error) {
	limits := s.node.Limits
	subscriptions, subscribed := s.feed.Load()
	workers, consumed := s.workers.Load()
	if subscriptions+workers >= limits.MaxSubscriptions {
		return 0, protocol.CodeTooMany.Errorf(
			"this connection has its limit of %d subscriptions; end one, or put several patterns in one", limits.MaxSubscriptions)
	} else if s.workers.Has(id) {
		return 0, subInUse(id)
	}
	return limits.MaxPatterns - subscribed - consumed, nil
}

func subInUse(id int64) error {
	return protocol.CodeBadRequest.Errorf("sub %d is in use; pick a new number for each subscription and each worker", id)
}

// StartsAtEarliest reports whether a subscription that gives no cursor, time or count starts with all that is kept.
func StartsAtEarliest(from string, latest bool) bool {
	return from == protocol.FromEarliest || from == "" && latest
}

// checkReadOptions refuses those that a node of the previous release would ignore, while one may still run.
func (s *Session) checkReadOptions(skipRemoved, latest bool, since *int64) error {
	switch {
	case skipRemoved:
		return s.checkUpgraded("skip_removed")
	case latest:
		return s.checkUpgraded("latest")
	case since != nil:
		return s.checkUpgraded("since")
	}
	return nil
}

// Sync answers SYNC_REQUIRED, as [fanout.Conn.Sync] describes.
func (s *Session) Sync(ctx context.Context, id int64, after protocol.Cursor, maxBytes int64, asOf time.Time) {
	s.feed.Sync(ctx, id, after, maxBytes, asOf)
}

// FinalID returns the id of the final event of a stream that the session has subscribed to, or 0 if it
// is open or may not be read.
func (s *Session) FinalID(ctx context.Context, stream string) (int64, error) {
	id, err := s.node.Store.Ended(ctx, stream)
	if err == nil {
		err = s.followTo(ctx, protocol.Cursor{ID: id})
	}
	if grant, ended := s.access(); ended != nil || !grant.Allows(auth.Subscribe, stream) {
		return 0, ended
	}
	return id, err
}

// Unsubscribe ends a subscription or a worker, if there is one.
func (s *Session) Unsubscribe(id int64) {
	s.feed.Unsubscribe(id)
	s.workers.Drop(id)
}

// HasSubscription reports whether one with this id is open, or a worker.
func (s *Session) HasSubscription(id int64) bool { return s.feed.Has(id) || s.workers.Has(id) }

// UnsubscribeAll frees what is queued for a connection that can no longer be written to.
func (s *Session) UnsubscribeAll() {
	s.feed.Close()
	s.workers.Close()
}

// unlessEnded replaces the outcome of a read during which the token ran out.
func (s *Session) unlessEnded(outcome error) error {
	if _, err := s.access(); err != nil {
		return err
	}
	return outcome
}

func (s *Session) parsePatterns(streams []string, room int) (protocol.Patterns, error) {
	if len(streams) > room {
		return protocol.Patterns{}, protocol.CodeTooMany.Errorf(
			"that would pass the limit of %d patterns; use a prefix such as chat.* in place of many names", s.node.Limits.MaxPatterns)
	}
	return protocol.ParsePatterns(streams...)
}

// readable parses a read's patterns. Unless it takes what is allowed, it must be allowed all of them.
func (s *Session) readable(ctx context.Context, streams []string, room int, allowed bool, asOf time.Time) (protocol.Patterns, error) {
	patterns, err := s.parsePatterns(streams, room)
	if err != nil {
		return patterns, err
	} else if allowed {
		return patterns, s.unlessEnded(s.checkUpgraded("allowed"))
	}
	return patterns, s.checkRead(ctx, asOf, func() error { return liveRights{s}.CanRead(patterns) })
}
