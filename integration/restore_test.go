//go:build long

package integration

import (
	"context"
	"crypto/rand"
	"net/url"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

// wantCommandsToFail runs each command that needs a usable schema.
func wantCommandsToFail(t *testing.T, databaseURL string, says ...string) {
	t.Helper()
	for _, command := range [][]string{{"status"}, {"serve", "--no-auth", "--listen", "127.0.0.1:0"}, {"trim", "--through", "1"}, {"revoke", "ann"}} {
		wantFailure(t, harness.Run(t, append(command, "--database-url", databaseURL)...), 1, says...)
	}
	wantExit(t, harness.Run(t, "migrate", "status", "--database-url", databaseURL), 0, says...)
}

func TestMigrateUpClosesARestoreWithoutPrivileges(t *testing.T) {
	t.Parallel()
	restored := pgtest.NewDatabase(t)
	app, stranger := newPlainRole(t, restored, "app"), newPlainRole(t, restored, "stranger")
	harness.RestoreCopy(t, harness.NewDatabase(t), restored, "--no-acl")

	up := harness.Run(t, "migrate", "up", "--database-url", restored, "--app-role", app.name)
	wantRights(t, restored, stranger)
	wantRights(t, restored, app, appRights...)
	wantExit(t, up, 0, "Revoked from PUBLIC: EXECUTE on ", " append, ")
}

func TestMigrateUpMendsARestoreWithoutRows(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(testing.TB, ...string) harness.Result{"v0.1.0": harness.MustRunRelease, "current": harness.MustRun} {
		t.Run(name, func(t *testing.T) {
			restored := pgtest.NewDatabase(t)
			app, original := newPlainRole(t, restored, "app"), pgtest.NewDatabase(t)
			run(t, "migrate", "up", "--database-url", original, "--app-role", app.name)
			harness.RestoreCopy(t, original, restored, "--schema-only", "--no-comments")
			harness.ExecSQL(t, harness.Connect(t, restored), "CREATE VIEW public.mine AS TABLE gapless.events")
			harness.ExecSQL(t, harness.Connect(t, app.url), "SELECT gapless.publish('a', '1')")
			wantCommandsToFail(t, restored, "--schema-only", "gapless migrate up")

			wantExit(t, harness.Run(t, "migrate", "up", "--database-url", restored), 0, "restored without its rows")
			wantRights(t, restored, app, appRights...)
			relay := harness.StartRelay(t, restored)
			harness.AwaitSQL(t, harness.Connect(t, restored), "count(*) = 1 FROM public.mine")
			relay.Client().Publish("a", "2")
			wantHistory(t, relay, "1\n2\n", "a")
		})
	}
}

func TestARestoreIntoLATIN1IsRefusedByName(t *testing.T) {
	t.Parallel()
	original, name := harness.NewDatabase(t), "gapless_test_"+strings.ToLower(rand.Text())
	admin := harness.Connect(t, original)
	harness.ExecSQL(t, admin, "CREATE DATABASE "+name+" TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
	t.Cleanup(func() { _, _ = admin.Exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)") })
	restored := changeURL(t, original, func(u *url.URL) { u.Path = "/" + name })
	harness.RestoreCopy(t, original, restored)

	wantCommandsToFail(t, restored, "encoding is LATIN1", "ENCODING 'UTF8'")
	wantExit(t, harness.Run(t, "migrate", "down", "--database-url", restored), 0, "Removed the schema")
}
