package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/internal/privatepg"
)

const postgresMajor = "18"

// A lab is what all trials share: the programs, a folder and one Postgres.
type lab struct {
	options
	root     string
	binaries map[string]string

	postgres        *privatepg.Server
	postgresPID     int
	postgresVersion string
}

func openLab(ctx context.Context, o options, plan []workload) (*lab, error) {
	if err := checkMachine(o.dir); err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp(o.dir, "gapless-bench-")
	if err != nil {
		return nil, err
	}
	l := &lab{options: o, binaries: map[string]string{}}
	if l.root, err = filepath.Abs(root); err == nil {
		err = l.prepare(ctx, plan)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *lab) prepare(ctx context.Context, plan []workload) error {
	if err := l.startPostgres(ctx); err != nil {
		return err
	}
	for _, w := range plan {
		for _, c := range w.cases {
			if err := l.build(ctx, c.system); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lab) close() {
	var err error
	if l.postgres != nil {
		err = l.postgres.Close()
	}
	if err = errors.Join(err, os.RemoveAll(l.root)); err != nil {
		progress("Cleaning up: %v\n", err)
	}
}

// build compiles the relay from this tree, and a peer from its own go.mod, so
// that each has the very dependencies that it was released with.
func (l *lab) build(ctx context.Context, s *system) error {
	if s.binary == "" || l.binaries[s.binary] != "" {
		return nil
	}
	if s == release {
		return l.buildRelease(ctx)
	}
	cmd, dir, err := l.installCommand(ctx, s)
	if err != nil {
		return err
	}
	l.binaries[s.binary] = filepath.Join(dir, s.binary)
	if _, err := os.Stat(l.binaries[s.binary]); err == nil && s.module != "" {
		return nil
	}
	progress("Building %s\n", s.binary)
	cmd.Env = append(cmd.Environ(), "GOBIN="+dir)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

func (l *lab) installCommand(ctx context.Context, s *system) (cmd *exec.Cmd, dir string, err error) {
	if s.module != "" {
		cache, err := os.UserCacheDir()
		return exec.CommandContext(ctx, "go", "install", s.module), filepath.Join(cache, "gapless-bench", slug(s.module)), err
	}
	cmd = exec.CommandContext(ctx, "go", "install", "./cmd/gapless")
	cmd.Dir = "../.."
	if l.profiles == "" {
		return cmd, l.root, nil
	}
	dir, err = filepath.Abs(l.profiles)
	return cmd, dir, err
}

// startPostgres leaves every setting at its default, and spells out the two that make a commit durable.
func (l *lab) startPostgres(ctx context.Context) (err error) {
	const remedy = "install it (postgresql-" + postgresMajor + " from the PostgreSQL project's apt or yum repository, or postgresql=" +
		postgresMajor + " from conda-forge), and point GAPLESS_POSTGRES_BIN at its bin folder"
	l.postgres, err = privatepg.Open(ctx, privatepg.Config{
		Dir: filepath.Join(l.root, "postgres"), BinDir: postgresBinDir(),
		Settings: map[string]string{"fsync": "on", "synchronous_commit": "on"},
	})
	if err != nil {
		return fmt.Errorf("%w\nThe benchmark needs Postgres %s: %s", err, postgresMajor, remedy)
	}
	if err := l.postgres.Start(ctx); err != nil {
		return err
	}
	if err := withConn(ctx, l.postgres.URL(), func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT split_part(current_setting('server_version'), ' ', 1),
			split_part(pg_read_file('postmaster.pid'), E'\n', 1)::int`).Scan(&l.postgresVersion, &l.postgresPID)
	}); err != nil {
		return err
	}
	if !strings.HasPrefix(l.postgresVersion, postgresMajor) {
		return fmt.Errorf("found Postgres %s, but the benchmark needs %s: %s", l.postgresVersion, postgresMajor, remedy)
	}
	return nil
}

// postgresBinDir prefers the right version to an older one on PATH.
func postgresBinDir() string {
	if dir := os.Getenv("GAPLESS_POSTGRES_BIN"); dir != "" {
		return dir
	}
	for _, dir := range []string{"/usr/lib/postgresql/" + postgresMajor + "/bin", "/usr/pgsql-" + postgresMajor + "/bin"} {
		if _, err := os.Stat(filepath.Join(dir, "initdb")); err == nil {
			return dir
		}
	}
	return ""
}

func withConn(ctx context.Context, url string, use func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(conn)
}

func execSQL(ctx context.Context, url, sql string, args ...any) error {
	return withConn(ctx, url, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql, args...)
		return err
	})
}
