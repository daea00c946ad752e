package integration

import (
	"net/http"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestLatestGivesEachStreamsNewestByEveryWay(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	conn := harness.Connect(t, databaseURL)
	at := publishEach(nodes[0], "s.a", "s.b", "s.a", "other", "s.c", "s.c", "s.a")
	harness.ExecSQL(t, conn, "SELECT gapless.erase(id => 6)")
	end := markEnd(t, nodes)
	nodes[0].Restart() // so one node replays from its ring, and the other from the log
	wantRead(t, nodes, end, logRead{pattern: "s.*", latest: true}, "2 5 7 ERASED(6)")
	wantRead(t, nodes, end, logRead{pattern: "s.*", latest: true, after: at[2]}, "5 7 ERASED(6)")
	wantRead(t, nodes, end, logRead{pattern: "s.*", latest: true, since: &at[5].TS}, "5 7 ERASED(6)")
	wantRead(t, nodes, end, logRead{pattern: "s.a", latest: true}, "7")

	// With no start it gives what is kept, and with "now" no replay. Live events all come.
	kept, now := nodes[1].Client(), nodes[1].Client()
	kept.Subscribe(protocol.Frame{Sub: 1, Streams: []string{"s.*"}, Latest: true})
	now.Subscribe(protocol.Frame{Sub: 1, Streams: []string{"s.*"}, Latest: true, From: protocol.FromNow})
	replayed, _ := kept.EventsUntil(protocol.TypeSynced)
	wantIDs(t, "with no start", eventIDs(replayed), []int64{2, 5, 7})
	now.Expect(protocol.TypeSynced)
	keptSSE, nowSSE := nodes[1].SSE("stream=s.*&latest=true"), nodes[1].SSE("stream=s.*&latest=true&from=now")
	wantIDs(t, "SSE with no start", keptSSE.Through(7), []int64{2, 5, 7})
	last := nodes[0].Client().PublishMany("s.a", "1", 3)
	wantIDs(t, "live", readThrough(t, kept, last), idRange(end+1, last))
	wantIDs(t, "from now", readThrough(t, now, last), idRange(end+1, last))
	if first := nowSSE.Next(); first.ID <= end {
		t.Errorf("SSE from now began with %d", first.ID)
	}
}

func TestLatestOutlivesTheRemovalOfReplacedEvents(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 1)
	conn := harness.Connect(t, databaseURL)
	at := publishEach(nodes[0], "other", "s.a", "s.a", "s.b", "gone.a", "gone.a")
	harness.ExecSQL(t, conn, "SELECT gapless.set_retention('s.*', max_age => '1 s', keep_last => true), gapless.set_retention('gone.*', max_age => '1 s')")
	harness.AwaitSQL(t, conn, "count(*) = 3 FROM gapless.events")
	end := markEnd(t, nodes)
	wantRead(t, nodes, end, logRead{pattern: "s.*", after: at[1]}, "cursor_expired")
	wantRead(t, nodes, end, logRead{pattern: "s.*", after: at[1], latest: true}, "3 4")
	wantRead(t, nodes, end, logRead{pattern: "gone.*", after: at[1], latest: true}, "cursor_expired")
	wantRead(t, nodes, end, logRead{pattern: "gone.*", latest: true}, "SKIPPED")
	wantRead(t, nodes, end, logRead{pattern: "s.*", since: &at[2].TS}, "cursor_expired")
	wantRead(t, nodes, end, logRead{pattern: "s.*", since: &at[2].TS, skip: true}, "SKIPPED 3 4")

	// An EventSource that resumes has the URL with which it began.
	const query = "stream=gone.*&stream=end&features=removal&latest=true"
	resume := "Last-Event-ID: " + at[1].String()
	wantTranscript(t, "a resumed EventSource", transcribeSSE(t, nodes[0].SSE(query, resume), end), "SKIPPED")
	for _, start := range []string{"&from=now", "&since=2000-01-01T00:00:00Z"} {
		wantTranscript(t, "one with "+start, transcribeSSE(t, nodes[0].SSE(query+start, resume), end), "cursor_expired")
	}
}

func TestSinceStartsWithTheFirstEventAtOrAfterATime(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 1)
	at, node := publishEach(nodes[0], "a", "a", "b", "a", "a"), nodes[0]
	end := markEnd(t, nodes)
	wantRead(t, nodes, end, logRead{pattern: "a", since: new(int64)}, "1 2 4 5")
	wantRead(t, nodes, end, logRead{pattern: "a", since: &at[2].TS}, "2 4 5")
	wantRead(t, nodes, end, logRead{pattern: "a", since: new(at[2].TS + 1)}, "4 5")
	wantRead(t, nodes, end, logRead{pattern: "a", since: &at[2].TS, after: at[4]}, "5")

	// The "+" of this zone is not percent-encoded.
	second := "&since=" + time.UnixMicro(at[2].TS).In(time.FixedZone("", 3600)).Format(time.RFC3339Nano)
	wantIDs(t, "beside last", node.SSE("stream=a&last=1"+second).Through(5), []int64{2, 4, 5})
	if page := decodeAnswer[httpPage](t, node.Page("stream=a&reverse=true&before=5"+second)); len(page.Events) != 2 || page.Events[1].ID != 2 {
		t.Errorf("in reverse got %+v, want 4 and 2", page.Events)
	}
	if start := node.Client().Subscribe(protocol.Frame{Sub: 1, Streams: []string{"a"}, Since: new(int64(1) << 62)}); start.ID != end {
		t.Errorf("a time in the future starts at %d, want the head, %d", start.ID, end)
	}

	harness.MustRun(t, "trim", "--through", "2", "--database-url", databaseURL)
	end = markEnd(t, nodes)
	wantRead(t, nodes, end, logRead{pattern: "a", since: &at[2].TS}, "cursor_expired")
	wantRead(t, nodes, end, logRead{pattern: "a", since: new(at[2].TS + 1)}, "4 5")
}

func TestLatestGoesWithNoReadFromTheNewestEnd(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	client, streams := relay.Client(), []string{"a"}
	for word, request := range map[string]protocol.Frame{"reverse": {Reverse: true}, "before": {Before: new(int64(9))}} {
		request.Type, request.Streams, request.Latest = protocol.TypeHistory, streams, true
		wantRefusal(t, client.Request(request), protocol.TypeError, protocol.CodeBadRequest, word)
	}
	client.Send(protocol.Frame{Type: protocol.TypeSubscribe, Sub: 1, Streams: streams, Latest: true, Last: new(int64)})
	wantRefusal(t, client.Next(), protocol.TypeClosed, protocol.CodeBadRequest, `"last"`)
	for path, word := range map[string]string{
		"events?latest=true&reverse=true": "reverse", "events?latest=true&before=9": "before", "sse?latest=true&last=1": `"last"`,
		"events?latest=yes": "true or false", "sse?since=2026-12-25": "a zone", "events?since=1798178400": "a zone",
	} {
		wantAnswer(t, harness.Do(t, http.MethodGet, relay.URL()+"/v1/"+path+"&stream=a", ""), protocol.CodeBadRequest, word)
	}
}
