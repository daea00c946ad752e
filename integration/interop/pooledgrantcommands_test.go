//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestTheCommandsForGrantsWorkThroughPgBouncer(t *testing.T) {
	t.Parallel()
	pooled, _ := pooledDatabase(t)
	for _, step := range [][2]string{
		{"allow bob room.7 --rights subscribe,publish", "Allowed"},
		{"allow --everyone lobby --rights subscribe", "Allowed"},
		{"grants", "(everyone)  lobby    subscribe\nbob         room.7   subscribe,publish\n"},
		{"grants bob --json", `"pattern":"room.7"`},
		{"disallow bob room.7", "Removed"},
	} {
		if got := harness.MustRun(t, append(strings.Fields(step[0]), "--database-url", pooled)...); !strings.Contains(got.Stdout, step[1]) {
			t.Fatalf("%s: got %+v, want %q", step[0], got, step[1])
		}
	}
}
