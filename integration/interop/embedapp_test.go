//go:build interop && unix

package interop

import (
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

const embedExample = root + "/examples/embed"

// An embedApp is the program in examples/embed, where user 7 has signed in.
type embedApp struct {
	t                 *testing.T
	addr, databaseURL string
	cookie            *http.Cookie
}

func buildEmbedExample(t *testing.T) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "embed")
	builder := &terminal{t, embedExample, os.Environ()}
	builder.run("go", "build", "-race", "-buildvcs=false", "-o", program)
	return program
}

func startEmbedApp(t *testing.T, program string) *embedApp {
	t.Helper()
	a := &embedApp{t: t, addr: harness.FreeAddress(t), databaseURL: pgtest.NewDatabase(t)}
	harness.ExecSQL(t, harness.Connect(t, a.databaseURL), harness.ReadFile(t, embedExample+"/schema.sql"))
	session := harness.Query[string](t, a.databaseURL, "INSERT INTO sessions (user_id) VALUES (7) RETURNING id")[0]
	a.cookie = &http.Cookie{Name: "session", Value: session, Path: "/", HttpOnly: true}

	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), "DATABASE_URL="+a.databaseURL, "LISTEN="+a.addr)
	process := harness.Start(t, cmd)
	harness.Eventually(t, "the example to listen", func() bool {
		if process.Exited() {
			t.Fatalf("the example exited with %d", process.Wait().Code)
		}
		conn, err := net.Dial("tcp", a.addr)
		return err == nil && conn.Close() == nil
	})
	return a
}

// dial connects the Go client, with the user's cookie, to the program or to a proxy before it.
func (a *embedApp) dial(addr string) *clientsdk.Client {
	a.t.Helper()
	jar, _ := cookiejar.New(nil)
	jar.SetCookies(harness.ParseURL(a.t, "http://"+addr), []*http.Cookie{a.cookie})
	client, err := clientsdk.Dial(harness.Context(a.t), addr+"/live", &clientsdk.Options{HTTPClient: &http.Client{Jar: jar}})
	if err != nil {
		a.t.Fatal(err)
	}
	a.t.Cleanup(func() { _ = client.Close() })
	return client
}

// openPage returns a browser that has the user's cookie. Its page's site passes requests on to
// addr, and so is the program's own origin. To the program's own port it is another origin.
func (a *embedApp) openPage(browser, addr string) *remote {
	a.t.Helper()
	site := http.NewServeMux()
	forward := httputil.NewSingleHostReverseProxy(harness.ParseURL(a.t, "http://"+addr))
	site.Handle("/live/", forward)
	site.Handle("/orders/", forward)
	site.HandleFunc("/sign-in", func(w http.ResponseWriter, _ *http.Request) { http.SetCookie(w, a.cookie) })
	page := startRemote(a.t, browser, bundle(a.t, "embed.js", ""), site)
	wantAnswer(page, "401", "send", "/live/v1/events?stream=chat")
	wantAnswer(page, "200", "send", "/sign-in")
	wantAnswer(page, "200", "send", "/live/v1/events?stream=chat")
	return page
}

func wantAnswer(page *remote, want, function string, args ...any) {
	page.t.Helper()
	if got := ask[string](page, function, args...); got != want {
		page.t.Errorf("in %s, %s%v gave %q, want %q", page.name, function, args, got, want)
	}
}
