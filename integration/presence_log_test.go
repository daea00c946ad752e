package integration

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestAReaderOfEverythingSeesNoPresence(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 1)
	db, client := harness.Connect(t, databaseURL), nodes[0].Client()
	live, both := followAll(nodes[0]), nodes[0].Client()
	both.Follow(1, "*", "$presence.room", "!")
	start := client.Publish("room", "1").Cursor()
	wantOK(t, client, joinFrame("room", "ann", "1", ""), joinFrame("hall", "ann", "1", ""), joinFrame("room", "ann", "1", "2"))
	end := markEnd(t, nodes)
	wantOK(t, client, leaveFrame("room", "ann", "1"))
	wantTranscript(t, "a live reader", transcribeSocket(t, live, end), "1")
	wantTranscript(t, "one that also names the presence", transcribeSocket(t, both, end), "1 2 4")

	// The new node's ring is empty, until the first of these reads fills it.
	nodes = append(nodes, harness.StartRelay(t, databaseURL))
	wantRead(t, nodes, end, logRead{pattern: "*", after: &start}, "")
	wantRead(t, nodes, end, logRead{pattern: "$presence.hall", after: &start}, "3")
	wantRead(t, nodes, end, logRead{pattern: "*"}, "1")
	wantRead(t, nodes, end, logRead{pattern: "*", latest: true}, "1")
	wantRead(t, nodes, end, logRead{pattern: "$presence.hall", latest: true}, "3")
	for _, node := range nodes {
		for patterns, want := range map[string]string{"*": "1", "* $presence.hall": "3"} {
			reader := node.Client()
			reader.Subscribe(protocol.Frame{Sub: 1, Streams: strings.Fields(patterns), Last: new(int64(2))})
			wantTranscript(t, "the last two of "+patterns, transcribeSocket(t, reader, end), want)
		}
	}

	released := harness.MustRunRelease(t, "sub", "*", "--url", nodes[1].Addr, "--after", "0", "--count", "2").Stdout
	if strings.Contains(released, "presence") || !strings.Contains(released, endStream) {
		t.Errorf("the client of v0.1.0 printed %s", released)
	}

	listed := func(after string, patterns ...string) (names string) {
		for _, info := range client.Request(protocol.Frame{Type: protocol.TypeStreams, Streams: patterns, AfterStream: after}).List.Streams {
			names += info.Stream + " "
		}
		return strings.TrimSpace(names)
	}
	harness.AwaitSQL(t, db, "through = 6 FROM gapless.folded")
	wantWords(t, "the streams of *", listed("", "*"), "end room")
	wantWords(t, "those with presence", listed("$presence.hall", "*", "$presence.*"), "$presence.room end room")

	// This makes a replay go to the log, where the reader of * has lost nothing.
	harness.ExecSQL(t, db, "SELECT gapless.set_retention('$presence.*', max_events => 1)")
	harness.AwaitSQL(t, db, "count(*) = 1 FROM gapless.events WHERE stream = '$presence.room'")
	end = markEnd(t, nodes)
	wantRead(t, nodes, end, logRead{pattern: "*", after: &start}, "")
	wantRead(t, nodes, end, logRead{pattern: "$presence.hall", after: &start}, "3")
	wantRead(t, nodes, end, logRead{pattern: "$presence.*", after: &start}, "cursor_expired")
}

func TestErasingASenderOrAStreamErasesItsPresenceEvents(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 1)
	client, watcher := nodes[0].Client(), nodes[0].Client(protocol.FeatureRemoval)
	wantOK(t, client, joinFrame("a", "ann", "1", ""), joinFrame("b", "ann", "1", ""), joinFrame("a", "bob", "1", ""), joinFrame("b", "bob", "1", ""))
	watcher.Follow(1, "$presence.b")
	erase := func(flags, says, left string) {
		t.Helper()
		wantExit(t, harness.Run(t, append([]string{"erase", "--database-url", databaseURL}, strings.Fields(flags)...)...), 0, says)
		events := harness.Query[string](t, databaseURL, "SELECT substr(stream, 11) || '/' || sender FROM gapless.events ORDER BY id")
		wantWords(t, "the events after erase "+flags, strings.Join(events, " "), left)
	}
	erase("--sender ann --stream a --dry-run", "1 events", "a/ann b/ann a/bob b/bob")
	erase("--sender ann --stream a", "Erased 2 events", "b/ann a/bob b/bob")
	wantRoster(t, client, "a", "bob=null")
	wantRoster(t, client, "b", "ann=null bob=null")
	erase("--sender ann", "Erased 2 events", "a/bob b/bob")
	wantRoster(t, client, "b", "bob=null")
	if _, notice := watcher.EventsUntil(protocol.TypeErased); fmt.Sprint(notice.IDs) != "[2 7]" {
		t.Errorf("got %s, want a notice of the join and the leave", harness.Show(notice))
	}

	if answer := deleteEvents(t, nodes[0], "stream=b"); answer.Status != http.StatusOK {
		t.Fatalf("DELETE got %+v", answer)
	}
	if notice := watcher.Expect(protocol.TypeErased); notice.Stream != "$presence.b" || notice.Through != 8 {
		t.Errorf("got %s, want a notice of the whole stream", harness.Show(notice))
	}
	wantRoster(t, client, "b", "bob=null")
	wantRead(t, nodes, markEnd(t, nodes), logRead{pattern: "$presence.b"}, "ERASED(..8)")
	// The connection that held the erased session can join again.
	wantOK(t, client, joinFrame("b", "ann", "1", ""))
	wantPresence(t, watcher, "join b ann null")
}

func TestIdleMembersAddNoStatementAndNoWrite(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	proxy, proxiedURL := harness.ProxyDatabase(t, databaseURL)
	var mu sync.Mutex
	calls, routine := map[string]int{}, regexp.MustCompile(`gapless\.(\w*(presence|roster)\w*)`)
	proxy.OnData(func(_ *harness.Link, _ harness.Direction, data []byte) {
		mu.Lock()
		defer mu.Unlock()
		for _, match := range routine.FindAllSubmatch(data, -1) {
			calls[string(match[1])]++
		}
	})
	// In this mode each statement is sent as text, every time.
	relay := harness.StartRelay(t, proxiedURL+"&default_query_exec_mode=describe_exec")
	client := relay.Client()
	for i := range 50 {
		wantOK(t, client, joinFrame("room", fmt.Sprint(i), "1", ""))
	}
	versions := func() string {
		return harness.Query[string](t, databaseURL, `SELECT string_agg(concat(xmin, xmax), '') FROM (SELECT xmin, xmax FROM gapless.presence_lock
			UNION ALL SELECT xmin, xmax FROM gapless.sessions UNION ALL SELECT xmin, xmax FROM gapless.members) versions`)[0]
	}
	before := versions()
	mu.Lock()
	if calls["change_presence"] < 50 {
		t.Errorf("the proxy has seen only %v", calls)
	}
	clear(calls)
	mu.Unlock()
	harness.Eventually(t, "two polls", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return calls["presence_due"] >= 2
	})
	mu.Lock()
	defer mu.Unlock()
	if len(calls) != 1 || versions() != before {
		t.Errorf("idle members caused %v, or a write", calls)
	}
}
