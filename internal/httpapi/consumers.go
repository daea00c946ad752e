package httpapi

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
)

// Consumers serves GET /v1/consumers.
func (a *API) Consumers(w http.ResponseWriter, r *http.Request) {
	a.serveRequest(w, r, pageBytes, func(w http.ResponseWriter, s *session.Session) error {
		p := readParams(r)
		after, limit := p.text("after"), p.limit()
		if p.err != nil {
			return p.err
		}
		ctx, stop := untilAbort(r, s)
		defer stop()
		text, err := s.Consumers(ctx, after, limit)
		if err == nil {
			transport.WriteBody(w, http.StatusOK, text)
		}
		return err
	})
}

// Parked serves GET /v1/parked.
func (a *API) Parked(w http.ResponseWriter, r *http.Request) {
	a.serveRequest(w, r, pageBytes, func(w http.ResponseWriter, s *session.Session) error {
		p := readParams(r)
		name, after, limit := p.text("consumer"), cmp.Or(p.number("after", 0, math.MaxInt64), new(int64)), p.limit()
		if p.err != nil {
			return p.err
		}
		ctx, stop := untilAbort(r, s)
		defer stop()
		text, err := s.Parked(ctx, name, *after, limit, time.Now())
		if err == nil {
			transport.WriteBody(w, http.StatusOK, text)
		}
		return err
	})
}
