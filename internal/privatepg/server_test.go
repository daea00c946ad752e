//go:build unix

package privatepg

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

func testConfig(dir string) Config {
	return Config{Dir: dir, BinDir: os.Getenv("GAPLESS_POSTGRES_BIN"), Disposable: true}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v; want one that says %q", err, part)
		}
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o755))
}

func start(t *testing.T, cfg Config) *Server {
	t.Helper()
	s, err := Open(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() }) // a test may have closed it already
	must(t, s.Start(t.Context()))
	return s
}

func execute(t *testing.T, url, sql string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	defer conn.Close(context.Background())
	_, err = conn.Exec(t.Context(), sql)
	must(t, err)
}

func TestDataAndURLAreKeptUnderAClosedParent(t *testing.T) {
	t.Parallel()
	parent := t.TempDir()
	must(t, os.Chmod(parent, 0o700))
	cfg := testConfig(filepath.Join(parent, "it's my $data é"))
	write(t, filepath.Join(cfg.Dir, "notes.txt"), "mine")
	write(t, filepath.Join(cfg.Dir, stagingPrefix+"1", dataName, "PG_VERSION"), "15\n")

	first := start(t, cfg)
	execute(t, first.URL(), "CREATE TABLE kept ()")
	if _, err := Open(t.Context(), cfg); !errors.Is(err, ErrInUse) {
		t.Fatalf("opening a folder in use: %v", err)
	}
	must(t, first.Close())

	second := start(t, cfg)
	if second.URL() != first.URL() {
		t.Error("the URL changed")
	}
	execute(t, second.URL(), "TABLE kept")
	if info, err := os.Stat(parent); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the parent was opened: %v, %v", info, err)
	}
	if _, err := os.Stat(filepath.Join(cfg.Dir, stagingPrefix+"1")); err == nil {
		t.Error("an interrupted initdb was not removed")
	}
	_, err := os.Stat(filepath.Join(cfg.Dir, "notes.txt"))
	must(t, err)
	must(t, second.Close())

	squatter, err := net.Listen("tcp", fmt.Sprint(host, ":", second.port.number))
	must(t, err)
	defer squatter.Close()
	execute(t, start(t, cfg).URL(), "TABLE kept")
}

func TestOtherUsersHaveNoAccess(t *testing.T) {
	t.Parallel()
	s := start(t, testConfig(t.TempDir()))
	_, err := pgx.Connect(t.Context(), strings.Replace(s.URL(), s.password, "guess", 1))
	if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "28P01" {
		t.Errorf("a wrong password got %v", err)
	}
	execute(t, s.URL(), `DO $$ BEGIN
		ASSERT NOT EXISTS (SELECT FROM pg_hba_file_rules WHERE auth_method <> 'scram-sha-256');
		ASSERT current_setting('listen_addresses') = '127.0.0.1';
		ASSERT current_setting('unix_socket_directories') = '';
	END $$`)
	entries, err := os.ReadDir(s.folder.dir)
	must(t, err)
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is open to others: %v, %v", entry.Name(), info.Mode(), err)
		}
	}
}

func TestRecoversFromWhatAKilledRunLeaves(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t.TempDir())
	survivor := start(t, cfg)
	execute(t, survivor.URL(), "CREATE TABLE kept ()")
	// This is what dying does, were the watchdog killed too.
	survivor.port.release()
	must(t, survivor.folder.close())

	s := start(t, cfg)
	<-survivor.Exited()
	execute(t, survivor.URL(), "TABLE kept")

	// After a reboot, the recorded process id may be a stranger's.
	must(t, s.Stop())
	stranger := exec.CommandContext(t.Context(), "sleep", "600")
	stranger.SysProcAttr = s.account.command("", "").SysProcAttr
	must(t, stranger.Start())
	write(t, s.folder.path(postmasterLockName), fmt.Sprintln(stranger.Process.Pid))
	write(t, s.folder.path(dataName, "postmaster.pid"), fmt.Sprintln(stranger.Process.Pid))
	must(t, s.Start(t.Context()))
	execute(t, s.URL(), "TABLE kept")
	must(t, stranger.Process.Signal(syscall.SIGTERM))
	wantError(t, stranger.Wait(), "terminated")
}

func TestAFailedStartQuotesTheLog(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t.TempDir())
	cfg.Settings = map[string]string{"shared_buffers": "plenty"}
	s, err := Open(t.Context(), cfg)
	must(t, err)
	defer s.Close()
	wantError(t, s.Start(t.Context()), "plenty", s.LogPath())
}

func TestStrangeFoldersAreRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ file, text, want string }{
		{"PG_VERSION", "15\n", "another Postgres"},
		{"pgdata/photo.jpg", "mine", "move it elsewhere"},
		{"pgdata/PG_VERSION", "9.6\n", `made by Postgres "9.6"`},
	} {
		dir := t.TempDir()
		write(t, filepath.Join(dir, test.file), test.text)
		_, err := Open(t.Context(), testConfig(dir))
		wantError(t, err, test.want)
		if text, err := os.ReadFile(filepath.Join(dir, test.file)); string(text) != test.text {
			t.Errorf("%s is now %q, %v", test.file, text, err)
		}
	}
}
