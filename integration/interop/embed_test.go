//go:build interop && unix

package interop

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/relay"
)

func TestEmbeddedRelay(t *testing.T) {
	t.Parallel()
	program := buildEmbedExample(t)
	t.Run("every client ends complete", func(t *testing.T) { followEmbedded(t, startEmbedApp(t, program)) })
	t.Run("only a live session is accepted", func(t *testing.T) { trySessions(t, startEmbedApp(t, program)) })
	for _, browser := range []string{"chromium", "firefox"} {
		t.Run("another origin gets nothing in "+browser, func(t *testing.T) { tryFromAnotherOrigin(t, startEmbedApp(t, program), browser) })
	}
}

type embedStatus struct {
	Client, Source                            []int64
	SourceOpens, Signals, Repairs, Reconnects int
}

func followEmbedded(t *testing.T, app *embedApp) {
	pageLink, goLink := harness.NewProxy(t, app.addr), harness.NewProxy(t, app.addr)
	var goSignalled atomic.Bool
	goLink.OnData(func(_ *harness.Link, _ harness.Direction, data []byte) {
		if bytes.Contains(data, []byte(`"backpressure"`)) {
			goSignalled.Store(true)
		}
	})
	page := app.openPage("chromium", pageLink.Addr)
	page.do("follow")
	subscription, err := app.dial(goLink.Addr).Subscribe(harness.Context(t), clientsdk.Now(), "chat", "orders.7")
	if err != nil {
		t.Fatal(err)
	}

	var all, inGo []int64
	wantComplete := func(added int) (status embedStatus) {
		t.Helper()
		for range added {
			all = append(all, int64(len(all)+1))
		}
		for event, err := range subscription.Events(harness.Context(t)) {
			if err != nil {
				t.Fatalf("the Go client has %v, and then %v", inGo, err)
			} else if inGo = append(inGo, event.ID); len(inGo) == len(all) {
				break
			}
		}
		harness.Eventually(t, "the page to catch up", func() bool {
			status = ask[embedStatus](page, "status")
			return min(len(status.Client), len(status.Source)) >= len(all)
		})
		if !slices.Equal(inGo, all) || !slices.Equal(status.Client, all) || !slices.Equal(status.Source, all) {
			t.Fatalf("Go has %v and the page %+v; want 1 to %d", inGo, status, len(all))
		}
		return status
	}
	publisher := app.dial(app.addr)
	publish := func(data string) {
		t.Helper()
		if _, err := publisher.Publish(harness.Context(t), "chat", data); err != nil {
			t.Fatal(err)
		}
	}

	put := map[string]string{"method": "PUT"}
	wantAnswer(page, "200", "send", "/orders/tea", put)
	wantAnswer(page, "400", "send", "/orders/tea", put) // its transaction fails
	wantAnswer(page, "stored", "publish", "chat")
	wantAnswer(page, "forbidden", "publish", "orders.7")
	wantComplete(2)

	// Twice the send buffer also fills the sockets before it.
	const eventBytes, flood = 512 << 10, 2 * relay.DefaultSendBuffer / (512 << 10)
	pageLink.Hold(harness.ToClient)
	goLink.Hold(harness.ToClient)
	for range flood {
		publish(strings.Repeat("x", eventBytes))
	}
	pageLink.Heal()
	goLink.Heal()
	if status := wantComplete(flood); status.Signals == 0 || status.Repairs == 0 || status.Reconnects > 0 || status.SourceOpens > 1 {
		t.Errorf("after a stall the page has %+v; want a signal and a repair, on the same connections", status)
	}
	if !goSignalled.Load() || goLink.Accepted() > 1 {
		t.Errorf("the Go client was told of a gap: %t, and made %d connections; want a repair on the first", goSignalled.Load(), goLink.Accepted())
	}

	pageLink.Cut()
	goLink.Cut()
	publish("while the links are down")
	wantComplete(1)

	useConsole(t, page)
}

func useConsole(t *testing.T, page *remote) {
	shows := func(selector, text string) {
		t.Helper()
		harness.Eventually(t, "the console's "+selector+" to show "+text, func() bool {
			return strings.Contains(ask[string](page, "consoleText", selector), text)
		})
	}
	page.do("openConsole")
	shows("#state", "live")
	shows("#rows", "while the links are down")
	page.do("publishInConsole", "chat", `"from the console"`)
	shows("#receipt", "Stored")
	shows("#rows", "from the console")
}

func trySessions(t *testing.T, app *embedApp) {
	expired := harness.Query[string](t, app.databaseURL, "INSERT INTO sessions (user_id, expires) VALUES (7, now()) RETURNING id")[0]
	wantStatuses := func(cookie, stream string, read, order int) {
		t.Helper()
		base := "http://" + app.addr
		gotRead := harness.Do(t, "GET", base+"/live/v1/events?stream="+stream, "", "Cookie: "+cookie).Status
		gotOrder := harness.Do(t, "PUT", base+"/orders/"+stream, "", "Cookie: "+cookie).Status
		if gotRead != read || gotOrder != order {
			t.Errorf("with %s, reading %s got %d and ordering %d; want %d and %d", cookie, stream, gotRead, gotOrder, read, order)
		}
	}
	wantStatuses("session="+app.cookie.Value, "orders.7", http.StatusOK, http.StatusOK)
	wantStatuses("session="+app.cookie.Value, "orders.8", http.StatusForbidden, http.StatusOK)
	for _, cookie := range []string{"other=1", "session=", "session=7", "session=" + expired} {
		wantStatuses(cookie, "chat", http.StatusUnauthorized, http.StatusBadRequest)
	}
}

// Cookies ignore ports. So the browser sends the user's with each of these requests,
// as it would from a neighbouring subdomain, or from anywhere under SameSite=None.
func tryFromAnotherOrigin(t *testing.T, app *embedApp, browser string) {
	page, link := app.openPage(browser, app.addr), harness.NewProxy(t, app.addr)
	var mu sync.Mutex
	traffic := map[harness.Direction]string{}
	link.OnData(func(_ *harness.Link, direction harness.Direction, data []byte) {
		mu.Lock()
		defer mu.Unlock()
		traffic[direction] += string(data)
	})
	carried := func(direction harness.Direction, text string) bool {
		mu.Lock()
		defer mu.Unlock()
		return strings.Contains(traffic[direction], text)
	}
	for _, attempt := range []struct {
		name, learns, answer string
		// A request that needs a preflight ends there, and that has no cookie.
		hasCookie bool
	}{
		{"WebSocket", "error", "403", true}, {"EventSource", "error", "403", true},
		{"read", "error", "403", true}, {"script", "error", "403", true},
		{"postText", "error", "403", true}, {"postBlind", "sent", "403", true}, {"form", "sent", "403", true},
		{"postJSON", "error", "403", false}, {"order", "error", "405", false},
	} {
		mu.Lock()
		clear(traffic)
		mu.Unlock()
		wantAnswer(page, attempt.learns, "attempt", attempt.name, "http://"+link.Addr)
		harness.Eventually(t, "the answer "+attempt.answer+" to "+attempt.name, func() bool { return carried(harness.ToClient, "HTTP/1.1 "+attempt.answer) })
		if sent := carried(harness.ToServer, app.cookie.Value); sent != attempt.hasCookie {
			t.Errorf("%s carried the cookie: %t", attempt.name, sent)
		}
	}
	if rows := harness.Query[int](t, app.databaseURL, "SELECT (SELECT count(*) FROM gapless.events) + (SELECT count(*) FROM orders)")[0]; rows > 0 {
		t.Errorf("%d events and orders were stored", rows)
	}
}
