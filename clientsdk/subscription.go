package clientsdk

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// A Subscription delivers every matching durable event once, in order, or ends
// with an error that says why it cannot. It is safe for concurrent use.
type Subscription struct {
	// Set by Subscribe.
	client        *Client
	start         Start
	patterns      []string
	createdAt     time.Time
	startResolved chan struct{} // closed when it has started, or ended before that
	ready         notify.Signal

	// Guarded by client.mu. These track the relay's side.
	id             int64 // on the current connection
	phase          phase
	started        bool
	received       Cursor
	requestedAfter int64       // the position of the last SUBSCRIBE or SYNC
	lastActivity   time.Time   // when it last sent or received a frame
	liveAt         time.Time   // when it last became live
	repairPending  bool        // a repair began, and has made no progress yet
	failedRepairs  int         // failed repairs in a row
	retryTimer     *time.Timer // non-nil while it backs off
	// firstReplayEnd is the id at which it first went live, and untilLive before that.
	// It is 0 for a start that did not ask for what is kept.
	firstReplayEnd int64
	// skippedThrough is the furthest skip that was put in the inbox. A replay that starts over reports it again.
	skippedThrough int64

	// Guarded by client.mu. These track the application's side.
	state        State
	cause        error // of Degraded or Closed
	inbox        inbox
	taken        Cursor
	saved        *checkpoint
	looping      bool
	onCheckpoint func(Cursor)
	onLoss       func()
	onErased     func(Erasure)
	onSkipped    func(Cursor)
	onAccess     func(AccessChange)
}

// Subscribe follows the streams that match any of the patterns: a stream name,
// "*", or a prefix such as "chat.*". It returns once the start is fixed, so that
// nothing published afterwards is missed. Ctx bounds only that wait.
func (c *Client) Subscribe(ctx context.Context, start Start, patterns ...string) (*Subscription, error) {
	patterns, err := checkSelection(patterns, start.after)
	if err != nil {
		return nil, err
	}
	if err := start.check(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s := &Subscription{
		client: c, start: start, patterns: patterns, createdAt: time.Now(), startResolved: make(chan struct{}), ready: notify.New(), state: Connecting,
	}
	if start.firstReplay {
		s.firstReplayEnd = untilLive
	}
	if err := c.register(s); err != nil {
		return nil, err
	}
	select {
	case <-s.startResolved:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.updateStateAndUnlock()
	if !s.started {
		s.endLocked(ctx.Err())
		return nil, s.cause
	}
	return s, nil
}

func (c *Client) register(s *Subscription) error {
	c.mu.Lock()
	defer c.updateStateAndUnlock()
	if err := c.checkLocked(&protocol.Frame{Streams: s.patterns}); err != nil {
		return err
	}
	c.subscriptions[s] = struct{}{}
	s.sendDueRequestLocked()
	return nil
}

// Cursor returns the position that the application has taken events up to,
// including the one in hand. Subscribe [After] it to go on from there.
func (s *Subscription) Cursor() Cursor {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.taken
}

// FirstReplay reports whether the subscription began with [Earliest], [Last], [Latest] or
// [Start.FirstReplay], and its cursor has yet to reach where it first went live.
// So long, it skips what retention removes. Save it together with the cursor.
func (s *Subscription) FirstReplay() bool {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.inFirstReplayLocked()
}

func (s *Subscription) inFirstReplayLocked() bool { return s.taken.ID < s.firstReplayEnd }

// Buffered returns how many events can be taken without waiting.
func (s *Subscription) Buffered() int {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.inbox.events
}

// State returns the subscription's state. Events may still be buffered in any of them.
func (s *Subscription) State() State {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.state
}

// Close ends the subscription and discards the events that were not taken.
// It can be called again, and always returns nil.
func (s *Subscription) Close() error {
	s.client.mu.Lock()
	defer s.client.updateStateAndUnlock()
	s.endLocked(ErrClosed)
	return nil
}
