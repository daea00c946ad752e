//go:build long

package integration

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

func TestReleasedNodeServesThroughAnUpgradeOfItsDatabase(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	role := func(kind string) plainRole { return newPlainRole(t, databaseURL, kind) }
	owner, relayRole, app := role("owner"), role("relay"), role("app")
	admin := harness.Connect(t, databaseURL)
	harness.ExecSQL(t, admin, "ALTER DATABASE "+pgx.Identifier{admin.Config().Database}.Sanitize()+" OWNER TO "+owner.quoted())
	harness.MustRunRelease(t, "migrate", "up", "--database-url", owner.url, "--relay-role", relayRole.name, "--app-role", app.name)

	released, load := harness.StartReleaseRelay(t, relayRole.url), harness.NewLoad(t)
	load.AddGoClient(released.Addr)
	load.AddSocket(released)
	load.AddSQL(app.url)
	load.Advance()
	// Only a node with tokens reads revocations.
	guarded := harness.StartReleaseRelay(t, relayRole.url, "--jwt-secret", harness.Secret)
	revoked := guarded.ClientWith(harness.Token(t, "ann", "a"))

	// The upgrade has to wait for this transaction. Nobody else may have to.
	open := harness.Connect(t, app.url)
	harness.ExecSQL(t, open, "BEGIN; SELECT gapless.publish('open', '0')")
	// It names no role: those that the release granted to must be kept.
	upgrade := harness.Start(t, harness.Command(t, "migrate", "up", "--database-url", owner.url))
	harness.Eventually(t, "the upgrade to wait or end", func() bool {
		return upgrade.Exited() || harness.SelectOne[bool](t, admin,
			"SELECT EXISTS (SELECT FROM pg_stat_activity WHERE usename = $1 AND wait_event_type = 'Lock')", owner.name)
	})
	load.Advance()
	harness.ExecSQL(t, open, "COMMIT")
	wantExit(t, upgrade.Wait(), 0)
	load.Advance()
	harness.ExecSQL(t, open, "SELECT gapless.revoke('ann')")
	revoked.ExpectClose(protocol.CloseRevoked)
	guarded.Stop()

	current := harness.StartRelay(t, relayRole.url)
	load.AddGoClient(current.Addr)
	load.AddSocket(current)
	load.Finish(databaseURL)
	if got := harness.Query[int64](t, app.url, "SELECT id FROM gapless.events WHERE stream = 'open'"); len(got) != 1 {
		t.Errorf("the publish that was open during the upgrade has the ids %v, want one", got)
	}
	harness.WantEphemeralToCross(t, current, released)
	harness.WantEphemeralToCross(t, released, current)

	// The way back is to start the release on the new schema.
	current.Stop()
	released.Restart()
	released.WaitForMetric(notificationsGauge, 1)
	subscriber := followAll(released)
	harness.ExecSQL(t, open, "SELECT gapless.publish('back', '0')")
	if event := subscriber.Next(); event.Stream != "back" {
		t.Errorf("after going back got %s, want the SQL publish", harness.Show(event))
	}
}
