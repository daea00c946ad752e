//go:build interop && unix

package interop

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

// The relay of v0.1.0 ignores fields that it does not know, so it would store a conditional
// publish unconditionally. Each client here begins on a current relay, and is moved to that one.

const stateNotOffered = `does not offer "state"`

func newReleasedRelay(t *testing.T, flags ...string) *harness.Relay {
	t.Helper()
	databaseURL := pgtest.NewDatabase(t)
	harness.MustRunRelease(t, "migrate", "up", "--database-url", databaseURL)
	return harness.StartReleaseRelay(t, databaseURL, flags...)
}

// publishAcrossAMove calls sent while the proxy loses all that the client sends, and queued while the
// client has no connection. Then it lets the client reach the released relay.
func publishAcrossAMove(t *testing.T, proxy *harness.Proxy, released *harness.Relay, sent func(), isOffline func() bool, queued func()) {
	t.Helper()
	lost := make(chan struct{}, 1)
	proxy.Swallow(harness.ToServer)
	proxy.OnData(func(_ *harness.Link, direction harness.Direction, _ []byte) {
		if direction == harness.ToServer && len(lost) == 0 {
			lost <- struct{}{}
		}
	})
	sent()
	harness.Eventually(t, "the publish to be sent", func() bool { return len(lost) > 0 })
	proxy.OnLink((*harness.Link).BlackHole)
	proxy.Redirect(released.Addr)
	proxy.Cut()
	harness.Eventually(t, "the client to lose its connection", isOffline)
	queued()
	proxy.OnLink(nil)
	proxy.Heal()
}

// wantOnlyPlain checks that a relay has stored the one publish that had no condition.
func wantOnlyPlain(t *testing.T, relay *harness.Relay) {
	t.Helper()
	if got := harness.Query[string](t, relay.DatabaseURL, "SELECT data::text FROM gapless.events"); !slices.Equal(got, []string{`"plain"`}) {
		t.Errorf("the released relay has stored %v, want only the plain publish", got)
	}
}

func TestGoClientSendsNoStateToTheReleasedRelay(t *testing.T) {
	t.Parallel()
	released, proxy := newReleasedRelay(t), harness.NewProxy(t, harness.NewRelay(t).Addr)
	ctx := harness.Context(t)
	client, err := clientsdk.Dial(ctx, proxy.Addr, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	var pending []*clientsdk.Pending
	publish := func(option clientsdk.PublishOption) {
		p, err := client.PublishAsync(ctx, "a", "conditional", option)
		if err != nil {
			t.Fatal(err)
		}
		pending = append(pending, p)
	}
	isOffline := func() bool { return client.State() == clientsdk.Connecting }
	publishAcrossAMove(t, proxy, released, func() { publish(clientsdk.Expect(0)) }, isOffline, func() { publish(clientsdk.Final()) })
	if _, err := client.Publish(ctx, "a", "plain"); err != nil {
		t.Fatal(err)
	}
	publish(clientsdk.Expect(1))

	wantRefusal := func(_ any, err error) {
		t.Helper()
		if !errors.Is(err, protocol.CodeBadRequest) || !strings.Contains(err.Error(), stateNotOffered) {
			t.Errorf("got %v, want a refusal that names the feature", err)
		}
	}
	for _, p := range pending {
		wantRefusal(p.Wait(ctx))
	}
	wantRefusal(client.Subscribe(ctx, clientsdk.Latest(), "a"))
	wantRefusal(client.Subscribe(ctx, clientsdk.Since(time.Now()), "a"))
	wantRefusal(client.History(ctx, clientsdk.Query{Patterns: []string{"a"}, Latest: true}))
	wantRefusal(client.History(ctx, clientsdk.Query{Patterns: []string{"a"}, Since: time.Now()}))
	for _, line := range []string{"pub a 1 --expect 0", "pub a 1 --final", "sub a --latest", "history a --since 1h"} {
		if got := harness.Run(t, append(strings.Fields(line), "--url", released.Addr)...); got.Code != 1 || !strings.Contains(got.Stderr, stateNotOffered) {
			t.Errorf("%s gave %+v, want a refusal that names the feature", line, got)
		}
	}
	wantOnlyPlain(t, released)
}

func TestJavaScriptClientSendsNoStateToTheReleasedRelay(t *testing.T) {
	t.Parallel()
	released, p := newReleasedRelay(t, pageFlags()...), newClientPage(t, "chromium", root)
	p.do("follow", p.proxy.Addr, false)
	publish := func(option string, value any) { p.do("publish", "conditional", map[string]any{option: value}) }
	isOffline := func() bool { return ask[clientStatus](p.remote, "status").State == "connecting" }
	publishAcrossAMove(t, p.proxy, released, func() { publish("expect", 0) }, isOffline, func() { publish("final", true) })
	refusals := ask[[]receipt](p.remote, "receipts")
	publish("expect", 0)
	refusals = slices.Concat(refusals, ask[[]receipt](p.remote, "receipts"), ask[[]receipt](p.remote, "readRefusals"))
	isOther := func(r receipt) bool { return r.Code != "bad_request" || !strings.Contains(r.Message, stateNotOffered) }
	if len(refusals) != 7 || slices.ContainsFunc(refusals, isOther) {
		t.Errorf("three publishes and four reads got %+v, want refusals that name the feature", refusals)
	}
	p.do("publish", "plain", struct{}{})
	p.do("receipts")
	wantOnlyPlain(t, released)
}
