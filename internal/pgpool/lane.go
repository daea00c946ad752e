package pgpool

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// ErrSilent means that the caller stopped waiting. The statement may still commit.
var ErrSilent = errors.New("the database does not answer")

// longestLead bounds how far one class's time runs ahead of the others'. When the
// server stalls, the class that held the slots would otherwise wait as long again.
const longestLead = 250 * time.Millisecond

// A Lane runs a fixed number of statements at a time, and queues the rest.
//
// Statements of one class run in the order given. Among classes, the one that has
// had the least time goes next, so a cheap read does not wait for a crowd of
// costly ones. The callers bound the queue, since each waits for its statement.
type Lane struct {
	pool *Pool
	tags []string // one for each slot

	mu sync.Mutex
	// Guarded by mu.
	running []*call // by slot; nil where it is free
	classes map[int]*class
	// clock is the time used by the class that was served last. A class that was
	// idle starts from there, so that it cannot save up time and then starve the others.
	clock time.Duration
}

type class struct {
	waiting list.List // of *call
	served  time.Duration
}

// Lane adds a lane to the pool. Its name shows in pg_stat_activity.
func (p *Pool) Lane(name string, slots int) *Lane {
	l := &Lane{pool: p, running: make([]*call, slots), classes: map[int]*class{}}
	for slot := range slots {
		l.tags = append(l.tags, Tag(p.node, fmt.Sprint(name, " ", slot+1)))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lanes = append(p.lanes, l)
	return l
}

// Run executes the query once, and returns nil only if it has committed. After an
// error it may have committed all the same. It gives up when the server has been
// silent for the timeout, beyond the time that connecting may take.
func (l *Lane) Run(ctx context.Context, timeout time.Duration, q Query) error {
	timeout += l.pool.connectTimeout
	_, err := l.RunUntil(ctx, q, func(silence time.Duration) bool { return silence >= timeout })
	return err
}

// RunUntil is Run for a caller that decides when to give up. Each second, giveUp
// is told for how long the lane has had no byte from the server. took leaves out
// the wait for a slot.
func (l *Lane) RunUntil(ctx context.Context, q Query, giveUp func(silence time.Duration) bool) (took time.Duration, err error) {
	c := &call{Query: q, done: make(chan struct{})}
	l.submit(c)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-c.done:
			return c.took, c.err
		case <-ctx.Done():
			l.abandon(c)
			return 0, ctx.Err()
		case <-ticker.C:
			if giveUp(l.silence()) {
				l.abandon(c)
				return 0, ErrSilent
			}
		}
	}
}

func (l *Lane) submit(c *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.class = l.classes[c.Class]
	if c.class == nil {
		c.class = new(class)
		l.classes[c.Class] = c.class
	}
	c.class.served = max(c.class.served, l.clock)
	c.place = c.class.waiting.PushBack(c)
	if slot := slices.Index(l.running, nil); slot >= 0 {
		go l.serve(slot, l.takeNextLocked(slot))
	}
}

// serve works through the queue in one slot.
func (l *Lane) serve(slot int, c *call) {
	for c != nil {
		finished := c
		finished.err = l.pool.execute(finished)
		finished.took = time.Since(finished.began)

		l.mu.Lock()
		finished.class.served = min(finished.class.served+finished.took, l.clock+longestLead)
		c = l.takeNextLocked(slot)
		l.mu.Unlock()
		close(finished.done)
	}
}

// takeNextLocked gives the slot to the next call, or frees it and returns nil.
func (l *Lane) takeNextLocked(slot int) *call {
	var next *class
	for _, class := range l.classes {
		if class.waiting.Len() > 0 && (next == nil || class.served < next.served) {
			next = class
		}
	}
	l.running[slot] = nil
	if next != nil {
		c := next.waiting.Remove(next.waiting.Front()).(*call)
		c.tag, c.began = l.tags[slot], time.Now()
		l.running[slot], l.clock = c, max(l.clock, next.served)
	}
	return l.running[slot]
}

func (l *Lane) abandon(c *call) {
	l.mu.Lock()
	c.class.waiting.Remove(c.place) // which does nothing if it has begun
	l.mu.Unlock()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.abandoned = true
}

func (l *Lane) calls() []*call {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.running), func(c *call) bool { return c == nil })
}

func (l *Lane) silence() (shortest time.Duration) {
	for i, c := range l.calls() {
		if silence := c.silence(); i == 0 || silence < shortest {
			shortest = silence
		}
	}
	return shortest
}
