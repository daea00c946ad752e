package session

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// A HistoryRequest asks for one page.
type HistoryRequest struct {
	Streams []string
	// Query needs no patterns.
	Query protocol.Query
	// Allowed takes what may be read of the streams, in place of a refusal.
	Allowed bool
	// AsOf is when the client asked.
	AsOf time.Time
}

// An Answer is an encoded page or list. The capacity of its text counts under
// [memory.Answers], until the caller gives it back or the session closes. A caller that
// does not send it at once must leave out what its watches report by then.
type Answer struct {
	Text     []byte
	Erasures erasure.Watch
	Rights   RightsWatch
}

// History reads one page, and has encode append it to an empty buffer.
//
// A page's size is known only once it is read, and room for the largest would be
// held all through the wait for the database. So a page that finds no room is
// dropped, and read again when there is some.
func (s *Session) History(ctx context.Context, r HistoryRequest, encode func([]byte, *protocol.Page) []byte) (answer Answer, err error) {
	q := r.Query
	if q.Patterns, err = s.readable(ctx, r.Streams, s.node.Limits.MaxPatterns, r.Allowed, r.AsOf); err != nil {
		return Answer{}, err
	} else if q.Latest && (q.Before != nil || q.Reverse) {
		return Answer{}, protocol.CodeBadRequest.Errorf(`"latest" does not go with "before" or "reverse"; page forwards, with "after"`)
	} else if err := s.checkReadOptions(q.SkipRemoved, q.Latest, q.Since); err != nil {
		return Answer{}, err
	}
	read := s.readWhole
	if r.Allowed {
		read = s.readAllowed
	}
	held := 0
	defer func() { s.account.Add(memory.Answers, cap(answer.Text)-held) }()
	for {
		erasures, rights := s.node.Hub.WatchErasures(), s.watchRights(r.Allowed)
		page, err := read(ctx, q)
		if err = s.unlessEnded(err); err != nil {
			return Answer{}, err
		} else if err := rights.Filter(&protocol.Frame{Page: &page}); err != nil {
			return Answer{}, err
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
			return Answer{encode(make([]byte, 0, size), &page), erasures, rights}, nil
		}
		if err := s.Take(ctx, memory.Answers, size); err != nil {
			return Answer{}, err
		}
		held = size
	}
}

// readWhole reads a page of all the query's patterns. The log may be ahead of this
// node, so the rights that count are those after the page's newest row.
func (s *Session) readWhole(ctx context.Context, q protocol.Query) (protocol.Page, error) {
	page, err := s.node.Store.Page(ctx, q)
	if err == nil {
		err = s.followTo(ctx, newestIn(&page))
	}
	if err == nil {
		err = liveRights{s}.CanRead(q.Patterns)
	}
	return page, err
}

// readAllowed reads a page of what may be read of the query's patterns. The caller
// filters out what was lost meanwhile.
//
// A right that was gained meanwhile needs another read, or the page would pass over
// its events. That read stops where the node's rights do, so no further gain can spoil it.
func (s *Session) readAllowed(ctx context.Context, q protocol.Query) (protocol.Page, error) {
	asked, rights := q.Patterns, s.watchRights(true)
	q.Patterns = liveRights{s}.Readable(asked)
	page, err := s.node.Store.Page(ctx, q)
	if err == nil {
		err = s.followTo(ctx, page.Head)
	}
	if err != nil || !rights.Changed() {
		return page, err
	}
	// Only stored grants change while a request is being handled.
	followed, read := s.node.Grants.Followed().ID, q.Patterns
	if q.Patterns = (liveRights{s}).Readable(asked); read.Covers(q.Patterns) {
		return page, nil
	}
	shortened := q.Before == nil || *q.Before > followed+1
	if shortened {
		q.Before = new(followed + 1)
	}
	page, err = s.node.Store.Page(ctx, q)
	page.More = page.More || shortened && !q.Reverse && page.Head.ID > followed
	return page, err
}

func newestIn(page *protocol.Page) (newest protocol.Cursor) {
	for _, e := range page.Events {
		newest = later(newest, e.Cursor())
	}
	for _, notice := range page.Erased {
		newest = later(newest, notice.Cursor())
	}
	return newest
}

func later(a, b protocol.Cursor) protocol.Cursor {
	if b.ID > a.ID {
		return b
	}
	return a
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
