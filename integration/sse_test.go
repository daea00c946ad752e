package integration

import (
	"bufio"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestSSEStartsWhereAskedAndDataForgesNoField(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	publisher := relay.Client()
	publisher.PublishMany("a", "1", 4)
	head := publisher.Publish("b", "1").Cursor()
	live := relay.SSE("stream=a")
	if live.LastID != head.String() || live.Header.Get("X-Accel-Buffering") != "no" {
		t.Errorf("the stream opened with the id %q and %v, want %s and no buffering", live.LastID, live.Header, head)
	}

	const pretty = "{\r\n  \"a\":\r\"\\n\\nid: 99\\nevent: closed\\r\u2028\",\n\n\n\"id: 7\": 1\n}"
	const compact = `{"a":"\n\nid: 99\nevent: closed\r` + "\u2028" + `","id: 7":1}`
	wantAnswer(t, relay.Post(eventBody("a", pretty)), "", "")
	publisher.Publish("a", pretty)
	harness.ExecSQL(t, harness.Connect(t, relay.DatabaseURL), "SELECT gapless.publish('a', $1::text)", pretty)
	for _, id := range idRange(6, 8) {
		if event := live.Next(); event.ID != id || string(event.Data) != compact || live.LastID != event.Cursor().String() {
			t.Fatalf("got event %d with %s and the last id %s, want %d with %s", event.ID, event.Data, live.LastID, id, compact)
		}
	}
	cursor := live.LastID
	wantAnswer(t, relay.Post(eventBody("a", pretty+`,"ephemeral":true`)), "", "")
	if event := live.Next(); !event.Ephemeral() || string(event.Data) != compact || live.LastID != cursor {
		t.Errorf("got event %d with %s and the last id %s, want an ephemeral one that leaves it at %s", event.ID, event.Data, live.LastID, cursor)
	}

	for query, want := range map[string][]int64{
		"stream=a&stream=b&from=earliest": idRange(1, 8),
		"stream=a&last=4&from=earliest":   {4, 6, 7, 8},
		"stream=*&after=6&last=4":         {7, 8},
	} {
		wantIDs(t, query, relay.SSE(query).Through(8), want)
	}
	wantIDs(t, "Last-Event-ID", relay.SSE("stream=*&after=1", "Last-Event-ID: "+head.String()).Through(8), idRange(6, 8))
	wantIDs(t, "lastEventId", relay.SSE("stream=*&after=1&lastEventId="+head.String()).Through(8), idRange(6, 8))
	wantIDs(t, "both", relay.SSE("stream=*&lastEventId=1", "Last-Event-ID: "+head.String()).Through(8), idRange(6, 8))
}

func TestSSEPositionsHaveANameAndEmptyData(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--synced-interval", "10ms")
	publisher := relay.Client()
	head := publisher.Publish("busy", "1").Cursor()
	request, _ := http.NewRequestWithContext(harness.Context(t), http.MethodGet, relay.URL()+"/v1/sse?stream=quiet", nil)
	response, err := harness.NarrowClient().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body := bufio.NewReader(response.Body)
	if retry, err := body.ReadString('\n'); !strings.HasPrefix(retry, "retry: ") {
		t.Fatalf("the stream starts with %q, %v; want a retry", retry, err)
	}
	for _, when := range []string{"on opening", "after another stream's event"} {
		// With no space after "data:", a reader that looks for "data: " finds nothing.
		want := "id: " + head.String() + "\nevent: position\ndata:\n\n"
		got := make([]byte, len(want))
		if _, err := io.ReadFull(body, got); string(got) != want {
			t.Fatalf("%s got %q, %v; want %q", when, got, err, want)
		}
		head = publisher.Publish("busy", "1").Cursor()
	}
}

func TestSSEEndsCompleteAfterAStallAndOnAnotherNode(t *testing.T) {
	t.Parallel()
	// SSE is repaired even where a WebSocket would be closed.
	_, nodes := startNodes(t, 2, "--send-buffer", "64KiB", "--overflow", "close", "--drain", "1h")
	first, second := nodes[0], nodes[1]
	moving, quiet, stalled := first.SSE("stream=a"), first.SSE("stream=quiet"), first.SSE("stream=a")
	publisher := second.Client()
	publisher.PublishMany("a", "1", 3)
	before := moving.Through(2)
	moving.Cut()

	dropped := publishUntilDrop(t, first, "a")
	wantIDs(t, "after a stall", stalled.Through(dropped), idRange(1, dropped))
	wantIDs(t, "on another node", slices.Concat(before, second.SSE("stream=a", "Last-Event-ID: "+moving.LastID).Through(dropped)), idRange(1, dropped))

	// Neither an idle stream nor a stalled one holds up a node that stops.
	publishUntilDrop(t, first, "a")
	wantExit(t, first.Stop(), 0)
	if ids, closed := quiet.Rest(); len(ids) > 0 || closed != (protocol.Error{}) || quiet.Retry > time.Minute {
		t.Errorf("an idle stream ended with %v, %+v and a retry of %s; want only a short retry", ids, closed, quiet.Retry)
	}
	head := publisher.PublishMany("quiet", "1", 3)
	wantIDs(t, "a stream that had seen no event", second.SSE("stream=quiet", "Last-Event-ID: "+quiet.LastID).Through(head), idRange(head-2, head))
}
