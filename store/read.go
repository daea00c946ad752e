package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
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
// not continue from q.After, or retention has removed a match after it. Reads queue, and small ones do not wait behind large.
func (s *Store) Page(ctx context.Context, q protocol.Query) (protocol.Page, error) {
	if q.Latest && q.Reverse {
		return protocol.Page{}, protocol.CodeBadRequest.Errorf("the latest events cannot be read in reverse; leave out one of the two")
	}
	if q.After == nil && q.Since != nil {
		after, err := s.positionBefore(ctx, *q.Since)
		if err != nil {
			return protocol.Page{}, err
		}
		q.After = &after
	}
	var r pageResult
	if err := s.retry(ctx, "history", s.lanes.history, r.query(q)); err != nil {
		return protocol.Page{}, unavailable(err)
	}
	if err := s.awaitServer(ctx, r.server); err != nil {
		return protocol.Page{}, err
	}
	if q.After != nil {
		if err := q.After.Check(r.floor, r.head, r.afterTS.Int64); err != nil {
			return protocol.Page{}, err
		}
		if r.lostID.Valid && !q.SkipRemoved && !q.Reverse {
			return protocol.Page{}, r.expired(*q.After)
		}
	}
	page := r.page()
	page.Head = r.head
	keepMatches(&page, q.Patterns)
	if q.Latest {
		page.ReplacedThrough = r.head.ID
	}
	return page, nil
}

// keepMatches drops the rows of reserved streams that a search for "*" has brought along.
func keepMatches(page *protocol.Page, patterns protocol.Patterns) {
	unwanted := func(stream string) bool { return protocol.IsReserved(stream) && !patterns.Match(stream) }
	page.Events = slices.DeleteFunc(page.Events, func(e protocol.Event) bool { return unwanted(e.Stream) })
	page.Erased = slices.DeleteFunc(page.Erased, func(e protocol.Erasure) bool { return unwanted(e.Stream) })
}

// A pageResult is what gapless.read_page saw in one snapshot.
type pageResult struct {
	// server is the gapless.server_start of the one that answered.
	server          int64
	head, floor     protocol.Cursor
	afterTS, nextTS pgtype.Int8
	nextID          int64
	more            bool
	// removedID is the highest id that retention has removed from any stream. lostID is the
	// highest that it may have removed from the matches, under lostRule.
	removedID      int64
	lostID, lostTS pgtype.Int8
	lostRule       pgtype.Text

	// These are the rows' columns, each joined into one, as gapless.read_page describes.
	ids, tss, lengths, datas []byte
	streams, senders         pgtype.Text
	// These have the ids of the notices, of the final events, and of the rows that only wait to be deleted.
	notices, finals, erased []int64
}

const pageSQL = `gapless.server_start(), * FROM gapless.read_page($1, $2, $3, $4, $5, $6, $7, $8, $9)`

func (r *pageResult) query(q protocol.Query) pgpool.Query {
	names, prefixes := q.Patterns.Split()
	return r.queryFor(names, prefixes, q)
}

// queryFor takes names and prefixes in place of the query's patterns.
func (r *pageResult) queryFor(names, prefixes []string, q protocol.Query) pgpool.Query {
	var after, afterTS, before *int64
	if q.After != nil {
		after, afterTS = new(q.After.ID), new(q.After.TS)
	}
	if q.Before != nil {
		before = new(*q.Before)
	}
	limit := cmp.Or(q.Limit, defaultPageEvents)
	return pgpool.Query{
		SQL:  "SELECT " + pageSQL,
		Args: []any{names, prefixes, after, afterTS, before, q.Reverse, limit, cmp.Or(q.MaxBytes, pageBytes), q.Latest},
		Into: []any{
			&r.server, &r.head.ID, &r.head.TS, &r.floor.ID, &r.floor.TS, &r.afterTS, &r.removedID, &r.lostID, &r.lostTS, &r.lostRule,
			&r.nextID, &r.nextTS, &r.more, &r.notices, &r.finals, &r.erased,
			&r.ids, &r.tss, &r.lengths, &r.streams, &r.senders, &r.datas,
		},
		// A page costs more with each pattern, and with each event.
		Class: 100*magnitude(len(names)+len(prefixes)) + magnitude(limit),
	}
}

// magnitude grows by one each time that n is four times as large.
func magnitude(n int) int { return (bits.Len(uint(n)) + 1) / 2 }

func (r *pageResult) expired(cursor protocol.Cursor) error {
	rule := "the relay's retention"
	if r.lostRule.String != "" {
		rule = "the retention rule for " + r.lostRule.String
	}
	return protocol.CodeCursorExpired.Errorf("cursor %v is too old: %s has removed matching events, up to %d; "+
		"load the current state again and subscribe from there, or ask to skip what was removed", cursor, rule, r.lostID.Int64)
}

func (r *pageResult) page() protocol.Page {
	page := protocol.Page{
		Events: make([]protocol.Event, 0, len(r.ids)/8), More: r.more, Next: protocol.Cursor{ID: r.nextID, TS: r.nextTS.Int64},
		Skipped: r.lostID.Valid, SkippedThrough: protocol.Cursor{ID: r.lostID.Int64, TS: r.lostTS.Int64},
	}
	streams, senders, datas, notices, finals, erased := r.streams.String, r.senders.String, r.datas, r.notices, r.finals, r.erased
	for at, wire := 0, binary.BigEndian; at < len(r.ids); at += 8 {
		id, lengths := int64(wire.Uint64(r.ids[at:])), r.lengths[at:]
		e := protocol.Event{
			ID: id, TS: int64(wire.Uint64(r.tss[at:])),
			Stream: streams[:wire.Uint16(lengths)], From: senders[:wire.Uint16(lengths[2:])], Data: slices.Clip(datas[:wire.Uint32(lengths[4:])]),
		}
		streams, senders, datas = streams[len(e.Stream):], senders[len(e.From):], datas[len(e.Data):]
		e.Final = takeFirst(&finals, id)
		switch isNotice := takeFirst(&notices, id); {
		case takeFirst(&erased, id):
		case isNotice:
			notice := protocol.Erasure{ID: id, TS: e.TS, Stream: strings.Clone(e.Stream)}
			_ = json.Unmarshal(e.Data, &notice) // the schema wrote it
			page.Erased = append(page.Erased, notice)
		default:
			page.Events = append(page.Events, e)
		}
	}
	return page
}

// takeFirst removes the id if the list starts with it, and reports whether it did.
func takeFirst(ids *[]int64, id int64) bool {
	found := len(*ids) > 0 && (*ids)[0] == id
	if found {
		*ids = (*ids)[1:]
	}
	return found
}
