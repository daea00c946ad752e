package clientsdk

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A Client keeps one connection to a relay. It is safe for concurrent use.
type Client struct {
	// Fixed.
	options   Options
	keyPrefix string
	stop      context.CancelFunc
	ended     chan struct{} // closed once err is set
	stopped   chan struct{} // closed when run has returned
	turn      chan struct{} // held by the one caller that may wait for room
	room      signal
	hurry     signal // cuts the wait before a reconnect short

	// Owned by whoever connects: Dial, then run. The next to try is first.
	nodes []*node

	// Under mu, which also guards subscriptions and is never held during I/O or a callback.
	mu            sync.Mutex
	link          *link         // nil between connections
	linkChanged   chan struct{} // closed and replaced when link changes
	lostAt        time.Time     // when link last became nil
	limits        protocol.Limits
	err           error
	lastRef       int64 // also numbers subscriptions
	requests      map[int64]*request
	requestBytes  int
	subscriptions map[*Subscription]struct{}
	state         State
	stale         bool // state needs working out again
	untold        []stateChange
	telling       bool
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
		turn:          make(chan struct{}, 1),
		room:          newSignal(),
		hurry:         newSignal(),
		nodes:         nodes,
		linkChanged:   make(chan struct{}),
		limits:        usableLimits(nil),
		state:         Connecting,
		requests:      map[int64]*request{},
		subscriptions: map[*Subscription]struct{}{},
	}
	var l *link
	if !resolved.KeepTrying {
		if l, err = c.connect(ctx); err != nil {
			return nil, err
		}
		c.attach(l)
	}
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	go c.run(ctx, l)
	return c, nil
}

// Close ends the connection and every subscription. Unanswered publishes fail
// with [ErrClosed] and may or may not be stored, so wait for them first.
// It can be called again, and always returns nil.
func (c *Client) Close() error {
	c.end(ErrClosed)
	<-c.stopped
	return nil
}

// run keeps a connection until the client ends. It makes the first if l is nil.
func (c *Client) run(ctx context.Context, l *link) {
	defer close(c.stopped)
	for failures := 0; ; failures++ {
		var err error
		if l == nil {
			if l, err = c.connect(ctx); err == nil {
				c.attach(l)
			}
		}
		if err == nil {
			began := time.Now()
			err = c.serve(ctx, l)
			if time.Since(began) >= lasted {
				failures = 0
			}
		}
		l = nil
		delay := reconnectDelay(failures)
		if errors.Is(err, protocol.CodeUnauthorized) {
			if c.options.TokenFunc == nil {
				c.end(err)
				return
			}
			delay = refusedTokenDelay(failures)
		}
		c.detach(err)
		select {
		case <-time.After(c.embargo() + delay):
		case <-c.hurry:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// embargo returns how long every node has asked to be left alone.
func (c *Client) embargo() time.Duration {
	first := slices.MinFunc(c.nodes, func(a, b *node) int { return a.notBefore.Compare(b.notBefore) })
	return max(0, time.Until(first.notBefore))
}

// attach carries everything unfinished over to a new connection.
func (c *Client) attach(l *link) {
	c.mu.Lock()
	defer c.unlock()
	if c.err != nil {
		return
	}
	c.setLink(l)
	c.limits, c.stale = l.limits, true
	// The relay holds a SUBSCRIBE behind earlier publishes. One that resumes
	// need not wait for them, but one that fixes its start must.
	for s := range c.subscriptions {
		if s.started {
			s.fallBehind()
			s.proceed()
		}
	}
	c.resend()
	for s := range c.subscriptions {
		s.proceed()
	}
	c.room.raise()
}

// detach forgets the connection, if there was one, and shows why there is none.
func (c *Client) detach(cause error) {
	c.mu.Lock()
	defer c.unlock()
	if c.err != nil {
		return
	}
	if c.link != nil {
		c.setLink(nil)
		c.lostAt = time.Now()
		c.detachEphemeral()
	}
	for s := range c.subscriptions {
		s.disconnect()
	}
	c.announce(Connecting, cause)
}

func (c *Client) end(err error) {
	c.mu.Lock()
	defer c.unlock()
	if c.err != nil {
		return
	}
	c.err = err
	c.setLink(nil)
	close(c.ended)
	c.stop()
	for _, r := range c.requests {
		c.settle(r, err)
	}
	for s := range c.subscriptions {
		s.end(err)
	}
	if errors.Is(err, ErrClosed) {
		err = nil
	}
	c.announce(Closed, err)
}

func (c *Client) setLink(l *link) {
	c.link = l
	c.hurry.clear()
	close(c.linkChanged)
	c.linkChanged = make(chan struct{})
}

// awaitLink returns the connection, and a channel that is
// closed when it is lost. It waits for one without sitting out the backoff.
func (c *Client) awaitLink(ctx context.Context) (*link, <-chan struct{}, error) {
	for {
		c.mu.Lock()
		l, changed, err := c.link, c.linkChanged, c.err
		if l == nil {
			c.hurry.raise()
		}
		c.mu.Unlock()
		if l != nil || err != nil {
			return l, changed, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

func (c *Client) nextRef() int64 {
	c.lastRef++
	return c.lastRef
}
