package store

import (
	"bytes"
	"cmp"
	"context"
	"math/bits"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	defaultPageEvents = 100
	// pageBytes leaves room for the frame around a page, within 256 KiB.
	pageBytes = 256<<10 - 256
)

// Page reads one page of history, for a bounded amount of work. It fails with
// [protocol.CodeCursorExpired] or [protocol.CodeCursorInvalid] if the log does
// not continue from q.After. Reads queue, and small ones do not wait behind large.
func (s *Store) Page(ctx context.Context, q protocol.Query) (protocol.Page, error) {
	var r pageResult
	if err := s.retry(ctx, "history", s.lanes.history, r.query(q)); err != nil {
		return protocol.Page{}, unavailable(err)
	}
	if q.After != nil {
		if err := q.After.Check(r.floor, r.head, r.afterTS.Int64); err != nil {
			return protocol.Page{}, err
		}
	}
	return protocol.Page{Events: r.events(), More: r.more, Next: protocol.Cursor{ID: r.nextID, TS: r.nextTS.Int64}}, nil
}

// A pageResult is what gapless.page saw in one snapshot.
type pageResult struct {
	head, floor     protocol.Cursor
	afterTS, nextTS pgtype.Int8
	nextID          int64
	more            bool
	ids, tss        []int64
	// These have a line for each event. No valid text holds a line break.
	streams, senders pgtype.Text
	datas            []byte
}

const pageSQL = `head_id, head_ts, floor_id, floor_ts, after_ts, next_id, next_ts, more, ids, tss, streams, senders, datas
	FROM gapless.page($1, $2, $3, $4, $5, $6, $7)`

func (r *pageResult) query(q protocol.Query) pgpool.Query {
	names, prefixes := []string{}, []string{}
	for pattern := range q.Patterns.All() {
		if prefix, wild := strings.CutSuffix(pattern, "*"); wild {
			prefixes = append(prefixes, prefix)
		} else {
			names = append(names, pattern)
		}
	}
	var after, before *int64
	if q.After != nil {
		after = new(q.After.ID)
	}
	if q.Before != nil {
		before = new(*q.Before)
	}
	limit := cmp.Or(q.Limit, defaultPageEvents)
	return pgpool.Query{
		SQL:  "SELECT " + pageSQL,
		Args: []any{names, prefixes, after, before, q.Reverse, limit, cmp.Or(q.MaxBytes, pageBytes)},
		Into: []any{
			&r.head.ID, &r.head.TS, &r.floor.ID, &r.floor.TS, &r.afterTS, &r.nextID, &r.nextTS, &r.more,
			&r.ids, &r.tss, &r.streams, &r.senders, &r.datas,
		},
		// A page costs more with each pattern, and with each event.
		Class: 100*magnitude(len(names)+len(prefixes)) + magnitude(limit),
	}
}

// magnitude grows by one each time that n is four times as large.
func magnitude(n int) int { return (bits.Len(uint(n)) + 1) / 2 }

func (r *pageResult) events() []protocol.Event {
	events := make([]protocol.Event, len(r.ids))
	streams, senders, datas := r.streams.String, r.senders.String, r.datas
	for i := range events {
		e := &events[i]
		e.ID, e.TS = r.ids[i], r.tss[i]
		e.Stream, streams, _ = strings.Cut(streams, "\n")
		e.From, senders, _ = strings.Cut(senders, "\n")
		e.Data, datas, _ = bytes.Cut(datas, []byte("\n"))
		e.Data = slices.Clip(e.Data)
	}
	return events
}
