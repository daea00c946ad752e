package torture

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// memberReplayBytes makes a replay take several steps, between which grants change.
	memberReplayBytes = 8 << 10
	longestVisit      = 8 * time.Second
)

// A memberReader is a member at work. Each of its ways to read makes one watch.
type memberReader struct {
	*round
	*member
	dice    *rand.Rand
	cursor  protocol.Cursor
	nextNap time.Time
}

func (m *memberReader) newToken() string {
	claims := harness.Claims(m.Subject, m.Claimed...)
	if m.Claimed == nil {
		delete(claims, "gapless")
	}
	return harness.Sign(m.t, claims)
}

// begin records a watch, whose context ends after a while if the load still lasts, so that the member resumes elsewhere.
func (m *memberReader) begin(ctx context.Context, w watch) (*watch, context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	cut := time.AfterFunc(between(m.dice, time.Second, longestVisit), func() {
		if m.load.Err() == nil {
			cancel()
		}
	})
	w.After, w.Asked = new(m.cursor), m.now()
	return m.watch(&m.subscriber, w), ctx, func() { cut.Stop(); cancel() }
}

// take moves the cursor as a client must, and makes a slow one nap while the load lasts.
func (m *memberReader) take(n note) {
	if n.durable() || n.Kind == gotPosition {
		m.cursor = protocol.Cursor{ID: n.ID, TS: n.TS}
	} else if n.Code == protocol.CodeCursorExpired {
		m.cursor = m.head()
	}
	if m.Slow && time.Now().After(m.nextNap) {
		sleep(m.load, between(m.dice, 500*time.Millisecond, 3*time.Second))
		m.nextNap = time.Now().Add(between(m.dice, 200*time.Millisecond, 2*time.Second))
	}
}

func (m *memberReader) record(w *watch, n note) {
	m.note(w, n)
	m.take(n)
}

func (m *memberReader) readSocket(ctx context.Context, node int) {
	var features []string
	if m.Syncs {
		features = append(features, protocol.FeatureSync)
	}
	if m.Told {
		features = append(features, protocol.FeatureAccess)
	}
	s, err := m.dial(ctx, m.front(node), m.newToken(), features...)
	if err != nil {
		return
	}
	defer s.close()
	w, ctx, end := m.begin(ctx, watch{Node: &node})
	defer end()
	err = s.send(ctx, protocol.Frame{
		Type: protocol.TypeSubscribe, Sub: 1, Streams: m.Patterns, After: w.After, Allowed: m.Allowed, MaxBytes: memberReplayBytes,
	})
	for n := (note{}); err == nil && n.Kind != gotClosed; {
		var f protocol.Frame
		f, err = s.read(ctx)
		n = m.noteFrame(w, f, 0)
		if m.take(n); n.pauses() {
			err = s.send(ctx, protocol.Frame{Type: protocol.TypeSync, Sub: 1, After: &m.cursor, MaxBytes: memberReplayBytes})
		}
	}
}

func (m *memberReader) query() url.Values {
	return url.Values{"stream": m.Patterns, "after": {m.cursor.String()}, "allowed": {strconv.FormatBool(m.Allowed)}}
}

func (m *memberReader) readSSE(ctx context.Context, node int) {
	w, ctx, end := m.begin(ctx, watch{Node: &node})
	defer end()
	query := m.query()
	if m.Told {
		query.Set("features", protocol.FeatureAccess)
	}
	m.run.readSSE(ctx, m.front(node), m.newToken(), query, "", func(n note) { m.record(w, n) })
}

func (m *memberReader) readPage(ctx context.Context, node int) {
	w, ctx, end := m.begin(ctx, watch{Node: &node, Page: true})
	defer end()
	response, err := m.request(ctx, http.MethodGet, "http://"+m.front(node)+"/v1/events?"+m.query().Encode(), m.newToken(), nil)
	if err != nil {
		return
	}
	defer response.Body.Close()
	var answer struct {
		Events []protocol.Event
		Next   string
		Code   protocol.Code
	}
	if json.NewDecoder(response.Body).Decode(&answer) != nil {
		return // a broken link cut it short
	}
	next, err := protocol.ParseCursor(answer.Next)
	if err != nil {
		m.record(w, note{Kind: gotClosed, Code: answer.Code})
		return
	}
	// It naps only after the whole page, so that each note has the time at which that came.
	for _, e := range answer.Events {
		m.note(w, note{Kind: gotEvent, event: digest(e)})
	}
	m.record(w, positionNote(next))
}
