package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestEveryShellsOriginCanBeAllowed(t *testing.T) {
	t.Parallel()
	exact := []string{
		"capacitor://localhost", "ionic://localhost", "tauri://localhost", "http://tauri.localhost", "wails://wails",
		"app://.", "app://-", "app://", "file://", "null", "chrome-extension://abcdefghijklmnopabcdefghijklmnop",
	}
	patterns := "moz-extension://*,safari-web-extension://*,http://localhost:*,https://*.dev.example:*,Content:///"
	relay := harness.NewRelay(t, "--allow-origin", strings.Join(exact, ","), "--allow-origin", patterns)
	for _, origin := range append(exact,
		"moz-extension://0d2a5c1e-7b1f-4c52-9d0e-3f6a8b9c1d2e", "safari-web-extension://0D2A5C1E-7B1F-4C52-9D0E-3F6A8B9C1D2E",
		"http://localhost:49152", "http://localhost", "https://a.dev.example:8443", "content://",
	) {
		wantGuard(t, relay.URL(), "Origin: "+origin, "")
	}
	for _, origin := range []string{
		"capacitor://other", "app://other", "file://other", "chrome-extension://other", "x-moz-extension://a",
		"https://localhost:49152", "http://localhost1", "http://localhost.example:80", "https://dev.example:8443",
	} {
		wantGuard(t, relay.URL(), "Origin: "+origin, "--allow-origin")
	}
	for _, wrong := range []string{"https://", "https://*", "http://*:*", "://", "file", "file:///index.html", "app://a*", "http://localhost:8*"} {
		result := harness.Run(t, "serve", "--no-auth", "--database-url", relay.DatabaseURL, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--allow-origin", wrong)
		if result.Code == 0 || !strings.Contains(result.Stderr, "is not an origin") {
			t.Errorf("--allow-origin %s exited with %d: %s", wrong, result.Code, result.Stderr)
		}
	}
}

func TestAllowedPagesMaySendAnyHeaderAndNamedOnesCredentials(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--allow-origin", "*,null,https://app.example,https://*.shop.example")
	for origin, credentials := range map[string]string{
		"https://app.example": "true", "https://eu.shop.example": "true", "https://other.example": "", "null": "",
	} {
		const tracing = "baggage,sentry-trace,traceparent"
		preflight := harness.Do(t, http.MethodOptions, relay.URL()+"/v1/events", "", "Origin: "+origin, "Access-Control-Request-Headers: "+tracing)
		if got := preflight.Header.Get("Access-Control-Allow-Headers"); !strings.Contains(got, tracing) {
			t.Errorf("%s may send %q, want %s too", origin, got, tracing)
		}
		refusal, stream := relay.Page("", "Origin: "+origin), relay.SSE("stream=a", "Origin: "+origin)
		wantAnswer(t, refusal, protocol.CodeBadRequest, "")
		for _, header := range []http.Header{preflight.Header, refusal.Header, stream.Header} {
			if header.Get("Access-Control-Allow-Credentials") != credentials || !strings.Contains(header.Get("Access-Control-Expose-Headers"), "Gapless-Conn") {
				t.Errorf("%s got %v, want Gapless-Conn exposed and credentials %q", origin, header, credentials)
			}
		}
	}
}
