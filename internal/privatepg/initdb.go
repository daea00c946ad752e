package privatepg

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// initdb builds the cluster in a staging folder and renames it into place, so that a cluster
// is either whole or absent, whenever we are killed.
func (s *Server) initdb(ctx context.Context) error {
	s.folder.removeStagingDirs()
	staging, err := os.MkdirTemp(s.folder.dir, stagingPrefix)
	if err != nil {
		return unusableDirError(s.folder.dir, err)
	}
	defer os.RemoveAll(staging)

	passwordFile := filepath.Join(staging, "password")
	if err := os.WriteFile(passwordFile, []byte(s.password), 0o600); err != nil {
		return err
	}
	if err := s.account.chown(passwordFile, staging); err != nil {
		return err
	}
	if err := s.runInitdb(ctx, staging); err != nil {
		return err
	}
	return os.Rename(filepath.Join(staging, dataName), s.DataDir())
}

func (s *Server) runInitdb(ctx context.Context, staging string) error {
	cmd := s.account.command(s.binDir, "initdb",
		"--username", superuser, "--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C", "--no-instructions")
	staging, release, err := s.account.accessiblePath(cmd, staging)
	if err != nil {
		return err
	}
	defer release()
	cmd.Args = append(cmd.Args, "--pgdata", filepath.Join(staging, dataName), "--pwfile", filepath.Join(staging, "password"))
	if s.cfg.Disposable {
		cmd.Args = append(cmd.Args, "--no-sync")
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	initdb, err := startChild(cmd)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		initdb.kill()
		return ctx.Err()
	case <-initdb.exited:
	}
	if initdb.err != nil {
		return fmt.Errorf("%s could not make a database in %s (%w):\n%s", cmd.Path, s.folder.dir, initdb.err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// removeStagingDirs removes what interrupted runs of initdb left, which never held data.
// A folder that it cannot remove does no harm.
func (f *folder) removeStagingDirs() {
	entries, _ := os.ReadDir(f.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), stagingPrefix) {
			_ = os.RemoveAll(f.path(entry.Name()))
		}
	}
}
