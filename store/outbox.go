package store

import (
	"context"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// sharedDrainRows is the size of a drain's batches while others append too.
	sharedDrainRows = 128
	// sharedFor is how long one append by someone else keeps the batches small.
	sharedFor = time.Second
	// A node that is awake rests longer the more rows it found, so that a heavy load is moved in larger batches.
	restPerRow, shortestRest, longestBusyRest = 250 * time.Microsecond, 2 * time.Millisecond, 12 * time.Millisecond
	// longestRest is the delay of a transaction that did not notify, and commits long after the others.
	longestRest = 25 * time.Millisecond
	// fullCheckInterval is how often the whole table is checked for a row that the watermark missed.
	fullCheckInterval = time.Minute
)

// An outbox moves SQL publishes into the log. Any number of nodes may do so at once.
//
// Reading from the front of the table would be simplest, but while an old snapshot
// is open that walks every row that was already moved. So each node keeps a
// watermark, the snapshot of its last look, and reads only the rows of transactions
// that have ended since. migrations/sql/00010_watermarks.sql has the details.
//
// While many transactions publish they do not notify, and each drain says whether the
// node must stay awake and look again. migrations/sql/00020_publish.sql has those rules.
type outbox struct {
	store *Store
	due   notify.Signal

	// Owned by run.
	head     int64 // after the previous batch of a backlog, or else 0
	sharedAt time.Time
	// lookedAt is when the drain began that found the rows which are being moved.
	lookedAt time.Time
	foundAt  time.Time     // of the latest drain that found rows
	rest     time.Duration // for the rows of the latest drain
	// settled is the latest answer of gapless.settled_deadline.
	settled *int64

	mu sync.Mutex
	// Guarded by mu.
	mark watermark
	// markStale is set if the next drain must not trust the watermark.
	markStale bool
	drainedAt time.Time
	// Every row that was committed before emptiedAsOf was in the log by emptiedAt.
	emptiedAsOf, emptiedAt time.Time
	// emptied is closed and replaced when those move.
	emptied chan struct{}
}

// A watermark has the arguments of gapless.drain_next. The zero one finds every row.
type watermark struct {
	server               int64
	seen                 *string
	afterSeq, throughSeq int64
}

// movedEvents are those that a drain has stored, as gapless.outbox_move returns them.
type movedEvents struct {
	PrevTS  int64    `json:"prev_ts"`
	TS      int64    `json:"ts"`
	Streams []string `json:"streams"`
	Senders []string `json:"senders"`
	Datas   []string `json:"datas"`
	Finals  []bool   `json:"finals"` // nil if there is none
}

func (m *movedEvents) after(id int64) []protocol.Event {
	events := make([]protocol.Event, len(m.Streams))
	for i, stream := range m.Streams {
		events[i] = protocol.Event{
			ID: id + int64(i) + 1, TS: m.TS, Stream: stream, From: m.Senders[i], Data: []byte(m.Datas[i]), Final: m.Finals != nil && m.Finals[i],
		}
	}
	return events
}

func newOutbox(s *Store) *outbox {
	return &outbox{store: s, due: notify.New(), emptied: make(chan struct{})}
}

// AwaitDrain waits until what SQL had committed before asOf is in the log, or the context
// ends. It returns the time to give [Store.CatchUp] to be fed that. Callers share their drains.
func (s *Store) AwaitDrain(ctx context.Context, asOf time.Time) time.Time {
	for o := s.outbox; ; {
		o.mu.Lock()
		done, at, emptied := !o.emptiedAsOf.Before(asOf), o.emptiedAt, o.emptied
		o.mu.Unlock()
		if done {
			return at
		}
		o.due.Notify()
		select {
		case <-emptied:
		case <-ctx.Done():
			return asOf
		}
	}
}

// drainedAsOf returns a time such that what SQL had committed before it is in the log.
func (o *outbox) drainedAsOf() time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.emptiedAsOf
}

// resetWatermark is called when the server may have lost transactions, and so give their ids out again.
func (o *outbox) resetWatermark() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.markStale = true
}

