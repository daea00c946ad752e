// Package privatepg runs a real Postgres as a child process, in a folder of its
// own. It listens on loopback only, asks for a password, and ends when the
// process that started it does.
package privatepg

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	host = "127.0.0.1"
	// A superuser named gapless would have the relay's schema first on its
	// search path, and the user's own tables would land in it.
	superuser = "postgres"

	startTimeout = 5 * time.Minute // crash recovery can be long
	stopTimeout  = 30 * time.Second
	pollInterval = 10 * time.Millisecond
)

// Config says where a server lives and how it runs. Only Dir is required.
type Config struct {
	// Dir holds the data, the password and the log. It is made if missing.
	Dir string
	// BinDir holds initdb and postgres. If empty, installed binaries are
	// looked for, and failing that they are downloaded.
	BinDir string
	// Mirror is the Maven repository to download from, if not the central one.
	Mirror string
	// Settings are extra Postgres settings, read at each Start.
	Settings map[string]string
	// Disposable skips flushing a new cluster to disk. Commits are still synced.
	Disposable bool
	// Log, unless nil, records slow or surprising steps.
	Log *slog.Logger
}

// Server is a private Postgres and the exclusive use of its folder. Its methods
// must not be called concurrently, except for URL.
type Server struct {
	cfg      Config
	folder   *folder
	account  account
	binDir   string
	password string
	port     *port

	running *child // nil while stopped
}

// Open takes the folder, and makes a cluster in it if there is none. It does
// not start the server. The caller must call Close.
func Open(ctx context.Context, cfg Config) (*Server, error) {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	folder, err := openFolder(cfg.Dir)
	if err != nil {
		return nil, err
	}
	s := &Server{cfg: cfg, folder: folder}
	if err := s.prepare(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) prepare(ctx context.Context) error {
	// This comes first, since a Postgres that is left from a killed run would hold the port.
	if err := s.stopLeftovers(ctx); err != nil {
		return err
	}
	major, err := s.folder.major()
	if err != nil {
		return err
	}
	if s.account, err = accountFor(s.DataDir()); err != nil {
		return err
	}
	if s.binDir, err = s.binaries(ctx, major); err != nil {
		return err
	}
	saved, err := s.folder.login(major != 0)
	if err != nil {
		return err
	}
	s.password = saved.Password
	if s.port, err = reservePort(saved.Port); err != nil {
		return err
	}
	if major != 0 {
		if s.port.number != saved.Port {
			s.cfg.Log.Warn("the database's usual port is taken, so its URL differs for this run", "usual", saved.Port, "now", s.port.number)
		}
		return nil
	}
	if err := s.folder.saveLogin(login{Port: s.port.number, Password: s.password}); err != nil {
		return err
	}
	return s.initdb(ctx)
}

// URL connects as the superuser. It holds the password, so keep it out of logs.
func (s *Server) URL() string { return login{Port: s.port.number, Password: s.password}.url() }

// Serves reports whether databaseURL is that of the server kept in dir, running or not.
func Serves(dir, databaseURL string) bool {
	saved, err := (&folder{dir: dir}).login(true)
	return err == nil && saved.url() == databaseURL
}

func (l login) url() string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(superuser, l.Password),
		Host:     net.JoinHostPort(host, strconv.Itoa(l.Port)),
		Path:     "/postgres",
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

// DataDir is the cluster's own folder, inside Config.Dir.
func (s *Server) DataDir() string { return s.folder.path(dataName) }

// LogPath is the file that Postgres logs to.
func (s *Server) LogPath() string { return s.folder.path(logName) }

// Start returns once Postgres accepts connections, on the same port each time.
func (s *Server) Start(ctx context.Context) error {
	if s.running != nil {
		return errors.New("the private Postgres is already running")
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := s.launch(ctx); err != nil {
		return err
	}
	if err := s.awaitReady(ctx); err != nil {
		return errors.Join(err, s.Stop())
	}
	return nil
}

func (s *Server) launch(ctx context.Context) error {
	postmasterLock, err := s.folder.lockPostmaster(ctx)
	if err != nil {
		return err
	}
	defer postmasterLock.Close()
	log, err := os.OpenFile(s.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := s.account.command(s.binDir, "postgres")
	cmd.Stdout, cmd.Stderr = log, log
	dataDir, release, err := s.account.accessiblePath(cmd, s.DataDir())
	if err != nil {
		return err
	}
	defer release()
	cmd.Args = append(cmd.Args, "-D", dataDir)
	cmd.Args = append(cmd.Args, s.settings()...)
	s.running, err = startPostmaster(cmd, postmasterLock)
	return err
}

func (s *Server) settings() []string {
	settings := map[string]string{
		"listen_addresses":        host,
		"port":                    strconv.Itoa(s.port.number),
		"unix_socket_directories": "",
		"log_checkpoints":         "off",
	}
	maps.Copy(settings, s.cfg.Settings)
	var args []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		args = append(args, "-c", name+"="+settings[name])
	}
	return args
}

func (s *Server) awaitReady(ctx context.Context) error {
	for {
		conn, err := pgconn.Connect(ctx, s.URL())
		if err == nil {
			return conn.Close(ctx)
		}
		const cannotConnectNow = "57P03"
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code != cannotConnectNow {
			return fmt.Errorf("the private Postgres refuses the login saved in %s: %w", s.folder.path(loginName), refusal)
		}
		select {
		case <-s.running.exited:
			return fmt.Errorf("the private Postgres did not start (%w); %s ends with:\n%s", s.running.err, s.LogPath(), tail(s.LogPath()))
		case <-ctx.Done():
			return fmt.Errorf("waiting for the private Postgres (see %s): %w", s.LogPath(), ctx.Err())
		case <-time.After(pollInterval):
		}
	}
}

// Exited is closed when the Postgres of the last Start ends, for any reason.
// Call it only while the server is started.
func (s *Server) Exited() <-chan struct{} { return s.running.exited }

// Stop disconnects the clients and shuts Postgres down cleanly, or kills it if
// that takes too long. Stopping a stopped server does nothing.
func (s *Server) Stop() error {
	if s.running == nil {
		return nil
	}
	err := shutDown(s.running.cmd)
	select {
	case <-s.running.exited:
		s.running = nil
		return nil
	case <-time.After(stopTimeout):
		return errors.Join(fmt.Errorf("the private Postgres did not stop within %s and was killed; it will recover at its next start", stopTimeout), err, s.Kill())
	}
}

// Kill crashes Postgres, and returns once all its processes are gone.
func (s *Server) Kill() error {
	if s.running == nil {
		return nil
	}
	s.running.kill()
	s.running = nil
	return s.stopLeftovers(context.Background())
}

func (s *Server) stopLeftovers(ctx context.Context) error {
	postmasterLock, err := s.folder.lockPostmaster(ctx)
	if err != nil {
		return err
	}
	return postmasterLock.Close()
}

// Close stops Postgres and gives up the folder and the port. The data stays.
func (s *Server) Close() error {
	err := s.Stop()
	if s.port != nil {
		s.port.release()
	}
	return errors.Join(err, s.folder.close())
}
