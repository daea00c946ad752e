package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

const (
	databaseGauge      = "gapless_database_up"
	notificationsGauge = "gapless_notifications_up"
)

// startNodes starts relays on one new database.
func startNodes(t *testing.T, count int, flags ...string) (databaseURL string, nodes []*harness.Relay) {
	t.Helper()
	databaseURL = harness.NewDatabase(t)
	for range count {
		nodes = append(nodes, harness.StartRelay(t, databaseURL, flags...))
	}
	return databaseURL, nodes
}

// migratedServer returns a Postgres that a test may disturb. Killing a process
// loses nothing that it has written, so fsync would only slow the recovery.
func migratedServer(t *testing.T) *pgtest.Server {
	t.Helper()
	server := pgtest.NewServer(t)
	server.Set("fsync", "off")
	harness.MustRun(t, "migrate", "up", "--database-url", server.URL())
	return server
}

// wantSQLError runs a statement that must fail with this SQLSTATE, and mention a word.
func wantSQLError(t *testing.T, conn *pgx.Conn, sql, code, word string) {
	t.Helper()
	_, err := conn.Exec(harness.Context(t), sql)
	if got, ok := errors.AsType[*pgconn.PgError](err); !ok || got.Code != code || !strings.Contains(got.Message, word) {
		t.Errorf("%s: got the error %v, want %s that mentions %q", sql, err, code, word)
	}
}

// An appendGate keeps an append to the stream "held" open: its rows have their
// ids, and cannot commit.
type appendGate struct {
	t    *testing.T
	conn *pgx.Conn
}

func closeAppendGate(t *testing.T, databaseURL string) appendGate {
	t.Helper()
	conn := harness.Connect(t, databaseURL)
	harness.ExecSQL(t, conn, `
		CREATE FUNCTION public.wait_at_gate() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE TRIGGER gate AFTER INSERT ON gapless.log FOR EACH ROW WHEN (NEW.stream = 'held') EXECUTE FUNCTION public.wait_at_gate();
		SELECT pg_advisory_lock(1)`)
	return appendGate{t, conn}
}

// awaitWaiting returns once so many appends wait, at the gate or behind it.
func (g appendGate) awaitWaiting(count int) {
	g.t.Helper()
	harness.AwaitSQL(g.t, g.conn, fmt.Sprintf(
		"count(*) >= %d FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'", count))
}

func (g appendGate) open() {
	g.t.Helper()
	harness.ExecSQL(g.t, g.conn, "SELECT pg_advisory_unlock(1)")
}
