package integration

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

var upgradeHeaders = []string{"Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg=="}

// wantGuard tries a header on every route. With no flag it must pass, and else be refused by that flag's name.
func wantGuard(t *testing.T, base, header, flag string, more ...string) {
	t.Helper()
	headers := append([]string{header, "Content-Type: application/json"}, more...)
	// Each request is flawed, so bad_request shows that it got past the guard.
	for _, route := range []string{"POST /v1/events", "GET /v1/events", "GET /v1/sse", "GET /v1/ws", "OPTIONS /v1/events"} {
		method, path, _ := strings.Cut(route, " ")
		answer := harness.Do(t, method, base+path, "", headers...)
		origin := ""
		if flag != "" {
			wantAnswer(t, answer, protocol.CodeForbidden, flag)
		} else if origin, _ = strings.CutPrefix(header, "Origin: "); method != http.MethodOptions {
			wantAnswer(t, answer, protocol.CodeBadRequest, "")
		} else if allowed := answer.Header.Get("Access-Control-Allow-Headers"); answer.Status != http.StatusNoContent || !strings.Contains(allowed, "Authorization") {
			t.Errorf("%s with %s got %+v", route, header, answer)
		}
		if got := answer.Header.Get("Access-Control-Allow-Origin"); got != origin && origin != header {
			t.Errorf("%s with %s allows the origin %q, want %q", route, header, got, origin)
		}
	}
	if flag != "" {
		wantAnswer(t, harness.Do(t, http.MethodGet, base+"/v1/ws", "", append(headers, upgradeHeaders...)...), protocol.CodeForbidden, flag)
	}
}

func TestRelayWithoutTokensIsNoOpenDoor(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--allow-origin", "https://App.example:443/,https://*.shop.example", "--allow-host", "relay.example")
	devAddr := harness.FreeAddress(t)
	harness.Start(t, harness.Command(t, "dev", "--database-url", relay.DatabaseURL, "--listen", devAddr, "--admin-listen", "127.0.0.1:0")).WaitForOutput("Ctrl-C")

	const origin, host = "--allow-origin", "--allow-host"
	for _, c := range []struct{ header, serve, dev string }{
		{"Origin: https://app.example", "", origin},
		{"Origin: https://eu.shop.example", "", origin},
		{"Origin: http://app.example", origin, origin},
		{"Origin: https://app.example:8443", origin, origin},
		{"Origin: https://notshop.example", origin, origin},
		{"Origin: https://app.example.evil.example", origin, origin},
		{"Origin: http://localhost.evil.example", origin, origin},
		{"Origin: null", origin, origin},
		{"Origin: http://localhost:5173", origin, ""},
		{"Origin: http://[::1]:3000", origin, ""},
		{"Origin: " + relay.URL(), "", ""},
		{"Host: localhost:7480", "", ""},
		{"Host: Relay.example:80", "", host},
		{"Host: 127.0.0.1.evil.example", host, host},
	} {
		wantGuard(t, relay.URL(), c.header, c.serve)
		wantGuard(t, "http://"+devAddr, c.header, c.dev)
	}
	// A page that has pointed its own name at the relay is of the same origin.
	wantGuard(t, relay.URL(), "Origin: http://evil.example", host, "Host: evil.example")
	for _, kind := range []string{"", " text/plain", " application/x-www-form-urlencoded", " text/plain; x=application/json"} {
		wantAnswer(t, relay.Post(eventBody("a", "1"), "Content-Type:"+kind), protocol.CodeBadRequest, "application/json")
	}
	wantAnswer(t, relay.Post(eventBody("a", "1"), "Content-Type: Application/JSON; charset=utf-8"), "", "")
	wantIDs(t, "stored", storedIDs(t, relay), []int64{1})

	relay.Restart("--jwt-secret", harness.Secret)
	bearer := harness.Bearer(harness.Token(t, "ann", "a"))
	wantGuard(t, relay.URL(), "Host: any.example", "", bearer)
	wantGuard(t, relay.URL(), "Origin: https://app.example", origin, bearer)
	wantAnswer(t, relay.Post(eventBody("a", "1"), bearer, "Content-Type: text/plain"), "", "")
}

func TestTLSCarriesWebSocketsAndSSEOverHTTP2(t *testing.T) {
	t.Parallel()
	flags, trust := harness.CertificateFlags(t)
	const timeout = time.Second
	relay := harness.NewRelay(t, append(flags, "--body-timeout", timeout.String(), "--write-timeout", timeout.String())...)
	secure := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, ForceAttemptHTTP2: true}}
	request, _ := http.NewRequestWithContext(harness.Context(t), http.MethodGet, "https://"+relay.Addr+"/v1/sse?stream=a", nil)
	stream, err := secure.Do(request)
	if err != nil || stream.ProtoMajor != 2 {
		t.Fatalf("got %+v, %v; want a stream over HTTP/2", stream, err)
	}
	client := dialGoClient(t, "wss://"+relay.Addr, &clientsdk.Options{HTTPClient: secure})
	sub := subscribeLive(t, client, clientsdk.Now())

	time.Sleep(timeout * 5 / 4) // neither timeout may end a quiet stream
	if _, err := client.Publish(harness.Context(t), "a", "secure"); err != nil {
		t.Fatal(err)
	}
	wantIDs(t, "over wss", takeThrough(t, sub, 1), []int64{1})
	wantExit(t, relay.Stop(), 0)
	if body := harness.ReadAnswer(t, stream).Body; !strings.Contains(body, `"data":"secure"`) {
		t.Errorf("the stream held %q", body)
	}
}
