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
	// readAheadBytes is the window that Go's HTTP/2 server gives a request's body.
	readAheadBytes = 1 << 20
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

func (w timedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func evicted(s *session.Session) bool {
	return errors.Is(context.Cause(s.Context()), session.ErrEvicted)
}

// cutIfEvicted fails the read or the write that an evicted request is stalled in, by
// setting its deadline. Once stop has returned, it does nothing more.
func cutIfEvicted(s *session.Session, setDeadline func(time.Time) error, grace time.Duration) (stop func()) {
	done := make(chan struct{})
	cancel := context.AfterFunc(s.Context(), func() {
		defer close(done)
		if evicted(s) {
			_ = setDeadline(time.Now().Add(grace)) // the read or the write reports a dead connection
		}
	})
	return func() {
		if !cancel() {
			<-done
		}
	}
}

// holdReadAhead counts the part of a body that the HTTP/2 server takes in before its
// handler reads it. That grows even while the handler waits, so a request that
// lacks room for it, and for the rest bytes that it needs to finish, is refused at once.
func holdReadAhead(r *http.Request, s *session.Session, limit, rest int) (release func(), err error) {
	if r.ProtoMajor < 2 || limit <= requestBytes {
		return func() {}, nil
	}
	ahead := min(limit, readAheadBytes)
	if err := s.TryTakeFirst(memory.Requests, ahead, rest); err != nil {
		return nil, err
	}
	return func() { s.Account().Add(memory.Requests, -ahead) }, nil
}
