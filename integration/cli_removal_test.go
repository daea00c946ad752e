package integration

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func (r plainRole) run(t *testing.T, line string) harness.Result {
	t.Helper()
	return harness.Run(t, append(strings.Fields(line), "--database-url", r.url)...)
}

func TestRulesAndErasesFromTheCommandLineWithNoNodeRunning(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	relayRole, app := newPlainRole(t, databaseURL, "relay"), newPlainRole(t, databaseURL, "app")
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL, "--relay-role", relayRole.name, "--app-role", app.name)
	harness.ExecSQL(t, harness.Connect(t, app.url), `SELECT gapless.publish('room.' || n % 2, '1', sender => 'ann') FROM generate_series(1, 10) n;
		SELECT gapless.publish('run', '2', sender => 'bob') FROM generate_series(1, 200)`)

	for _, step := range []struct {
		role       plainRole
		line, says string
	}{
		{relayRole, "erase --id 010", "Erased 1 events."},
		{app, "erase --sender ann --stream room.0 --dry-run", "Would erase 4 events."},
		{relayRole, "erase --stream run", "Erased 200 events."},
		{app, "retention set room.* --max-events 2 --dry-run", "Would remove 5 events now, from 2 streams."},
		{app, "retention set chat.*", "keeps its events for ever."},
		{app, "retention set order.* --max-age 36h --keep-last", "keeps its events for 1d12h, and the last one for ever."},
		{relayRole, "retention list", "chat.*   -        -           no\norder.*  1d12h    -           yes\n"},
		{app, "retention unset chat.*", "Removed the rule"},
		{app, "retention list --json", `{"pattern":"order.*","max_age_seconds":129600,"max_events":null,"keep_last":true}` + "\n"},
		{relayRole, "trim --through 100 --dry-run", "Would remove 9 events, through id 100, and keep 0.\ngapless: trim ignores the retention rules"},
		{relayRole, "erase --sender ann --stream room.0", "Erased 4 events."},
		{relayRole, "status --json", `"events":5,`},
	} {
		wantExit(t, step.role.run(t, step.line), 0, step.says)
	}
	wantFailure(t, relayRole.run(t, "retention set a"), 1, "--app-role")

	waiting := harness.Start(t, harness.Command(t, "erase", "--id", "1", "--database-url", app.url))
	waiting.WaitForOutput("waiting for a node")
	if runtime.GOOS != "windows" { // which cannot send the signal
		waiting.Signal(os.Interrupt)
		wantExit(t, waiting.Wait(), 1, "the erase goes on")
	}
	harness.StartRelay(t, relayRole.url)
	wantExit(t, app.run(t, "erase --sender ann"), 0, "Erased 4 events.")
}
