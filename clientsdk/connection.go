package clientsdk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// messageTarget is the size up to which queued frames are packed together.
const messageTarget = 256 << 10

// A connection is one WebSocket to the relay. [Client.serve] runs its goroutines.
type connection struct {
	// Set before serve begins.
	socket   *websocket.Conn
	raw      net.Conn // nil if the HTTP transport does not reveal it
	token    string
	limits   protocol.Limits
	features []string
	opened   time.Time
	queued   notify.Signal
	// refreshes takes requests to replace the token now, each a channel for the outcome.
	refreshes chan chan<- error

	// fail ends the connection. It is set by serve, before any frame is read.
	fail context.CancelCauseFunc

	// Owned by readLoop. Others also read lastRead.
	message   bytes.Buffer
	lastError *Error       // an ERROR that answered no request
	lastRead  atomic.Int64 // when bytes last came, as time since opened

	// Guarded by the client's mu.
	sendQueue  []outgoing
	routes     map[int64]*Subscription
	workers    map[int64]*worker
	acksDue    bool // some worker may have acknowledgements to send
	auth       *request
	refreshErr error
	// lagReportsDue is set when it is time to look for subscriptions that are behind.
	lagReportsDue bool
	// lastReplayActivity is when any subscription that was not live last got a frame, or was retried.
	lastReplayActivity time.Time
}

type outgoing struct {
	frame   []byte
	request *request // nil if it needs no tracking
}

func newConnection() *connection {
	return &connection{
		opened: time.Now(), queued: notify.New(), refreshes: make(chan chan<- error),
		routes: map[int64]*Subscription{}, workers: map[int64]*worker{},
	}
}

// offers reports whether the relay listed a feature in WELCOME.
func (conn *connection) offers(feature string) bool { return slices.Contains(conn.features, feature) }

func unsupported(feature string) *Error {
	return protocol.CodeBadRequest.Errorf(`this relay does not offer %q; upgrade its nodes, and run "gapless migrate finish"`, feature)
}

func (conn *connection) sendLocked(f *protocol.Frame) {
	conn.enqueueLocked(outgoing{frame: f.AppendJSON(nil)})
}

func (conn *connection) enqueueLocked(o outgoing) {
	conn.sendQueue = append(conn.sendQueue, o)
	conn.queued.Notify()
}

// serve runs a connection until it fails or the client stops, and returns why it ended.
func (c *Client) serve(client context.Context, conn *connection) error {
	// Ending a read's context closes the socket abruptly, so a stopping client sends a close frame first.
	ctx, fail := context.WithCancelCause(context.WithoutCancel(client))
	conn.fail = fail
	var loops sync.WaitGroup
	loops.Go(func() { fail(c.writeLoop(ctx, conn)) })
	loops.Go(func() { fail(c.heartbeatLoop(ctx, conn)) })
	loops.Go(func() { c.refreshLoop(ctx, conn) })
	loops.Go(func() {
		select {
		case <-client.Done():
			conn.closeGracefully(func() { fail(ErrClosed) })
		case <-ctx.Done():
		}
	})
	fail(c.readLoop(ctx, conn))
	_ = conn.socket.CloseNow()
	loops.Wait()
	return context.Cause(ctx)
}

// closeGracefully sends a close frame, and aborts if the relay does not answer within closeTimeout.
func (conn *connection) closeGracefully(abort func()) {
	timer := time.AfterFunc(closeTimeout, func() {
		abort()
		if conn.raw != nil {
			_ = conn.raw.Close()
		}
	})
	defer timer.Stop()
	_ = conn.socket.Close(websocket.StatusNormalClosure, "")
}

func (c *Client) writeLoop(ctx context.Context, conn *connection) error {
	var batch []outgoing
	var message []byte
	for {
		batch = c.takeBatch(conn, batch)
		if len(batch) == 0 {
			if !conn.queued.Wait(ctx) {
				return ctx.Err()
			}
			continue
		}
		message = pack(message[:0], batch)
		clear(batch)
		if err := conn.socket.Write(ctx, websocket.MessageText, message); err != nil {
			notify.Sleep(ctx, closeTimeout) // the reader may yet find a close code, which says more
			return connectionLost(err)
		}
	}
}

