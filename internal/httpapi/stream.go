package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// finalRetry keeps an EventSource that nobody closes from asking again and again.
	finalRetry = 24 * time.Hour
	// endGrace is how long a client has to read the end of its stream.
	endGrace = 2 * time.Second
	// stopGrace is the same on a node whose time to drain has passed.
	stopGrace = 100 * time.Millisecond
)

// A stream writes one response in the format of server-sent events.
type stream struct {
	w       http.ResponseWriter
	timeout time.Duration
	aborted context.Context

	// Owned by the handler.
	pending []byte
	// cursor is the position that the client has been sent.
	cursor protocol.Cursor
	ending ending

	mu sync.Mutex
	// endAt, once set, is when the last write must be done. Guarded by mu.
	endAt time.Time
}

func (a *API) openStream(w http.ResponseWriter) *stream {
	header := w.Header()
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-store, no-transform")
	header.Set("X-Accel-Buffering", "no") // or nginx holds events back
	header.Set("X-Content-Type-Options", "nosniff")
	return &stream{w: w, timeout: a.WriteTimeout, aborted: a.Node.Aborted()}
}

func (o *stream) id(cursor protocol.Cursor) {
	o.cursor = cursor
	o.pending = append(append(append(o.pending, "id: "...), cursor.String()...), '\n')
}

// position moves the client's cursor without an event. Firefox and several libraries
// ignore the id of a block that has no data line, so it has an empty one. Its name
// keeps it from an EventSource's onmessage.
func (o *stream) position(cursor protocol.Cursor) {
	o.id(cursor)
	o.pending = append(o.pending, "event: position\ndata:\n\n"...)
}

// skipped has no id, since kept events may follow that come before the position.
func (o *stream) skipped(through protocol.Cursor) {
	o.pending = fmt.Appendf(o.pending, "event: skipped\ndata: {\"id\":%d,\"ts\":%d}\n\n", through.ID, through.TS)
}

func (o *stream) retry(after time.Duration) {
	o.pending = fmt.Appendf(o.pending, "retry: %d\n", after.Milliseconds())
}

func (o *stream) end(refusal *protocol.Error) {
	body, _ := json.Marshal(refusal) // strings cannot fail
	if transport.Retryable(refusal) {
		o.retry(time.Second + rand.N(3*time.Second))
		o.pending = fmt.Appendf(o.pending, ": %s\n\n", body)
		return
	}
	o.retry(finalRetry)
	o.pending = fmt.Appendf(o.pending, "event: closed\ndata: %s\n\n", body)
}

// flush writes what is pending, and then the pieces in rest, which it does not copy.
func (o *stream) flush(rest ...[]byte) error {
	if len(o.pending) == 0 {
		o.pending = nil // it may be a batch's buffer
		return nil
	}
	o.setDeadline(time.Now().Add(o.timeout))
	_, err := o.w.Write(o.pending)
	for i := 0; i < len(rest) && err == nil; i++ {
		_, err = o.w.Write(rest[i])
	}
	if o.pending = nil; err == nil {
		err = http.NewResponseController(o.w).Flush()
	}
	o.setDeadline(time.Time{}) // under HTTP/2 it would end an idle stream
	return err
}

func (o *stream) setDeadline(deadline time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = http.NewResponseController(o.w).SetWriteDeadline(cmp.Or(o.endAt, deadline)) // the write reports a dead connection
}

// endWithin bounds all writes from now on, the one in progress included.
func (o *stream) endWithin(grace time.Duration) {
	o.mu.Lock()
	if at := time.Now().Add(grace); o.endAt.IsZero() || at.Before(o.endAt) {
		o.endAt = at
	}
	o.mu.Unlock()
	o.setDeadline(time.Time{})
}
