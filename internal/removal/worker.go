package removal

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
)

const (
	// lookInterval is how often a node asks whether there is work. The catalog lags by about as much.
	lookInterval = time.Second
	// tidyInterval is how often the records of removal are cleared out, and all due
	// streams are looked for, should a change of the clock have hidden one.
	tidyInterval = 5 * time.Minute
	// stepPatience is how long the server may be silent about one step.
	stepPatience = time.Minute
	// busyPause follows a step that found another node at work.
	busyPause = 100 * time.Millisecond
)

// The tasks of gapless.upkeep that the worker treats specially.
const (
	taskErase = "erase"
	taskTidy  = "tidy"
)

// A Worker does the background work of removal for one node.
//
// Every node runs one, and none leads. Each step is a short transaction under one lock,
// which a node takes only if it is free, so the work passes to whoever is running. After
// a step the worker rests for as long as that took, which leaves the disk to publishers.
type Worker struct {
	Lane *pgpool.Lane
	Node int64
	// Retention is how long streams with no rule keep their events. Zero is for ever.
	Retention time.Duration
	// OnAppended is called after a step that may have added notices to the log.
	OnAppended func()
	// OnError is told of each step that failed. It is tried again later.
	OnError func(error)

	// Owned by Run.
	dueAfter time.Time // the streams that were due before it are done
	tidiedAt time.Time
	noteAt   time.Time // when to note the retention next
	// settled is a head that is at least lookInterval old, so that every healthy node has
	// read it. head is the one that will take its place, and was read at headAt.
	settled, head int64
	headAt        time.Time
}

// Run returns when the context ends.
func (w *Worker) Run(ctx context.Context) {
	interval := lookInterval
	if w.Retention > 0 {
		interval = min(interval, max(w.Retention/10, 100*time.Millisecond))
	}
	w.tidiedAt = time.Now().Add(10*time.Second - tidyInterval)
	for pause := interval; notify.Sleep(ctx, pause); {
		pause = interval
		w.noteRetention(ctx)
		tasks, err := w.dueTasks(ctx)
		// The tasks take turns. A backlog is cut short now and then, so that others can join in.
		for began := time.Now(); len(tasks) > 0 && err == nil; tasks = tasks[1:] {
			if time.Since(began) > lookInterval {
				pause = 0
				break
			}
			var more bool
			if more, err = w.step(ctx, tasks[0]); more {
				tasks = append(tasks, tasks[0])
			}
		}
		if err != nil && ctx.Err() == nil {
			w.dueAfter = time.Time{} // a failover may have taken steps back
			w.OnError(err)
		}
	}
}

// noteRetention tells the database of the node's setting, so that `gapless status` can warn of consumers that it
// will overtake. Removal must go on in a database that is read-only, so a failure only means another try.
func (w *Worker) noteRetention(ctx context.Context) {
	if w.Retention == 0 || time.Now().Before(w.noteAt) {
		return
	}
	w.noteAt = time.Now().Add(tidyInterval)
	if w.Lane.Run(ctx, patience, pgpool.Query{SQL: `SELECT gapless.note_retention($1, $2)`, Args: []any{w.Node, w.Retention}, Into: []any{nil}}) != nil {
		w.noteAt = time.Now().Add(patience)
	}
}

func (w *Worker) keep() *time.Duration {
	if w.Retention == 0 {
		return nil
	}
	return &w.Retention
}

func (w *Worker) dueTasks(ctx context.Context) (tasks []string, err error) {
	tidy := time.Since(w.tidiedAt) > tidyInterval
	if tidy {
		w.dueAfter = time.Time{}
	}
	var head int64
	if err := w.Lane.Run(ctx, patience, pgpool.Query{
		SQL: `SELECT tasks, head_id FROM gapless.upkeep_due($1, $2)`, Args: []any{w.keep(), w.dueAfter}, Into: []any{&tasks, &head},
	}); err != nil {
		return nil, err
	}
	if time.Since(w.headAt) >= lookInterval {
		w.settled, w.head, w.headAt = w.head, head, time.Now()
	}
	if tidy {
		tasks = append(tasks, taskTidy)
	}
	return tasks, nil
}

// step reports whether the task should be tried again at once.
func (w *Worker) step(ctx context.Context, task string) (more bool, err error) {
	var busy bool
	dueAfter, began := w.dueAfter, time.Now()
	if err := w.Lane.Run(ctx, stepPatience, pgpool.Query{
		SQL: `CALL gapless.upkeep($1, $2, $3, $4)`, Args: []any{task, w.keep(), w.settled, w.dueAfter}, Into: []any{&dueAfter, &more, &busy},
	}); err != nil {
		return false, err
	}
	w.dueAfter = dueAfter
	switch {
	case busy:
		return notify.Sleep(ctx, busyPause), nil
	case task == taskErase:
		w.OnAppended()
	case task == taskTidy && !more:
		w.tidiedAt = time.Now()
	}
	return more && notify.Sleep(ctx, time.Since(began)), nil
}
