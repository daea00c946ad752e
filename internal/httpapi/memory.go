package httpapi

import (
	"net/http"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/session"
)

const (
	// streamBytes is what an SSE stream adds to the memory of its connection.
	streamBytes = 12 << 10
	// readAheadBytes is the window that Go's HTTP/2 server gives a request's body.
	readAheadBytes = 1 << 20
)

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
