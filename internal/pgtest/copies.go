package pgtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/internal/privatepg"
)

// Backup stops the server, copies its files and starts it again. Calling
// restore puts them back in the same way.
func (s *Server) Backup() (restore func()) {
	s.t.Helper()
	saved := filepath.Join(s.t.TempDir(), "backup")
	s.Stop()
	s.must(copyTree(s.pg.DataDir(), saved))
	s.Start()
	return func() {
		s.t.Helper()
		s.Stop()
		s.must(os.RemoveAll(s.pg.DataDir()))
		s.must(copyTree(saved, s.pg.DataDir()))
		s.Start()
	}
}

// NewStandby restarts the server to copy it, and starts the copy as a streaming
// standby, with the same password on another port.
func (s *Server) NewStandby() *Server {
	s.t.Helper()
	dir, err := os.MkdirTemp("", "gapless-pgtest-")
	s.must(err)
	s.t.Cleanup(func() { s.must(os.RemoveAll(dir)) })
	s.Stop()
	s.must(copyTree(filepath.Dir(s.pg.DataDir())+string(filepath.Separator)+".", dir))
	s.Start()

	pg, err := privatepg.Open(context.Background(), privatepg.Config{
		Dir:      dir,
		BinDir:   os.Getenv(privatepg.BinVariable),
		Settings: map[string]string{"max_connections": maxConnections, "primary_conninfo": s.URL()},
	})
	s.must(err)
	s.t.Cleanup(func() { s.must(pg.Close()) })
	s.must(os.WriteFile(filepath.Join(pg.DataDir(), "standby.signal"), nil, 0o644))
	standby := &Server{t: s.t, pg: pg}
	standby.Start()
	return standby
}

// Promote returns once a standby has become a primary.
func (s *Server) Promote() {
	s.t.Helper()
	s.exec("DO $$ BEGIN ASSERT pg_promote(); END $$")
}

// Set changes a setting for good. Running sessions take it up a moment later,
// and some settings only at the next Start.
func (s *Server) Set(name, value string) {
	s.t.Helper()
	s.exec("ALTER SYSTEM SET " + name + " = $value$" + value + "$value$")
	s.exec("SELECT pg_reload_conf()")
}

func (s *Server) exec(sql string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.URL())
	s.must(err)
	_, err = conn.Exec(ctx, sql)
	s.must(errors.Join(err, conn.Close(ctx)))
}

// copyTree keeps owners and modes, without which Postgres refuses to start.
func copyTree(from, to string) error {
	if output, err := exec.Command("cp", "-Rp", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("copy a cluster with cp (on Windows, run this test under WSL): %w\n%s", err, output)
	}
	return nil
}
