package httpapi

import (
	"net/http"
	"time"

	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

// Presence serves GET /v1/presence.
func (a *API) Presence(w http.ResponseWriter, r *http.Request) {
	a.serveRequest(w, r, pageBytes, func(w http.ResponseWriter, s *session.Session) error {
		p := readParams(r)
		// A member's name may begin or end with a space.
		stream, after, limit := p.text("stream"), p.exactText("after_member"), p.limit()
		if stream == "" {
			p.fail(`"stream" is missing; add ?stream=room.7`)
		}
		if p.err != nil {
			return p.err
		}
		ctx, stop := untilAbort(r, s)
		defer stop()
		answer, err := s.Members(ctx, stream, after, limit, time.Now(), func(dst []byte, roster *protocol.Roster) []byte { return roster.AppendJSON(dst) })
		if err == nil {
			transport.WriteBody(w, http.StatusOK, answer.Text)
		}
		return err
	})
}
