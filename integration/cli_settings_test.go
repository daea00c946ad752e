package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

// setDefault changes a setting for the database's later sessions.
func setDefault(t *testing.T, conn *pgx.Conn, name, value string) {
	t.Helper()
	harness.ExecSQL(t, conn, fmt.Sprintf("ALTER DATABASE %s SET %s = '%s'", pgx.Identifier{conn.Config().Database}.Sanitize(), name, value))
}

func TestLowServerTimeoutsBreakNoCommand(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	harness.MustRunRelease(t, "migrate", "up", "--database-url", databaseURL)
	admin, blocker := harness.Connect(t, databaseURL), harness.Connect(t, databaseURL)
	harness.ExecSQL(t, admin, "INSERT INTO gapless.log (id, ts, stream, data) VALUES (1, 1, 'a', '1')")
	for _, name := range harness.Query[string](t, databaseURL, `SELECT name FROM pg_settings WHERE name IN
		('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'idle_session_timeout', 'transaction_timeout')`) {
		setDefault(t, admin, name, "500ms")
	}

	for _, c := range []struct{ command, lock, says string }{
		{"migrate up", "SELECT pg_advisory_xact_lock(x'6761706c657373'::bigint)", "schema"},
		{"migrate status", "LOCK gapless.meta", "up to date"},
		{"status", "LOCK gapless.rejected", "Head"},
		{"trim --through 1", "LOCK gapless.log", "Removed 1 events"},
		{"revoke ann", "LOCK gapless.revocations", "Revoked"},
		{"migrate down", "LOCK gapless.floor", "Removed the schema"},
	} {
		harness.ExecSQL(t, blocker, "BEGIN; "+c.lock)
		command := harness.Start(t, harness.Command(t, append(strings.Fields(c.command), "--database-url", databaseURL)...))
		harness.Eventually(t, c.command+" to wait for the lock", func() bool {
			return command.Exited() || harness.SelectOne[bool](t, admin,
				"SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
		})
		harness.ExecSQL(t, blocker, "SELECT pg_sleep(0.7); COMMIT") // which outlasts each timeout
		wantExit(t, command.Wait(), 0, c.says)
	}
}

func TestCommandsNameAReadOnlyDatabase(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	setDefault(t, harness.Connect(t, databaseURL), "default_transaction_read_only", "on")
	run := func(databaseURL string, args ...string) harness.Result {
		return harness.Run(t, append(args, "--database-url", databaseURL)...)
	}
	const cause, override = "the database is read-only", "default_transaction_read_only=off"
	wantFailure(t, run(databaseURL, "migrate", "up"), 1, cause, override)
	wantExit(t, run(withParameters(t, databaseURL, override), "migrate", "up"), 0, "Applied")

	wantExit(t, run(databaseURL, "migrate", "up"), 0, "Nothing to apply")
	wantExit(t, run(databaseURL, "migrate", "status"), 0, "up to date")
	wantExit(t, run(databaseURL, "trim", "--through", "1", "--dry-run"), 0, "Would remove")
	wantFailure(t, run(databaseURL, "revoke", "ann"), 1, cause, override)
	wantFailure(t, run(databaseURL, "migrate", "down"), 1, cause, override)
}

func TestAMigrationThatWaitsHoldsUpNoPublisher(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	harness.MustRunRelease(t, "migrate", "up", "--database-url", databaseURL)
	open, publisher := harness.Connect(t, databaseURL), harness.Connect(t, databaseURL)
	harness.ExecSQL(t, publisher, "SET lock_timeout = '5s'")
	for _, command := range [][]string{{"migrate", "up"}, {"migrate", "down", "--force"}} {
		harness.ExecSQL(t, open, "BEGIN; SELECT gapless.publish('a', '1')")
		migration := harness.Start(t, harness.Command(t, append(command, "--database-url", databaseURL)...))
		for range 2 {
			harness.Eventually(t, "the migration to wait for the outbox", func() bool {
				return migration.Exited() || harness.SelectOne[bool](t, publisher, `SELECT count(*) > 0 FROM pg_locks JOIN pg_database ON oid = database
					WHERE datname = current_database() AND relation = 'gapless.outbox'::regclass AND NOT granted`)
			})
			harness.ExecSQL(t, publisher, "SELECT gapless.publish('a', '2')")
		}
		harness.ExecSQL(t, open, "COMMIT")
		wantExit(t, migration.Wait(), 0)
	}
}
