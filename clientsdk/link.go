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

	"github.com/gapless-relay/gapless/protocol"
)

// messageTarget is the size up to which queued frames are packed together.
const messageTarget = 256 << 10

// A link is one connection.
type link struct {
	// Fixed after WELCOME.
	socket *websocket.Conn
	raw    net.Conn // nil if the HTTP transport does not reveal it
	token  string
	limits protocol.Limits
	syncs  bool
	opened time.Time
	queued signal
	// refreshes takes requests to replace the token now, each a channel for the outcome.
	refreshes chan chan<- error

	// The reader's.
	message   bytes.Buffer
	lastError *Error       // an ERROR that answered no request
	heard     atomic.Int64 // when bytes last came, as time since opened

	// Under the client's lock.
	out        []outgoing
	routes     map[int64]*Subscription
	auth       *request
	refreshErr error
}

type outgoing struct {
	frame   []byte
	request *request // nil if it needs no tracking
}

func newLink() *link {
	return &link{opened: time.Now(), queued: newSignal(), refreshes: make(chan chan<- error), routes: map[int64]*Subscription{}}
}

func (l *link) send(f *protocol.Frame) { l.enqueue(outgoing{frame: f.AppendJSON(nil)}) }

func (l *link) enqueue(o outgoing) {
	l.out = append(l.out, o)
	l.queued.raise()
}

// serve runs a connection until it fails or the client stops, and returns why it ended.
func (c *Client) serve(client context.Context, l *link) error {
	// Ending a read's context cuts the socket, so a stopping client says goodbye first.
	ctx, fail := context.WithCancelCause(context.WithoutCancel(client))
	var workers sync.WaitGroup
	workers.Go(func() { fail(c.write(ctx, l)) })
	workers.Go(func() { fail(c.watch(ctx, l)) })
	workers.Go(func() { c.refresh(ctx, l) })
	workers.Go(func() {
		select {
		case <-client.Done():
			l.sayGoodbye(func() { fail(ErrClosed) })
		case <-ctx.Done():
		}
	})
	fail(c.receive(ctx, l))
	_ = l.socket.CloseNow()
	workers.Wait()
	return context.Cause(ctx)
}

// sayGoodbye closes in order, but does not wait long for a peer that has stalled.
func (l *link) sayGoodbye(cut func()) {
	timer := time.AfterFunc(closeTimeout, func() {
		cut()
		if l.raw != nil {
			_ = l.raw.Close()
		}
	})
	defer timer.Stop()
	_ = l.socket.Close(websocket.StatusNormalClosure, "")
}

func (c *Client) write(ctx context.Context, l *link) error {
	var batch []outgoing
	var message []byte
	for {
		if batch = c.takeBatch(l, batch); len(batch) == 0 {
			select {
			case <-l.queued:
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		message = pack(message[:0], batch)
		clear(batch)
		if err := l.socket.Write(ctx, websocket.MessageText, message); err != nil {
			sleep(ctx, closeTimeout) // the reader may yet find a close code, which says more
			return lost(err)
		}
	}
}

// takeBatch removes the frames of the next message from the queue.
func (c *Client) takeBatch(l *link, batch []outgoing) []outgoing {
	c.mu.Lock()
	defer c.mu.Unlock()
	batch = batch[:0]
	room := min(messageTarget, l.limits.MaxMessageBytes) - len("[")
	for _, o := range l.out {
		if room -= len(o.frame) + len(","); room < 0 && len(batch) > 0 {
			break
		}
		if o.request != nil {
			o.request.sent = true
		}
		batch = append(batch, o)
	}
	l.out = slices.Delete(l.out, 0, len(batch))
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

// watch sends heartbeats, and returns when the relay has been silent too long.
func (c *Client) watch(ctx context.Context, l *link) error {
	patience := silentIntervals * c.options.Heartbeat
	beat, silence := time.NewTicker(c.options.Heartbeat), time.NewTimer(patience)
	defer beat.Stop()
	defer silence.Stop()
	for {
		select {
		case <-beat.C:
			c.beat(l)
		case <-silence.C:
			left := patience - (time.Since(l.opened) - time.Duration(l.heard.Load()))
			if left <= 0 {
				return fmt.Errorf("the relay has been silent for %v", patience)
			}
			silence.Reset(left)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *Client) beat(l *link) {
	c.mu.Lock()
	defer c.unlock()
	if len(l.out) == 0 { // else they would pile up behind a blocked write
		l.send(&protocol.Frame{Type: protocol.TypeHeartbeat})
	}
	for _, s := range l.routes {
		s.checkAnswered()
	}
}

// read returns the next message, which is valid until the next call.
func (l *link) read(ctx context.Context) ([]byte, error) {
	_, body, err := l.socket.Reader(ctx)
	if err != nil {
		return nil, err
	}
	l.message.Reset()
	_, err = l.message.ReadFrom(lifeSigns{body, l})
	return l.message.Bytes(), err
}

// lifeSigns counts each part of a message, so a large one on a slow line is not silence.
type lifeSigns struct {
	body io.Reader
	link *link
}

func (r lifeSigns) Read(p []byte) (int, error) {
	const part = 32 << 10 // a read returns only when it has filled p
	n, err := r.body.Read(p[:min(len(p), part)])
	r.link.heard.Store(int64(time.Since(r.link.opened)))
	return n, err
}

// explain turns a failed read into the cause that the application sees.
func (l *link) explain(err error) error {
	closed, ok := errors.AsType[websocket.CloseError](err)
	if !ok {
		return lost(err)
	}
	reason := closed.Reason
	if l.lastError != nil {
		reason = l.lastError.Message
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

func lost(err error) error { return fmt.Errorf("the connection was lost: %w", err) }