// takeBatch removes the frames of the next message from the queue.
func (c *Client) takeBatch(conn *connection, batch []outgoing) []outgoing {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn.acksDue {
		conn.acksDue = false
		for _, w := range conn.workers {
			w.queueAcksLocked(conn)
		}
	}
	if conn.lagReportsDue {
		conn.lagReportsDue = false
		c.queueLagReportsLocked(conn)
	}
	batch = batch[:0]
	room := min(messageTarget, conn.limits.MaxMessageBytes) - len("[")
	for _, o := range conn.sendQueue {
		room -= len(o.frame) + len(",")
		if room < 0 && len(batch) > 0 {
			break
		}
		if o.request != nil {
			o.request.sent = true
		}
		batch = append(batch, o)
	}
	conn.sendQueue = slices.Delete(conn.sendQueue, 0, len(batch))
	return batch
}

func pack(message []byte, batch []outgoing) []byte {
	if len(batch) == 1 {
		return append(message, batch[0].frame...)
	}
	separator := byte('[')
	for _, o := range batch {
		message = append(append(message, separator), o.frame...)
		separator = ','
	}
	return append(message, ']')
}

// heartbeatLoop sends heartbeats and reports of lag, and returns when the relay has been silent too long.
func (c *Client) heartbeatLoop(ctx context.Context, conn *connection) error {
	timeout := silentIntervals * c.options.Heartbeat
	ticker, silence := time.NewTicker(c.options.Heartbeat), time.NewTimer(timeout)
	defer ticker.Stop()
	defer silence.Stop()
	var lagTicks <-chan time.Time
	if conn.offers(protocol.FeatureLag) {
		lagTicks = time.Tick(lagInterval)
	}
	for {
		select {
		case <-lagTicks:
			c.askForLagReports(conn)
		case <-ticker.C:
			c.sendHeartbeat(conn)
		case <-silence.C:
			left := timeout - conn.silence()
			if left <= 0 {
				return fmt.Errorf("the relay has been silent for %v", timeout)
			}
			silence.Reset(left)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// silence returns how long ago bytes last came.
func (conn *connection) silence() time.Duration {
	return time.Since(conn.opened) - time.Duration(conn.lastRead.Load())
}

func (c *Client) sendHeartbeat(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(conn.sendQueue) == 0 { // else they would pile up behind a blocked write
		conn.sendLocked(&protocol.Frame{Type: protocol.TypeHeartbeat})
	}
}

// read returns the next message, which is valid until the next call.
func (conn *connection) read(ctx context.Context) ([]byte, error) {
	_, body, err := conn.socket.Reader(ctx)
	if err != nil {
		return nil, err
	}
	conn.message.Reset()
	_, err = conn.message.ReadFrom(activityReader{body, conn})
	return conn.message.Bytes(), err
}

// An activityReader records when each part of a message came, so that a large one
// on a slow network does not cause a heartbeat timeout.
type activityReader struct {
	body io.Reader
	conn *connection
}

func (r activityReader) Read(p []byte) (int, error) {
	const part = 32 << 10 // a read returns only when it has filled p
	n, err := r.body.Read(p[:min(len(p), part)])
	r.conn.lastRead.Store(int64(time.Since(r.conn.opened)))
	return n, err
}

// readError turns a failed read into the cause that the application sees.
func (conn *connection) readError(err error) error {
	closed, ok := errors.AsType[websocket.CloseError](err)
	if !ok {
		return connectionLost(err)
	}
	reason := closed.Reason
	if conn.lastError != nil {
		reason = conn.lastError.Message
	}
	switch closed.Code {
	case protocol.CloseUnauthorized:
		return protocol.CodeUnauthorized.Errorf("the token is missing, invalid or expired (%q); connect with a new one", reason)
	case protocol.CloseRevoked:
		return protocol.CodeUnauthorized.Errorf("the token was revoked (%q); connect with a new one", reason)
	default:
		return fmt.Errorf("the relay closed the connection: %w", closed)
	}
}

func connectionLost(err error) error { return fmt.Errorf("the connection was lost: %w", err) }
