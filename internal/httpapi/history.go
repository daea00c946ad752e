package httpapi

import (
	"net/http"
	"time"

	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

// pageBytes is the most that a page of more than one event holds.
const pageBytes = 256 << 10

// History serves GET /v1/events.
func (a *API) History(w http.ResponseWriter, r *http.Request) {
	a.serveRequest(w, r, pageBytes, func(w http.ResponseWriter, s *session.Session) error {
		p := readParams(r)
		streams, q := p.streams(), protocol.Query{
			After: p.cursor(p.text("after")), Since: p.time("since"),
			Reverse: p.flag("reverse"), SkipRemoved: p.flag("skip_removed"), Latest: p.flag("latest"),
		}
		// "before" takes a whole cursor too, since that is what "next" is.
		if before := p.cursor(p.text("before")); before != nil {
			q.Before = &before.ID
		}
		q.Limit = p.limit()
		request := session.HistoryRequest{Streams: streams, Query: q, Allowed: p.flag("allowed"), AsOf: time.Now()}
		if p.err != nil {
			return p.err
		}
		ctx, stop := untilAbort(r, s)
		defer stop()
		answer, err := s.History(ctx, request, func(dst []byte, page *protocol.Page) []byte { return page.AppendJSON(dst) })
		if err == nil {
			transport.WriteBody(w, http.StatusOK, answer.Text)
		}
		return err
	})
}
