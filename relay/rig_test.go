package relay_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/relay"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

const (
	// patience bounds every wait. Only a failing test uses it up.
	patience = 30 * time.Second
	secret   = "a-secret-for-tests-that-is-long-enough"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ctx := bounded(t); !done(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func emptyDatabase(t testing.TB) *pgxpool.Config {
	t.Helper()
	config, err := pgxpool.ParseConfig(pgtest.NewDatabase(t))
	check(t, err)
	return config
}

func newDatabase(t *testing.T) *pgxpool.Config {
	t.Helper()
	config, err := pgxpool.ParseConfig(pgtest.NewPreparedDatabase(t, func(url string) error {
		_, err := migrations.Up(bounded(t), url, migrations.Roles{})
		return err
	}))
	check(t, err)
	return config
}

func newPool(t *testing.T, database *pgxpool.Config) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.NewWithConfig(t.Context(), database.Copy())
	check(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// byCookie believes a cookie that holds a name, as only a test may.
func byCookie(r *http.Request) (relay.Identity, error) {
	cookie, err := r.Cookie("user")
	if err != nil {
		return relay.Identity{}, err
	}
	return member(cookie.Value), nil
}

func member(name string) relay.Identity {
	return relay.Identity{Subject: name, Subscribe: []string{"chat.*"}, Publish: []string{"chat.*"}}
}

// An app is a server with a running relay under /live/.
type app struct {
	t      *testing.T
	server *httptest.Server
	url    string
	log    lockedBuffer
	// stop returns when Run has.
	stop func()
}

// startApp lets each option change the server before it starts. With EnableHTTP2 it uses TLS.
func startApp(t *testing.T, config relay.Config, options ...func(*httptest.Server)) *app {
	t.Helper()
	a := &app{t: t}
	config.Logger = slog.New(slog.NewTextHandler(&a.log, nil))
	r, err := relay.New(bounded(t), config)
	check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- r.Run(ctx) }()
	a.stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-stopped:
			check(t, err)
		case <-time.After(patience):
			t.Fatal("Run did not return")
		}
	})

	mux := http.NewServeMux()
	mux.Handle("/live/", http.StripPrefix("/live", r.Handler()))
	mux.Handle("/slash/", http.StripPrefix("/slash/", r.Handler()))
	mux.Handle("/unstripped/", r.Handler())
	a.server = httptest.NewUnstartedServer(mux)
	a.server.Config.ErrorLog = slog.NewLogLogger(config.Logger.Handler(), slog.LevelError)
	for _, option := range options {
		option(a.server)
	}
	if a.server.EnableHTTP2 {
		a.server.StartTLS()
	} else {
		a.server.Start()
	}
	t.Cleanup(a.server.Close)
	t.Cleanup(a.stop)
	a.url = a.server.URL + "/live"
	return a
}

// as returns an HTTP client with the user's cookie, or with none if the name is empty.
func (a *app) as(user string) *http.Client {
	jar, _ := cookiejar.New(nil)
	if address, _ := url.Parse(a.server.URL); user != "" {
		jar.SetCookies(address, []*http.Cookie{{Name: "user", Value: user}})
	}
	return &http.Client{Transport: a.server.Client().Transport, Jar: jar}
}

func (a *app) tryDial(user, token string) (*clientsdk.Client, error) {
	client, err := clientsdk.Dial(bounded(a.t), a.url, &clientsdk.Options{HTTPClient: a.as(user), Token: token})
	if err == nil {
		a.t.Cleanup(func() { _ = client.Close() })
	}
	return client, err
}

func (a *app) dial(user string) *clientsdk.Client {
	a.t.Helper()
	client, err := a.tryDial(user, "")
	check(a.t, err)
	return client
}

// open sends a request. Headers are pairs of a name and a value.
func (a *app) open(user, method, path, body string, headers ...string) *http.Response {
	a.t.Helper()
	request, err := http.NewRequestWithContext(bounded(a.t), method, a.url+path, strings.NewReader(body))
	check(a.t, err)
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := a.as(user).Do(request)
	check(a.t, err)
	a.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// want checks an answer's status, and that its body holds the text. It returns the body.
func want(t *testing.T, response *http.Response, status int, text string) string {
	t.Helper()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !bytes.Contains(body, []byte(text)) {
		t.Errorf("%s got %d %.300q, %v; want %d and %q", response.Request.URL.Path, response.StatusCode, body, err, status, text)
	}
	return string(body)
}

// followSSE returns a function that reads on to the next line with the text.
func (a *app) followSSE(user, stream string) (await func(text string)) {
	a.t.Helper()
	lines := bufio.NewScanner(a.open(user, "GET", "/v1/sse?stream="+stream, "").Body)
	await = func(text string) {
		a.t.Helper()
		for lines.Scan() {
			if strings.Contains(lines.Text(), text) {
				return
			}
		}
		a.t.Fatalf("the SSE stream ended without %q: %v", text, lines.Err())
	}
	await("event: position")
	return await
}

func subscribe(t *testing.T, client *clientsdk.Client, stream string) *clientsdk.Subscription {
	t.Helper()
	subscription, err := client.Subscribe(bounded(t), clientsdk.Now(), stream)
	check(t, err)
	return subscription
}

func publish(t *testing.T, client *clientsdk.Client, stream string, data any) {
	t.Helper()
	_, err := client.Publish(bounded(t), stream, data)
	check(t, err)
}

func next(t *testing.T, subscription *clientsdk.Subscription) (clientsdk.Event, error) {
	for event, err := range subscription.Events(bounded(t)) {
		return event, err
	}
	return clientsdk.Event{}, io.EOF
}

func wantNext(t *testing.T, subscription *clientsdk.Subscription, data, from string) {
	t.Helper()
	if event, err := next(t, subscription); err != nil || string(event.Data) != data || event.From != from {
		t.Fatalf("got %s from %q, %v; want %s from %q", event.Data, event.From, err, data, from)
	}
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
