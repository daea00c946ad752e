package httpapi

import (
	"maps"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
)

// Erase serves DELETE /v1/events.
func (a *API) Erase(w http.ResponseWriter, r *http.Request) {
	a.serveRequest(w, r, 0, func(w http.ResponseWriter, s *session.Session) error {
		stream, id, err := eraseTarget(r)
		if err != nil {
			return err
		}
		ctx, stop := untilAbort(r, s)
		defer stop()
		if err = s.Erase(ctx, stream, id, time.Now()); err == nil {
			transport.WriteJSON(w, http.StatusOK, struct{}{})
		}
		return err
	})
}

// eraseTarget is stricter than the reads are. An id that is empty, misspelt or in the
// body would otherwise be ignored, and the whole stream erased.
func eraseTarget(r *http.Request) (stream string, id int64, err error) {
	const remedy = "use ?stream=S&id=N for one event, or ?stream=S for the whole stream"
	p := readParams(r)
	for _, name := range slices.Sorted(maps.Keys(p.values)) {
		if name != "stream" && name != "id" && name != "access_token" {
			p.fail("unknown parameter %.32q; %s", name, remedy)
		}
	}
	if r.ContentLength != 0 {
		p.fail("DELETE takes no body; %s", remedy)
	}
	if stream = p.text("stream"); stream == "" {
		p.fail(`"stream" is missing; %s`, remedy)
	}
	if given := p.number("id", 1, math.MaxInt64); given != nil {
		id = *given
	} else if p.values.Has("id") {
		p.fail(`"id" is empty; %s`, remedy)
	}
	return stream, id, p.err
}
