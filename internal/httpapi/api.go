// Package httpapi serves the relay's plain HTTP routes: publishing, history, erasing, the lists of streams, members and consumers, and server-sent events.
package httpapi

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
)

// requestBytes is roughly what a request costs beside its body or its page.
const requestBytes = 32 << 10

// An API holds the handlers.
type API struct {
	Node *session.Node
	// WriteTimeout is how long an SSE client may leave one write unread.
	WriteTimeout time.Duration
	Log          *slog.Logger

	flusher transport.Need[http.Flusher]
}

// serveRequest runs a handler in a session of its own. payloadBytes is the size of its body or its page.
func (a *API) serveRequest(w http.ResponseWriter, r *http.Request, payloadBytes int, handle func(http.ResponseWriter, *session.Session) error) {
	s, err := a.Node.Request(r.Context(), transport.Credentials(r), requestBytes+payloadBytes, requestBytes+transport.HeaderBytes(r))
	if err != nil {
		transport.WriteError(w, err)
		return
	}
	defer s.Close()
	defer s.OnAbort(func() { _ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(a.abortGrace())) })()
	if err := handle(timedWriter{w, s.Account()}, s); err != nil {
		transport.WriteError(w, err)
	}
}

// untilAbort returns a context for a wait on the database, which an aborted request must give up.
func untilAbort(r *http.Request, s *session.Session) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	stopWatching := s.OnAbort(cancel)
	return ctx, func() {
		stopWatching()
		cancel()
	}
}

// abortGrace is how long an aborted request has to write its error.
func (a *API) abortGrace() time.Duration {
	if a.Node.Stopping() {
		return stopGrace
	}
	return endGrace
}
