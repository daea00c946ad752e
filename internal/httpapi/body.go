package httpapi

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"os"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

var errBodyTooLarge = protocol.CodeTooLarge.Errorf("the body is over the limit of %d bytes; send its events in smaller arrays", protocol.MaxMessageBytes)

// AnswerBeforeBody closes a connection whose body is left unread. To keep it, the
// server would wait for the rest before it sent the answer, and so a client could
// hold its place on the node after it was refused.
func AnswerBeforeBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 && r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close") // until readBody has it all
		}
		next.ServeHTTP(w, r)
	})
}

func (a *API) checkBodyHeaders(r *http.Request) error {
	if r.ContentLength > protocol.MaxMessageBytes {
		return errBodyTooLarge
	}
	// Any page may post a form or plain text anywhere, but must ask before it posts JSON.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); a.Node.Verifier == nil && kind != "application/json" {
		return protocol.CodeBadRequest.Errorf("a relay without tokens takes only JSON; add the header Content-Type: application/json")
	}
	return nil
}

const minEventBytes = len(`{"stream":"a","data":0}`)

// readBody returns a buffer that the caller must release.
func readBody(w http.ResponseWriter, r *http.Request, s *session.Session) (*memory.Buffer, error) {
	source, limit := io.Reader(r.Body), int(r.ContentLength)
	if r.ContentLength < 0 {
		source, limit = io.TeeReader(source, holder{s}), protocol.MaxMessageBytes
	}
	handling := decodingBytes(limit, limit/minEventBytes)
	release, err := holdReadAhead(r, s, limit, limit+handling)
	if err != nil {
		return nil, err
	}
	defer release()
	// A read deadline that passes after the body would fail every later request on the connection.
	stop := cutIfEvicted(s, http.NewResponseController(w).SetReadDeadline, 0)
	body, err := s.Read(r.Context(), source, limit, handling)
	stop()
	switch {
	case evicted(s):
		return nil, session.ErrEvicted // the account's close gives back any body
	case errors.Is(err, protocol.CodeRateLimited), errors.Is(err, memory.ErrFull):
		return nil, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, protocol.CodeBadRequest.Errorf("the body came too slowly; send less at once, or raise --body-timeout")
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
	return bodyBytes + min(events, maxEvents)*(eventBytes+frameBytes)
}

func decodeBody(body []byte) (frames []protocol.Frame, array bool, err error) {
	if bytes.IndexByte(body[:min(len(body), 4)], 0) >= 0 {
		return nil, false, protocol.CodeBadRequest.Errorf("the body looks like UTF-16, UTF-32 or compressed data; send plain UTF-8")
	}
	return protocol.DecodeBody(bytes.TrimPrefix(body, []byte("\ufeff")))
}

// A holder counts a body of unknown length as it comes.
type holder struct{ session *session.Session }

func (h holder) Write(p []byte) (int, error) { return len(p), h.session.Hold(len(p)) }
