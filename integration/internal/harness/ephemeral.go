package harness

import (
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

// WantEphemeralToCross publishes one ephemeral event on a node, which a subscriber on another must get.
func WantEphemeralToCross(t testing.TB, from, to *Relay) {
	t.Helper()
	publisher, subscriber := from.Client(), to.Client()
	defer publisher.Cut()
	defer subscriber.Cut()
	subscriber.Follow(1, "crossing")
	sent := publisher.PublishEphemeral("crossing", "1")
	if got := subscriber.Expect(protocol.TypeEvent); got.Cursor() != sent.Cursor() {
		t.Fatalf("got %s, want the ephemeral event %s", Show(got), sent.Cursor())
	}
}
