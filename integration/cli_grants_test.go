package integration

import (
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestTheApplicationsRoleChangesAndListsGrantsFromTheCommandLine(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	relayRole, app := newPlainRole(t, databaseURL, "relay"), newPlainRole(t, databaseURL, "app")
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL, "--relay-role", relayRole.name, "--app-role", app.name)
	owner := harness.Connect(t, databaseURL)
	everyRight := harness.SelectOne[string](t, owner, `SELECT array_to_string(gapless.all_rights(), ',')`)

	for _, step := range [][2]string{
		{"allow bob room.7 --rights subscribe --rights publish", `Allowed subscribe,publish on room.7 for "bob".`},
		{"allow --everyone user.{sub}.* --rights subscribe", "for every subject."},
		{"allow * room.8 --rights " + everyRight, "for every subject, use --everyone"},
		{"disallow * room.8", `Removed the grant on room.8 for "*".`},
		{"disallow bob room.*", "Nothing to remove"},
		{"disallow bob room.7 --rights publish,erase", "Removed"},
	} {
		wantExit(t, app.run(t, step[0]), 0, step[1])
	}
	for line, want := range map[string]string{
		"grants":                   "SUBJECT     PATTERN       RIGHTS\n(everyone)  user.{sub}.*  subscribe\nbob         room.7        subscribe\n",
		"grants bob --json":        `{"subject":"bob","pattern":"room.7","rights":["subscribe"]}` + "\n",
		"grants --everyone --json": `{"subject":null,"pattern":"user.{sub}.*","rights":["subscribe"]}` + "\n",
	} {
		if got := app.run(t, line); got.Stdout != want {
			t.Errorf("%s: got %+v, want %q", line, got, want)
		}
	}
	wantFailure(t, relayRole.run(t, "allow bob a --rights subscribe"), 1, "--app-role")

	// The first page ends within a subject.
	harness.ExecSQL(t, owner, `INSERT INTO gapless.stored_grants SELECT 'u' || n / 10000, 'r.' || n, '{subscribe}' FROM generate_series(0, 25999) n`)
	lines, distinct := strings.Split(strings.TrimSpace(app.run(t, "grants --json").Stdout), "\n"), map[string]bool{}
	for _, line := range lines {
		distinct[line] = true
	}
	if len(lines) != 26_002 || len(distinct) != len(lines) {
		t.Errorf("listed %d grants, %d of them distinct; want 26002", len(lines), len(distinct))
	}
	wantFailure(t, app.run(t, "allow u0 one.more --rights subscribe"), 1, `gapless: subject "u0" has its limit`)
}
