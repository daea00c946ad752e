package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// writeProbeInterval spaces out the probes of a node whose latest append failed.
	writeProbeInterval = time.Second
	// hopefulRows is the smallest batch that gains from skipping the look-up of its keys.
	hopefulRows = 16
	// waryFor is how long keys are looked up first after a row was not stored, since resends come in runs.
	waryFor = 5 * time.Second
)

// runAppends keeps one append in flight. There is no timer: an idle node commits
// at once, and a busy one batches whatever came during the last commit.
func (s *Store) runAppends(ctx context.Context) {
	a := appender{store: s}
	recheck := time.AfterFunc(writeProbeInterval, s.appends.due.Notify)
	defer recheck.Stop()
	for s.appends.due.Wait(ctx) {
		batch, owners := s.appends.take(s.config.BatchBytes)
		if len(batch) > 0 {
			crowd := isCrowd(owners)
			if err := a.commit(ctx, batch, crowd); err != nil {
				failAll(append(batch, s.appends.abandon(owners)...), unavailable(err))
			} else if crowd {
				s.appends.gather()
			}
		} else if a.probeRows != nil {
			a.probe(ctx)
		}
		if a.probeRows != nil {
			recheck.Reset(writeProbeInterval)
		}
	}
	a.answering.Wait()
	failAll(s.appends.close(), errUnavailable)
}

// An appender commits one batch at a time. A call whose reply is lost may have
// committed, and events without keys would be doubled by a plain retry. So it numbers
// its calls, and the database answers a repeated one from its row in gapless.receipts.
type appender struct {
	store *Store
	// answering runs the answers to one batch while the next commits. It is awaited before any later answer.
	answering sync.WaitGroup

	// Owned by runAppends.
	seq int64 // the number of the latest call
	// verdictAt is when a row was last not stored.
	verdictAt time.Time
	// probeRows is set from when an append has failed until a write works.
	probeRows []*Entry
}

// commit stores and answers the appends. On an error it has answered nothing.
func (a *appender) commit(ctx context.Context, appends []Append, crowd bool) error {
	s, began, b := a.store, time.Now(), newBatch(appends)
	var r appendResult
	var err error
	if len(b.rows) > 0 {
		r, err = a.call(ctx, b)
	}
	a.answering.Wait()
	if err != nil {
		a.noteWrite(b.rows, err)
		return err
	}
	events, answers := b.settle(r)
	if len(events) > 0 { // a call that stored nothing does not show that the log has room
		a.noteWrite(b.rows, nil)
		if s.config.OnCommit != nil {
			s.config.OnCommit(len(events), time.Since(began))
		}
		s.hintDue.Notify()
		if own := (ownBatch{server: r.server, prev: r.prev, events: events}); crowd {
			s.follower.handOver(own)
		} else {
			s.follower.offer(own)
		}
	}
	answerAll := func() {
		for i, answer := range answers {
			appends[i].Done(answer.receipts, answer.err)
		}
	}
	if len(s.appends.due) > 0 && !crowd { // the next batch need not wait
		a.answering.Go(answerAll)
	} else {
		answerAll()
	}
	return nil
}

// An appendResult is the answer of gapless.append_events. The rows that have no
// verdict were stored at the time ts, directly after prev.
type appendResult struct {
	prev     protocol.Cursor
	ts       int64
	verdicts []verdict
	server   int64
}

func (a *appender) call(ctx context.Context, b *batch) (r appendResult, err error) {
	s := a.store
	a.seq++
	err = s.retry(ctx, "append", s.lanes.append, pgpool.Query{
		SQL:  `CALL gapless.append_events($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		Args: slices.Concat([]any{s.node, a.seq}, columns(b.rows), b.conditions(), []any{a.hopeful(b)}),
		Into: []any{&r.prev.ID, &r.prev.TS, &r.ts, &r.verdicts, &r.server},
	})
	if len(r.verdicts) > 0 {
		a.verdictAt = time.Now()
	}
	return r, err
}

// hopeful reports whether to insert the batch before its keys are looked up. That
// takes a second transaction id, and leaves dead rows behind if a key is taken.
func (a *appender) hopeful(b *batch) bool {
	return len(b.rows) >= hopefulRows && time.Since(a.verdictAt) > waryFor &&
		slices.ContainsFunc(b.rows, func(e *Entry) bool { return e.Key != "" })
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
		column(rows, func(e *Entry) string { return e.Stream }),
		column(rows, func(e *Entry) string { return e.Key }),
		column(rows, func(e *Entry) string { return e.From }),
		column(rows, func(e *Entry) []byte { return e.Data }),
	}
}

func column[T any](rows []*Entry, value func(*Entry) T) []T {
	values := make([]T, len(rows))
	for i, row := range rows {
		values[i] = value(row)
	}
	return values
}
