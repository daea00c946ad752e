package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

// writeProbeInterval spaces out the probes of a node whose latest append failed.
const writeProbeInterval = time.Second

// runAppends keeps one append in flight. There is no timer: an idle node commits
// at once, and a busy one batches whatever came during the last commit.
func (s *Store) runAppends(ctx context.Context) {
	a := appender{store: s}
	recheck := time.AfterFunc(writeProbeInterval, s.appends.due.Notify)
	defer recheck.Stop()
	for s.appends.due.Wait(ctx) {
		batch, owners := s.appends.take(s.config.BatchBytes)
		if len(batch) > 0 {
			if err := a.commit(ctx, batch); err != nil {
				failAll(append(batch, s.appends.abandon(owners)...), unavailable(err))
			}
		} else if a.probeRows != nil {
			a.probe(ctx)
		}
		if a.probeRows != nil {
			recheck.Reset(writeProbeInterval)
		}
	}
	failAll(s.appends.close(), errUnavailable)
}

// An appender commits one batch at a time. A call whose reply is lost may have
// committed, and events without keys would be doubled by a plain retry. So it numbers
// its calls, and the database answers a repeated one from its row in gapless.receipts.
type appender struct {
	store *Store

	// Owned by runAppends.
	seq int64 // the number of the latest call
	// probeRows is set from when an append has failed until a write works.
	probeRows []*Entry
}

// commit stores and answers the batch. On an error it has answered nothing.
func (a *appender) commit(ctx context.Context, batch []Append) error {
	taken := map[streamKey]keyOwner{}
	// Every round but the last learns a key, so the loop ends.
	for {
		p := newPlan(batch, taken)
		if len(p.rows) == 0 {
			p.answer(batch, 0, 0)
			return nil
		}
		r, err := a.call(ctx, p.rows)
		if err != nil {
			return err
		}
		if r.ts.Valid {
			a.store.follower.offer(r.prev, p.events(r.prev.ID, r.ts.Int64))
			p.answer(batch, r.prev.ID, r.ts.Int64)
			a.store.hintDue.Notify()
			return nil
		}
		for i, n := range r.takenRows {
			row := p.rows[n-1]
			taken[streamKey{row.Stream, row.Key}] = keyOwner{protocol.Cursor{ID: r.takenIDs[i], TS: r.takenTSs[i]}, r.takenDigests[i]}
		}
	}
}

// An appendResult is the answer of gapless.append. If ts is valid, the rows were stored
// at that time, directly after prev. Otherwise nothing was stored: takenRows lists the
// rows whose keys are in use, counting from 1, and the other lists describe those keys' events.
type appendResult struct {
	prev                          protocol.Cursor
	ts                            pgtype.Int8
	takenRows, takenIDs, takenTSs []int64
	takenDigests                  [][]byte
}

func (a *appender) call(ctx context.Context, rows []*Entry) (r appendResult, err error) {
	s, began := a.store, time.Now()
	a.seq++
	err = s.retry(ctx, "append", s.lanes.append, pgpool.Query{
		SQL:  `CALL gapless.append_events($1, $2, $3, $4, $5, $6)`,
		Args: append([]any{s.node, a.seq}, columns(rows)...),
		Into: []any{&r.prev.ID, &r.prev.TS, &r.ts, &r.takenRows, &r.takenIDs, &r.takenTSs, &r.takenDigests},
	})
	if err != nil || r.ts.Valid { // a call that only met taken keys has stored nothing
		a.noteWrite(rows, err)
	}
	if err == nil && r.ts.Valid && s.config.OnCommit != nil {
		s.config.OnCommit(len(rows), time.Since(began))
	}
	return r, err
}

// probe inserts rows and rolls them back. A node that is out of service gets no
// publish that could show that it has recovered.
func (a *appender) probe(ctx context.Context) {
	_, err := a.store.lanes.append.RunUntil(ctx, pgpool.Query{
		SQL: `CALL gapless.try_append($1, $2, $3, $4)`, Args: columns(a.probeRows), Into: []any{nil},
	}, func(silence time.Duration) bool { return silence >= pgpool.Silence })
	if !errors.Is(err, pgpool.ErrSilent) { // which would hide a cause that is known
		a.noteWrite(a.probeRows, err)
	}
}

func (a *appender) noteWrite(rows []*Entry, err error) {
	switch {
	case err == nil:
		a.probeRows = nil
	case isStorageFailure(err):
		a.probeRows = rows // a smaller row might fit where these did not
	default:
		a.probeRows = []*Entry{{Stream: "probe", Data: []byte("null")}}
	}
	a.store.noteWrite(&a.store.health.append, err)
}

func columns(rows []*Entry) []any {
	return []any{
		textArray(rows, func(e *Entry) string { return e.Stream }),
		textArray(rows, func(e *Entry) string { return e.Key }),
		textArray(rows, func(e *Entry) string { return e.From }),
		textArray(rows, func(e *Entry) []byte { return e.Data }),
	}
}

func textArray[T string | []byte](rows []*Entry, column func(*Entry) T) []T {
	values := make([]T, len(rows))
	for i, row := range rows {
		values[i] = column(row)
	}
	return values
}
