//go:build slow

package slow

import (
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

// privateServer returns a migrated Postgres, for a test that counts its backends or harms it.
func privateServer(t *testing.T) *pgtest.Server {
	t.Helper()
	server := pgtest.NewServer(t)
	server.Set("fsync", "off")
	harness.MustRun(t, "migrate", "up", "--database-url", server.URL())
	return server
}

func wantReadyz(t *testing.T, relay *harness.Relay, status int, word string) {
	t.Helper()
	harness.Eventually(t, "/readyz to say "+word, func() bool {
		got, body := harness.Get(t, relay.URL()+"/readyz")
		return got == status && strings.Contains(body, word)
	})
}

func wantStatusToSay(t *testing.T, databaseURL string, words ...string) {
	t.Helper()
	said := harness.MustRun(t, "status", "--database-url", databaseURL).Stdout
	for _, word := range words {
		if !strings.Contains(said, word) {
			t.Errorf("status does not mention %q:\n%s", word, said)
		}
	}
}

// wantCommand runs a command on the database, and checks its exit code and its output.
func wantCommand(t *testing.T, databaseURL, line string, code int, says string) {
	t.Helper()
	got := harness.Run(t, append(strings.Fields(line), "--database-url", databaseURL)...)
	if got.Code != code || !strings.Contains(got.Stdout+got.Stderr, says) {
		t.Fatalf("%s ended with %+v, want exit %d and %q", line, got, code, says)
	}
}
