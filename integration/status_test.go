package integration

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

type statusReport struct {
	SchemaVersion                   int64 `json:"schema_version"`
	Head, Floor                     string
	Events, Bytes, Outbox, Rejected int64
	OutboxAge                       float64 `json:"outbox_age_seconds"`
	Notifications                   bool
	Warnings                        []struct{ Name, Problem, Remedy string }
}

func readStatus(t *testing.T, databaseURL string, flags ...string) (report statusReport, warnings string) {
	t.Helper()
	result := harness.MustRun(t, append([]string{"status", "--json", "--database-url", databaseURL}, flags...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || result.Stderr != "" {
		t.Fatalf("%v in %+v", err, result)
	}
	var names []string
	for _, w := range report.Warnings {
		if names = append(names, w.Name); w.Problem == "" || w.Remedy == "" {
			t.Errorf("the warning %+v is not whole", w)
		}
	}
	return report, fmt.Sprint(names)
}

func TestStatusDescribesTheLogToTheOwnerAndTheRelay(t *testing.T) {
	t.Parallel()
	database := pgtest.NewDatabase(t)
	role, admin := newPlainRole(t, database, "relay"), harness.Connect(t, database)
	harness.MustRun(t, "migrate", "up", "--database-url", database, "--relay-role", role.name)
	wantExit(t, harness.Run(t, "status", "--database-url", database), 0, "Head            0\n", "empty", "Notifications   arrive", "Remedy: ")

	harness.ExecSQL(t, admin, "SELECT gapless.publish('a', n::text, key => least(n, 3)::text) FROM generate_series(1, 4) n")
	harness.ExecSQL(t, admin, "CALL gapless.drain_next(100, 1000, NULL, NULL, 0, 0)")
	harness.ExecSQL(t, admin, "CALL gapless.trim_log(1, 100)")
	harness.ExecSQL(t, admin, "SELECT gapless.publish('a', '5'); UPDATE gapless.outbox SET published_at = now() - interval '1 hour'")
	harness.ExecSQL(t, admin, "ALTER ROLE "+pgx.Identifier{role.name}.Sanitize()+" SET statement_timeout = '9s'")
	ts, version := harness.SelectOne[int64](t, admin, "SELECT max(ts) FROM gapless.log"), harness.SelectOne[int64](t, admin, "SELECT version FROM gapless.schema_version()")
	for address, want := range map[string]string{
		database: "[outbox rejected no_standby]",
		role.url: "[outbox rejected no_standby statement_timeout]",
	} {
		got, warnings := readStatus(t, address)
		if got.SchemaVersion != version || got.Head != fmt.Sprint("3-", ts) || got.Floor != fmt.Sprint("1-", ts) || got.Events != 2 || got.Bytes == 0 ||
			got.Outbox != 1 || got.OutboxAge < 3600 || got.Rejected != 1 || !got.Notifications || warnings != want {
			t.Errorf("got %+v, want the warnings %s", got, want)
		}
	}
}

func TestStatusNoticesThatNotificationsGoElsewhere(t *testing.T) {
	t.Parallel()
	got, warnings := readStatus(t, harness.NewDatabase(t), "--notify-url", harness.NewDatabase(t))
	if got.Notifications || warnings != "[notifications no_standby]" {
		t.Errorf("got %+v", got)
	}
}

func TestStatusSeesTheServersWeakSettings(t *testing.T) {
	t.Parallel()
	server := migratedServer(t)
	for _, setting := range []string{"fsync", "full_page_writes", "autovacuum", "synchronous_commit"} {
		server.Set(setting, "off")
	}
	server.Set("synchronous_standby_names", "absent")
	harness.AwaitSQL(t, harness.Connect(t, server.URL()), "current_setting('synchronous_standby_names') = 'absent'")
	if _, warnings := readStatus(t, server.URL()); warnings != "[fsync full_page_writes autovacuum standby_away synchronous_commit]" {
		t.Errorf("got the warnings %s", warnings)
	}
}
