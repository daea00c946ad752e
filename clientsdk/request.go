package clientsdk

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// The client's own bounds on unanswered requests. The relay's may be lower.
const (
	maxUnanswered      = 8192
	maxUnansweredBytes = 1_000_000
	// frameOverhead is room for the names and numbers around a frame's content.
	frameOverhead = 96
	// stateOverhead is more room, for a frame with expect and final, or with since and latest.
	stateOverhead = 48
	// allowedOverhead is more again, for a frame with allowed.
	allowedOverhead = 16
)

// sendRules say when a request must not be sent as it is.
type sendRules struct {
	// feature, if set, must be listed by the relay. Another relay is sent fallback,
	// and without one the request fails. The check is made for each connection.
	feature  string
	fallback *protocol.Frame
	// once fails the request if its answer is lost, where another is sent again.
	once bool
}

// A request is a frame that awaits an answer.
type request struct {
	// Set before it is queued.
	rules     sendRules
	ref       int64
	frame     []byte
	size      int
	durable   bool
	ephemeral bool
	began     time.Time // of an ephemeral publish
	ownKey    bool
	done      chan struct{}

	// Guarded by the client's mu.
	sent bool // a relay may have seen it

	// Set before done is closed.
	receipt Receipt
	page    Page
	list    StreamList
	roster  Roster
	member  string // of a JOIN
	// connChanged is closed when the connection that answered OK is lost.
	connChanged <-chan struct{}
	err         error
}

// call submits f and waits for its answer.
func (c *Client) call(ctx context.Context, f *protocol.Frame, rules sendRules) (*request, error) {
	r, err := c.submit(ctx, f, rules)
	if err != nil {
		return nil, err
	}
	if err := r.await(ctx); err != nil {
		c.cancelRequest(r, err)
		return nil, err
	}
	return r, nil
}

