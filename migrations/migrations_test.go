package migrations

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/internal/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

type database struct {
	t    *testing.T
	url  string
	conn *pgx.Conn
}

func newDatabase(t *testing.T) *database {
	t.Parallel()
	return connect(t, pgtest.NewDatabase(t))
}

func connect(t *testing.T, address string) *database {
	conn, err := pgx.Connect(t.Context(), address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return &database{t, address, conn}
}

func (d *database) config() *pgxpool.Config {
	config, err := pgxpool.ParseConfig(d.url)
	if err != nil {
		d.t.Fatal(err)
	}
	return config
}

func (d *database) try(sql string) error {
	_, err := d.conn.Exec(context.Background(), sql)
	return err
}

func (d *database) exec(sql string) {
	d.t.Helper()
	if err := d.try(sql); err != nil {
		d.t.Fatalf("%s: %v", sql, err)
	}
}

func (d *database) expect(sql, want string) {
	d.t.Helper()
	var got string
	if err := d.conn.QueryRow(d.t.Context(), "SELECT coalesce(("+sql+")::text, '')").Scan(&got); err != nil || got != want {
		d.t.Fatalf("%s: got %q, %v; want %q", sql, got, err, want)
	}
}

func (d *database) up(roles Roles) Change {
	d.t.Helper()
	change, err := Up(d.t.Context(), d.url, roles)
	if err != nil {
		d.t.Fatal(err)
	}
	return change
}

func (d *database) usable() error {
	status, err := Inspect(d.t.Context(), d.url)
	if err != nil {
		return err
	}
	return status.Usable()
}

// newRole returns a role with no privileges, and the database as it sees it.
func (d *database) newRole() (string, *database) {
	name := "gapless_test_" + strings.ToLower(rand.Text())
	d.exec("CREATE ROLE " + name + " LOGIN PASSWORD 'test'")
	d.t.Cleanup(func() { d.exec("DROP OWNED BY " + name + " CASCADE; DROP ROLE " + name) })
	address, _ := url.Parse(d.url)
	address.User = url.UserPassword(name, "test")
	return name, connect(d.t, address.String())
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func TestUpTwiceChangesNothingTheSecondTime(t *testing.T) {
	d := newDatabase(t)
	expectError(t, d.usable(), "gapless migrate up")
	if first := d.up(Roles{}); first.From != 0 || first.To != latest() || !slices.Equal(first.Steps, steps()) {
		t.Fatalf("first: %+v", first)
	}
	if second := d.up(Roles{}); second.From != latest() || second.To != latest() || len(second.Steps) > 0 {
		t.Fatalf("second: %+v", second)
	}
	if err := d.usable(); err != nil {
		t.Fatal(err)
	}
}

func TestConcurrentUpsApplyEachStepOnce(t *testing.T) {
	d := newDatabase(t)
	changes, errs := make([]Change, 4), make([]error, 4)
	var admins sync.WaitGroup
	for i := range changes {
		admins.Go(func() { changes[i], errs[i] = Up(t.Context(), d.url, Roles{}) })
	}
	admins.Wait()
	var applied []string
	for _, change := range changes {
		applied = append(applied, change.Steps...)
	}
	if err := errors.Join(errs...); err != nil || !slices.Equal(applied, steps()) {
		t.Fatalf("applied %v: %v", applied, err)
	}
}

func TestDownRefusesToDestroyEventsUnlessForced(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	for _, step := range []string{`SELECT gapless.publish('a', '1')`, `CALL gapless.drain_next(10, 1000, NULL, NULL, 0, 0)`} {
		d.exec(step)
		if _, err := Down(t.Context(), d.url, false); !errors.Is(err, ErrHasEvents) {
			t.Fatalf("after %s: %v", step, err)
		}
	}
	d.expect(`SELECT count(*) FROM gapless.events`, "1")
	if change, err := Down(t.Context(), d.url, true); err != nil || change.To != 0 || len(change.Steps) != len(steps()) {
		t.Fatalf("forced: %+v, %v", change, err)
	}
	d.expect(`to_regnamespace('gapless')`, "")
	if change, err := Down(t.Context(), d.url, false); err != nil || len(change.Steps) > 0 {
		t.Fatalf("with no schema: %+v, %v", change, err)
	}
	d.up(Roles{})
	d.expect(`gapless.cursor()`, "0")
}

func TestADownThatCannotFinishRemovesNothing(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	d.exec(`CREATE VIEW public.mine AS SELECT * FROM gapless.events`)
	_, err := Down(t.Context(), d.url, true)
	expectError(t, err, "mine")
	if err := d.usable(); err != nil {
		t.Fatal(err)
	}
}

func TestADatabaseThatIsNotUTF8IsRefusedUntouched(t *testing.T) {
	d := newDatabase(t)
	name := "gapless_test_" + strings.ToLower(rand.Text())
	d.exec("CREATE DATABASE " + name + " TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
	t.Cleanup(func() { d.exec("DROP DATABASE " + name + " WITH (FORCE)") })
	address, _ := url.Parse(d.url)
	address.Path = "/" + name
	_, err := Up(t.Context(), address.String(), Roles{})
	expectError(t, err, "ENCODING 'UTF8'")
	connect(t, address.String()).expect(`to_regnamespace('gapless')`, "")
}

func TestASchemaSaysWhichReleasesMayUseIt(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	d.exec(`INSERT INTO gapless.migrations (version_id, is_applied) VALUES (1000, true)`)
	if change, err := d.up(Roles{}), d.usable(); err != nil || len(change.Steps) > 0 {
		t.Fatalf("on a newer schema that allows this release: %+v, %v", change, err)
	}
	_, err := Down(t.Context(), d.url, true)
	expectError(t, err, "the release that made it")
	d.exec(`UPDATE gapless.meta SET oldest_version = 1000, oldest_release = 'v9.0.0'`)
	expectError(t, d.usable(), "upgrade gapless to v9.0.0")
	d.exec(`DELETE FROM gapless.migrations WHERE version_id > 1`)
	expectError(t, d.usable(), "too old")
}

func TestPublicMayRunNothingAndDefinersPinTheirPath(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	const routines = `SELECT string_agg(proname, ' ') FROM pg_proc WHERE pronamespace = 'gapless'::regnamespace AND `
	d.expect(routines+`has_function_privilege('public', oid, 'EXECUTE')`, "")
	d.expect(routines+`prosecdef AND ('search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS NOT TRUE`, "")
}

func TestEvenTheOwnerCannotWriteThroughTheEventsView(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	d.exec(`INSERT INTO gapless.log (id, ts, stream, data) VALUES (1, 1, 'a', '1')`)
	expectError(t, d.try(`DELETE FROM gapless.events`), "gapless trim")
	expectError(t, d.try(`UPDATE gapless.events SET id = 5`), "read-only")
	expectError(t, d.try(`INSERT INTO gapless.events (id, ts, stream, data) VALUES (9, 9, 'a', '1')`), "gapless.publish")
	d.expect(`SELECT array_agg(id) FROM gapless.events`, "{1}")
}

func TestRolesGetWhatTheyNeedWithoutASuperuser(t *testing.T) {
	d := newDatabase(t)
	ownerName, owner := d.newRole()
	relayName, relay := d.newRole()
	appName, app := d.newRole()
	d.exec("CREATE SCHEMA gapless AUTHORIZATION " + ownerName)
	_, err := Up(t.Context(), owner.url, Roles{App: "no such role"})
	expectError(t, err, "CREATE ROLE")
	owner.up(Roles{})
	expectError(t, relay.usable(), "--relay-role")

	owner.up(Roles{Relay: relayName, App: appName})
	if err := relay.usable(); err != nil {
		t.Fatal(err)
	}
	forApp := []string{`SELECT gapless.publish('a', '1')`, `SELECT gapless.cursor()`, `TABLE gapless.events`, `TABLE gapless.rejected`}
	forRelay := []string{
		`CALL gapless.append_events(1, 1, '{a}', '{k}', '{s}', '{1}')`, `CALL gapless.drain_next(10, 1000, NULL, NULL, 0, 0)`, `CALL gapless.trim_log(1, 10)`,
		`SELECT gapless.read_page('{a}', '{b.}', NULL, NULL, NULL, false, 10, 1000)`, `SELECT gapless.channel()`, `SELECT gapless.broadcast('{x}')`,
	}
	for _, sql := range forApp {
		app.exec(sql)
		expectError(t, relay.try(sql), "permission denied")
	}
	for _, sql := range forRelay {
		relay.exec(sql)
		expectError(t, app.try(sql), "permission denied")
	}
	expectError(t, app.try(`DELETE FROM gapless.events`), "permission denied")
}
