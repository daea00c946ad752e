package torture

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/relay"
)

const (
	handlersAtOnce = 3
	handlerTimeout = 5 * time.Second
)

var errStaged = errors.New("a staged failure")

// A worker serves one term of a consumer, with the Go client.
type worker struct {
	*round
	*consumer
	term *term
	// dice is guarded by the recorder, since handlers run side by side.
	dice *rand.Rand
	pool *pgxpool.Pool
}

// work has one shift after another, until ctx ends or the worker is refused.
func (w *worker) work(ctx context.Context) {
	commit := "on"
	if w.Unflushed {
		commit = "off"
	}
	var err error
	if w.pool, err = pgxpool.New(ctx, w.application.url+"&synchronous_commit="+commit); err != nil {
		w.t.Errorf("the pool of %s: %v", w.Name, err)
		return
	}
	defer w.pool.Close()
	for err == nil && sleep(ctx, retryPause) {
		err = w.shift(ctx)
	}
	w.with(func(*history) {
		if err != nil && w.term.Refusal == nil {
			w.term.Refusal, w.term.Refused = err, w.now()
		}
	})
}

// shift calls Consume once, and returns a refusal. While the load lasts, it soon stops in good order, or closes its client.
func (w *worker) shift(ctx context.Context) error {
	claims := harness.Claims(w.Name)
	claims["gapless"] = map[string]any{"subscribe": []string{w.Pattern}, "consume": []string{w.Name}}
	token := harness.Sign(w.t, claims)
	client, err := w.dialSDK(ctx, func() string { return token })
	if err != nil {
		return nil
	}
	defer client.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	length, abrupt := time.Duration(1+w.roll(15))*time.Second, w.roll(2) == 0
	end := time.AfterFunc(length, func() {
		if w.load.Err() != nil {
			return
		}
		if stop(); abrupt {
			_ = client.Close()
		}
	})
	defer end.Stop()
	err = client.Consume(ctx, w.Name, []string{w.Pattern}, w.handle, &clientsdk.ConsumeOptions{
		From: clientsdk.Earliest(), Partitions: 6, Concurrency: handlersAtOnce, StopTimeout: time.Second, OnStart: w.noteStart,
	})
	if ctx.Err() != nil {
		return nil // under faults, a stop may go unconfirmed
	}
	return err
}

func (w *worker) roll(sides int) (n int) {
	w.with(func(*history) { n = w.dice.IntN(sides) })
	return n
}

func (w *worker) noteStart() {
	w.with(func(*history) {
		if w.term.Started == 0 {
			w.term.Started = w.now()
		}
	})
}

// handle is careless: it goes on when its context has ended, as one that was frozen would.
func (w *worker) handle(ctx context.Context, job clientsdk.Job) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handlerTimeout)
	defer cancel()
	w.noteStart()
	if w.roll(100) == 0 {
		sleep(w.load, time.Duration(w.roll(2000))*time.Millisecond)
	}
	if w.InTransaction {
		err = pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error { return w.takeEffect(ctx, tx, job) })
	}
	if err == nil {
		err = w.failSometimes() // after a commit too
	}
	w.with(func(*history) {
		if err != nil {
			w.term.Failures++
		} else if !w.InTransaction {
			w.term.Handled = append(w.term.Handled, handling{digest(job.Event), w.now()})
		}
	})
	return err
}

func (w *worker) takeEffect(ctx context.Context, tx pgx.Tx, job clientsdk.Job) error {
	if _, err := tx.Exec(ctx, `INSERT INTO effects (term, id, ts, stream, sender, data) VALUES ($1, $2, $3, $4, $5, $6)`,
		w.term.Serial, job.ID, job.TS, job.Stream, job.From, string(job.Data)); err != nil {
		return err
	}
	if err := relay.AckTx(ctx, tx, job.Receipt); err != nil {
		return err
	}
	return w.failSometimes()
}

func (w *worker) failSometimes() error {
	if w.roll(100) == 0 {
		return errStaged
	}
	return nil
}
