package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestConnectionsListsEveryKindOnEveryNode(t *testing.T) {
	t.Parallel()
	database := harness.NewDatabase(t)
	role, roleURL := harness.NewRole(t, database, "relay")
	harness.MustRun(t, "migrate", "up", "--database-url", database, "--relay-role", role)
	open := harness.StartRelay(t, roleURL)
	// This one hears no notification, and so depends on its poll.
	deaf := harness.StartRelay(t, roleURL, "--jwt-secret", harness.Secret, "--notify-url", "postgres://nobody@"+harness.FreeAddress(t)+"/none")

	const subject = "ann\u202e" // which would reverse the rest of the line
	token := harness.Token(t, subject, "*")
	socket := deaf.ClientWith(token)
	socket.Follow(1, strings.Split("a b c d e f g h i j", " ")...)
	deaf.SSE("stream=news.*", harness.Bearer(harness.Token(t, "bob", "*"))).AwaitPosition(protocol.Cursor{})
	startWireWorker(t, open, consumeFrame(1, 0)).awaitAssigned(1)

	host, _ := os.Hostname()
	all := harness.AwaitConnections(t, roleURL, 3)
	var got []string
	for _, c := range all {
		got = append(got, fmt.Sprintln(c.Subject, c.Node, c.Transport, c.State, c.Patterns, c.MorePatterns, c.Consumers, c.BehindSeconds))
	}
	slices.Sort(got)
	if want := []string{
		fmt.Sprintln("", host+"/"+open.Addr, "websocket working [job.*] 0 [c] 0"),
		fmt.Sprintln(subject, host+"/"+deaf.Addr, "websocket live [a b c d e f g h] 2 [] 0"),
		fmt.Sprintln("bob", host+"/"+deaf.Addr, "sse live [news.*] 0 [] 0"),
	}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if ann := harness.AwaitConnections(t, roleURL, 1, "--subject", subject)[0]; ann.Conn != socket.Welcome.Conn || !strings.HasPrefix(ann.Peer, "127.") {
		t.Errorf("got %+v, want the connection %s", ann, socket.Welcome.Conn)
	}
	if nameless := harness.AwaitConnections(t, roleURL, 1, "--subject", "")[0]; nameless.State != "working" {
		t.Errorf("got %+v, want the worker", nameless)
	}
	for _, format := range []string{"--json=false", "--json"} {
		var output string
		harness.Eventually(t, "an escaped subject", func() bool {
			output = harness.MustRun(t, "connections", "--database-url", roleURL, format).Stdout
			return strings.Contains(output, `ann\u202e`)
		})
		if strings.Contains(output, subject) || strings.Contains(output, token) {
			t.Errorf("it printed %q", output)
		}
	}

	open.Stop()
	deaf.Kill()
	sql := harness.Connect(t, database)
	harness.AwaitSQL(t, sql, `count(*) = 1 FROM gapless.node_names`)
	harness.ExecSQL(t, sql, `DELETE FROM gapless.leases`) // as when its term is over
	if all, notes := harness.Connections(t, roleURL); len(all) > 0 || !strings.Contains(notes, deaf.Addr+" has lost its lease") || strings.Contains(notes, open.Addr) {
		t.Errorf("with one node stopped and one killed, it listed %v and said %q", all, notes)
	}
	harness.AwaitSQL(t, sql, `NOT EXISTS (SELECT FROM gapless.inquiries) AND NOT EXISTS (SELECT FROM gapless.inquiry_answers)`)
}

func TestAClientsReportOfLagIsBounded(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	client := relay.Client()
	report := func(ts, since int64, streams ...string) {
		client.Send(protocol.Frame{Type: protocol.TypeBehind, Streams: streams, TS: ts, Since: &since})
	}
	report(0, 1, "a\x1b[2J")
	client.Expect(protocol.TypeError)
	client.SendText(`{"type":"BEHIND","streams":["a"],"ts":1}`)
	client.Expect(protocol.TypeError)

	// A report soon expires, so each is repeated until it has been seen.
	wantLag := func(seconds, ts, since int64) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint("a lag of ", seconds), func() bool {
			report(ts, since, "a", "b", "c", "d", "e")
			client.RoundTrip()
			return relay.Metric("gapless_behind_seconds") == seconds
		})
	}
	wantLag(0, 1<<62, 1<<62)
	wantLag(90, 1, 90e6)
	harness.Eventually(t, "the client to be listed", func() bool {
		wantLag(7*24*3600, 1, 1<<62)
		all, _ := harness.Connections(t, relay.DatabaseURL, "--behind")
		return len(all) == 1 && all[0].State == "slow" && slices.Equal(all[0].Patterns, []string{"a", "b", "c", "d"})
	})
}

func TestConnectionsSaysWhyItCannotAsk(t *testing.T) {
	t.Parallel()
	readOnly := harness.NewDatabase(t)
	if _, notes := harness.Connections(t, readOnly); !strings.Contains(notes, "no node is running") {
		t.Errorf("with no node it said %q", notes)
	}
	setDefault(t, harness.Connect(t, readOnly), "default_transaction_read_only", "on")
	for database, want := range map[string]string{readOnly: "the database is read-only", harness.NewUpgradedDatabase(t): "gapless migrate finish"} {
		if result := harness.Run(t, "connections", "--database-url", database); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("got %+v, want a failure that says %q", result, want)
		}
	}
}
