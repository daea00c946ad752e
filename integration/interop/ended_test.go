//go:build interop && unix

package interop

import (
	"encoding/json"
	"net/http"
	"slices"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestAnEventSourceThatNobodyClosesStopsAfterAFinalEvent(t *testing.T) {
	t.Parallel()
	relay, script := harness.NewRelay(t, "--no-auth", "--allow-origin", "*"), sseScript(t)
	publisher := relay.Client()
	publisher.Publish("run", "1")
	final := publisher.Request(protocol.Frame{Type: protocol.TypePublish, Stream: "run", Data: json.RawMessage("2"), Final: true})
	url := relay.URL() + "/v1/sse?stream=run"
	for name, sources := range map[string][]string{
		"chromium": {"EventSource", "event-source-polyfill"}, "firefox": {"EventSource"}, "node": {"eventsource"},
	} {
		r := startRemote(t, name, script, http.NotFoundHandler())
		for _, source := range sources {
			got := ask[[]string](r, "untilStopped", source, []string{url + "&from=earliest", url + "&after=" + final.Cursor().String(), url})
			if want := []string{"open 1 2 stream_ended", "open stream_ended", "open stream_ended"}; !slices.Equal(got, want) {
				t.Errorf("%s in %s saw %q, want %q", source, name, got, want)
			}
		}
	}
}
