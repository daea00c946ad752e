//go:build slow

package slow

import (
	"net"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// behindSilentHosts returns a URL that lists two hosts which never answer, and then the database.
func behindSilentHosts(t *testing.T, databaseURL string) string {
	t.Helper()
	address := harness.ParseURL(t, databaseURL)
	for range 2 {
		silent, err := net.Listen("tcp", "127.0.0.1:0") // the system completes the handshake, and nobody reads
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = silent.Close() })
		address.Host = silent.Addr().String() + "," + address.Host
	}
	return address.String()
}

func TestCommandsGetPastSilentHosts(t *testing.T) {
	t.Parallel()
	commands := map[string]string{
		"migrate up": "up to date", "migrate status": "up to date", "migrate down": "Removed the schema",
		"status --json": `"notifications":true`, "trim --through 1": "Removed 0", "revoke ann": "Revoked",
	}
	running := map[string]*harness.Process{}
	for command := range commands {
		args := append(strings.Fields(command), "--database-url", behindSilentHosts(t, harness.NewDatabase(t)))
		running[command] = harness.Start(t, harness.Command(t, args...))
	}
	for command, want := range commands {
		if got := running[command].Wait(); got.Code != 0 || !strings.Contains(got.Stdout, want) {
			t.Errorf("%s: got %+v, want %q", command, got, want)
		}
	}
}

func TestServeGetsPastSilentHosts(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	relay, peer := harness.StartRelay(t, behindSilentHosts(t, databaseURL)), harness.StartRelay(t, databaseURL)
	subscriber := relay.Client()
	relay.WaitForMetric("gapless_notifications_up", 1)
	subscriber.Follow(1, "a")

	peer.Client().PublishEphemeral("a", "1")
	if got := subscriber.Expect(protocol.TypeEvent); string(got.Data) != "1" {
		t.Errorf("got %s, want the other node's ephemeral event", harness.Show(got))
	}
	relay.Client().Publish("a", "2")
	if history := harness.MustRun(t, "history", "a", "--url", relay.Addr).Stdout; !strings.Contains(history, `"data":2`) {
		t.Errorf("the history is %q", history)
	}
	if strings.Contains(relay.Stderr(), "--notify-url") {
		t.Error("the log blames a pooler")
	}
}
