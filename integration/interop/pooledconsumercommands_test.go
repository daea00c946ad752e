//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestTheCommandsForConsumersWorkThroughPgBouncer(t *testing.T) {
	t.Parallel()
	pooled, direct := pooledDatabase(t)
	owner := harness.Connect(t, direct)
	for _, sql := range []string{
		`CALL gapless.open_consumer('mailer', '{a}', '{a}', '{}', 16, 'now')`,
		`SELECT gapless.publish('a', '1'), gapless.publish('a', '2'), gapless.set_retention('a', max_events => 2)`,
		`CALL gapless.drain_next(100, 1000, NULL, NULL, 0, 0)`,
		`CALL gapless.upkeep('fold', NULL, 0, NULL)`,
		`INSERT INTO gapless.parked_events (consumer, id, attempts, error) VALUES ('mailer', 1, 3, 'no such address')`,
	} {
		harness.ExecSQL(t, owner, sql)
	}
	for _, step := range [][2]string{
		{"consumers --json", `"waiting":2`},
		{"status --notify-url " + direct, "overtake these consumers: mailer"},
		{"consumers parked mailer", "no such address"},
		{"consumers reset mailer --to 1", "after 1"},
		{"consumers list --json", `"waiting":1`},
		{"consumers delete mailer", "Deleted"},
	} {
		if got := harness.MustRun(t, append(strings.Fields(step[0]), "--database-url", pooled)...); !strings.Contains(got.Stdout, step[1]) {
			t.Fatalf("%s: got %+v, want %q", step[0], got, step[1])
		}
	}
}
