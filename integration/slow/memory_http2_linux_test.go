//go:build slow

package slow

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// Over HTTP/2 the server takes in a body even while its handler waits for memory.
func TestMemoryHoldsUnderUploadsOverHTTP2(t *testing.T) {
	const uploads = 200
	flags, trust := harness.CertificateFlags(t)
	databaseURL := harness.NewDatabase(t)
	relay := startRelayWithin(t, 128, databaseURL, flags...)
	body := `{"stream":"a","data":"` + strings.Repeat("x", 1_000_000) + `"}`
	// Each has a connection of its own, as browsers would.
	post := func() int {
		transport := &http.Transport{TLSClientConfig: trust.Clone(), ForceAttemptHTTP2: true}
		defer transport.CloseIdleConnections()
		request, _ := http.NewRequestWithContext(harness.Context(t), http.MethodPost, "https://"+relay.Addr+"/v1/events", strings.NewReader(body))
		request.Header.Set("Content-Type", "application/json")
		response, err := transport.RoundTrip(request)
		if err != nil {
			t.Error(err)
			return 0
		}
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		if response.ProtoMajor != 2 {
			t.Errorf("the answer came over %s", response.Proto)
		}
		return response.StatusCode
	}

	// Under the lock no publish is stored, so none gives its memory back.
	db := harness.Connect(t, databaseURL)
	harness.ExecSQL(t, db, "BEGIN; LOCK TABLE gapless.log IN SHARE MODE")
	var posts sync.WaitGroup
	for range uploads {
		posts.Go(func() {
			if status := post(); status != http.StatusServiceUnavailable {
				t.Errorf("an upload under the lock got %d", status)
			}
		})
	}
	posts.Wait()
	harness.ExecSQL(t, db, "COMMIT")
	harness.Eventually(t, "an upload to be stored", func() bool { return post() == http.StatusOK })
	relay.WaitForMetric(`gapless_memory_bytes{use="requests"}`, 0)
}
