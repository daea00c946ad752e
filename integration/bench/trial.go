package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// trialLimit ends a trial before any server would miss a load client's pong.
const trialLimit = 115 * time.Second

// A trial is one turn of one case, on new processes and empty storage. All its
// connections close when its context ends.
type trial struct {
	lab    *lab
	name   string
	setup  setup
	ctx    context.Context
	cancel context.CancelCauseFunc

	dir         string
	databaseURL string // empty for a system without Postgres
	processes   []*process
	server      server
	publishers  atomic.Int64
}

func (l *lab) runTrial(ctx context.Context, c benchCase, name string) (s sample, err error) {
	limit := cmp.Or(c.setup.limit, trialLimit)
	limited, stopTimer := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not done within %s", limit))
	defer stopTimer()
	t := &trial{lab: l, name: name, setup: c.setup}
	t.ctx, t.cancel = context.WithCancelCause(limited)
	defer func() { err = errors.Join(err, t.close(ctx, err != nil)) }()

	if t.dir, err = os.MkdirTemp(l.root, "trial-"); err != nil {
		return nil, err
	}
	if c.system.usesPostgres {
		if err := execSQL(t.ctx, l.postgres.URL(), `CREATE DATABASE bench`); err != nil {
			return nil, err
		}
		t.databaseURL = strings.Replace(l.postgres.URL(), "/postgres?", "/bench?", 1)
	}
	if t.server, err = c.system.start(t); err != nil {
		return nil, err
	}
	return c.run(t)
}

// close leaves nothing for the kernel or Postgres to write during the next trial.
func (t *trial) close(ctx context.Context, failed bool) error {
	t.cancel(nil)
	var errs []error
	for _, p := range t.processes {
		p.kill()
		if log := p.logTail(); failed && log != "" {
			errs = append(errs, errors.New(log))
		}
	}
	if t.databaseURL != "" && ctx.Err() == nil {
		errs = append(errs, execSQL(ctx, t.lab.postgres.URL(), `DROP DATABASE bench WITH (FORCE)`))
	}
	return errors.Join(append(errs, os.RemoveAll(t.dir))...)
}

// measure times work, which returns how many events it moved.
func (t *trial) measure(work func() (int, error)) (sample, error) {
	runtime.GC()
	saveProfiles, err := t.startProfiles()
	if err != nil {
		return nil, err
	}
	before, err := t.cpu()
	if err != nil {
		return nil, err
	}
	// Our own clock is read innermost, as reading the others takes milliseconds.
	ownBefore, beforeErr := processCPU(os.Getpid())
	began := time.Now()
	n, err := work()
	elapsed := time.Since(began)
	ownAfter, afterErr := processCPU(os.Getpid())
	if err := errors.Join(err, beforeErr, afterErr); err != nil {
		return nil, err
	}
	after, err := t.cpu()
	before[clientCPU], after[clientCPU] = ownBefore, ownAfter
	s := sample{count: float64(n), perSecond: float64(n) / elapsed.Seconds(), elapsedMS: milliseconds(elapsed)}
	for m := range after {
		s[m] = float64(after[m]-before[m]) / float64(time.Microsecond) / float64(n)
	}
	s[totalCPU] = s[serverCPU] + s[postgresCPU]
	return s, errors.Join(err, saveProfiles())
}

func (t *trial) cpu() (map[metric]time.Duration, error) {
	used := map[metric]time.Duration{}
	var errs []error
	add := func(m metric, read func(int) (time.Duration, error), pid int) {
		spent, err := read(pid)
		used[m] += spent
		errs = append(errs, err)
	}
	if t.databaseURL != "" {
		add(postgresCPU, familyCPU, t.lab.postgresPID)
	}
	for _, p := range t.processes {
		add(serverCPU, processCPU, p.pid())
	}
	return used, errors.Join(errs...)
}

// together runs the tasks at once. The first to fail ends the trial, and with it the others.
func (t *trial) together(tasks ...func() error) error {
	return t.each(len(tasks), len(tasks), func(i int) error { return tasks[i]() })
}

// each runs task n times, width of them at once.
func (t *trial) each(n, width int, task func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(max(1, width))
	for i := range n {
		group.Go(func() error {
			err := task(i)
			if err != nil {
				t.cancel(err)
			}
			return err
		})
	}
	err := group.Wait()
	if cause := context.Cause(t.ctx); err != nil && !errors.Is(err, cause) {
		return cause
	}
	return err
}

// subscribeAll spreads n subscribers evenly over the streams.
func (t *trial) subscribeAll(n int, streams []string) ([]*wire, error) {
	wires := make([]*wire, n)
	return wires, t.each(n, 32, func(i int) (err error) {
		wires[i], err = t.server.subscribe(streams[i%len(streams)])
		return err
	})
}

// warmUp lets a server open its files and database connections. It returns how many events it stored.
func (t *trial) warmUp() (int, error) {
	return t.fill(load{streams: streamNames[1:], data: smallData, events: 2 * window, window: window})
}

// fill publishes on one new connection.
func (t *trial) fill(l load) (int, error) {
	p, err := t.server.publisher()
	if err != nil {
		return 0, err
	}
	defer p.close()
	return p.pump(l)
}

func (t *trial) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}
