package integration

import (
	"net/http"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestARuleExpiresOnlyTheReadersWhoLostSomething(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2)
	conn := harness.Connect(t, databaseURL)
	live := followAll(nodes[1])
	at := publishEach(nodes[0], "chat.a", "notif.bob", "chat.a", "notif.ann", "chat.b")
	readThrough(t, live, 5)
	harness.ExecSQL(t, conn, "SELECT gapless.set_retention('chat.*'), gapless.set_retention('notif.*', max_age => '1 second')")
	harness.AwaitSQL(t, conn, "count(*) = 3 FROM gapless.events")
	end := markEnd(t, nodes)

	wantTranscript(t, "a live reader", transcribeSocket(t, live, end), "")
	for _, test := range []struct {
		read logRead
		want string
	}{
		{logRead{pattern: "chat.*", after: &protocol.Cursor{}}, "1 3 5"},
		{logRead{pattern: "chat.*", after: at[1]}, "3 5"},
		{logRead{pattern: "chat.*", after: at[2]}, "3 5"},
		{logRead{pattern: "notif.ann", after: at[3]}, "cursor_expired"},
		{logRead{pattern: "notif.ann", after: at[4]}, ""},
		{logRead{pattern: "notif.bob", after: at[2]}, ""},
		{logRead{pattern: "notif.quiet", after: at[1]}, ""},
		{logRead{pattern: "*", after: at[1]}, "cursor_expired"},
		{logRead{pattern: "*", after: at[1], skip: true}, "SKIPPED 3 5"},
		{logRead{pattern: "*", after: at[4], skip: true}, "5"},
		{logRead{pattern: "*"}, "SKIPPED 1 3 5"},
		{logRead{pattern: "chat.*", after: &protocol.Cursor{ID: 2, TS: 1}}, "cursor_invalid"},
	} {
		wantRead(t, nodes, end, test.read, test.want)
	}
	wantHistory(t, nodes[1], "1\n1\n1\n0\n", "*")

	// The refusal comes in place of SUBSCRIBED, as it does below the floor, and names the rule.
	wantRefusal(t, resumeAt(nodes[1], *at[1]).Next(), protocol.TypeClosed, protocol.CodeCursorExpired, "notif.*")
	wantAnswer(t, harness.Do(t, http.MethodGet, nodes[1].URL()+"/v1/sse?stream=*&after=0", ""), protocol.CodeCursorExpired, "notif.*")

	// A client that lists no feature is told of a skip only if it asked for one.
	for want, request := range map[string]protocol.Frame{
		"1 3 5": {From: protocol.FromEarliest}, "3 5": {Last: new(int64(3))}, "SKIPPED 3 5": {After: at[1], SkipRemoved: true},
	} {
		client := nodes[1].Client()
		request.Sub, request.Streams = 1, []string{"*"}
		client.Subscribe(request)
		wantTranscript(t, "without the feature", transcribeSocket(t, client, end), want)
	}
	for query, want := range map[string]string{
		"from=earliest": "3 5", "last=50": "3 5", "last=50&features=removal": "SKIPPED 3 5",
		"from=now": "cursor_expired", "last=0": "cursor_expired", "after=0&from=earliest": "cursor_expired",
	} {
		resumed := nodes[1].SSE("stream=*&"+query, "Last-Event-ID: "+at[1].String())
		wantTranscript(t, "an EventSource that resumes with "+query, transcribeSSE(t, resumed, end), want)
	}
}

func TestANodeThatRetentionOvertookTellsOnlyThoseWhoLostSomething(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	conn := harness.Connect(t, databaseURL)
	harness.ExecSQL(t, conn, "SELECT gapless.set_retention('room.*', max_events => 1)")
	link, throughLink := harness.ProxyDatabase(t, databaseURL)
	nodes := []*harness.Relay{harness.StartRelay(t, databaseURL), harness.StartRelay(t, throughLink)}
	follow := func(pattern string, skip bool) *harness.Client {
		client := nodes[1].Client(protocol.FeatureSync)
		client.Subscribe(protocol.Frame{Sub: 1, Streams: []string{pattern, endStream}, SkipRemoved: skip})
		client.Expect(protocol.TypeSynced)
		return client
	}
	loser, skipper, bystander := follow("room.busy", false), follow("room.busy", true), follow("room.quiet", false)

	link.OnLink((*harness.Link).Cut)
	link.Cut()
	nodes[1].WaitForMetric(databaseGauge, 0)
	publishEach(nodes[0], "other", "room.busy", "room.quiet", "room.busy")
	harness.AwaitSQL(t, conn, "count(*) = 3 FROM gapless.events")
	link.OnLink(nil)
	nodes[1].WaitForMetric(databaseGauge, 1)
	end := markEnd(t, nodes)
	wantTranscript(t, "the busy room's reader", transcribeSocket(t, loser, end), "cursor_expired")
	wantTranscript(t, "its reader with skip_removed", transcribeSocket(t, skipper, end), "SKIPPED 4")
	wantTranscript(t, "the quiet room's reader", transcribeSocket(t, bystander, end), "3")
}
