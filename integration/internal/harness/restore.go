package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// RestoreCopy copies the schema gapless with pg_dump and pg_restore, and gives the flags to the latter.
func RestoreCopy(t testing.TB, from, to string, flags ...string) {
	t.Helper()
	dump := filepath.Join(t.TempDir(), "gapless.dump")
	for _, args := range [][]string{
		{"pg_dump", "--schema", "gapless", "--format", "custom", "--file", dump, from},
		append(append([]string{"pg_restore", "--single-transaction", "--no-owner", "--dbname", to}, flags...), dump),
	} {
		program := filepath.Join(os.Getenv("GAPLESS_POSTGRES_BIN"), args[0])
		if Start(t, exec.Command(program, args[1:]...)).Wait().Code != 0 {
			t.Fatalf("%s failed; it must be as new as the tests' Postgres", program)
		}
	}
}
