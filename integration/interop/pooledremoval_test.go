//go:build interop

package interop

import (
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

func TestRulesErasesReadsAndPresenceWorkThroughPgBouncerWithPlainRoles(t *testing.T) {
	t.Parallel()
	direct := pgtest.NewDatabase(t)
	ownerName, ownerURL := harness.NewRole(t, direct, "owner")
	relayName, relayURL := harness.NewRole(t, direct, "relay")
	appName, appURL := harness.NewRole(t, direct, "app")
	admin := harness.Connect(t, direct)
	harness.ExecSQL(t, admin, "ALTER DATABASE "+admin.Config().Database+" OWNER TO "+pgx.Identifier{ownerName}.Sanitize())
	harness.MustRunRelease(t, "migrate", "up", "--database-url", ownerURL, "--relay-role", relayName, "--app-role", appName)
	owner, relayRole, app := startPooler(t, ownerURL), startPooler(t, relayURL), startPooler(t, appURL)
	run := func(databaseURL, line, says string) {
		t.Helper()
		if said := harness.MustRun(t, append(strings.Fields(line), "--database-url", databaseURL)...).Stdout; !strings.Contains(said, says) {
			t.Fatalf("%s printed %q, want %q", line, said, says)
		}
	}
	run(owner, "migrate up", "gapless migrate finish")
	run(owner, "migrate finish", "Finished")

	sql := harness.Connect(t, app+"&default_query_exec_mode=exec")
	harness.ExecSQL(t, sql, `SELECT gapless.publish(stream, '1', sender => sender) FROM (VALUES
		('room.a', 'ann'), ('room.a', 'ann'), ('chat', 'ann'), ('chat', 'bob'), ('chat', 'cat'), ('chat', 'dan'), ('run', 'ann'), ('old', 'ann')) given(stream, sender)`)
	run(relayRole, "erase --stream old", "Erased 1 events") // with no node running

	node := harness.StartRelay(t, relayRole, "--notify-url", relayURL)
	run(app, "retention set room.* --max-events 1 --dry-run", "Would remove 1 events")
	run(app, "retention set room.* --max-events 1", "newest 1 events")
	run(app, "retention list", "room.*")
	run(app, "erase --sender bob", "Erased 1 events")
	harness.ExecSQL(t, sql, "SELECT gapless.erase(id => 5)")
	if answer := harness.Do(t, http.MethodDelete, node.URL()+"/v1/events?stream=run", ""); answer.Status != http.StatusOK {
		t.Errorf("DELETE got %+v", answer)
	}
	harness.AwaitSQL(t, sql, "array_agg(id ORDER BY id) = '{2,3,6}' AND (SELECT sum(events) FROM gapless.streams) = 3 FROM gapless.events")
	run(relayRole, "status --json", `"events":3,`)

	node.Restart("--notify-url", relayURL, "--presence-grace", "50ms") // so that it reads from the database
	for query, says := range map[string]string{
		"/v1/events?stream=room.*&after=0":                   string(protocol.CodeCursorExpired),
		"/v1/events?stream=room.*&after=0&skip_removed=true": `"skipped":true`,
		"/v1/events?stream=chat&after=0":                     `"ids":[4]`,
		"/v1/streams?stream=chat":                            `"events":2,`,
	} {
		if _, body := harness.Get(t, node.URL()+query); !strings.Contains(body, says) {
			t.Errorf("%s got %s, want %s", query, body, says)
		}
	}
	run(app, "retention unset room.*", "Removed the rule")

	watcher, member := node.Client(), node.Client()
	watcher.Follow(1, "$presence.chat")
	member.Request(protocol.Frame{Type: protocol.TypeJoin, Stream: "chat", Member: "ann", Session: "1"})
	if _, body := harness.Get(t, node.URL()+"/v1/presence?stream=chat"); !strings.Contains(body, `"member":"ann"`) {
		t.Errorf("the roster is %s", body)
	}
	member.Cut()
	for _, want := range []string{`"join"`, `"leave"`} {
		if event := watcher.Expect(protocol.TypeEvent); !strings.Contains(string(event.Data), want) {
			t.Errorf("got %s, want a %s", harness.Show(event), want)
		}
	}
}
