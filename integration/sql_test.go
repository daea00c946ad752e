package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestOpenTransactionsDelayNobodyAndRollbacksAreNeverSeen(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	subscriber := followAll(relay)
	session := func(sql string) *pgx.Conn {
		conn := harness.Connect(t, relay.DatabaseURL)
		harness.ExecSQL(t, conn, sql)
		return conn
	}
	session("BEGIN; CREATE TABLE unrelated AS SELECT 1")
	slow := session(`BEGIN; SELECT gapless.publish('slow', '1'), gapless.publish('shared', '0', key => 'k');
		SAVEPOINT s; SELECT gapless.publish('undone', '0'); ROLLBACK TO s; SELECT gapless.publish('slow', '2')`)
	doomed := session("BEGIN; SELECT gapless.publish('undone', '0'), gapless.publish('shared', '9', key => 'k')")

	// Not even a key that they hold makes another publisher wait.
	quick := session("SELECT gapless.publish('shared', '0', key => 'k')")
	wantEvents(t, subscriber, "1 shared 0")
	harness.ExecSQL(t, doomed, "ROLLBACK")
	relay.Client().Publish("socket", "0")
	wantEvents(t, subscriber, "2 socket 0")

	harness.ExecSQL(t, slow, "COMMIT")
	harness.ExecSQL(t, quick, "SELECT gapless.publish('last', '0')")
	wantEvents(t, subscriber, "3 slow 1", "4 slow 2", "5 last 0")
}

func TestEventsWrittenWithNoRelayAreDeliveredWhenOneStarts(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	const count = 1200 // more than one drain takes
	harness.ExecSQL(t, harness.Connect(t, databaseURL), "SELECT gapless.publish('a', n::text) FROM generate_series(1, $1) n", count)

	subscriber := resumeAt(harness.StartRelay(t, databaseURL), protocol.Cursor{})
	subscriber.Expect(protocol.TypeSubscribed)
	for n := 1; n <= count; n++ {
		wantEvents(t, subscriber, fmt.Sprintf("%d a %[1]d", n))
	}
}

func TestSQLPublishTakesTextJSONAndJSONB(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	subscriber, conn := followAll(relay), harness.Connect(t, relay.DatabaseURL)
	const loose, tight = `{"b": 1e400, "a": "x y\u0000\ud83d",` + "\n" + `"b": [ ]}`, `{"b":1e400,"a":"x y\u0000\ud83d","b":[]}`
	for i, c := range []struct{ data, want string }{
		{"'" + loose + "'", tight},
		{"'" + loose + "'::text", tight},
		{"'" + loose + "'::json", tight},
		{`'{"b": 1, "a": "é"}'::jsonb`, `{"a":"é","b":1}`},
		{"to_json('it''s'::text)", `"it's"`},
		{"repeat('[', 128) || repeat(']', 128)", strings.Repeat("[", 128) + strings.Repeat("]", 128)},
		{"to_json(repeat('x', 1048574))", jsonOfSize(protocol.MaxEventBytes)},
	} {
		harness.ExecSQL(t, conn, "SELECT gapless.publish('a', "+c.data+")")
		wantEvents(t, subscriber, fmt.Sprintf("%d a %s", i+1, c.want))
	}
	harness.ExecSQL(t, conn, "SELECT gapless.publish('é', '1'::jsonb, sender => 'billing')")
	if got := subscriber.Expect(protocol.TypeEvent); got.Stream != "é" || got.From != "billing" {
		t.Errorf("got %s, want an event on é from billing", harness.Show(got))
	}
}

