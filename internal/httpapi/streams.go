package httpapi

import (
	"net/http"
	"time"

	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

// Streams serves GET /v1/streams.
func (a *API) Streams(w http.ResponseWriter, r *http.Request) {
	a.serveRequest(w, r, pageBytes, func(w http.ResponseWriter, s *session.Session) error {
		p := readParams(r)
		streams, after, limit := p.streams(), p.text("after"), p.limit()
		if p.err != nil {
			return p.err
		}
		ctx, stop := untilAbort(r, s)
		defer stop()
		answer, err := s.Streams(ctx, streams, after, limit, time.Now(), func(dst []byte, list *protocol.StreamList) []byte { return list.AppendJSON(dst) })
		if err == nil {
			transport.WriteBody(w, http.StatusOK, answer.Text)
		}
		return err
	})
}
