package httpapi

import (
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

var errBodyTooLarge = protocol.CodeTooLarge.Errorf("the body is over the limit of %d bytes; send its events in smaller arrays", protocol.MaxMessageBytes)

// AnswerTime covers the longest wait for the database, between a request and its answer.
const AnswerTime = 30 * time.Second

// BoundRequests limits how long a client can hold a request open. It sets the deadlines
// that the server does not, and closes a connection whose body is left unread. To keep
// that one, the server would wait for the rest of the body before it sent the answer.
func BoundRequests(next http.Handler, bodyTimeout, writeTimeout time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 && r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close") // until readBody has it all
		}
		// Behind middleware that hides the deadlines, only the server's apply.
		if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok {
			if server.ReadTimeout == 0 && r.ContentLength != 0 {
				_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
			}
			if server.WriteTimeout == 0 {
				_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(bodyTimeout + AnswerTime + writeTimeout))
			}
		}
		next.ServeHTTP(w, r)
	})
}

func (a *API) checkBodyHeaders(r *http.Request) error {
	if r.ContentLength > protocol.MaxMessageBytes {
		return errBodyTooLarge
	}
	// Any page may post a form or plain text anywhere, but must ask before it posts JSON.
	needsToken := a.Node.Auth != nil && a.Node.Auth.TakesToken(transport.Credentials(r))
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); !needsToken && kind != "application/json" {
		return protocol.CodeBadRequest.Errorf("without a token, the relay takes only JSON; add the header Content-Type: application/json")
	}
	return nil
}

const minEventBytes = len(`{"stream":"a","data":0}`)

// readBody returns a buffer that the caller must release.
func (a *API) readBody(w http.ResponseWriter, r *http.Request, s *session.Session) (*memory.Buffer, error) {
	source, limit := io.Reader(r.Body), int(r.ContentLength)
	if r.ContentLength < 0 {
		source, limit = io.TeeReader(source, quotaCounter{s}), protocol.MaxMessageBytes
	}
	handling := decodingBytes(limit, limit/minEventBytes)
	release, err := holdReadAhead(r, s, limit, limit+handling)
	if err != nil {
		return nil, err
	}
	defer release()
	// A read deadline that passes after the body would fail every later request on the connection.
	stop := s.OnAbort(func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) })
	body, err := s.Read(r.Context(), source, limit, handling)
	stop()
	switch {
	case s.Evicted():
		return nil, session.ErrEvicted // the account's close gives back any body
	case errors.Is(err, protocol.CodeRateLimited), errors.Is(err, memory.ErrFull):
		return nil, err
	case err != nil && a.Node.Stopping():
		return nil, session.ErrStopping
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, protocol.CodeBadRequest.Errorf("the body came too slowly; send less at once, or raise %s", a.Node.Names.Of(setting.BodyTimeout))
	case err != nil:
		return nil, protocol.CodeBadRequest.Errorf("the body ended early; send it again")
	case len(body.Bytes) > limit:
		s.Account().Release(body)
		return nil, errBodyTooLarge
	}
	w.Header().Del("Connection")
	return body, nil
}

// decodingBytes is the memory that it takes to decode a body of at most so many events.
func decodingBytes(bodyBytes, events int) int {
	const maxEvents, frameBytes = 10_000, 512
	return bodyBytes + min(events, maxEvents)*(session.EntryOverhead+frameBytes)
}

// A quotaCounter counts a body of unknown length as it comes.
type quotaCounter struct{ session *session.Session }

func (c quotaCounter) Write(p []byte) (int, error) { return len(p), c.session.AddToQuota(len(p)) }