func TestBadSQLPublishRaisesAndUndoesItsTransaction(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	subscriber, conn := followAll(relay), harness.Connect(t, relay.DatabaseURL)
	for _, c := range []struct{ arguments, code, word string }{
		{"'', '1'", "22023", "stream"},
		{"NULL, '1'", "22023", "stream"},
		{"'a b', '1'::json", "22023", "stream"},
		{"'a.*', '1'::jsonb", "22023", "stream"},
		{"'$a', '1'", "22023", "stream"},
		{"repeat('é', 128), '1'", "22023", "255 bytes"},
		{"'a', '1', key => ''", "22023", "key"},
		{`'a', '1', key => E'a\n'`, "22023", "key"},
		{"'a', '1', sender => repeat('x', 256)", "22023", "sender"},
		{"'a', 'hello'", "22P02", "json"},
		{"'a', '1 2'", "22P02", "json"},
		{"'a', ''", "22P02", "json"},
		{"'a', NULL", "22004", "NULL"},
		{"'a', NULL::jsonb", "22004", "NULL"},
		{"'a', repeat('[', 129) || repeat(']', 129)", "22023", "128 levels"},
		{"'a', to_jsonb(repeat('x', 1048575))", "54000", "1048576"},
	} {
		wantSQLError(t, conn, "SELECT gapless.publish('undone', '0'); SELECT gapless.publish("+c.arguments+")", c.code, c.word)
	}
	harness.ExecSQL(t, conn, "SELECT gapless.publish('good', '0')")
	wantEvents(t, subscriber, "1 good 0")
}

func TestSQLKeysAreSharedWithSocketsAndConflictsAreKept(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	subscriber, publisher, conn := followAll(relay), relay.Client(), harness.Connect(t, relay.DatabaseURL)
	publisher.Request(keyedFrame(0, "a", "socket", `{"n":1}`))
	harness.ExecSQL(t, conn, `
		SELECT gapless.publish('a', '{"n": 1}', key => 'socket');
		SELECT gapless.publish('a', '{"n": 2}', key => 'socket');
		SELECT gapless.publish('a', '[1, 2]', key => 'sql');
		SELECT gapless.publish('a', '[1,2]'::jsonb, key => 'sql');
		SELECT gapless.publish('a', '[1,2]', key => 'sql', sender => 'another');
		SELECT gapless.publish('b', '3', key => 'sql')`)
	wantEvents(t, subscriber, `1 a {"n":1}`, "2 a [1,2]", "3 b 3")

	got := harness.Query[string](t, relay.DatabaseURL, "SELECT concat_ws(' ', stream, key, sender, data) FROM gapless.rejected ORDER BY seq")
	if want := []string{`a socket {"n":2}`, "a sql another [1,2]"}; !slices.Equal(got, want) {
		t.Errorf("gapless.rejected holds %q, want %q", got, want)
	}
	if ok := publisher.Request(keyedFrame(0, "a", "sql", "[1, 2]")); !ok.Duplicate || ok.ID != 2 {
		t.Errorf("got %s, want a duplicate of event 2", harness.Show(ok))
	}
}

