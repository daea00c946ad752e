package relay

import (
	"maps"
	"net/http"
	"strings"

	"github.com/gapless-relay/gapless/internal/console"
	"github.com/gapless-relay/gapless/internal/httpapi"
	"github.com/gapless-relay/gapless/internal/jsclient"
	"github.com/gapless-relay/gapless/internal/origin"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/internal/ws"
	"github.com/gapless-relay/gapless/protocol"
)

// A routeTable holds handlers by their pattern for [http.ServeMux].
type routeTable map[string]http.HandlerFunc

func (rs routeTable) mux() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, handler := range rs {
		mux.Handle(pattern, handler)
	}
	return mux
}

// clientRoutes are those behind the guard. Each needs its entry in docs/openapi.yaml.
func (r *Relay) clientRoutes() routeTable {
	c := &r.config
	api := &httpapi.API{Node: r.node, WriteTimeout: c.WriteTimeout, Log: c.Logger}
	sockets := ws.Handler(r.node, ws.Config{
		CloseOnOverflow: c.CloseOnOverflow, MaxHelloBytes: c.MaxHelloSize,
		HelloTimeout: c.HelloTimeout, PongTimeout: c.PongTimeout, WriteTimeout: c.WriteTimeout, Drain: c.Drain,
	}, c.Logger)
	page := console.Off(c.name(setting.Console))
	if c.Console {
		page = console.Serve
	}
	return routeTable{
		"GET /{$}":            page,
		"GET /console/{file}": page,
		"GET /v1/ws":          sockets.ServeHTTP,
		"POST /v1/events":     api.Publish,
		"GET /v1/events":      api.History,
		"DELETE /v1/events":   api.Erase,
		"GET /v1/streams":     api.Streams,
		"GET /v1/presence":    api.Presence,
		"GET /v1/consumers":   api.Consumers,
		"GET /v1/parked":      api.Parked,
		"GET /v1/sse":         api.SSE,
	}
}

// moduleRoutes are the JavaScript client's, which pages of any origin may import.
func moduleRoutes() routeTable {
	modules := routeTable{}
	for _, name := range []string{"client.js", "streams.js", "latest.js", "presence.js", "consumer.js", "tabs.js", "shared.js", "worker.js"} {
		modules["GET /v1/"+name] = jsclient.Handler(name).ServeHTTP
	}
	return modules
}

func (r *Relay) routes(guard *origin.Guard) http.Handler {
	open := r.healthRoutes()
	maps.Copy(open, moduleRoutes())
	mux := open.mux()
	mux.Handle("/", guard.Wrap(explainMisses(r.clientRoutes().mux())))
	return httpapi.BoundRequests(restoreSlash(mux), r.config.BodyTimeout, r.config.WriteTimeout)
}

// restoreSlash allows for a prefix that was stripped with its last slash.
// A mux would redirect such a path to one outside the prefix.
func restoreSlash(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !strings.HasPrefix(req.URL.Path, "/") && req.RequestURI != "*" {
			req = req.Clone(req.Context())
			req.URL.Path, req.URL.RawPath = "/"+req.URL.Path, ""
		}
		next.ServeHTTP(w, req)
	})
}

// explainMisses answers a wrong path or method as all errors are answered.
func explainMisses(mux *http.ServeMux) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		handler, pattern := mux.Handler(req)
		if pattern != "" {
			handler.ServeHTTP(w, req)
			return
		}
		miss := &statusRecorder{ResponseWriter: w}
		handler.ServeHTTP(miss, req)
		transport.WriteJSON(w, miss.status, protocol.CodeBadRequest.Errorf(
			"there is no such route; use GET /v1/ws, POST /v1/events, GET /v1/events, DELETE /v1/events, GET /v1/streams, GET /v1/presence, GET /v1/consumers, GET /v1/parked or GET /v1/sse, and have any prefix stripped before the relay"))
	})
}

// A statusRecorder lets through the headers alone, such as Allow.
type statusRecorder struct {
	http.ResponseWriter
	status int
}

func (s *statusRecorder) WriteHeader(status int)      { s.status = status }
func (s *statusRecorder) Write(p []byte) (int, error) { return len(p), nil }

func (r *Relay) healthRoutes() routeTable {
	return routeTable{"GET /healthz": serveAlive, "GET /readyz": r.serveReady}
}

func serveAlive(w http.ResponseWriter, _ *http.Request) {
	transport.WriteJSON(w, http.StatusOK, status{Status: "ok"})
}

type status struct {
	Status  string `json:"status"`
	Message string `json:"message,omitempty"`
}

// serveReady keeps a node without notifications in service: it is slower, but complete.
func (r *Relay) serveReady(w http.ResponseWriter, _ *http.Request) {
	switch health := r.node.Store.Health(); {
	case r.node.Stopping():
		transport.WriteError(w, session.ErrStopping)
	case health.Cause != "":
		transport.WriteError(w, protocol.CodeUnavailable.Errorf("%s; see the relay's log", health.Cause))
	case !health.Reachable:
		transport.WriteError(w, protocol.CodeUnavailable.Errorf("the database is unreachable; see the relay's log"))
	case !health.Writable:
		transport.WriteError(w, protocol.CodeUnavailable.Errorf("the database commits nothing; check its disk, its locks and its synchronous standby"))
	case !health.Listening:
		transport.WriteJSON(w, http.StatusOK, status{"degraded", "notifications do not arrive, so the relay polls; behind a pooler, set " + r.config.name(setting.NotifyDatabase)})
	case health.BroadcastFailing:
		transport.WriteJSON(w, http.StatusOK, status{"degraded", "notifications cannot be sent, so other nodes poll; `gapless status` says why"})
	default:
		transport.WriteJSON(w, http.StatusOK, status{Status: "ok"})
	}
}
