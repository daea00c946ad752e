// Package httpapi serves the relay's plain HTTP routes: publishing, history and
// server-sent events. It also guards all routes against unwanted web pages.
package httpapi

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

// An API holds the handlers.
type API struct {
	Node *session.Node
	// WriteTimeout is how long an SSE client may leave one write unread.
	WriteTimeout time.Duration
}

var statuses = map[protocol.Code]int{
	protocol.CodeBadRequest:    http.StatusBadRequest,
	protocol.CodeTooMany:       http.StatusBadRequest,
	protocol.CodeUnauthorized:  http.StatusUnauthorized,
	protocol.CodeForbidden:     http.StatusForbidden,
	protocol.CodeKeyConflict:   http.StatusConflict,
	protocol.CodeCursorExpired: http.StatusGone,
	protocol.CodeCursorInvalid: http.StatusGone,
	protocol.CodeTooLarge:      http.StatusRequestEntityTooLarge,
	protocol.CodeRateLimited:   http.StatusTooManyRequests,
	protocol.CodeUnavailable:   http.StatusServiceUnavailable,
}

// WriteError answers with the error's code, message and status.
func WriteError(w http.ResponseWriter, err error) {
	refusal := protocol.AsError(err)
	if passing(refusal) && w.Header().Get("Retry-After") == "" {
		w.Header().Set("Retry-After", "2")
	} else if refusal.Code == protocol.CodeUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	WriteJSON(w, statuses[refusal.Code], refusal)
}

// passing reports whether the same request may succeed later.
func passing(refusal *protocol.Error) bool {
	return refusal.Code == protocol.CodeUnavailable || refusal.Code == protocol.CodeRateLimited
}

// WriteJSON answers with a value that holds no event data, which encoding/json would rewrite.
func WriteJSON(w http.ResponseWriter, status int, value any) {
	body, _ := json.Marshal(value) // our own plain types cannot fail
	writeBody(w, status, body)
}

// writeBody flushes, so that the answer is out before its session lets a stopping node exit.
func writeBody(w http.ResponseWriter, status int, body []byte) {
	body = append(body, '\n')
	header := w.Header()
	header.Set("Content-Type", "application/json")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	if _, err := w.Write(body); err == nil {
		_ = http.NewResponseController(w).Flush() // a client that has left needs no answer
	}
}

// Token returns the token in a request's header, or else in its query.
func Token(r *http.Request) string {
	if scheme, value, ok := strings.Cut(r.Header.Get("Authorization"), " "); ok && strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(value)
	}
	return r.URL.Query().Get("access_token")
}

// authenticate checks the request's token for a session that has just been started.
func authenticate(r *http.Request, s *session.Session) error {
	_, err := s.Authenticate(r.Context(), Token(r))
	return err
}

// serveRequest runs a handler in a session that holds so many bytes.
func (a *API) serveRequest(w http.ResponseWriter, r *http.Request, bytes int, handle func(http.ResponseWriter, *session.Session) error) {
	s, err := a.Node.Request()
	if err != nil {
		WriteError(w, err)
		return
	}
	defer s.Close()
	if err = authenticate(r, s); err == nil {
		err = s.Hold(bytes)
	}
	if err == nil {
		err = s.Take(r.Context(), memory.Requests, requestBytes+headerBytes(r))
	}
	if err == nil {
		defer cutIfEvicted(s, http.NewResponseController(w).SetWriteDeadline, endGrace)()
		err = handle(timedWriter{w, s.Account()}, s)
	}
	if err != nil {
		WriteError(w, err)
	}
}
