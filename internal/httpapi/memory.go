package httpapi

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/session"
)

const (
	// socketBytes is the memory of an idle HTTP connection: a goroutine and its buffers.
	socketBytes = 20 << 10
	// streamBytes is what an SSE stream adds to that.
	streamBytes = 12 << 10
	// TLSBytes is what TLS adds to any connection, once it has carried full records.
	TLSBytes = 40 << 10
)

// CountSockets returns a hook for [http.Server.ConnState] that counts connections
// in the node's memory, and closes a new one for which there is no room.
func CountSockets(node *session.Node, secure bool) func(net.Conn, http.ConnState) {
	bytes := socketBytes
	if secure {
		bytes += TLSBytes
	}
	var counted sync.Map
	return func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			if node.Memory.AdmitSocket(bytes) {
				counted.Store(conn, nil)
			} else {
				node.Metrics.Refused(metrics.RefusedMemory)
				_ = conn.Close()
			}
		case http.StateHijacked, http.StateClosed:
			if _, ok := counted.LoadAndDelete(conn); ok {
				node.Memory.Add(memory.Connections, -bytes)
			}
		}
	}
}

// headerBytes is the memory of a request's URL and headers.
func headerBytes(r *http.Request) int {
	bytes := 2 * len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			bytes += len(name) + len(value) + 64
		}
	}
	return bytes
}

// A timedWriter lets the account know when the client keeps an answer waiting.
type timedWriter struct {
	http.ResponseWriter
	account *memory.Account
}

func (w timedWriter) Write(p []byte) (n int, err error) {
	err = w.account.Write(func() error {
		n, err = w.ResponseWriter.Write(p)
		return err
	})
	return n, err
}

func (w timedWriter) FlushError() error {
	return w.account.Write(http.NewResponseController(w.ResponseWriter).Flush)
}

// cutIfEvicted fails the read or the write that an evicted request is stalled in.
// Call stop before the handler returns.
func cutIfEvicted(w http.ResponseWriter, s *session.Session) (stop func()) {
	done := make(chan struct{})
	cancel := context.AfterFunc(s.Context(), func() {
		defer close(done)
		if errors.Is(context.Cause(s.Context()), session.ErrEvicted) {
			// The read and the write report a dead connection.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now())
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(endGrace))
		}
	})
	return func() {
		if !cancel() {
			<-done
		}
	}
}
