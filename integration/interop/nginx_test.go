//go:build interop && unix

package interop

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// nginxConfig keeps every default of proxying. The rest lets any user run it, as one process.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	server {
		listen %s;
		location / { proxy_pass %s; }
	}
}`

// startPlainNginx returns the address of an nginx with [nginxConfig].
func startPlainNginx(t *testing.T, relay *harness.Relay) string {
	t.Helper()
	address, dir := harness.FreeAddress(t), t.TempDir()
	config := filepath.Join(dir, "nginx.conf")
	harness.WriteFile(t, config, fmt.Sprintf(nginxConfig, address, relay.URL()))
	startDaemon(t, address, "nginx", "-p", dir, "-c", config, "-e", "stderr")
	return address
}

const shippedNginxConfig = root + "/deploy/nginx.conf"

// startShippedNginx runs a copy of deploy/nginx.conf with these addresses, and returns the path of its log.
func startShippedNginx(t *testing.T, source, address, firstNode, secondNode string) (logPath string) {
	t.Helper()
	dir := t.TempDir()
	config, logPath := filepath.Join(dir, "nginx.conf"), filepath.Join(dir, "nginx.log")
	local := strings.NewReplacer("listen 7490", "listen "+address, "relay:7480", firstNode, "relay2:7480", secondNode,
		"/tmp/", dir+"/", "/dev/stdout", logPath, "stderr", logPath)
	harness.WriteFile(t, config, local.Replace(harness.ReadFile(t, source)))
	startDaemon(t, address, "nginx", "-p", dir, "-c", config, "-e", "stderr", "-g", "daemon off; master_process off;")
	return logPath
}

func TestShippedNginxPassesTheLargestTokens(t *testing.T) {
	t.Parallel()
	relay, address := harness.NewRelay(t, "--jwt-secret", harness.Secret), harness.FreeAddress(t)
	startShippedNginx(t, shippedNginxConfig, address, relay.Addr, relay.Addr)
	for _, size := range []int{9000, 64<<10 - 500} {
		claims := harness.Claims("ann", "a")
		claims["groups"] = strings.Repeat("x", size*3/4) // base64 adds a third
		token := harness.Sign(t, claims)
		stream := harness.OpenSSE(t, "http://"+address+"/v1/sse?stream=a&access_token="+token)
		answer := harness.Do(t, http.MethodPost, "http://"+address+"/v1/events", `{"stream":"a","data":1}`, harness.Bearer(token))
		if answer.Status != http.StatusOK || stream.Next().From != "ann" {
			t.Errorf("a publish with a token of %d bytes got %+v", len(token), answer)
		}
	}
}

func TestShippedNginxWithNoNodeAsksOnlyStreamsToRetry(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddress(t)
	logPath := startShippedNginx(t, shippedNginxConfig, address, harness.FreeAddress(t), harness.FreeAddress(t))
	stream := harness.OpenSSE(t, "http://"+address+"/v1/sse?stream=a&access_token=secret")
	if ids, closed := stream.Rest(); len(ids) > 0 || closed.Code != "" || stream.Retry == 0 {
		t.Errorf("the stream held %v, %+v and a retry of %s; want only a retry", ids, closed, stream.Retry)
	}
	if status, _ := harness.Get(t, "http://"+address+"/v1/events?stream=a"); status != http.StatusBadGateway {
		t.Errorf("a page of history got %d, want 502", status)
	}
	harness.Eventually(t, "nginx to log both", func() bool { return strings.Count(harness.ReadFile(t, logPath), "502, 502") == 2 })
	if log := harness.ReadFile(t, logPath); strings.Contains(log, "secret") {
		t.Errorf("nginx logged a token:\n%s", log)
	}
}

func TestSSEPassesNginxPromptlyAndOutlastsItsTimeout(t *testing.T) {
	t.Parallel()
	address := startPlainNginx(t, harness.NewRelay(t))
	stream := harness.OpenSSE(t, "http://"+address+"/v1/sse?stream=a")
	// nginx ends a response that is silent for 60 s.
	for i, silence := range []time.Duration{0, 62 * time.Second} {
		time.Sleep(silence)
		began := time.Now()
		answer := harness.Do(t, http.MethodPost, "http://"+address+"/v1/events", `{"stream":"a","data":1}`, "Content-Type: application/json")
		if answer.Status != http.StatusOK {
			t.Fatalf("a publish got %+v", answer)
		}
		// The bound only tells an event that passed from one that a keep-alive pushed out.
		if event, took := stream.Next(), time.Since(began); event.ID != int64(i+1) || took > 10*time.Second {
			t.Fatalf("got event %d after %s, want %d at once", event.ID, took, i+1)
		}
	}
}
