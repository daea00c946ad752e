package integration

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func trimThrough(t *testing.T, relay *harness.Relay, id int64) string {
	t.Helper()
	return harness.MustRun(t, "trim", "--database-url", relay.DatabaseURL, "--through", strconv.FormatInt(id, 10)).Stdout
}

func TestTrimSaysWhatItRemovedAndExpiresOnlyCursorsBelowTheFloor(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	publisher, cursors := relay.Client(), []protocol.Cursor{{}}
	for range 10 {
		cursors = append(cursors, publisher.Publish("a", "1").Cursor())
	}
	trim := func(through int64, want string) {
		t.Helper()
		if got := trimThrough(t, relay, through); got != want+"\n" {
			t.Errorf("trim --through %d printed %q, want %q", through, got, want)
		}
	}
	trim(5, "Removed 5 events, through id 5. The floor is now 5.")
	trim(3, "Removed 0 events. The floor is 5.")

	// One node saw the events and the trim, and the other neither.
	for _, node := range []*harness.Relay{relay, harness.StartRelay(t, relay.DatabaseURL)} {
		for _, cursor := range []protocol.Cursor{{}, {ID: 4}, cursors[4]} {
			wantCursorRefused(t, node, cursor, protocol.CodeCursorExpired)
		}
		for _, cursor := range []protocol.Cursor{{ID: 5}, cursors[5], cursors[6]} {
			wantResume(t, node, cursor, 10)
		}
		wantCursorRefused(t, node, protocol.Cursor{ID: 5, TS: cursors[5].TS + 1}, protocol.CodeCursorInvalid)
		earliest := node.Client()
		earliest.Subscribe(protocol.Frame{Sub: 1, Streams: []string{"a"}, From: protocol.FromEarliest})
		wantIDs(t, "what is kept", readThrough(t, earliest, 10), idRange(6, 10))
	}
	wantExit(t, harness.Run(t, "sub", "a", "--url", relay.Addr, "--after", "4"), 3, "cursor_expired")

	trim(1000, "Removed 5 events, through id 10. The floor is now 10.")
	wantIDs(t, "the id after an emptied log", []int64{publisher.Publish("a", "1").ID}, []int64{11})
	wantResume(t, relay, cursors[10], 11)
}

func TestTrimPastAStalledReplayEndsItWithNoSkip(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	head := relay.Client().PublishMany("a", jsonOfSize(24<<10), 60)
	// The first node replays from memory, and the second from Postgres.
	nodes := []*harness.Relay{relay, harness.StartRelay(t, relay.DatabaseURL)}
	var readers []*harness.Client
	for _, node := range nodes {
		reader := resumeAt(node, protocol.Cursor{})
		reader.Expect(protocol.TypeSubscribed)
		reader.Expect(protocol.TypeEvent)
		readers = append(readers, reader)
	}
	trimThrough(t, relay, head-1)
	for i, reader := range readers {
		wantCursorRefused(t, nodes[i], protocol.Cursor{}, protocol.CodeCursorExpired)
		events, closed := reader.EventsUntil(protocol.TypeClosed)
		wantIDs(t, "before the refusal", eventIDs(events), idRange(2, int64(len(events))+1))
		wantRefusal(t, closed, protocol.TypeClosed, protocol.CodeCursorExpired, "")
		reader.RoundTrip()
		wantMetric(t, nodes[i], subscriptionsGauge, 0)
	}
}

func TestTrimBetweenASignalAndItsSyncExpiresOnlyAGapThatItReaches(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	relay.Client().PublishMany("a", "1", 4)
	subscriber, request := relay.Client(protocol.FeatureSync), subscribeFrame(1, 0, "a")
	request.MaxBytes = 1
	subscriber.Subscribe(request)
	_, signal := subscriber.EventsUntil(protocol.TypeSyncRequired)

	trimThrough(t, relay, signal.After.ID)
	subscriber.Send(protocol.Frame{Type: protocol.TypeSync, Sub: 1, After: signal.After, MaxBytes: 1})
	events, signal := subscriber.EventsUntil(protocol.TypeSyncRequired)
	wantIDs(t, "a repair from the floor", eventIDs(events), []int64{2})

	trimThrough(t, relay, signal.After.ID+1)
	subscriber.Send(syncFrame(signal))
	wantRefusal(t, subscriber.Next(), protocol.TypeClosed, protocol.CodeCursorExpired, "")
	subscriber.Send(syncFrame(signal))
	subscriber.RoundTrip()
}

func TestRetentionRemovesOldEventsAndSparesAQuietSubscriber(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--retention", "1s")
	publisher, quiet, conn := relay.Client(), relay.Client(), harness.Connect(t, relay.DatabaseURL)
	publisher.Publish("busy", "1")
	start := quiet.Follow(1, "quiet").Cursor()

	// Were the head's position not repeated, each read would wait for ever.
	cursor := start
	for floor := int64(0); floor <= start.ID; floor = harness.SelectOne[int64](t, conn, "SELECT floor_id FROM gapless.bounds") {
		head := publisher.Publish("busy", "1").Cursor()
		for cursor != head {
			cursor = quiet.Expect(protocol.TypeSynced).Cursor()
		}
		if age := harness.SelectOne[int64](t, conn, "SELECT gapless.micros(clock_timestamp()) - floor_ts FROM gapless.bounds"); age < 1e6 {
			t.Fatalf("an event was removed at the age of %d µs, want a second or more", age)
		}
	}
	quiet.Cut()
	wantResume(t, relay, cursor, cursor.ID)
	wantCursorRefused(t, relay, start, protocol.CodeCursorExpired)

	harness.AwaitSQL(t, conn, "NOT EXISTS (SELECT FROM gapless.events)")
	relay.Restart("--retention", "1h")
	wantResume(t, relay, cursor, relay.Client().Publish("quiet", "1").ID)
}

func TestDiskUseLevelsOff(t *testing.T) {
	t.Parallel()
	// On a shared server, other tests' open transactions would hold vacuum back.
	relay := harness.StartRelay(t, migratedServer(t).URL())
	publisher, conn := relay.Client(), harness.Connect(t, relay.DatabaseURL)
	const each, rounds, settled = 500, 10, 5
	var sizes []int64
	for round := range int64(rounds) {
		harness.ExecSQL(t, conn, `SELECT gapless.publish('sql.' || n % 7, to_json(repeat('x', 200)), key => 'k' || n)
			FROM generate_series($1::int + 1, $1 + $2) n`, round*each, each)
		publisher.PublishMany("socket", jsonOfSize(200), each)
		head := (round + 1) * 2 * each
		harness.AwaitSQL(t, conn, fmt.Sprint("head_id = ", head, " FROM gapless.bounds"))
		trimThrough(t, relay, head-each)
		harness.ExecSQL(t, conn, "VACUUM gapless.log, gapless.outbox, gapless.receipts, gapless.floor, gapless.append_lock")
		sizes = append(sizes, harness.SelectOne[int64](t, conn,
			"SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class WHERE relnamespace = 'gapless'::regnamespace AND relkind = 'r'"))
	}
	t.Logf("bytes after each round: %v", sizes)
	// Keeping everything would double the size over the second half.
	if last := sizes[rounds-1]; last > sizes[settled-1]*5/4 {
		t.Errorf("the schema grew from %d to %d bytes while it held the same number of events", sizes[settled-1], last)
	}
}
