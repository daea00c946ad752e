package integration

import (
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestGoClientResendsAConditionalPublishAsADuplicate(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	proxy := harness.NewProxy(t, relay.Addr)
	ctx, client := harness.Context(t), dialGoClient(t, proxy.Addr, nil)
	proxy.Swallow(harness.ToClient)
	publishes := []struct {
		stream  string
		options []clientsdk.PublishOption
		pending *clientsdk.Pending
	}{{stream: "a"}, {stream: "b", options: []clientsdk.PublishOption{clientsdk.WithKey("k"), clientsdk.Final()}}}
	for i, p := range publishes {
		var err error
		if publishes[i].pending, err = client.PublishAsync(ctx, p.stream, 1, append(p.options, clientsdk.Expect(0))...); err != nil {
			t.Fatal(err)
		}
	}
	harness.Eventually(t, "both to be stored", func() bool { return len(storedIDs(t, relay)) == 2 })
	proxy.Cut()
	for i, p := range publishes {
		// Only the caller's own key is reported as a duplicate.
		if got, err := p.pending.Wait(ctx); err != nil || got.ID != int64(i+1) || got.Duplicate != (p.stream == "b") {
			t.Errorf("the resend to %s got %+v, %v; want event %d", p.stream, got, err, i+1)
		}
	}
	wantIDs(t, "the log", storedIDs(t, relay), idRange(1, 2))
}
