// Package transport holds what the WebSocket and HTTP transports share: reading a
// request's credentials, and answering with JSON.
package transport

import (
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strconv"

	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

var statuses = map[protocol.Code]int{
	protocol.CodeBadRequest:    http.StatusBadRequest,
	protocol.CodeTooMany:       http.StatusBadRequest,
	protocol.CodeUnauthorized:  http.StatusUnauthorized,
	protocol.CodeForbidden:     http.StatusForbidden,
	protocol.CodeKeyConflict:   http.StatusConflict,
	protocol.CodeConflict:      http.StatusConflict,
	protocol.CodeStreamEnded:   http.StatusConflict,
	protocol.CodeCursorExpired: http.StatusGone,
	protocol.CodeCursorInvalid: http.StatusGone,
	protocol.CodeTooLarge:      http.StatusRequestEntityTooLarge,
	protocol.CodeRateLimited:   http.StatusTooManyRequests,
	protocol.CodeUnavailable:   http.StatusServiceUnavailable,
}

// WriteError answers with the error's code, message and status.
func WriteError(w http.ResponseWriter, err error) {
	refusal := protocol.AsError(err)
	if overRate, ok := errors.AsType[*session.RateError](err); ok {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(overRate.RetryAfter.Seconds()))))
	} else if Retryable(refusal) {
		w.Header().Set("Retry-After", "2")
	} else if refusal.Code == protocol.CodeUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	WriteJSON(w, statuses[refusal.Code], refusal)
}

// Retryable reports whether the same request may succeed later.
func Retryable(refusal *protocol.Error) bool {
	return refusal.Code == protocol.CodeUnavailable || refusal.Code == protocol.CodeRateLimited
}

// WriteJSON answers with a value that holds no event data, which encoding/json would rewrite.
func WriteJSON(w http.ResponseWriter, status int, value any) {
	body, _ := json.Marshal(value) // our own plain types cannot fail
	WriteBody(w, status, body)
}

// WriteBody answers with JSON that is already encoded. It flushes, so that the answer
// is out before its session lets a stopping node exit.
func WriteBody(w http.ResponseWriter, status int, body []byte) {
	body = append(body, '\n')
	header := w.Header()
	header.Set("Content-Type", "application/json")
	if header.Get("Content-Encoding") == "" { // or middleware is going to compress it
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	if _, err := w.Write(body); err == nil {
		_ = http.NewResponseController(w).Flush() // a client that has left needs no answer
	}
}
