package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// endStream has the events that tell a reader that it has had all that came before.
const endStream = "end"

// A logRead is one read, to be made by each way in.
type logRead struct {
	pattern string
	// after is nil for a read of what is kept.
	after        *protocol.Cursor
	since        *int64
	skip, latest bool
}

// A transcript lists what a reader was given: "3" for an event, "ERASED(1,2)" or
// "ERASED(..4)" for a notice, "SKIPPED", or the code of a refusal.
type transcript []string

func (s *transcript) event(e protocol.Event) {
	if e.Stream != endStream {
		*s = append(*s, strconv.FormatInt(e.ID, 10))
	}
}

func (s *transcript) notice(n protocol.Erasure) {
	if n.Through > 0 {
		*s = append(*s, fmt.Sprintf("ERASED(..%d)", n.Through))
	} else {
		*s = append(*s, "ERASED("+strings.ReplaceAll(strings.Trim(fmt.Sprint(n.IDs), "[]"), " ", ",")+")")
	}
}

func (s *transcript) page(events []protocol.Event, notices []protocol.Erasure, skipped bool) {
	if skipped {
		*s = append(*s, "SKIPPED")
	}
	for len(events)+len(notices) > 0 {
		if len(notices) == 0 || len(events) > 0 && events[0].ID < notices[0].ID {
			s.event(events[0])
			events = events[1:]
		} else {
			s.notice(notices[0])
			notices = notices[1:]
		}
	}
}

func (s transcript) String() string { return strings.Join(s, " ") }

// transcribeSocket reads a subscription up to the event with this id, or to its end.
func transcribeSocket(t *testing.T, client *harness.Client, end int64) (s transcript) {
	t.Helper()
	for {
		switch f := client.Next(); f.Type {
		case protocol.TypeEvent:
			if s.event(f.Event()); f.ID == end {
				return s
			}
		case protocol.TypeErased:
			s.notice(f.Erasure())
		case protocol.TypeSkipped:
			s = append(s, "SKIPPED")
		case protocol.TypeClosed:
			return append(s, string(f.Code))
		case protocol.TypeSubscribed, protocol.TypeSynced, protocol.TypeProgress:
		default:
			t.Fatalf("after %v got %s", s, harness.Show(f))
		}
	}
}

// transcribeSSE is transcribeSocket for server-sent events. It also checks how each moves the cursor.
func transcribeSSE(t *testing.T, stream *harness.SSE, end int64) (s transcript) {
	t.Helper()
	for {
		message, err := stream.Read()
		var data struct {
			protocol.Erasure
			Code string
		}
		if err = cmp.Or(err, json.Unmarshal([]byte(message.Data), &data)); err != nil {
			t.Fatalf("after %v: %v", s, err)
		}
		moved := stream.LastID == data.Cursor().String()
		switch {
		case message.Name == "closed":
			return append(s, data.Code)
		case message.Name == "skipped" && !moved:
			s = append(s, "SKIPPED")
		case message.Name == "erased" && moved:
			s.notice(data.Erasure)
		case message.Name == "" && moved:
			if s.event(protocol.Event{ID: data.ID, Stream: data.Stream}); data.ID == end {
				return s
			}
		default:
			t.Fatalf("after %v got %.200q, with the cursor at %s", s, message, stream.LastID)
		}
	}
}

func (r logRead) frame(kind protocol.Type) protocol.Frame {
	return protocol.Frame{Type: kind, Streams: []string{r.pattern, endStream}, After: r.after, SkipRemoved: r.skip, Since: r.since, Latest: r.latest}
}

func (r logRead) query() string {
	query := url.Values{"stream": {r.pattern, endStream}, "skip_removed": {strconv.FormatBool(r.skip)}}
	if r.after != nil {
		query.Set("after", r.after.String())
	}
	if r.since != nil {
		query.Set("since", time.UnixMicro(*r.since).UTC().Format(time.RFC3339Nano))
	}
	if r.latest {
		query.Set("latest", "true")
	}
	return query.Encode()
}

// byEveryWay makes the read on one node. Pages must hold all of it.
func (r logRead) byEveryWay(t *testing.T, node *harness.Relay, end int64) map[string]transcript {
	t.Helper()
	client := node.Client(protocol.FeatureRemoval)
	defer client.Cut()
	var history, page transcript
	if answer := client.Request(r.frame(protocol.TypeHistory)); answer.Type == protocol.TypePage {
		history.page(answer.Page.Events, answer.Page.Erased, answer.Page.Skipped)
	} else {
		history = transcript{string(answer.Code)}
	}
	if answer := node.Page(r.query()); answer.Status == http.StatusOK {
		body := decodeAnswer[struct {
			Events  []protocol.Event
			Erased  []protocol.Erasure
			Skipped bool
		}](t, answer)
		page.page(body.Events, body.Erased, body.Skipped)
	} else {
		page = transcript{string(answer.Refusal().Code)}
	}
	subscribe := r.frame(protocol.TypeSubscribe)
	subscribe.Sub, subscribe.From = 1, protocol.FromEarliest
	client.Send(subscribe)
	stream := node.SSE(r.query() + "&from=earliest&features=later,removal")
	defer stream.Cut()
	return map[string]transcript{"HISTORY": history, "GET": page, "SUBSCRIBE": transcribeSocket(t, client, end), "SSE": transcribeSSE(t, stream, end)}
}

// wantRead checks what a read gives by every way in, on every node.
func wantRead(t *testing.T, nodes []*harness.Relay, end int64, r logRead, want string) {
	t.Helper()
	for i, node := range nodes {
		for way, got := range r.byEveryWay(t, node, end) {
			wantTranscript(t, fmt.Sprintf("%s on node %d, for %s", way, i, r.query()), got, want)
		}
	}
}

func wantTranscript(t *testing.T, who string, got transcript, want string) {
	t.Helper()
	if got.String() != want {
		t.Errorf("%s: got %q, want %q", who, got, want)
	}
}

// markEnd publishes to endStream behind all that waits in the outbox, and returns the event's
// id once every node has it. Each has then also heard of all earlier removals.
func markEnd(t *testing.T, nodes []*harness.Relay) (id int64) {
	t.Helper()
	var watchers []*harness.Client
	for _, node := range nodes {
		watcher := node.Client()
		defer watcher.Cut()
		watcher.Follow(1, endStream)
		watchers = append(watchers, watcher)
	}
	harness.Query[string](t, nodes[0].DatabaseURL, "SELECT gapless.publish($1, '0')::text", endStream)
	for _, watcher := range watchers {
		frame := watcher.Next()
		for frame.Type != protocol.TypeEvent {
			frame = watcher.Next()
		}
		id = frame.ID
	}
	return id
}

// publishEach stores one event on each of the streams in turn, and returns their positions by id.
func publishEach(node *harness.Relay, streams ...string) map[int64]*protocol.Cursor {
	client, positions := node.Client(), map[int64]*protocol.Cursor{}
	defer client.Cut()
	for _, stream := range streams {
		ok := client.Publish(stream, "1")
		positions[ok.ID] = new(ok.Cursor())
	}
	return positions
}

func deleteEvents(t *testing.T, node *harness.Relay, query string, headers ...string) harness.Answer {
	t.Helper()
	return harness.Do(t, http.MethodDelete, node.URL()+"/v1/events?"+query, "", headers...)
}
