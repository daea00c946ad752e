package relay_test

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/relay"
)

func behind(middleware func(http.Handler) http.Handler) func(*httptest.Server) {
	return func(server *httptest.Server) { server.Config.Handler = middleware(server.Config.Handler) }
}

func wrapWriter(wrap func(http.ResponseWriter) http.ResponseWriter) func(*httptest.Server) {
	return behind(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(wrap(w), r) })
	})
}

type recorder struct {
	http.ResponseWriter
	status int
}

func (r *recorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

type openRecorder struct{ recorder }

func (r *openRecorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// A gzipWriter is the kind that people write for themselves. It knows nothing of Content-Length.
type gzipWriter struct {
	http.ResponseWriter
	zip *gzip.Writer
}

func (g gzipWriter) Write(p []byte) (int, error) { return g.zip.Write(p) }
func (g gzipWriter) Unwrap() http.ResponseWriter { return g.ResponseWriter }

func (g gzipWriter) Flush() {
	_ = g.zip.Flush()
	_ = http.NewResponseController(g.ResponseWriter).Flush()
}

func compress(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Add("Vary", "Accept-Encoding")
		zip := gzip.NewWriter(w)
		defer zip.Close()
		next.ServeHTTP(gzipWriter{w, zip}, r)
	})
}

func TestEveryRouteWorksBehindOrdinaryMiddleware(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	http2 := func(server *httptest.Server) { server.EnableHTTP2 = true }
	timeouts := func(server *httptest.Server) {
		server.Config.ReadTimeout, server.Config.WriteTimeout, server.Config.IdleTimeout = timeout, timeout, patience
	}
	database := newDatabase(t)
	// The servers wait out their timeouts together.
	var afterwards []func()
	for name, options := range map[string][]func(*httptest.Server){
		"recorder":       {wrapWriter(func(w http.ResponseWriter) http.ResponseWriter { return &openRecorder{recorder{ResponseWriter: w}} })},
		"gzip":           {behind(compress)},
		"timeouts":       {timeouts},
		"http2":          {http2},
		"http2-timeouts": {http2, timeouts},
	} {
		a, stream := startApp(t, relay.Config{Database: database, Authenticate: byCookie}, options...), "chat."+name
		events, awaitSSE := subscribe(t, a.dial("ann"), stream), a.followSSE("ann", stream)
		afterwards = append(afterwards, func() {
			t.Log(name)
			posted := a.open("bob", "POST", "/v1/events", `{"stream":"`+stream+`","data":7}`)
			want(t, posted, http.StatusOK, `"id"`)
			wantNext(t, events, "7", "bob")
			awaitSSE(`"data":7`)
			want(t, a.open("ann", "GET", "/v1/events?stream="+stream, ""), http.StatusOK, `"data":7`)
			want(t, a.open("", "GET", "/v1/client.js", ""), http.StatusOK, "export")
			if (posted.ProtoMajor == 2) != a.server.EnableHTTP2 || strings.Contains(a.log.String(), "closed a connection") {
				t.Errorf("the answer came over %s, and the log has:\n%s", posted.Proto, &a.log)
			}
			if vary := posted.Header.Values("Vary"); name == "gzip" && !slices.Equal(vary, []string{"Accept-Encoding", "Origin"}) {
				t.Errorf("Vary is %q; want the middleware's and the relay's", vary)
			}
		})
	}
	time.Sleep(timeout + 100*time.Millisecond) // a socket's deadline cannot be faked
	for _, use := range afterwards {
		use()
	}
}

func TestContextTimeoutEndsAnSSEStreamButNoWebSocket(t *testing.T) {
	t.Parallel()
	// The test decides when the time is up.
	deadline, pass := context.WithCancel(t.Context())
	limit := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithCancel(r.Context())
			defer context.AfterFunc(deadline, cancel)()
			next.ServeHTTP(w, r.WithContext(ctx))
		})
	}
	a := startApp(t, relay.Config{Database: newDatabase(t), Authenticate: func(r *http.Request) (relay.Identity, error) {
		return member("ann"), r.Context().Err()
	}}, behind(limit))
	client, err := clientsdk.Dial(bounded(t), a.url, &clientsdk.Options{TokenFunc: func(context.Context) (string, error) { return rand.Text(), nil }})
	check(t, err)
	defer client.Close()
	events, stream := subscribe(t, client, "chat.a"), a.open("", "GET", "/v1/sse?stream=chat.a", "")
	pass()
	if text, err := io.ReadAll(stream.Body); err != nil || strings.Contains(string(text), "closed") {
		t.Errorf("the stream ended with %q, %v; want an end after which an EventSource resumes", text, err)
	}
	check(t, client.RefreshToken(bounded(t)))
	publish(t, client, "chat.a", 1)
	wantNext(t, events, "1", "ann")
}

func TestMiddlewareWithoutUnwrapIsToldWhatToAdd(t *testing.T) {
	t.Parallel()
	a := startApp(t, relay.Config{Database: newDatabase(t), Authenticate: byCookie},
		wrapWriter(func(w http.ResponseWriter) http.ResponseWriter { return &recorder{ResponseWriter: w} }))
	want(t, a.open("ann", "POST", "/v1/events", event), http.StatusOK, `"id":1`)
	want(t, a.open("ann", "GET", historyPath, ""), http.StatusOK, `"data":1`)
	for range 2 {
		want(t, a.open("ann", "GET", "/v1/sse?stream=chat.a", ""), http.StatusServiceUnavailable, "Unwrap")
		if _, err := a.tryDial("ann", ""); err == nil || !strings.Contains(err.Error(), "Unwrap") {
			t.Errorf("a WebSocket got %v", err)
		}
	}
	// A browser shows neither answer.
	if lines := strings.Count(a.log.String(), "Unwrap"); lines != 2 {
		t.Errorf("the log has %d lines about it, want one for each route", lines)
	}
}

func TestPrefixMayBeStrippedWithItsSlashButMustBeStripped(t *testing.T) {
	t.Parallel()
	a := startApp(t, relay.Config{Database: newDatabase(t), NoAuth: true, Console: true})
	for _, prefix := range []string{"/live", "/slash"} {
		a.url = a.server.URL + prefix
		publish(t, a.dial(""), "a", 1)
		want(t, a.open("", "GET", "/", ""), http.StatusOK, "<title>")
		want(t, a.open("", "GET", "/console/console.js", ""), http.StatusOK, "import")
	}
	a.url = a.server.URL + "/unstripped"
	want(t, a.open("", "GET", historyPath, ""), http.StatusNotFound, "prefix")
}
