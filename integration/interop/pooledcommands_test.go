//go:build interop

package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestCommandsOutlastLowTimeoutsThroughPgBouncer(t *testing.T) {
	t.Parallel()
	pooled, direct := pooledDatabase(t)
	admin, watcher := harness.Connect(t, direct), harness.Connect(t, direct)
	exec := func(sql string) {
		t.Helper()
		if _, err := admin.Exec(harness.Context(t), sql); err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
	}
	pool := fmt.Sprintf("FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' AND pid NOT IN (%d, %d)",
		admin.PgConn().PID(), watcher.PgConn().PID())
	exec("INSERT INTO gapless.log (id, ts, stream, data) VALUES (1, 1, 'a', '1')")
	exec("ALTER DATABASE " + admin.Config().Database + " SET statement_timeout = '300ms'")
	exec("SELECT pg_terminate_backend(pid, 10000) " + pool) // the pool's sessions are older than the setting

	for _, c := range []struct{ command, table, says string }{
		{"status", "rejected", "Head"},
		{"trim --through 1", "log", "Removed 1 events"},
		{"revoke ann", "revocations", "Revoked"},
		{"migrate down", "log", "Removed the schema"},
	} {
		exec("BEGIN; LOCK gapless." + c.table)
		command := harness.Start(t, harness.Command(t, append(strings.Fields(c.command), "--database-url", pooled+"&pgbouncer=true")...))
		harness.Eventually(t, c.command+" to wait for the lock", func() bool {
			waiting, err := watcher.Exec(harness.Context(t), "SELECT "+pool+" AND wait_event_type = 'Lock'")
			return command.Exited() || err == nil && waiting.RowsAffected() > 0
		})
		exec("SELECT pg_sleep(0.5); COMMIT") // which outlasts the timeout
		if got := command.Wait(); got.Code != 0 || !strings.Contains(got.Stdout, c.says) {
			t.Fatalf("%s: got %+v, want %q", c.command, got, c.says)
		}
	}
	if left := harness.Query[string](t, pooled+"&default_query_exec_mode=exec", "SHOW statement_timeout"); left[0] != "300ms" {
		t.Errorf("the pool's statement_timeout is now %s", left[0])
	}
}
