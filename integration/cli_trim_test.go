//go:build unix

package integration

import (
	"os"
	"testing"

	"github.com/creack/pty"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestTrimBeyondTheHeadIsRefusedOnlyAtATerminal(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	conn := harness.Connect(t, databaseURL)
	addTen := func() {
		harness.ExecSQL(t, conn, "SELECT gapless.publish('a', '1') FROM generate_series(1, 10)")
		harness.ExecSQL(t, conn, "CALL gapless.drain_next(10, 1000, NULL, NULL, 0, 0)")
	}
	keyboard, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer keyboard.Close()
	defer terminal.Close()

	addTen()
	for _, c := range []struct {
		add           bool
		stdin, stdout *os.File
		flags         []string
		code          int
		says          string
		left          int64
	}{
		{stdin: terminal, stdout: terminal, flags: []string{"--through=11"}, code: 2, says: "newest event, 10, so the whole log would go", left: 10},
		{stdin: terminal, stdout: terminal, flags: []string{"--through=11", "--dry-run"}, left: 10},
		{flags: []string{"--through=99", "--dry-run"}, says: "Would remove 10 events, through id 10, and keep 0.", left: 10},
		{stdin: terminal, stdout: terminal, flags: []string{"--through=2"}, left: 8},
		{flags: []string{"--through=5", "--dry-run", "--force"}, says: "Would remove 3 events, through id 5, and keep 5.", left: 8},
		{flags: []string{"--through=1", "--dry-run"}, says: "Would remove 0 events. The floor is 2.", left: 8},
		{stdin: terminal, stdout: terminal, flags: []string{"--through=10"}},
		{add: true, stdin: terminal, stdout: terminal, flags: []string{"--through=99", "--force"}},
		{add: true, stdin: terminal, flags: []string{"--through=99"}, says: "Removed 10 events"},
		{add: true, stdout: terminal, flags: []string{"--through=99"}},
	} {
		if c.add {
			addTen()
		}
		cmd := harness.Command(t, append([]string{"trim", "--database-url", databaseURL}, c.flags...)...)
		if c.stdin != nil {
			cmd.Stdin = c.stdin
		}
		if c.stdout != nil {
			cmd.Stdout = c.stdout
		}
		wantExit(t, harness.Start(t, cmd).Wait(), c.code, c.says)
		if left := harness.SelectOne[int64](t, conn, "SELECT count(*) FROM gapless.events"); left != c.left {
			t.Fatalf("%q left %d events, want %d", c.flags, left, c.left)
		}
	}
}
