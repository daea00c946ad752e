package torture

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/protocol"
)

const (
	jobPattern = "job.*"
	// Only a trim can overtake a consumer of the keptJobs. The others last for less than a dead node keeps its partitions.
	keptJobs = "job.kept.*"
	jobAge   = 12 * time.Second

	workerCount = 3
)

// effectsSchema has no unique index, so only gapless.ack keeps a second row out.
const effectsSchema = `CREATE TABLE effects (
	seq bigint GENERATED ALWAYS AS IDENTITY, term bigint, id bigint, ts bigint, stream text, sender text, data text,
	at bigint DEFAULT gapless.micros(clock_timestamp()))`

// In the consumerWorkload, the workers of named consumers come and go, and their handlers sometimes fail.
type consumerWorkload struct{}

func (consumerWorkload) rules() []*rule {
	return []*rule{{Pattern: jobPattern, MaxAge: jobAge}, {Pattern: keptJobs, MaxAge: time.Hour}}
}

func (consumerWorkload) writers(r *round) []job {
	p := &publisher{name: "jobs", rate: 60, keys: true, atomic: true, shape: drawJob, via: &httpTransport{round: r}}
	return []job{func(ctx context.Context, dice *rand.Rand) { r.publishAll(ctx, p, dice) }, r.eraseJobs}
}

func drawJob(dice *rand.Rand) (stream string, pad int) {
	if dice.IntN(50) == 0 {
		pad = heavyPad
	}
	return fmt.Sprint(pick(dice, []string{"job.kept.", "job.brief."}), dice.IntN(12)), pad
}

// eraseJobs takes a stream now and then, whose latest events may be waiting in a node or in a worker.
func (r *round) eraseJobs(ctx context.Context, dice *rand.Rand) {
	for sleep(r.load, between(dice, time.Second, 5*time.Second)) {
		stream, _ := drawJob(dice)
		r.eraseStream(ctx, stream)
	}
}

func (consumerWorkload) readers(r *round) (jobs []job) {
	for _, c := range []*consumer{
		{Name: "once", Pattern: jobPattern, InTransaction: true},
		{Name: "once-unflushed", Pattern: keptJobs, InTransaction: true, Unflushed: true},
		{Name: "plain", Pattern: jobPattern},
		{Name: "plain-kept", Pattern: keptJobs},
	} {
		r.with(func(h *history) { h.Consumers = append(h.Consumers, c) })
		jobs = append(jobs, func(ctx context.Context, dice *rand.Rand) {
			for ctx.Err() == nil {
				r.serveTerm(ctx, c, dice)
			}
		}, func(ctx context.Context, _ *rand.Rand) { r.watchBacklog(ctx, c) })
	}
	return jobs
}

func (consumerWorkload) caughtUp(h *history) bool {
	return !slices.ContainsFunc(h.Consumers, func(c *consumer) bool { return c.IdleAt < h.Goal })
}

func (consumerWorkload) tally(h *history) map[string]int64 {
	var once, plain, failures int64
	_ = h.eachTerm(func(c *consumer, t *term) error {
		if failures += t.Failures; c.InTransaction {
			once += int64(len(t.Handled))
		} else {
			plain += int64(len(t.Handled))
		}
		return nil
	})
	return map[string]int64{"jobs checked for exactly once": once, "jobs checked for at least once": plain, "failures of handlers": failures}
}

// serveTerm resets a consumer, and has workers on it until one is refused or ctx ends.
func (r *round) serveTerm(ctx context.Context, c *consumer, dice *rand.Rand) {
	t := &term{Serial: r.serials.Add(1), Asked: r.now()}
	for execOnce(ctx, r.observer.url, `CALL gapless.reset_consumer($1, 'earliest')`, c.Name) != nil {
		if !sleep(ctx, retryPause) {
			return
		}
	}
	r.with(func(*history) { c.Terms = append(c.Terms, t) })
	ctx, end := context.WithCancel(ctx)
	defer end()
	var working sync.WaitGroup
	defer working.Wait()
	for range workerCount {
		w := &worker{round: r, consumer: c, term: t, dice: split(dice)}
		working.Go(func() {
			defer end()
			w.work(ctx)
		})
	}
}

// watchBacklog only tells the round when to end. The checkers do not take the view's word.
func (r *round) watchBacklog(ctx context.Context, c *consumer) {
	for <-r.load.Done(); sleep(ctx, 250*time.Millisecond); {
		conn, err := connect(ctx, r.observer.url)
		if err != nil {
			continue
		}
		var head int64
		if conn.QueryRow(ctx, `SELECT head_id FROM gapless.bounds, gapless.consumers WHERE name = $1 AND waiting = 0 AND NOT expired`, c.Name).Scan(&head) == nil {
			r.with(func(*history) { c.IdleAt = head })
		}
		_ = conn.Close(ctx)
	}
}

// readEffects completes the terms of the consumers that acknowledge in a transaction.
func (r *round) readEffects(ctx context.Context, conn *pgx.Conn) error {
	return r.h.eachTerm(func(c *consumer, t *term) (err error) {
		if c.InTransaction {
			rows, _ := conn.Query(ctx, `SELECT id, ts, stream, sender, data, at FROM effects WHERE term = $1 ORDER BY seq`, t.Serial)
			t.Handled, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (handling, error) {
				var e protocol.Event
				var at int64
				err := row.Scan(&e.ID, &e.TS, &e.Stream, &e.From, (*[]byte)(&e.Data), &at)
				return handling{digest(e), r.moment(at)}, err
			})
		}
		return err
	})
}
