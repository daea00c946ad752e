//go:build unix && long

package integration

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

// devCommand is "gapless dev" in a process group of its own, as a shell starts it.
func devCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := harness.Command(t, append([]string{"dev", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"}, args...)...)
	cmd.Env = append(cmd.Env, "GAPLESS_POSTGRES_BIN="+os.Getenv("GAPLESS_POSTGRES_BIN"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// A runningDev is known by what it printed.
type runningDev struct {
	*harness.Process
	t *testing.T
}

func startDev(t *testing.T, cmd *exec.Cmd) runningDev {
	t.Helper()
	d := runningDev{harness.Start(t, cmd), t}
	// Its Postgres must be gone before the folder is removed.
	t.Cleanup(func() {
		if !d.Exited() {
			d.Stop()
		}
	})
	d.WaitForOutput("Ctrl-C")
	return d
}

func (d runningDev) printed(label string) string {
	d.t.Helper()
	match := regexp.MustCompile(`(?m)^  ` + label + ` +(.+)$`).FindStringSubmatch(d.Stdout())
	if match == nil {
		d.t.Fatalf("dev printed no %s:\n%s", label, d.Stdout())
	}
	return match[1]
}

func (d runningDev) client() *harness.Client {
	d.t.Helper()
	return harness.Dial(d.t, strings.TrimPrefix(d.printed("Relay"), "http://")).Hello(protocol.Frame{})
}

func (d runningDev) wantHistory(events int) {
	d.t.Helper()
	history := harness.MustRun(d.t, "history", "--url", d.printed("Relay"), "*").Stdout
	if strings.Count(history, "\n") != events {
		d.t.Fatalf("want %d events, got:\n%s", events, history)
	}
}

func (d runningDev) postmaster() int {
	d.t.Helper()
	text, err := os.ReadFile(filepath.Join(d.printed("Data"), "pgdata", "postmaster.pid"))
	line, _, _ := strings.Cut(string(text), "\n")
	pid, _ := strconv.Atoi(line)
	if pid <= 1 {
		d.t.Fatalf("postmaster.pid holds %q: %v", text, err)
	}
	return pid
}

func (d runningDev) databaseListens() bool {
	d.t.Helper()
	conn, err := net.Dial("tcp", harness.ParseURL(d.t, d.printed("Database")).Host)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func killNine(t *testing.T, pid int) {
	t.Helper()
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}

func TestDevKeepsItsDataAndURLAndLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "my data")
	first := startDev(t, devCommand(t, "--data-dir", dir))
	databaseURL := first.printed("Database")

	suggestion := regexp.MustCompile(`(?m)^  echo .*`).FindString(first.Stdout())
	if result := harness.Start(t, exec.Command("sh", "-c", suggestion)).Wait(); result.Code != 0 {
		t.Fatalf("the suggested %q failed: %s", suggestion, result.Stderr)
	}
	if got := harness.Query[string](t, databaseURL, "SELECT stream FROM gapless.events"); !slices.Equal(got, []string{"demo.greetings"}) {
		t.Fatalf("the printed database holds %v", got)
	}
	rival := harness.Start(t, devCommand(t, "--data-dir", dir)).Wait()
	if rival.Code != 1 || !strings.Contains(rival.Stderr, `another "gapless dev"`) {
		t.Fatalf("a second dev in the folder: %+v", rival)
	}
	first.wantHistory(1)

	result := first.Stop()
	if result.Code != 0 || first.databaseListens() {
		t.Fatalf("dev exited with %d; its Postgres listens: %t", result.Code, first.databaseListens())
	}
	if password, _ := harness.ParseURL(t, databaseURL).User.Password(); strings.Contains(result.Stderr, password) {
		t.Error("the log holds the password")
	}

	again := devCommand(t, "--data-dir", dir)
	again.Env = append(again.Env, "GAPLESS_DATABASE_URL="+databaseURL) // exported for the other commands
	second := startDev(t, again)
	second.wantHistory(1)
	if second.printed("Database") != databaseURL {
		t.Error("the database's URL changed")
	}
}

func TestDevDrainsOnCtrlCBeforeItsPostgresStops(t *testing.T) {
	t.Parallel()
	dev := startDev(t, devCommand(t, "--data-dir", t.TempDir(), "--drain", harness.Patience.String()))
	blocker := harness.Connect(t, dev.printed("Database"))
	if _, err := blocker.Exec(harness.Context(t), "BEGIN; LOCK gapless.events IN SHARE MODE"); err != nil {
		t.Fatal(err)
	}
	client := dev.client()
	client.Send(protocol.Frame{Type: protocol.TypePublish, Ref: 1, Stream: "late", Data: json.RawMessage("1")})
	harness.Eventually(t, "the publish to wait for the lock", func() bool {
		return len(harness.Query[int32](t, dev.printed("Database"), "SELECT pid FROM pg_locks WHERE NOT granted")) > 0
	})

	if err := syscall.Kill(-dev.PID(), syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the relay to turn unready", func() bool {
		response, err := http.Get(dev.printed("Admin") + "/readyz")
		return err != nil || response.Body.Close() == nil && response.StatusCode != http.StatusOK
	})
	if _, err := blocker.Exec(harness.Context(t), "COMMIT"); err != nil {
		t.Fatalf("Postgres went before the relay had drained: %v", err)
	}
	client.Expect(protocol.TypeOK)
	client.ExpectClose(1001)
	if code := dev.Wait().Code; code != 0 || dev.databaseListens() {
		t.Fatalf("dev exited with %d; its Postgres listens: %t", code, dev.databaseListens())
	}
}

func TestDevRecoversAfterEveryKindOfKill(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	starting := harness.Start(t, devCommand(t, "--data-dir", dir))
	harness.Eventually(t, "initdb to begin", func() bool {
		begun, _ := filepath.Glob(filepath.Join(dir, "*", "pgdata", "PG_VERSION"))
		return len(begun) > 0 || starting.Stdout() != "" || starting.Exited()
	})
	starting.Kill()

	kills := []func(runningDev){
		func(dev runningDev) { // dev alone, which takes its Postgres along
			dev.Kill()
			harness.Eventually(t, "Postgres to follow dev", func() bool { return !dev.databaseListens() })
		},
		func(dev runningDev) { // both
			dev.Freeze()
			killNine(t, dev.postmaster())
			dev.Kill()
		},
		func(dev runningDev) { // Postgres alone
			killNine(t, dev.postmaster())
			if result := dev.Wait(); result.Code != 1 || !strings.Contains(result.Stderr, "stopped unexpectedly") {
				t.Fatalf("without its Postgres: %+v", result)
			}
		},
	}
	for _, kill := range kills {
		dev := startDev(t, devCommand(t, "--data-dir", dir))
		client := dev.client()
		client.Publish("kept", "1")
		client.Cut()
		kill(dev)
	}
	startDev(t, devCommand(t, "--data-dir", dir)).wantHistory(len(kills))
}

func TestDevNeedsNoSetUpAsAPlainUser(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	cmd := devCommand(t)
	cmd.Env = append(cmd.Env, "HOME="+home, "XDG_DATA_HOME=")
	cmd.Dir = home
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := errors.Join(os.Chmod(filepath.Dir(home), 0o711), os.Chown(home, nobody, nobody)); err != nil {
			t.Fatal(err)
		}
	}
	dev := startDev(t, cmd)
	client := dev.client()
	client.Publish("mine", "1")
	client.Cut()
	dev.wantHistory(1)
	if dir := dev.printed("Data"); !strings.HasPrefix(dir, home) {
		t.Errorf("the data is in %s, outside the user's home", dir)
	}
}

func TestDevMigratesAndUsesAGivenDatabase(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	dev := startDev(t, devCommand(t, "--database-url", databaseURL))
	dev.client().Publish("own", "1")
	if got := harness.Query[string](t, databaseURL, "SELECT stream FROM gapless.events"); !slices.Equal(got, []string{"own"}) {
		t.Errorf("the database holds %v", got)
	}
	if strings.Contains(dev.Stdout()+dev.Stderr(), databaseURL) {
		t.Error("dev printed the user's own database URL")
	}
}

func TestDevNamesTheRemedyForWhatItCannotUse(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"give only one":        {"--data-dir", t.TempDir(), "--database-url", "postgres://" + harness.FreeAddress(t)},
		"GAPLESS_POSTGRES_BIN": {"--data-dir", t.TempDir(), "--postgres-bin", t.TempDir()},
		"choose a folder":      {"--data-dir", harness.Binary(t)},
	} {
		if result := harness.Start(t, devCommand(t, args...)).Wait(); result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("dev %v: got %+v, want a failure that says %q", args, result, want)
		}
	}
}
