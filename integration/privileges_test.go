package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

func (r plainRole) quoted() string { return pgx.Identifier{r.name}.Sanitize() }

// rightsOf lists what a role may do in the schema, by whatever means.
func rightsOf(t *testing.T, databaseURL string, role plainRole) []string {
	t.Helper()
	return harness.Query[string](t, databaseURL, `
		SELECT proname::text FROM pg_proc WHERE pronamespace = 'gapless'::regnamespace AND has_function_privilege($1, oid, 'EXECUTE')
		UNION SELECT what || ' ' || relname FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER}'::text[]) what
			WHERE relnamespace = 'gapless'::regnamespace AND relkind IN ('r', 'v', 'S') AND has_table_privilege($1, oid, what)
		UNION SELECT what FROM unnest('{USAGE,CREATE}'::text[]) what WHERE has_schema_privilege($1, 'gapless', what)
		ORDER BY 1`, role.name)
}

func wantRights(t *testing.T, databaseURL string, role plainRole, want ...string) {
	t.Helper()
	got := rightsOf(t, databaseURL, role)
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("%s may %q, want %q", role.name, got, want)
	}
}

var appRights = []string{
	"USAGE", "SELECT events", "SELECT streams", "SELECT retention", "SELECT grants", "SELECT presence", "SELECT rejected", "DELETE rejected",
	"cursor", "publish", "revoke", "schema_version", "erase", "set_retention", "unset_retention", "allow", "disallow", "escape",
	"begin_write", "request_erase", "queue_erase", "erase_progress", "preview_erase", "preview_retention",
	"SELECT consumers", "SELECT parked", "ack", "reset_consumer", "delete_consumer", "remake_consumer", "consumer_figures", "partition_of",
	"consumer_names", "describe_consumers", "read_parked", "matches",
}

func grantByDefault(t *testing.T, conn *pgx.Conn, to string, kinds ...string) {
	t.Helper()
	for _, kind := range kinds {
		harness.ExecSQL(t, conn, fmt.Sprintf("ALTER DEFAULT PRIVILEGES GRANT ALL ON %s TO %s", kind, to))
	}
}

func TestDefaultPrivilegesGiveNoRights(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	reporting, app, stranger := newPlainRole(t, databaseURL, "reporting"), newPlainRole(t, databaseURL, "app"), newPlainRole(t, databaseURL, "stranger")
	admin := harness.Connect(t, databaseURL)
	grantByDefault(t, admin, reporting.quoted()+", "+app.quoted()+" WITH GRANT OPTION", "FUNCTIONS", "TABLES", "SEQUENCES", "SCHEMAS")
	grantByDefault(t, admin, "PUBLIC", "TABLES", "SCHEMAS")

	up := harness.Run(t, "migrate", "up", "--database-url", databaseURL, "--app-role", app.name)
	wantRights(t, databaseURL, reporting)
	wantRights(t, databaseURL, stranger)
	wantRights(t, databaseURL, app, appRights...)
	wantExit(t, up, 0, "Revoked from "+reporting.quoted()+": ", "Revoked from PUBLIC: ", "outbox_seq_seq", "on the schema")

	if again := harness.MustRun(t, "migrate", "up", "--database-url", databaseURL).Stdout; strings.Contains(again, "Revoked") {
		t.Errorf("a second run printed %q", again)
	}
	wantRights(t, databaseURL, app, appRights...)
}

// The superuser upgrades a schema that a plain role owns.
func TestAnUpgradeKeepsOnlyTheRolesThatWereNamedToTheRelease(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	role := func(kind string) plainRole { return newPlainRole(t, databaseURL, kind) }
	owner, relayRole, app, reporting := role("owner"), role("relay"), role("app"), role("reporting")
	harness.ExecSQL(t, harness.Connect(t, databaseURL), "CREATE SCHEMA gapless AUTHORIZATION "+owner.quoted())
	ownerConn := harness.Connect(t, owner.url)
	grantByDefault(t, ownerConn, reporting.quoted(), "FUNCTIONS")
	grantByDefault(t, ownerConn, app.quoted(), "TABLES")
	harness.MustRunRelease(t, "migrate", "up", "--database-url", owner.url, "--relay-role", relayRole.name, "--app-role", app.name)
	old := harness.StartReleaseRelay(t, relayRole.url)
	subscriber := followAll(old)

	up := harness.Run(t, "migrate", "up", "--database-url", databaseURL)
	wantRights(t, databaseURL, reporting)
	wantRights(t, databaseURL, app, appRights...)
	wantExit(t, up, 0, "Revoked from "+reporting.quoted(), "Revoked from "+app.quoted(), "--relay-role or --app-role")
	if strings.Contains(up.Stdout, relayRole.name) {
		t.Errorf("the relay's role lost rights: %s", up.Stdout)
	}

	old.Client().Publish("a", "1")
	harness.StartRelay(t, relayRole.url).Client().Publish("a", "2")
	harness.ExecSQL(t, harness.Connect(t, app.url), "SELECT gapless.publish('a', '3')")
	wantEvents(t, subscriber, "1 a 1", "2 a 2", "3 a 3")
	wantExit(t, harness.Run(t, "migrate", "down", "--force", "--database-url", owner.url), 0, "Removed the schema")
}

func TestAnUpgradeIsRefusedIfARunningNodeWouldLoseItsRights(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	relayRole := newPlainRole(t, databaseURL, "relay")
	grantByDefault(t, harness.Connect(t, databaseURL), relayRole.quoted(), "FUNCTIONS")
	harness.MustRunRelease(t, "migrate", "up", "--database-url", databaseURL, "--relay-role", relayRole.name)
	old := harness.StartReleaseRelay(t, relayRole.url)

	wantExit(t, harness.Run(t, "migrate", "up", "--database-url", databaseURL), 1, "nothing was changed", relayRole.name, "--relay-role")
	old.Client().Publish("a", "1")
	wantExit(t, harness.Run(t, "migrate", "up", "--database-url", databaseURL, "--relay-role", relayRole.name), 0)
	old.Client().Publish("a", "2")
}
