package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// The loads that fill a larger budget, and measure the process, are in slow/.

func memoryOf(use string) string { return fmt.Sprintf("gapless_memory_bytes{use=%q}", use) }

func TestMemoryFlagSetsTheBudgetAndGosLimit(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--memory=512MiB")
	wantMetric(t, relay, "gapless_memory_limit_bytes", 512<<20)
	budget, runtime := relay.Metric("gapless_memory_budget_bytes"), relay.Metric("go_gc_gomemlimit_bytes")
	if budget <= 0 || runtime <= budget || runtime >= 512<<20 {
		t.Errorf("the budget is %d bytes and Go's limit %d; want each below the next, and both below --memory", budget, runtime)
	}

	result := harness.Run(t, "serve", "--no-auth", "--database-url", relay.DatabaseURL, "--listen", "127.0.0.1:0", "--memory=127MiB")
	if result.Code == 0 || !strings.Contains(result.Stderr, "give 128MiB or more") {
		t.Errorf("too small a value gave the code %d and %q", result.Code, result.Stderr)
	}
}

func TestUnreadPagesAreCountedAndStopOnlyTheirOwnClient(t *testing.T) {
	t.Parallel()
	const pages, pageBytes = 40, 200_000
	relay := harness.NewRelay(t, "--memory=128MiB")
	healthy, stalled := relay.Client(), relay.Client()
	healthy.Publish("a", jsonOfSize(pageBytes))
	for ref := range int64(pages) {
		stalled.Send(protocol.Frame{Type: protocol.TypeHistory, Ref: 1 + ref, Streams: []string{"a"}})
	}
	harness.Eventually(t, "unread pages to be counted", func() bool { return relay.Metric(memoryOf("answers")) >= 2*pageBytes })
	for range 10 {
		if page := healthy.Request(protocol.Frame{Type: protocol.TypeHistory, Streams: []string{"a"}}); page.Type != protocol.TypePage {
			t.Fatalf("a client that reads got %s", harness.Show(page))
		}
	}
	if held := relay.Metric(memoryOf("answers")); held > 4*pageBytes {
		t.Errorf("unread pages hold %d bytes of a small budget", held)
	}
	for range pages {
		stalled.Expect(protocol.TypePage)
	}
	relay.WaitForMetric(memoryOf("answers"), 0)
}

func TestStalledUploadsAreClosedToMakeRoomForAPublisher(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--memory=128MiB", "--body-timeout=1h")
	const uploadBytes = 1 << 20
	body, uploads := strings.Repeat(" ", uploadBytes-1), []rawRequest(nil)
	upload := func() {
		held := relay.Metric(memoryOf("requests"))
		uploads = append(uploads, startRequest(t, relay, "POST /v1/events", "Content-Type: application/json", fmt.Sprint("Content-Length: ", uploadBytes)).send("\r\n"+body))
		harness.Eventually(t, "an upload to be counted", func() bool { return relay.Metric(memoryOf("requests")) >= held+uploadBytes })
	}
	// That leaves room for one more like them, but not for a body of three times the size.
	for range 21 {
		upload()
	}

	event := eventBody("a", jsonOfSize(uploadBytes))
	if answer := relay.Post("[" + event + "," + event + "," + event + "]"); answer.Status != http.StatusOK {
		t.Fatalf("the publisher got %+v", answer)
	}
	closed := 0
	for _, upload := range uploads {
		// Those that are left end their body, which is not JSON.
		if answer := upload.send(" ").answer(); answer.Status == http.StatusServiceUnavailable && strings.Contains(answer.Body, "short of memory") {
			closed++
		} else if answer.Status != http.StatusBadRequest {
			t.Errorf("an upload got %+v", answer)
		}
	}
	if closed == 0 || closed == len(uploads) {
		t.Errorf("%d of %d uploads were closed, want only enough to make room", closed, len(uploads))
	}
	relay.WaitForMetric(memoryOf("requests"), 0)
}

func TestANodeFullOfConnectionsRefusesMoreUntilOneLeaves(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--memory=128MiB")
	// Long URLs fill the room with few streams.
	padding := "&padding=" + strings.Repeat("x", 60_000)
	var streams []*harness.SSE
	for relay.Metric(refusalsOf("memory")) == 0 {
		if len(streams) > 1000 {
			t.Fatal("1,000 streams with long URLs fit 128MiB")
		}
		streams = append(streams, relay.SSE("stream=a"+padding))
	}
	refused := streams[len(streams)-1]
	if ids, closed := refused.Rest(); len(ids) > 0 || closed.Code != "" || refused.Retry == 0 {
		t.Errorf("a refused stream got %v, %+v and a retry of %s; want only the retry", ids, closed, refused.Retry)
	}
	id := decodeAnswer[protocol.Event](t, relay.Post(eventBody("a", "1"))).ID
	wantIDs(t, "an admitted stream", streams[0].Through(id), []int64{id})

	for _, stream := range streams {
		stream.Cut()
	}
	relay.WaitForMetric(memoryOf("connections"), 0)
	wantIDs(t, "a later stream", relay.SSE("stream=a&after=0"+padding).Through(id), []int64{id})
}
