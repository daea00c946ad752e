// Package presence keeps who is present on each stream. The schema holds the members and
// writes their events. This package knows which connection holds which session, tells the
// database in batches, and decides when the sessions of a dead node or a lost connection end.
package presence

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// flushTimeout bounds a stopping node's last writes. The end of its lease does the rest.
const flushTimeout = time.Second

// ErrFenced ends a connection whose sessions the database no longer counts as this node's.
var ErrFenced = protocol.CodeUnavailable.Errorf("this node has lost its members; connect again, and join again")

var errStopped = protocol.CodeUnavailable.Errorf("this node is stopping; connect again, and send it again")

// A Key names one session of a member on a stream.
type Key struct{ Stream, Member, Session string }

// Bytes is roughly the memory that a node needs to hold the session.
func (k Key) Bytes() int { return len(k.Stream) + len(k.Member) + len(k.Session) + 320 }

// A Tracker is one node's side of presence.
//
// The database knows only that a session is on this node. Which connections hold it is
// known here. There may be several, as when a client is back before its old connection
// has timed out, and the session's grace begins when the last of them ends.
type Tracker struct {
	// These do not change.
	db    Database
	grace time.Duration
	due   notify.Signal
	// stop makes the worker finish the queue and return, and abort makes it give up.
	stop, abort context.CancelFunc
	worker      sync.WaitGroup

	mu sync.Mutex
	// Guarded by mu.
	conns map[Key][]*Conn
	queue queue
	// fences counts the times that the node has lost its sessions.
	fences int64
	closed bool
}

// Start returns a tracker that works until [Tracker.Close].
func Start(db Database, grace time.Duration) *Tracker {
	t := &Tracker{db: db, grace: grace, due: notify.New(), conns: map[Key][]*Conn{}}
	var running, writing context.Context
	writing, t.abort = context.WithCancel(context.Background())
	running, t.stop = context.WithCancel(writing)
	t.worker.Go(func() { newWorker(t).run(running, writing) })
	return t
}

// Close writes what is waiting, if the database takes it soon, and fails the rest.
func (t *Tracker) Close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.stop()
	defer time.AfterFunc(flushTimeout, t.abort).Stop()
	t.worker.Wait()
	t.abort()
	t.mu.Lock()
	left := t.queue.takeAll()
	t.mu.Unlock()
	answer(left, errStopped)
}

// Figures returns how many sessions the node's connections hold, and how often it was fenced.
func (t *Tracker) Figures() (sessions int, fences int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.conns), t.fences
}

func (t *Tracker) takeBatch() []*change {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.queue.take(batchSize)
}

// fence forgets every session, and ends the connections that held one. Their clients may have
// gone long ago, so only those who connect again are brought back.
func (t *Tracker) fence() {
	t.mu.Lock()
	t.fences++
	var ended []*Conn
	for _, conns := range t.conns {
		for _, c := range conns {
			if c.held != nil {
				c.held, c.bytes = nil, 0
				ended = append(ended, c)
			}
		}
	}
	clear(t.conns)
	left := t.queue.takeAll()
	t.mu.Unlock()
	for _, c := range ended {
		c.end(ErrFenced)
	}
	answer(left, ErrFenced)
}

// releaseLocked takes a session from one connection. If no other holds it, the database is told.
func (t *Tracker) releaseLocked(c *Conn, key Key, action action) {
	c.forgetLocked(key)
	if t.conns[key] = slices.DeleteFunc(t.conns[key], func(other *Conn) bool { return other == c }); len(t.conns[key]) == 0 {
		delete(t.conns, key)
		t.queue.put(key, action, nil, nil)
		t.due.Notify()
	}
}
