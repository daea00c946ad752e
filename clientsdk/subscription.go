package clientsdk

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// A Start says where a subscription begins. The zero Start is [Now].
type Start struct {
	after *Cursor
	last  *int64
	from  string
}

// Now starts with the next event.
func Now() Start { return Start{} }

// Earliest starts with the oldest event that is kept.
func Earliest() Start { return Start{from: protocol.FromEarliest} }

// Last starts with the newest n matching events, at most 1,000.
func Last(n int) Start { return Start{last: new(int64(n))} }

// After starts with the event that follows the cursor.
func After(cursor Cursor) Start { return Start{after: &cursor} }

// A Subscription delivers every matching durable event once, in order, or ends
// with an error that says why it cannot. It is safe for concurrent use.
type Subscription struct {
	// Set by Subscribe.
	client        *Client
	start         Start
	patterns      []string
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

	// Guarded by client.mu. These track the application's side.
	state        State
	cause        error // of Degraded or Closed
	inbox        inbox
	taken        Cursor
	saved        *Cursor // the last checkpoint
	looping      bool
	onCheckpoint func(Cursor)
	onLoss       func()
}

// Subscribe follows the streams that match any of the patterns: a stream name,
// "*", or a prefix such as "chat.*". It returns once the start is fixed, so that
// nothing published afterwards is missed. Ctx bounds only that wait.
func (c *Client) Subscribe(ctx context.Context, start Start, patterns ...string) (*Subscription, error) {
	patterns, err := checkSelection(patterns, start.after)
	if err != nil {
		return nil, err
	}
	if n := start.last; n != nil && (*n < 0 || *n > protocol.MaxPageEvents) {
		return nil, protocol.CodeBadRequest.Errorf(
			"cannot start with the last %d events; ask for 0 to %d, and read older ones from history", *n, protocol.MaxPageEvents)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s := &Subscription{client: c, start: start, patterns: patterns, startResolved: make(chan struct{}), ready: notify.New(), state: Connecting}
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
