//go:build interop && unix

package interop

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestJavaScriptClientWorksInFirefox(t *testing.T) {
	t.Parallel()
	runClientScenarios(t, "firefox", root).resendAConditionalPublish()
}

func TestReleasedJavaScriptClientWorksWithThisRelay(t *testing.T) {
	t.Parallel()
	runClientScenarios(t, "chromium", harness.ReleaseSource(t))
}

// A clientPage runs testdata/client.js. Its client reaches the relay through a proxy.
type clientPage struct {
	*remote
	relay  *harness.Relay
	proxy  *harness.Proxy
	tokens *tokenServer
	// lastID is that of the newest event. The page's subscription matches them all.
	lastID int64
}

type clientStatus struct {
	IDs                                []int64
	State                              string
	Tabs, Signals, Repairs, Reconnects int
}

type receipt struct {
	ID        int64
	Duplicate bool
	// These are set instead if the call failed.
	Code, Message string
}

// newClientPage uses the client's bundles in a source tree.
func newClientPage(t *testing.T, browser, source string) *clientPage {
	p := &clientPage{relay: harness.NewRelay(t, pageFlags("--send-buffer", "256KiB")...), tokens: &tokenServer{t: t}}
	p.proxy = harness.NewProxy(t, p.relay.Addr)
	site := http.NewServeMux()
	site.Handle("/token", p.tokens)
	site.Handle("/v1/", http.StripPrefix("/v1/", http.FileServer(http.Dir(source+"/internal/jsclient"))))
	p.remote = startRemote(t, browser, bundle(t, "client.js", ""), site)
	return p
}

func runClientScenarios(t *testing.T, browser, source string) *clientPage {
	p := newClientPage(t, browser, source)
	p.tokens.short.Store(true)
	p.do("follow", p.proxy.Addr, false)
	p.tokens.short.Store(false)
	p.swapToken()
	p.publishAndPage()
	p.repairAGap()
	p.resendAfterACrash()
	p.shareASocket()
	return p
}

// publishElsewhere stores events from another client.
func (p *clientPage) publishElsewhere(data string, count int) {
	publisher := p.relay.ClientWith(harness.Token(p.t, "publisher", "chat.*"))
	defer publisher.Cut()
	p.lastID = publisher.PublishMany("chat.a", data, count)
}

func (p *clientPage) wantIDs(what string, got []int64, first int64) {
	p.t.Helper()
	var want []int64
	for id := first; id <= p.lastID; id++ {
		want = append(want, id)
	}
	if !slices.Equal(got, want) {
		p.t.Fatalf("%s has %v, want %d to %d", what, got, first, p.lastID)
	}
}

func (p *clientPage) wantComplete() (status clientStatus) {
	p.t.Helper()
	harness.Eventually(p.t, "the page to catch up", func() bool {
		status = ask[clientStatus](p.remote, "status")
		return status.State == "live" && slices.Contains(status.IDs, p.lastID)
	})
	p.wantIDs("the page", status.IDs, 1)
	return status
}

func (p *clientPage) swapToken() {
	harness.Eventually(p.t, "the page to get a second token", func() bool { return p.tokens.asked.Load() > 1 })
	p.publishElsewhere("1", 1)
	p.wantComplete()
}

func (p *clientPage) publishAndPage() {
	p.publishElsewhere("1", 20)
	for range 2 {
		p.do("publish", "hi", map[string]string{"key": "k"})
	}
	p.lastID++
	if got, want := ask[[]receipt](p.remote, "receipts"), []receipt{{ID: p.lastID}, {ID: p.lastID, Duplicate: true}}; !slices.Equal(got, want) {
		p.t.Errorf("two publishes with one key got %v, want %v", got, want)
	}
	p.wantComplete()
	p.wantIDs("history", ask[[]int64](p.remote, "history"), 1)
	if code := ask[string](p.remote, "refusal"); code != "forbidden" {
		p.t.Errorf("a stream outside the token got %q, want forbidden", code)
	}
}

func (p *clientPage) repairAGap() {
	before := p.wantComplete()
	p.proxy.Hold(harness.ToClient)
	harness.Eventually(p.t, "an overflow", func() bool {
		p.publishElsewhere(`"`+strings.Repeat("x", 30_000)+`"`, 4)
		return p.relay.Metric("gapless_dropped_frames_total") > 0
	})
	p.proxy.Heal()
	if after := p.wantComplete(); after.Signals == 0 || after.Repairs == 0 || after.Reconnects != before.Reconnects {
		p.t.Errorf("after an overflow the page has %+v; want a signal and a repair, on the same socket", after)
	}
}

func (p *clientPage) publishAndLoseTheAnswer(options any) {
	p.proxy.Swallow(harness.ToClient)
	p.do("publish", "stored, but not answered", options)
	harness.Eventually(p.t, "the publish to be stored", func() bool {
		return harness.Query[int64](p.t, p.relay.DatabaseURL, "SELECT max(id) FROM gapless.events")[0] > p.lastID
	})
}

func (p *clientPage) resendAConditionalPublish() {
	newest := harness.Query[int64](p.t, p.relay.DatabaseURL, "SELECT max(id) FROM gapless.events WHERE stream = 'chat.page'")[0]
	p.publishAndLoseTheAnswer(map[string]int64{"expect": newest})
	p.proxy.Cut()
	p.lastID++
	if got := ask[[]receipt](p.remote, "receipts"); len(got) != 1 || got[0].ID != p.lastID {
		p.t.Errorf("the resend got %v, want event %d", got, p.lastID)
	}
	p.wantComplete()
}

func (p *clientPage) resendAfterACrash() {
	p.publishAndLoseTheAnswer(struct{}{})
	p.relay.Kill()
	p.do("publish", "while the relay is down", struct{}{})
	p.relay.Restart()
	if got := ask[[]receipt](p.remote, "receipts"); len(got) != 2 || got[0].ID != p.lastID+1 || got[1].ID != p.lastID+2 {
		p.t.Errorf("the publishes after event %d got %v, want the next two ids", p.lastID, got)
	}
	p.lastID += 2
	p.wantComplete()
}

func (p *clientPage) shareASocket() {
	first := p.lastID + 1
	for range 3 {
		p.do("openTab", p.relay.Addr)
	}
	for _, open := range []int{3, 2} {
		// The first page counts too, and has a socket of its own.
		p.relay.WaitForMetric("gapless_subscriptions", int64(open+1))
		p.relay.WaitForMetric("gapless_connections", 2)
		p.publishElsewhere("1", 5)
		var tabs []clientStatus
		harness.Eventually(p.t, "the tabs to catch up, and count each other", func() bool {
			tabs = ask[[]clientStatus](p.remote, "tabs")
			return !slices.ContainsFunc(tabs, func(tab clientStatus) bool { return tab.Tabs != open+1 || !slices.Contains(tab.IDs, p.lastID) })
		})
		for _, tab := range tabs {
			p.wantIDs("a tab", tab.IDs, first)
		}
		p.do("closeTab")
	}
}