// submit waits for room and queues f. One caller at a time waits, so that small
// requests cannot starve a large one.
func (c *Client) submit(ctx context.Context, f *protocol.Frame, rules sendRules) (*request, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var deadline ephemeralDeadline
	if f.Ephemeral {
		deadline = ephemeralDeadline{began: time.Now(), check: time.After(ephemeralTimeout)}
	}
	for locked := false; !locked; {
		select {
		case c.submitLock <- struct{}{}:
			locked = true
		case <-deadline.check:
			if err := deadline.renew(c); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer func() { <-c.submitLock }()
	for {
		if r, err := c.tryEnqueue(f, rules, deadline.began); r != nil || err != nil {
			return r, err
		}
		select {
		case <-c.roomFreed:
		case <-c.ended:
		case <-deadline.check:
			if err := deadline.renew(c); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tryEnqueue returns neither a request nor an error if there is no room.
func (c *Client) tryEnqueue(f *protocol.Frame, rules sendRules, began time.Time) (*request, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkLocked(f); err != nil {
		return nil, err
	}
	size := sizeOf(f)
	if n := len(c.requests); n > 0 && (n >= c.limits.MaxInFlight || c.requestBytes+size > c.limits.MaxInFlightBytes) {
		return nil, nil
	}
	r := &request{ref: c.nextRefLocked(), size: size, ephemeral: f.Ephemeral, began: began, ownKey: f.Key != "", done: make(chan struct{})}
	r.durable = f.Type == protocol.TypePublish && !f.Ephemeral
	r.rules, f.Ref = rules, r.ref
	if r.durable && !r.ownKey {
		f.Key = c.keyPrefix + strconv.FormatInt(r.ref, 36)
	}
	r.frame = f.AppendJSON(make([]byte, 0, size))
	c.requests[r.ref] = r
	c.requestBytes += size
	if c.conn != nil {
		c.sendRequestLocked(r)
	} else if r.ephemeral {
		c.expireLaterLocked(r)
	}
	return r, nil
}

func (c *Client) sendRequestLocked(r *request) {
	switch rules := r.rules; {
	case rules.feature == "" || c.conn.offers(rules.feature):
		c.conn.enqueueLocked(outgoing{r.frame, r})
	case rules.fallback != nil:
		rules.fallback.Ref = r.ref
		c.conn.enqueueLocked(outgoing{rules.fallback.AppendJSON(nil), r})
	case r.sent && r.durable:
		refusal := unsupported(rules.feature)
		refusal.Message += " (the event was sent before a reconnect, and may have been stored then)"
		c.finishLocked(r, refusal)
	default:
		c.finishLocked(r, unsupported(rules.feature))
	}
}

// checkLocked refuses what cannot be sent. An oversized message would cost the
// connection, and the next one too when it was sent again.
func (c *Client) checkLocked(f *protocol.Frame) error {
	switch {
	case c.err != nil:
		return c.err
	case len(f.Data) > c.limits.MaxEventBytes:
		return protocol.CodeTooLarge.Errorf(
			"data is %d bytes, over this relay's limit of %d; split it, or store it elsewhere and publish a reference",
			len(f.Data), c.limits.MaxEventBytes)
	case sizeOf(f) > c.limits.MaxMessageBytes:
		return protocol.CodeTooLarge.Errorf(
			"the request is over this relay's limit of %d bytes a message; split it", c.limits.MaxMessageBytes)
	}
	return nil
}

// sizeOf bounds a frame's length. Escaping can at most double a valid name.
func sizeOf(f *protocol.Frame) int {
	names := len(f.Stream) + len(f.Key) + len(f.AfterStream) + len(f.Session) + len(f.Member) + len(f.AfterMember) + len(f.Name)
	for _, pattern := range f.Streams {
		names += len(pattern) + 2
	}
	size := frameOverhead + len(f.Data) + 2*names
	if usesState(f) {
		size += stateOverhead
	}
	if f.Allowed {
		size += allowedOverhead
	}
	return size
}

// usesState reports whether f has a field that a relay without [protocol.FeatureState] would ignore.
func usesState(f *protocol.Frame) bool {
	return f.Expect != nil || f.Final || f.Latest || f.Since != nil
}

// handleAnswerLocked finishes the request that f answers. It returns an error if the connection must be replaced.
func (c *Client) handleAnswerLocked(conn *connection, f *protocol.Frame) error {
	r := c.requests[f.Ref]
	if conn.auth != nil && conn.auth.ref == f.Ref {
		r, conn.auth = conn.auth, nil
	}
	switch {
	case r == nil:
		if f.Ref == 0 {
			conn.lastError = errorIn(f)
		}
	case f.Type == protocol.TypeOK:
		r.receipt = Receipt{ID: f.ID, TS: f.TS, Duplicate: f.Duplicate && r.ownKey}
		r.member, r.connChanged = f.Member, c.connChanged
		c.finishLocked(r, nil)
	case f.Type == protocol.TypePage:
		r.page = clonePage(f.Page)
		c.finishLocked(r, nil)
	case f.Type == protocol.TypeStreamList:
		r.list = *f.List
		c.finishLocked(r, nil)
	case f.Type == protocol.TypeRoster:
		r.roster = *f.Roster
		c.finishLocked(r, nil)
	case f.Code == protocol.CodeUnavailable && r.durable:
		return errorIn(f) // only a new connection can resend it ahead of those that followed
	default:
		c.finishLocked(r, errorIn(f))
	}
	return nil
}

func (c *Client) finishLocked(r *request, err error) {
	delete(c.requests, r.ref)
	c.requestBytes -= r.size
	r.frame, r.err = nil, err
	close(r.done)
	c.roomFreed.Notify()
}

// await returns the request's outcome, or the context's error if that comes first.
func (r *request) await(ctx context.Context) error {
	select {
	case <-r.done:
	case <-ctx.Done():
	}
	select {
	case <-r.done:
		return r.err
	default:
		return ctx.Err()
	}
}

// cancelRequest forgets a request whose caller has left, if it is still unanswered.
func (c *Client) cancelRequest(r *request, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.requests[r.ref] == nil {
		return
	}
	if c.conn != nil {
		c.conn.sendQueue = slices.DeleteFunc(c.conn.sendQueue, func(o outgoing) bool { return o.request == r })
	}
	c.finishLocked(r, cause)
}

func (c *Client) resendLocked() {
	for _, ref := range slices.Sorted(maps.Keys(c.requests)) {
		c.sendRequestLocked(c.requests[ref])
	}
}

// failUnrepeatableLocked fails the requests that go only once, if the lost connection may have carried them.
func (c *Client) failUnrepeatableLocked() {
	for _, r := range c.requests {
		if r.rules.once && r.sent {
			c.finishLocked(r, protocol.CodeUnavailable.Errorf(
				"the connection was lost before the answer, so the request may or may not have taken effect; check before you try again"))
		}
	}
}
