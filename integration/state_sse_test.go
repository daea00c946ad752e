package integration

import (
	"net/http"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// wantEnded reads a stream to its end, which must be stream_ended after these events.
func wantEnded(t *testing.T, who string, stream *harness.SSE, want ...int64) {
	t.Helper()
	ids, closed := stream.Rest()
	if wantIDs(t, who, ids, want); closed.Code != protocol.CodeStreamEnded || stream.Retry > time.Minute {
		t.Fatalf("%s was closed with %+v, to come back after %v", who, closed, stream.Retry)
	}
}

func TestSSEOnOneStreamEndsAfterItsFinalEventAndIsThenStopped(t *testing.T) {
	t.Parallel()
	_, nodes := startNodes(t, 2)
	publisher, node := nodes[0].Client(), nodes[1]
	first := publisher.Publish("run.1", "1").Cursor()
	live, pair, prefix := node.SSE("stream=run.1"), node.SSE("stream=run.1&stream=run.2"), node.SSE("stream=run.*")
	final := publisher.Request(finalFrame("run.1", jsonOfSize(100<<10))).Cursor() // large ones are written apart
	wantEnded(t, "a live reader", live, 2)
	node.WaitForMetric(`gapless_closes_total{reason="ended",transport="sse"}`, 1)
	past := publisher.Publish("run.2", "1").Cursor()
	wantIDs(t, "a reader of two streams", pair.Through(3), idRange(2, 3))
	wantIDs(t, "a reader of a prefix", prefix.Through(3), idRange(2, 3))

	nodes[0].Restart() // so it never saw the final event pass
	for _, node := range nodes {
		wantEnded(t, "a reader of all", node.SSE("stream=run.1&stream=run.1&from=earliest"), 1, 2)
		wantEnded(t, "a reader of the latest", node.SSE("stream=run.1&latest=true"), 2)
		wantEnded(t, "a reader from now", node.SSE("stream=run.1"))
		wantEnded(t, "one that resumes before it", node.SSE("stream=run.1", "Last-Event-ID: "+first.String()), 2)
		wantEnded(t, "one that resumes at it", node.SSE("stream=run.1", "Last-Event-ID: "+final.String()))
		wantEnded(t, "one that resumes past it", node.SSE("stream=run.1", "Last-Event-ID: "+past.String()))
		wantEnded(t, "a new page with the last id", node.SSE("stream=run.1&after="+live.LastID))

		url := node.URL() + "/v1/sse?stream=run.1&from=earliest"
		for _, again := range []harness.Answer{
			harness.Do(t, http.MethodGet, url, "", "Accept: text/event-stream", "Last-Event-ID: "+live.LastID),
			harness.Do(t, http.MethodGet, url+"&lastEventId="+live.LastID, "", "Accept: text/event-stream"),
		} {
			if again.Status != http.StatusNoContent {
				t.Errorf("a reader that was told, and came back, got %+v", again)
			}
		}
		wantIDs(t, "the same id on another stream", node.SSE("stream=run.2", "Last-Event-ID: "+live.LastID).Through(3), []int64{3})
	}
}

func TestSSEGivesTheNoticesAfterAFinalEventAndOutlivesAnErasedOne(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	publisher := relay.Client()
	publisher.Publish("run", "1")
	publisher.Request(finalFrame("run", "2"))
	decodeAnswer[struct{}](t, deleteEvents(t, relay, "stream=run&id=1"))
	const query = "stream=run&features=removal&after="
	wantTranscript(t, "a reader from before the end", transcribeSSE(t, relay.SSE(query+"1"), 0), "2 ERASED(1) stream_ended")
	told := relay.SSE(query + "2")
	wantTranscript(t, "a reader at the end", transcribeSSE(t, told, 0), "ERASED(1) stream_ended")

	decodeAnswer[struct{}](t, deleteEvents(t, relay, "stream=run&id=2"))
	reopened := relay.SSE(query, "Last-Event-ID: "+told.LastID)
	next := publisher.Publish("run", "3")
	wantTranscript(t, "a reader of the reopened stream", transcribeSSE(t, reopened, next.ID), "ERASED(2) 5")
}
