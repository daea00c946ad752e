package presence

import (
	"context"

	"github.com/gapless-relay/gapless/protocol"
)

// MaxPerConn bounds the sessions that one connection holds.
const MaxPerConn = 1000

var errBusy = protocol.CodeUnavailable.Errorf("too many joins and leaves are waiting for the database on this node; send it again later")

// A Conn holds the sessions of one connection. Its methods are safe for concurrent use.
type Conn struct {
	// These do not change.
	tracker *Tracker
	end     context.CancelCauseFunc
	// fences is the tracker's count when the connection began. One from before a fence may not
	// join or leave, since its requests may have waited in the socket of a frozen node.
	fences int64

	// Guarded by the tracker's mu. held says of each session whether a JOIN of it has been confirmed.
	held   map[Key]bool
	bytes  int
	closed bool
}

// Connect returns a Conn that holds nothing. The tracker may call end with [ErrFenced], and it must not block.
func (t *Tracker) Connect(end context.CancelCauseFunc) *Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return &Conn{tracker: t, end: end, fences: t.fences}
}

// Join makes the session present with the data, which the caller must not change. Unless it
// returns an error, done is called once with the outcome, and must not block.
func (c *Conn) Join(key Key, data []byte, done func(error)) error {
	t := c.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	confirmed, held := c.held[key]
	if err := c.admitLocked(); err != nil {
		return err
	} else if t.queue.full() {
		return errBusy
	} else if !held && len(c.held) >= MaxPerConn {
		return protocol.CodeTooMany.Errorf("this connection has its limit of %d presences; leave one, or open another connection", MaxPerConn)
	}
	if !held {
		if c.held == nil {
			c.held = map[Key]bool{}
		}
		c.held[key], c.bytes, t.conns[key] = false, c.bytes+key.Bytes(), append(t.conns[key], c)
	}
	action := resume
	if confirmed {
		action = join
	}
	t.queue.put(key, action, data, func(err error) {
		if err == nil {
			c.confirm(key)
		}
		done(err)
	})
	t.due.Notify()
	return nil
}

func (c *Conn) confirm(key Key) {
	c.tracker.mu.Lock()
	defer c.tracker.mu.Unlock()
	if _, held := c.held[key]; held {
		c.held[key] = true
	}
}

// Leave ends the session, whichever connection or node holds it. done is as for [Conn.Join].
func (c *Conn) Leave(key Key, done func(error)) error {
	t := c.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := c.admitLocked(); err != nil {
		return err
	} else if t.conns[key] == nil && t.queue.full() {
		return errBusy
	}
	for _, holder := range t.conns[key] {
		holder.forgetLocked(key)
	}
	delete(t.conns, key)
	t.queue.put(key, leave, nil, done)
	t.due.Notify()
	return nil
}

func (c *Conn) admitLocked() error {
	switch {
	case c.fences != c.tracker.fences:
		c.end(ErrFenced)
		return ErrFenced
	case c.closed || c.tracker.closed:
		return errStopped
	}
	return nil
}

func (c *Conn) forgetLocked(key Key) {
	delete(c.held, key)
	c.bytes -= key.Bytes()
}

// Holds reports whether the connection has joined with this key, and not left.
func (c *Conn) Holds(key Key) bool {
	c.tracker.mu.Lock()
	defer c.tracker.mu.Unlock()
	_, held := c.held[key]
	return held
}

// Bytes is roughly the memory of the sessions that it holds.
func (c *Conn) Bytes() int {
	c.tracker.mu.Lock()
	defer c.tracker.mu.Unlock()
	return c.bytes
}

// Evict ends at once its sessions on the streams that lost picks. That runs under the tracker's lock.
func (c *Conn) Evict(lost func(stream string) bool) {
	c.tracker.mu.Lock()
	defer c.tracker.mu.Unlock()
	for key := range c.held {
		if lost(key.Stream) {
			c.tracker.releaseLocked(c, key, evict)
		}
	}
}

// Close lets go of its sessions, which end after the grace, or else at once. It may be called again.
func (c *Conn) Close(withGrace bool) {
	action := evict
	if withGrace {
		action = drop
	}
	c.tracker.mu.Lock()
	defer c.tracker.mu.Unlock()
	c.closed = true
	for key := range c.held {
		c.tracker.releaseLocked(c, key, action)
	}
}
