package presence

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/lease"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
)

const (
	// shortestPause spaces out polls and retries, so that sessions which end close together share a commit.
	shortestPause = 100 * time.Millisecond
	// fullLookInterval is how often a poll ignores its watermark, should a change of the clock have hidden a session.
	fullLookInterval = 5 * time.Minute
	// longestStall is how long the worker may stand still before the node's lease has surely ended.
	longestStall = lease.Term + lease.Margin
)

// A worker does all of a node's presence work in the database, one statement at a time.
//
// It writes as a holder, which is one registration of the node, and numbers its calls. So the
// database ignores a delayed copy, and can tell when a failover has lost one. Between batches it
// polls, and sweeps up what is due. Every node does that, and none leads. A write that
// stalls also delays the poll, which is wanted: the grace must not run while nobody can join.
type worker struct {
	tracker *Tracker
	db      Database

	holder int64
	// seq is the number of the holder's latest call, and 0 until it has registered.
	seq int64
	// mustRegister is set after a fence. The database may still count an earlier holder as this node's.
	mustRegister bool
	// seenAt is when the worker last checked for a stall.
	seenAt time.Time

	steady lease.Steadiness
	server int64
	pollAt time.Time
	// dueAfter is a watermark: no grace ends before it. Another node's late commit can land
	// behind it. That node then finds the session itself, or the one that sweeps up after it does.
	dueAfter   time.Time
	fullLookAt time.Time
}

func newWorker(t *Tracker) *worker { return &worker{tracker: t, db: t.db, holder: rand.Int64()} }

// run returns when running has ended and the queue is empty, or when writing has ended.
func (w *worker) run(running, writing context.Context) {
	for w.seenAt = time.Now(); writing.Err() == nil; {
		if running.Err() == nil && !time.Now().Before(w.pollAt) {
			w.poll(running)
		}
		if w.stalled() && w.seq == 0 {
			w.tracker.fence()
		}
		if batch := w.tracker.takeBatch(); len(batch) > 0 || w.mustRegister {
			answer(batch, w.write(writing, batch))
			continue
		} else if running.Err() != nil {
			return
		}
		select {
		case <-w.tracker.due:
		case <-time.After(time.Until(w.pollAt)):
		case <-running.Done():
		}
	}
}

// stalled reports whether the lease has surely ended since the last check. The database cannot
// fence a node that has yet to register, so that one fences itself: what waits in it is as stale.
func (w *worker) stalled() bool {
	previous := w.seenAt
	w.seenAt = time.Now()
	return w.seenAt.Sub(previous) > longestStall
}

func (w *worker) write(ctx context.Context, batch []*change) error {
	// Registering is a call of its own, so that a very late copy of it brings nobody back.
	if w.seq == 0 {
		w.mustRegister = false
		if err := w.call(ctx, nil); err != nil || len(batch) == 0 {
			return err
		}
	}
	if err := w.call(ctx, batch); err != nil {
		return err
	}
	if ends := time.Now().Add(w.tracker.grace); ends.Before(w.pollAt) && slices.ContainsFunc(batch, func(c *change) bool { return c.action == drop }) {
		w.pollAt = ends
	}
	return nil
}

// call repeats a batch until it is answered, since one that failed may have committed.
func (w *worker) call(ctx context.Context, batch []*change) error {
	w.seq++
	var held, appended, stalled bool
	q := pgpool.Query{
		SQL:  `CALL gapless.change_presence($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
		Args: append([]any{w.db.Node, w.holder, w.seq, w.tracker.grace}, columns(batch)...), Into: []any{&held, &appended}, Class: writeClass,
	}
	for pause := shortestPause; ; pause = min(2*pause, time.Second) {
		err := w.db.Writes.Run(ctx, patience, q)
		if stalled = w.stalled() || stalled; err == nil {
			break
		} else if w.noteFailure(ctx, err); !notify.Sleep(ctx, pause) {
			return errStopped
		}
	}
	if appended {
		w.db.OnAppended()
	}
	if !held || (stalled && w.seq == 1) {
		w.fenced()
		return ErrFenced
	}
	return nil
}

func (w *worker) fenced() {
	w.db.Log.Warn("this node has lost its members, because its lease had ended or the database was rewound; their clients must join again")
	w.holder, w.seq, w.mustRegister = rand.Int64(), 0, true
	w.tracker.fence()
}

func (w *worker) noteFailure(ctx context.Context, err error) {
	w.steady.Reset()
	w.dueAfter = time.Time{}
	if ctx.Err() == nil {
		w.db.OnError(err)
	}
}

// A survey is the answer of gapless.presence_due. Its times are by the database's clock.
type survey struct {
	server, latestCall int64
	now                time.Time
	leased             bool
	dead               []int64
	nextLeave          *time.Time
}

func (w *worker) poll(ctx context.Context) {
	began := time.Now()
	w.pollAt = began.Add(lease.PollInterval)
	if began.Sub(w.fullLookAt) > fullLookInterval {
		w.dueAfter, w.fullLookAt = time.Time{}, began
	}
	var seen survey
	if err := w.db.Polls.Run(ctx, patience, pgpool.Query{
		SQL: `SELECT * FROM gapless.presence_due($1, $2, $3, $4)`, Args: []any{w.db.Node, w.holder, lease.Margin, w.dueAfter},
		Into: []any{&seen.server, &seen.now, &seen.leased, &seen.latestCall, &seen.dead, &seen.nextLeave},
	}); err != nil {
		w.noteFailure(ctx, err)
		return
	}
	if seen.latestCall != w.seq {
		w.fenced()
	}
	w.dueAfter = seen.now
	if seen.nextLeave != nil && seen.nextLeave.Before(seen.now) {
		w.dueAfter = *seen.nextLeave
	}
	if w.server != 0 && w.server != seen.server { // it has restarted, or is another
		w.steady.Reset()
		w.dueAfter = time.Time{}
	}
	if w.server = seen.server; !seen.leased {
		w.steady.Reset()
		return
	}
	w.steady.Observe(began)
	w.sweep(ctx, seen)
}

// sweep acts on what was due at the poll, so that a call which a frozen database runs late ends nothing more.
func (w *worker) sweep(ctx context.Context, seen survey) {
	grace, steadyFor := w.tracker.grace, w.steady.For()
	if steadyFor < lease.Term {
		seen.dead = nil
	}
	var dueThrough *time.Time
	if seen.nextLeave != nil {
		if wait := max(seen.nextLeave.Sub(seen.now), grace-steadyFor); wait <= 0 {
			dueThrough = &seen.now
		} else if wait < lease.PollInterval {
			w.pollAt = time.Now().Add(max(wait, shortestPause))
		}
	}
	if len(seen.dead) == 0 && dueThrough == nil {
		return
	}
	var more, appended bool
	if err := w.db.Writes.Run(ctx, patience, pgpool.Query{
		SQL: `CALL gapless.sweep_presence($1, $2, $3, $4)`, Args: []any{seen.dead, grace, w.dueAfter, dueThrough}, Into: []any{&more, &appended}, Class: writeClass,
	}); err != nil {
		w.noteFailure(ctx, err)
		return
	}
	if appended {
		w.db.OnAppended()
	}
	if w.pollAt = time.Now(); more {
		return
	}
	w.pollAt = w.pollAt.Add(shortestPause)
	if len(seen.dead) > 0 {
		w.dueAfter = time.Time{}
	}
}
