//go:build slow

package slow

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// freezeListener freezes the only node, and returns a condition that holds while its listener's backend lives.
func freezeListener(t *testing.T, admin *pgx.Conn, node *harness.Relay) (alive string) {
	t.Helper()
	node.WaitForMetric("gapless_notifications_up", 1)
	pid := harness.SelectOne[int](t, admin, `SELECT pid `+ourBackends+` AND query ^@ 'LISTEN'`)
	node.Freeze()
	return fmt.Sprintf(`EXISTS (SELECT FROM pg_stat_activity WHERE pid = %d)`, pid)
}

func wantDropped(t *testing.T, admin *pgx.Conn, alive string) {
	t.Helper()
	began := time.Now()
	harness.AwaitSQL(t, admin, "NOT "+alive)
	if took := time.Since(began); took > 30*time.Second {
		t.Errorf("the listener was dropped after %v", took)
	}
	harness.AwaitSQL(t, admin, `pg_notification_queue_usage() < 0.0001`)
}

// flood sends many times more notifications than a socket holds.
func flood(t *testing.T, conn *pgx.Conn, channel string, megabytes int) {
	t.Helper()
	harness.ExecSQL(t, conn, `SELECT count(pg_notify($1, n || repeat('x', 7900))) FROM generate_series(1, 128 * $2::int) n`, channel, megabytes)
}

func TestAFrozenNodesListenerIsDroppedAndComesBack(t *testing.T) {
	t.Parallel()
	databaseURL := privateServer(t).URL()
	admin, frozen := harness.Connect(t, databaseURL), harness.StartRelay(t, databaseURL)
	alive := freezeListener(t, admin, frozen)
	other := harness.StartRelay(t, databaseURL)
	publisher, frames := other.Client(), make([]protocol.Frame, 500)
	for range 100_000 / len(frames) {
		for i := range frames {
			frames[i] = protocol.Frame{Type: protocol.TypePublish, Ref: int64(i + 1), Stream: "a", Ephemeral: true, Data: []byte(`"` + strings.Repeat("x", 200) + `"`)}
		}
		publisher.Send(frames...)
		for range frames {
			publisher.Expect(protocol.TypeOK)
		}
	}
	wantDropped(t, admin, alive)

	frozen.Thaw()
	frozen.WaitForOutput("notifications arrive again")
	other.WaitForMetric("gapless_peers", 1)
	subscriber := frozen.Client()
	subscriber.Follow(1, "b")
	publisher.PublishEphemeral("b", "1")
	subscriber.Expect(protocol.TypeEvent)
}

func TestPostgresDropsAFrozenListenerWithNoOtherNodesHelp(t *testing.T) {
	t.Parallel()
	databaseURL := privateServer(t).URL()
	admin := harness.Connect(t, databaseURL)
	alive := freezeListener(t, admin, harness.StartRelay(t, databaseURL))
	flood(t, admin, "gapless", 30)
	wantDropped(t, admin, alive)
}

func TestAFillingNotificationQueueIsNamedAndLeftToOthers(t *testing.T) {
	t.Parallel()
	databaseURL := privateServer(t).URL()
	admin, stuck := harness.Connect(t, databaseURL), harness.Connect(t, databaseURL)
	near, far := harness.StartRelay(t, databaseURL), harness.StartRelay(t, databaseURL)
	subscriber := far.Client()
	subscriber.Follow(1, "a")
	// Half of the real queue is 4 GB.
	harness.ExecSQL(t, admin, `CREATE OR REPLACE FUNCTION gapless.may_notify() RETURNS boolean LANGUAGE sql RETURN pg_notification_queue_usage() < 0.01`)
	harness.ExecSQL(t, stuck, `LISTEN theirs`)
	flood(t, admin, "theirs", 100)
	harness.AwaitSQL(t, admin, fmt.Sprintf(`(SELECT wait_event = 'ClientWrite' FROM pg_stat_activity WHERE pid = %d) IS TRUE`, stuck.PgConn().PID()))

	wantStatusToSay(t, databaseURL, "notification queue", fmt.Sprint(stuck.PgConn().PID()))
	near.WaitForOutput("notifications cannot be sent")
	wantReadyz(t, near, http.StatusOK, "degraded")
	if near.Metric("gapless_broadcast_failures_total") == 0 {
		t.Error("no failure was counted")
	}
	harness.ExecSQL(t, admin, `SELECT gapless.publish('a', '1')`)
	subscriber.Expect(protocol.TypeEvent)
	near.Client().Publish("a", "2")
	subscriber.Expect(protocol.TypeEvent)

	harness.ExecSQL(t, admin, `SELECT pg_terminate_backend($1)`, stuck.PgConn().PID())
	wantReadyz(t, near, http.StatusOK, `"ok"`)
}
