package clientsdk

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// A Client keeps one connection to a relay. It is safe for concurrent use.
//
// Requests and subscriptions belong to the client and not to a connection, so they
// outlast a reconnect: the client resends what is unanswered, in order, and
// subscribes again from the last event received.
type Client struct {
	// Set by Dial.
	options   Options
	keyPrefix string
	stop      context.CancelFunc
	ended     chan struct{} // closed once err is set
	stopped   chan struct{} // closed when run has returned
	// submitLock is held by the one caller that may wait for roomFreed. It is a
	// channel, so that a wait for it can end with a context.
	submitLock chan struct{}
	roomFreed  notify.Signal
	// reconnectNow ends the backoff before a reconnect.
	reconnectNow notify.Signal

	// Owned by Dial, and then by run. The next to try is first.
	nodes []*node

	// mu is never held during I/O or a callback. It also guards parts of each
	// connection, request, subscription and worker.
	mu sync.Mutex
	// Guarded by mu.
	conn          *connection   // nil between connections
	connChanged   chan struct{} // closed and replaced when conn changes
	lostAt        time.Time     // when conn last became nil
	limits        protocol.Limits
	err           error
	lastRef       int64 // also numbers subscriptions
	requests      map[int64]*request
	requestBytes  int
	subscriptions map[*Subscription]struct{}
	presences     map[*Presence]struct{} // those that have asked to join
	workers       map[*worker]struct{}
	state         State
	stateDirty    bool          // state must be computed again
	pendingStates []stateChange // not yet passed to OnState
	reporting     bool          // reportStates is running
}

// Dial connects to a relay. The address is host:port, or an http, https, ws or
// wss URL, which may have a base path. Given several, separated by commas, the
// client starts at a random one and fails over to the others.
//
// Dial fails if no address gives a connection, and ctx bounds only that first
// attempt. From then on the client reconnects by itself until [Client.Close].
// With [Options.KeepTrying] it does so from the start. The options may be nil.
func Dial(ctx context.Context, address string, options *Options) (*Client, error) {
	resolved, err := options.resolve()
	if err != nil {
		return nil, err
	}
	nodes, err := parseAddresses(address)
	if err != nil {
		return nil, err
	}
	c := &Client{
		options:       resolved,
		keyPrefix:     rand.Text()[:16],
		ended:         make(chan struct{}),
		stopped:       make(chan struct{}),
		submitLock:    make(chan struct{}, 1),
		roomFreed:     notify.New(),
		reconnectNow:  notify.New(),
		nodes:         nodes,
		connChanged:   make(chan struct{}),
		limits:        usableLimits(nil),
		state:         Connecting,
		requests:      map[int64]*request{},
		subscriptions: map[*Subscription]struct{}{},
		presences:     map[*Presence]struct{}{},
		workers:       map[*worker]struct{}{},
	}
	var conn *connection
	if !resolved.KeepTrying {
		if conn, err = c.connect(ctx); err != nil {
			return nil, err
		}
		c.attach(conn)
	}
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	go c.run(ctx, conn)
	return c, nil
}

// Close leaves every presence, and ends the connection and every subscription and worker.
// Unanswered publishes fail with [ErrClosed] and may or may not be stored, so wait for them first.
// It can be called again, and always returns nil.
func (c *Client) Close() error {
	c.leaveAll()
	c.end(ErrClosed)
	<-c.stopped
	return nil
}

// run keeps a connection until the client ends. It makes the first if conn is nil.
func (c *Client) run(ctx context.Context, conn *connection) {
	defer close(c.stopped)
	for failures := 0; ; failures++ {
		var err error
		if conn == nil {
			if conn, err = c.connect(ctx); err == nil {
				c.attach(conn)
			}
		}
		if err == nil {
			began := time.Now()
			err = c.serve(ctx, conn)
			if time.Since(began) >= stableAfter {
				failures = 0
			}
		}
		conn = nil
		delay := reconnectDelay(failures)
		if errors.Is(err, protocol.CodeUnauthorized) {
			if c.options.TokenFunc == nil {
				c.end(err)
				return
			}
			delay = refusedTokenDelay(failures)
		}
		c.detach(err)
		if len(c.heldPresences()) > 0 {
			delay = min(delay, presenceDelay())
		}
		select {
		case <-time.After(c.retryAfter() + delay):
		case <-c.reconnectNow:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// retryAfter returns how long it is until some node's Retry-After has passed.
func (c *Client) retryAfter() time.Duration {
	first := slices.MinFunc(c.nodes, func(a, b *node) int { return a.notBefore.Compare(b.notBefore) })
	return max(0, time.Until(first.notBefore))
}

// attach carries everything unfinished over to a new connection.
func (c *Client) attach(conn *connection) {
	c.mu.Lock()
	defer c.updateStateAndUnlock()
	if c.err != nil {
		return
	}
	c.setConnLocked(conn)
	c.limits, c.stateDirty = conn.limits, true
	// The relay holds a SUBSCRIBE behind earlier publishes. One that resumes
	// need not wait for them, but a new one must, so that it starts after them.
	for s := range c.subscriptions {
		if s.started {
			s.setBehindLocked()
			s.sendDueRequestLocked()
		}
	}
	c.resendLocked()
	for s := range c.subscriptions {
		s.sendDueRequestLocked()
	}
	for w := range c.workers {
		w.sendConsumeLocked()
	}
	c.roomFreed.Notify()
}

// detach forgets the connection, if there was one, and reports the cause.
func (c *Client) detach(cause error) {
	c.mu.Lock()
	defer c.updateStateAndUnlock()
	if c.err != nil {
		return
	}
	if c.conn != nil {
		c.setConnLocked(nil)
		c.lostAt = time.Now()
		c.detachEphemeralLocked()
		c.failUnrepeatableLocked()
	}
	for s := range c.subscriptions {
		s.disconnectLocked()
	}
	for w := range c.workers {
		w.interruptLocked(cause)
	}
	c.setStateLocked(Connecting, cause)
}

func (c *Client) end(err error) {
	c.mu.Lock()
	defer c.updateStateAndUnlock()
	if c.err != nil {
		return
	}
	c.err = err
	c.setConnLocked(nil)
	close(c.ended)
	c.stop()
	for _, r := range c.requests {
		c.finishLocked(r, err)
	}
	for s := range c.subscriptions {
		s.endLocked(err)
	}
	for w := range c.workers {
		w.endLocked(err)
	}
	if errors.Is(err, ErrClosed) {
		err = nil
	}
	c.setStateLocked(Closed, err)
}

func (c *Client) setConnLocked(conn *connection) {
	c.conn = conn
	c.reconnectNow.Clear()
	close(c.connChanged)
	c.connChanged = make(chan struct{})
}

// awaitConnection returns the connection, and a channel that is closed when it is
// lost. If there is none, it skips the backoff and waits for the next.
func (c *Client) awaitConnection(ctx context.Context) (*connection, <-chan struct{}, error) {
	for {
		c.mu.Lock()
		conn, changed, err := c.conn, c.connChanged, c.err
		if conn == nil {
			c.reconnectNow.Notify()
		}
		c.mu.Unlock()
		if conn != nil || err != nil {
			return conn, changed, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

func (c *Client) nextRefLocked() int64 {
	c.lastRef++
	return c.lastRef
}