func (o *outbox) run(ctx context.Context) {
	timer := time.NewTimer(pollInterval)
	defer timer.Stop()
	for {
		began := time.Now()
		if pause := o.drain(ctx); pause > 0 && !notify.Sleep(ctx, pause) {
			return
		}
		timer.Reset(o.untilNextLook(began))
		select {
		case <-o.due:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
	}
}

// untilNextLook returns how long to wait for a notification, after the drain that began at the given time.
func (o *outbox) untilNextLook(began time.Time) time.Duration {
	switch {
	case o.settled == nil:
		return min(max(o.rest, time.Since(o.foundAt)/4, shortestRest), longestRest)
	case o.foundAt.After(began):
		return longestBusyRest // more may follow with "wake => false"
	}
	return pollInterval - time.Since(began)
}

// drain moves one batch, and returns how long to leave the append lock to others.
func (o *outbox) drain(ctx context.Context) (pause time.Duration) {
	s, rows := o.store, protocol.MaxPageEvents
	shared := time.Since(o.sharedAt) < sharedFor
	if shared {
		rows = sharedDrainRows
	}
	o.mu.Lock()
	if o.markStale {
		o.mark, o.markStale = watermark{}, false
	}
	mark := o.mark
	o.mu.Unlock()
	if mark.afterSeq >= mark.throughSeq {
		o.lookedAt = time.Now()
	}

	var waited *time.Duration
	var taken, before, after int64
	var settled *int64
	var moved *movedEvents
	took, err := s.lanes.outbox.RunUntil(ctx, pgpool.Query{
		SQL:  `CALL gapless.drain_next($1, $2, $3, $4, $5, $6, settled => $7)`,
		Args: []any{rows, s.config.BatchBytes, mark.server, mark.seen, mark.afterSeq, mark.throughSeq, o.settled},
		Into: []any{&mark.server, &mark.seen, &mark.afterSeq, &mark.throughSeq, &waited, &taken, &before, &after, &settled, &moved},
	}, func(time.Duration) bool { return false })
	if err != nil {
		o.noteFailure(ctx, err)
		return pollInterval
	}
	o.noteSuccess(mark, waited)
	o.settled, o.rest = settled, min(time.Duration(taken)*restPerRow, longestBusyRest)
	if waited != nil {
		o.foundAt = time.Now()
	}

	backlog := mark.afterSeq < mark.throughSeq
	if o.head != 0 && taken > 0 && before != o.head {
		o.sharedAt = time.Now()
	}
	o.head = 0
	if moved != nil {
		s.follower.offer(ownBatch{server: mark.server, prev: protocol.Cursor{ID: before, TS: moved.PrevTS}, events: moved.after(before)})
		s.hintDue.Notify()
	} else if taken > 0 {
		s.noteAppended()
	}
	if backlog {
		o.due.Notify()
	}
	switch {
	case backlog && taken == 0:
		return pollInterval // another node is working through the same rows
	case backlog && shared:
		o.head = after
		return min(took, pollInterval)
	case backlog:
		o.head = after
	}
	return 0
}

func (o *outbox) noteSuccess(mark watermark, waited *time.Duration) {
	o.mu.Lock()
	o.mark, o.drainedAt = mark, time.Now()
	if mark.afterSeq >= mark.throughSeq {
		close(o.emptied)
		o.emptiedAsOf, o.emptiedAt, o.emptied = o.lookedAt, o.drainedAt, make(chan struct{})
	}
	o.mu.Unlock()
	o.store.noteWrite(&o.store.health.drain, nil)
	o.noteAge(waited)
}

func (o *outbox) noteFailure(ctx context.Context, err error) {
	s, code := o.store, pgpool.Code(err)
	if ctx.Err() != nil {
		return
	}
	if isStorageFailure(err) || code == readOnly {
		s.noteWrite(&s.health.drain, err)
	} else if code != lockTimeout {
		o.resetWatermark()
	}
	s.logBackgroundFailure(err, "the database failed a request", "request", "drain the outbox")
}

func (o *outbox) noteAge(waited *time.Duration) {
	o.store.health.measure(func(figures *Health) {
		figures.OutboxAge = 0
		if waited != nil {
			figures.OutboxAge = max(0, *waited)
		}
	})
}

// watch measures the outbox's age while drains are stuck, and now and then
// makes sure that no row waits behind the watermark.
func (o *outbox) watch(ctx context.Context) {
	lane := o.store.lanes.upkeep
	for checkedAt := time.Now(); notify.Sleep(ctx, time.Second); {
		o.mu.Lock()
		mark, stuck := o.mark, time.Since(o.drainedAt) > time.Second
		o.mu.Unlock()
		args := []any{mark.seen, mark.afterSeq, mark.throughSeq}
		if stuck {
			var waited *time.Duration
			if lane.Run(ctx, outageLimit, pgpool.Query{
				SQL: `SELECT clock_timestamp() - since FROM gapless.outbox_next(1, 1, $1, $2, $3)`, Args: args, Into: []any{&waited},
			}) == nil {
				o.noteAge(waited)
			}
		} else if time.Since(checkedAt) > fullCheckInterval {
			checkedAt = time.Now()
			o.check(ctx, args)
		}
	}
}

func (o *outbox) check(ctx context.Context, mark []any) {
	var missed bool
	err := o.store.lanes.upkeep.Run(ctx, outageLimit, pgpool.Query{SQL: `SELECT gapless.outbox_missed($1, $2, $3)`, Args: mark, Into: []any{&missed}})
	if err == nil && missed {
		o.resetWatermark()
	}
}