func TestFollowingFromTheSnapshotsCursorMissesNothing(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	loader, writer := harness.Connect(t, relay.DatabaseURL), harness.Connect(t, relay.DatabaseURL)
	if got := harness.SelectOne[string](t, loader, "SELECT gapless.cursor()"); got != "0" {
		t.Errorf("an empty log's cursor is %q, want 0", got)
	}
	harness.ExecSQL(t, writer, "BEGIN; SELECT gapless.publish('a', '\"begun before the snapshot\"')")
	publisher, watcher := relay.Client(), followAll(relay)
	before := publisher.Publish("a", "1").Cursor()

	harness.ExecSQL(t, loader, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	publisher.Publish("a", "2")
	harness.ExecSQL(t, writer, "COMMIT")
	readThrough(t, watcher, 3)

	text := harness.SelectOne[string](t, loader, "SELECT gapless.cursor()")
	if text != before.String() {
		t.Fatalf("the snapshot's cursor is %s, want %s", text, before)
	}
	printed := harness.MustRun(t, "history", "a", "--url", relay.Addr, "--after", text).Stdout
	if events := printedEvents(t, printed); len(events) != 2 || events[0].ID != 2 {
		t.Errorf("after the cursor came %s, want the events 2 and 3", printed)
	}
}

func TestPreparedTransactionPublishesWithoutWaking(t *testing.T) {
	t.Parallel()
	server := migratedServer(t)
	server.Set("max_prepared_transactions", "1")
	server.Stop()
	server.Start()
	subscriber, conn := followAll(harness.StartRelay(t, server.URL())), harness.Connect(t, server.URL())

	wantSQLError(t, conn, "BEGIN; SELECT gapless.publish('a', '0'); PREPARE TRANSACTION 'p'", "0A000", "NOTIFY")
	harness.ExecSQL(t, conn, `BEGIN; SELECT gapless.publish('a', '2', wake => false), gapless.publish('a', '3'::json, wake => false),
		gapless.publish('a', '4'::jsonb, wake => false); PREPARE TRANSACTION 'p'`)
	harness.ExecSQL(t, conn, "SELECT gapless.publish('a', '1', wake => false)")
	wantEvents(t, subscriber, "1 a 1")
	harness.ExecSQL(t, conn, "COMMIT PREPARED 'p'")
	wantEvents(t, subscriber, "2 a 2", "3 a 3", "4 a 4")
}

// documentedSQL returns the first SQL example under a heading of docs/sql.md.
func documentedSQL(t *testing.T, heading string) string {
	t.Helper()
	page := harness.ReadFile(t, "../docs/sql.md")
	_, section, _ := strings.Cut(strings.ReplaceAll(page, "\r", ""), "## "+heading+"\n")
	_, rest, _ := strings.Cut(section, "```sql\n")
	example, _, found := strings.Cut(rest, "```")
	if !found {
		t.Fatalf("docs/sql.md has no SQL under %q", heading)
	}
	return example
}

func TestDocumentedTriggerPublishesATablesChanges(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	subscriber, conn := followAll(relay), harness.Connect(t, relay.DatabaseURL)
	example := documentedSQL(t, "A table's changes, live")
	if lines := strings.Count(example, "\n"); lines > 10 {
		t.Errorf("the example has %d lines, want at most ten", lines)
	}
	harness.ExecSQL(t, conn, example)
	harness.ExecSQL(t, conn, "INSERT INTO orders VALUES (7, 'new')")
	harness.ExecSQL(t, conn, "BEGIN; UPDATE orders SET status = 'lost'; ROLLBACK")
	harness.ExecSQL(t, conn, "UPDATE orders SET status = 'paid'; DELETE FROM orders")
	wantEvents(t, subscriber,
		`1 db.orders {"op":"INSERT","old":null,"new":{"id":7,"status":"new"}}`,
		`2 db.orders {"op":"UPDATE","old":{"id":7,"status":"new"},"new":{"id":7,"status":"paid"}}`,
		`3 db.orders {"op":"DELETE","old":{"id":7,"status":"paid"},"new":null}`)
	harness.ExecSQL(t, conn, documentedSQL(t, "Load, then follow"))

	harness.ExecSQL(t, conn, "DROP TRIGGER publish_change ON orders; INSERT INTO orders SELECT generate_series(1, 50), 'new'")
	harness.ExecSQL(t, conn, documentedSQL(t, "Bulk changes"))
	harness.ExecSQL(t, conn, "UPDATE orders SET status = 'lost' WHERE false; UPDATE orders SET status = 'paid'")
	wantEvents(t, subscriber, `4 bulk.orders {"op":"UPDATE","rows":50}`)
}

func TestDocumentedTriggerKeepsAStreamForEachRow(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	subscriber, conn := followAll(relay), harness.Connect(t, relay.DatabaseURL)
	harness.ExecSQL(t, conn, documentedSQL(t, "A stream for each row"))
	harness.ExecSQL(t, conn, "INSERT INTO parcels VALUES (7, 'new'); UPDATE parcels SET id = id; DELETE FROM parcels")
	wantEvents(t, subscriber, `1 parcel.7 {"id":7,"status":"new"}`, `2 parcel.7 {"id":7,"status":"new"}`, `3 parcel.7 null`)
}
