package integration

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

// A plainRole can log in, and has no other attribute.
type plainRole struct{ name, url string }

func newPlainRole(t *testing.T, databaseURL, kind string) plainRole {
	t.Helper()
	name, roleURL := harness.NewRole(t, databaseURL, kind)
	return plainRole{name, roleURL}
}

func TestEachRoleCanDoWhatItNeedsAndNoMore(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	role := func(kind string) plainRole { return newPlainRole(t, databaseURL, kind) }
	owner, relayRole, app, stranger := role("owner"), role("relay"), role("app"), role("stranger")
	admin := harness.Connect(t, databaseURL)
	harness.ExecSQL(t, admin, "ALTER DATABASE "+pgx.Identifier{admin.Config().Database}.Sanitize()+" OWNER TO "+pgx.Identifier{owner.name}.Sanitize())
	harness.MustRun(t, "migrate", "up", "--database-url", owner.url, "--relay-role", relayRole.name, "--app-role", app.name)

	relay, appConn := harness.StartRelay(t, relayRole.url), harness.Connect(t, app.url)
	subscriber, publisher := followAll(relay), relay.Client()
	publisher.Publish("a", "1")
	harness.ExecSQL(t, appConn, `SELECT gapless.publish('a', '2', key => 'k'), gapless.publish('a', '3'::json, key => 'k'),
		gapless.publish('a', '4'::jsonb), gapless.cursor()`)
	wantEvents(t, subscriber, "1 a 1", "2 a 2", "3 a 4")
	harness.AwaitSQL(t, appConn, "(SELECT count(*) FROM gapless.events) = 3 AND (SELECT count(*) FROM gapless.rejected) = 1")
	harness.ExecSQL(t, appConn, "DELETE FROM gapless.rejected")
	relay.WaitForMetric(notificationsGauge, 1)
	trimThrough(t, relay, 1)
	wantHistory(t, relay, "2\n4\n", "a")
	wantRoster(t, wantOK(t, publisher, joinFrame("a", "ann", "1", "")), "a", "ann=null")
	harness.AwaitSQL(t, appConn, "count(*) = 1 FROM gapless.presence")

	for _, denied := range []plainRole{relayRole, app, stranger} {
		conn := harness.Connect(t, denied.url)
		for _, sql := range []string{
			"SELECT FROM gapless.log", "SELECT FROM gapless.meta", "SELECT FROM gapless.outbox", "SELECT FROM gapless.sessions", "DELETE FROM gapless.presence",
			"DELETE FROM gapless.log", "DELETE FROM gapless.events", "UPDATE gapless.events SET data = '0'", "UPDATE gapless.floor SET id = 0",
			"INSERT INTO gapless.outbox (stream, data) VALUES ('a', 'bad')", "CREATE TABLE gapless.mine ()", "DROP TABLE gapless.log CASCADE",
		} {
			wantSQLError(t, conn, sql, "42501", "")
		}
		wantExit(t, harness.Run(t, "migrate", "down", "--force", "--database-url", denied.url), 1)
	}
	for _, denied := range []plainRole{relayRole, stranger} {
		conn := harness.Connect(t, denied.url)
		for _, sql := range []string{"SELECT gapless.publish('a', '1')", "SELECT FROM gapless.events", "SELECT FROM gapless.rejected", "SELECT FROM gapless.presence"} {
			wantSQLError(t, conn, sql, "42501", "")
		}
	}
	for _, denied := range []plainRole{app, stranger} {
		wantExit(t, harness.Run(t, "trim", "--through", "3", "--database-url", denied.url), 1, "--relay-role")
		wantExit(t, harness.Run(t, "serve", "--no-auth", "--listen", "127.0.0.1:0", "--database-url", denied.url), 1, "--relay-role")
	}

	const runnable = `SELECT DISTINCT proname::text FROM pg_proc
		WHERE pronamespace = 'gapless'::regnamespace AND has_function_privilege($1, oid, 'EXECUTE') ORDER BY 1`
	if got := harness.Query[string](t, databaseURL, runnable, stranger.name); len(got) > 0 {
		t.Errorf("any role may run %q", got)
	}
	for _, routine := range harness.Query[string](t, databaseURL, runnable, app.name) {
		if !slices.Contains(appRights, routine) {
			t.Errorf("the application's role may run gapless.%s", routine)
		}
	}
	wantIDs(t, "the log", harness.Query[int64](t, app.url, "SELECT id FROM gapless.events ORDER BY id"), idRange(2, 4))
}

func TestMigrateUpRunsWhileRelaysServe(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	relayRole, app := newPlainRole(t, databaseURL, "relay"), newPlainRole(t, databaseURL, "app")
	up := []string{"migrate", "up", "--database-url", databaseURL, "--relay-role", relayRole.name, "--app-role", app.name}
	harness.MustRun(t, up...)
	relay, load := harness.StartRelay(t, relayRole.url), harness.NewLoad(t)
	load.AddGoClient(relay.Addr)
	load.AddSocket(relay)
	load.AddSQL(app.url)
	load.Advance()

	// An application's open transaction must not keep a migration waiting.
	harness.ExecSQL(t, harness.Connect(t, app.url), "BEGIN; SELECT gapless.publish('open', '0') FROM gapless.events LIMIT 1")
	for _, admin := range []*harness.Process{harness.Start(t, harness.Command(t, up...)), harness.Start(t, harness.Command(t, up...))} {
		wantExit(t, admin.Wait(), 0)
	}
	load.Finish(databaseURL)
}
