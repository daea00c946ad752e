package ws

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/presence"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// closeGrace is how long a client has to read up to the close frame.
	closeGrace = 5 * time.Second
	// timeoutGrace is the same for one that seems to be gone.
	timeoutGrace = 2 * time.Second
)

// A conn is one WebSocket. Its reader handles the requests in order. Its writer is the
// only goroutine that sends, so frames keep their order and none follows the close
// frame. Any goroutine may start to close it.
type conn struct {
	// These do not change.
	server  *server
	id      string
	ws      *websocket.Conn
	socket  *socket
	session *session.Session
	replies *replyQueue
	opened  time.Time
	// ctx ends when the connection starts to close, with the cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// Set by the reader at HELLO.
	authenticated atomic.Bool
	heartbeat     atomic.Int64 // a time.Duration, or 0 for a client that is pinged

	// Owned by the reader.
	overflow fanout.Overflow
	// These are set if HELLO listed those features.
	removal, access, consumers bool
	// credentials came with the upgrade. The token is kept only until HELLO, and the
	// request only for an application's login.
	credentials auth.Credentials
	// asOf is the time that "now" means for the current request: the hub must first have
	// every event committed by then. It is when the message was read, or, if the request
	// waited for earlier publishes, when those were answered.
	asOf time.Time
	// published is set if a publish of this connection may commit after asOf.
	published bool

	mu sync.Mutex
	// Guarded by mu.
	watchdog *time.Timer
	// cancelAbort is set once the connection is closing, and cancels the end of its grace.
	cancelAbort func()
}

// A closeReason is a reason to close that the client is told.
type closeReason struct {
	code   websocket.StatusCode
	kind   metrics.Close
	reason string // at most 123 bytes
}

func (c closeReason) Error() string { return fmt.Sprintf("%d: %s", c.code, c.reason) }

func newConn(server *server, id string, ws *websocket.Conn, socket *socket, client *session.Session) *conn {
	c := &conn{
		server: server, id: id, ws: ws, socket: socket, opened: time.Now(),
		session: client, replies: newReplyQueue(server.node.Limits, client.Account(), socket.due),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog = time.AfterFunc(c.watchInterval(), c.watch)
	return c
}

// run returns when nothing is left of the connection.
func (c *conn) run() {
	stopWatching := context.AfterFunc(c.session.Context(), c.sessionEnded)
	var writer sync.WaitGroup
	writer.Go(func() { c.close(c.write(), 0) })
	if err := c.read(); err != nil {
		var grace time.Duration
		if c.socket.closeReply.Load() != nil {
			grace = closeGrace // the writer still has a close frame to send
		}
		c.close(err, grace)
	}
	writer.Wait()

	c.mu.Lock()
	c.cancelAbort()
	c.mu.Unlock()
	c.socket.abort()
	_ = c.ws.CloseNow() // frees the library's buffers
	c.session.UnsubscribeAll()
	// Its publishes still hold memory, so it keeps its place until they are done.
	c.replies.awaitPublishes()
	stopWatching()
	c.replies.discard() // now, since a late sessionEnded would give their memory back twice
	c.recordClose()
	c.session.Close()
	c.server.log.Debug("connection ended", "conn", c.id, "cause", context.Cause(c.ctx))
}

func (c *conn) recordClose() {
	kind := metrics.CloseClient
	if cause, ok := errors.AsType[closeReason](context.Cause(c.ctx)); ok {
		kind = cause.kind
	}
	c.session.RecordClose(metrics.WebSocket, kind, c.id, c.socket.RemoteAddr().String())
}

func (c *conn) sessionEnded() {
	cause := context.Cause(c.session.Context())
	if errors.Is(cause, session.ErrStopping) {
		c.close(closeReasonFor(cause), c.server.config.Drain)
		return
	}
	c.replies.discard() // pages that it may no longer read, or whose room is needed
	c.close(closeReasonFor(cause), timeoutGrace)
}

// closeReasonFor says why a session could not start or go on.
func closeReasonFor(err error) closeReason {
	kind := session.CloseReason(err)
	switch {
	case errors.Is(err, session.ErrStopping):
		return closeReason{protocol.CloseStopping, kind, "this node is stopping; connect again"}
	case errors.Is(err, session.ErrLoginEnded):
		return closeReason{protocol.CloseTryAgain, kind, session.ErrLoginEnded.Message}
	case errors.Is(err, session.ErrGrantsLost):
		return closeReason{protocol.CloseTryAgain, kind, session.ErrGrantsLost.Message}
	case errors.Is(err, presence.ErrFenced):
		return closeReason{protocol.CloseTryAgain, kind, presence.ErrFenced.Message}
	case errors.Is(err, session.ErrRevoked):
		return closeReason{protocol.CloseRevoked, kind, "the token was revoked; get a new one"}
	case errors.Is(err, session.ErrEvicted), errors.Is(err, memory.ErrFull):
		return closeReason{protocol.CloseTryAgain, kind, "this node is short of memory; connect again, resume from your cursor and resend what was not confirmed"}
	case errors.Is(err, auth.ErrExpired):
		return closeReason{protocol.CloseUnauthorized, kind, "the token has expired; get a new one"}
	case errors.Is(err, protocol.CodeUnauthorized):
		return closeReason{protocol.CloseUnauthorized, kind, "the token is missing or invalid; send a valid one in HELLO"}
	case errors.Is(err, protocol.CodeBadRequest):
		return closeReason{protocol.CloseNoHello, metrics.CloseNoHello, "the first frame must be a valid HELLO"}
	}
	return closeReason{protocol.CloseTryAgain, kind, "the relay cannot take this connection now; connect again later"}
}

// close stops taking requests. For a [closeReason], the writer then sends the answers
// that are due and a close frame. After the grace, the socket is closed regardless.
func (c *conn) close(cause error, grace time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	c.replies.stopRequests()
	c.cancel(cause)
	c.socket.due.Notify()
	c.watchdog.Stop()
	deadline, cancel := context.WithTimeout(c.server.node.Aborted(), grace)
	stop := context.AfterFunc(deadline, func() {
		c.socket.abort()
		c.replies.abandon()
	})
	c.cancelAbort = func() {
		stop()
		cancel()
	}
}
