package session

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// Subscribe fills in the request's patterns and start, and opens the subscription.
// from is "now", "earliest" or empty.
func (s *Session) Subscribe(ctx context.Context, streams []string, from string, r fanout.Request) (err error) {
	r.Earliest = StartsAtEarliest(from, r.Latest)
	if from != "" && from != protocol.FromEarliest && from != protocol.FromNow {
		return protocol.CodeBadRequest.Errorf(`"from" is %.64q; use "now" or "earliest"`, from)
	}
	if r.Latest && r.Last != nil {
		return protocol.CodeBadRequest.Errorf(`"latest" does not go with "last"; leave out one of the two`)
	} else if err := s.checkReadOptions(r.SkipRemoved, r.Latest, r.Since); err != nil {
		return err
	}
	limits := s.node.Limits
	subscriptions, patterns := s.feed.Load()
	if subscriptions >= limits.MaxSubscriptions {
		return protocol.CodeTooMany.Errorf(
			"this connection has its limit of %d subscriptions; end one, or put several patterns in one", limits.MaxSubscriptions)
	}
	if r.Patterns, err = s.readable(streams, limits.MaxPatterns-patterns); err != nil {
		return err
	}
	return s.unlessEnded(s.countRefusal(s.feed.Subscribe(ctx, r)))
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

// FinalID returns the id of the final event of a stream that the session has subscribed to, or 0 if it is open.
func (s *Session) FinalID(ctx context.Context, stream string) (int64, error) {
	id, err := s.node.Store.Ended(ctx, stream)
	return id, s.unlessEnded(err)
}

// Unsubscribe ends a subscription, if there is one.
func (s *Session) Unsubscribe(id int64) { s.feed.Unsubscribe(id) }

// HasSubscription reports whether one with this id is open.
func (s *Session) HasSubscription(id int64) bool { return s.feed.Has(id) }

// UnsubscribeAll frees what is queued for a connection that can no longer be written to.
func (s *Session) UnsubscribeAll() { s.feed.Close() }

// History fills in the query's patterns, reads one page, and has encode append it to
// an empty buffer. The result's capacity counts under [memory.Answers], until the
// caller gives it back or the session closes. A caller that does not send it at once
// must leave out what the watch reports by then.
//
// A page's size is known only once it is read, and room for the largest would be
// held all through the wait for the database. So a page that finds no room is
// dropped, and read again when there is some.
func (s *Session) History(
	ctx context.Context, streams []string, q protocol.Query, encode func([]byte, *protocol.Page) []byte,
) (answer []byte, erasures erasure.Watch, err error) {
	if q.Patterns, err = s.readable(streams, s.node.Limits.MaxPatterns); err != nil {
		return nil, erasures, err
	} else if q.Latest && (q.Before != nil || q.Reverse) {
		return nil, erasures, protocol.CodeBadRequest.Errorf(`"latest" does not go with "before" or "reverse"; page forwards, with "after"`)
	} else if err := s.checkReadOptions(q.SkipRemoved, q.Latest, q.Since); err != nil {
		return nil, erasures, err
	}
	held := 0
	defer func() { s.account.Add(memory.Answers, cap(answer)-held) }()
	for {
		erasures = s.node.Hub.WatchErasures()
		page, err := s.node.Store.Page(ctx, q)
		if err = s.unlessEnded(err); err != nil {
			return nil, erasures, err
		}
		erased, complete := erasures.Advance()
		if !complete {
			continue
		}
		erased.Filter(&page)
		// A page that has grown since its wait is let through, so that this ends.
		size := encodedSize(&page)
		if held == 0 && s.account.TryTake(memory.Answers, size) {
			held = size
		}
		if held > 0 {
			return encode(make([]byte, 0, size), &page), erasures, nil
		}
		if err := s.Take(ctx, memory.Answers, size); err != nil {
			return nil, erasures, err
		}
		held = size
	}
}

// encodedSize is enough for a page in any transport, unless its names need many escapes.
func encodedSize(page *protocol.Page) int {
	size := 192
	for _, e := range page.Events {
		size += e.Size()
	}
	for _, notice := range page.Erased {
		size += notice.Size()
	}
	return size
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

func (s *Session) readable(streams []string, room int) (protocol.Patterns, error) {
	patterns, err := s.parsePatterns(streams, room)
	if err != nil {
		return patterns, err
	}
	grant, err := s.access()
	if err != nil {
		return patterns, err
	}
	return patterns, grant.CanRead(patterns)
}
