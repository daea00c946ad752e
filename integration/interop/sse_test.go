//go:build interop && unix

package interop

import (
	"bytes"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// outage is longer than any client waits to reconnect, so each meets it.
const outage = 4 * time.Second

func TestEverySSEClientEndsComplete(t *testing.T) {
	t.Parallel()
	flags := pageFlags("--synced-interval", "100ms")
	first := harness.NewRelay(t, flags...)
	second := harness.StartRelay(t, first.DatabaseURL, flags...)
	nginx := harness.FreeAddress(t)
	startShippedNginx(t, shippedNginxConfig, nginx, first.Addr, second.Addr)
	proxy := harness.NewProxy(t, nginx)

	f := newFollowers(t, first.DatabaseURL)
	f.publisher.Publish("other", "1")
	// Firefox ends an EventSource for good when another origin refuses the connection, as docs/http.md warns.
	f.follow("direct", first.Addr, "firefox, short example, EventSource")
	f.follow("behind nginx", nginx)
	f.follow("through a link that is cut", proxy.Addr)
	f.wantComplete("at the start")

	first.Stop()
	second.Stop()
	f.publish("1")
	time.Sleep(outage)
	first.Restart()
	second.Restart()
	f.wantComplete("after every node was down")

	cutOpenLinksAt(proxy, "yyyy")
	f.publish(`"` + strings.Repeat("x", 100<<10) + strings.Repeat("y", 100<<10) + `"`)
	f.wantComplete("after a cut in the middle of an event")

	f.outlastRetention(first, second)
	first.Kill()
	second.Kill()
	f.publish("2")
	first.Restart()
	f.wantComplete("after retention and a crash")
	f.publish("3")
	f.wantComplete("at the end")
}

// cutOpenLinksAt cuts each link that is open now, when it comes to carry the text.
func cutOpenLinksAt(proxy *harness.Proxy, text string) {
	var open sync.Map
	proxy.Each(func(link *harness.Link) { open.Store(link, true) })
	proxy.OnData(func(link *harness.Link, _ harness.Direction, data []byte) {
		if _, wasOpen := open.Load(link); wasOpen && bytes.Contains(data, []byte(text)) {
			link.Cut()
		}
	})
}

func TestDocumentedPagesSurviveAnExpiredTokenAndA502(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, pageFlags()...)
	nginx := startPlainNginx(t, relay)
	f := newFollowers(t, relay.DatabaseURL)
	// holdTokens returns once every follower has lost its stream, and has been refused a token.
	holdTokens := func() {
		relay.WaitForMetric("gapless_connections", 0)
		refused := f.tokens.asked.Load() + int64(len(f.seen()))
		harness.Eventually(t, "requests for tokens", func() bool { return f.tokens.asked.Load() >= refused })
	}

	f.tokens.short.Store(true)
	f.follow("behind a plain nginx", nginx, "short example")
	f.wantComplete("at the start")
	f.tokens.down.Store(true)
	holdTokens()
	f.publish("1")
	f.tokens.short.Store(false)
	f.tokens.down.Store(false)
	f.wantComplete("after the token expired")

	relay.Stop()
	wantStatus(t, "http://"+nginx+"/v1/sse?stream=a", http.StatusBadGateway)
	f.publish("2")
	time.Sleep(outage)
	relay.Restart()
	f.wantComplete("after the 502s")

	// What cannot be repaired must be told.
	relay.Stop()
	trimThrough(t, relay, f.publisher.Publish("chat.a", "3").Cursor())
	relay.Restart()
	f.await("after a missed event was removed", func() {}, func(s seen) bool { return s.Failure == "cursor_expired" })
}

func TestPagesOfANamedOriginMayTraceAndSendCredentials(t *testing.T) {
	t.Parallel()
	script := sseScript(t)
	for _, browser := range []string{"chromium", "firefox"} {
		page := startRemote(t, browser, script, http.NotFoundHandler())
		relay := harness.NewRelay(t, "--jwt-secret", harness.Secret, "--allow-origin", page.site)
		got := ask[struct {
			Status      int
			Conn, First string
		}](page, "crossOrigin", relay.URL(), harness.Token(t, "page", "chat.*"))
		if got.Status != http.StatusOK || got.Conn == "" || got.First != "message" {
			t.Errorf("%s got %+v; want a publish, the header Gapless-Conn and a message", browser, got)
		}
	}
}
