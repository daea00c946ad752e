package pgtest

import (
	"context"
	"testing"

	"github.com/gapless-relay/gapless/internal/privatepg"
)

// Server is a Postgres of one test's own. Its methods fail the test on an error,
// so call them from the test's goroutine.
type Server struct {
	t  testing.TB
	pg *privatepg.Server
}

// NewServer starts a private Postgres, which is removed when the test ends.
func NewServer(t testing.TB) *Server {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	pg, remove, err := startDisposable(ctx)
	if err != nil {
		t.Fatalf("pgtest: %v", err)
	}
	s := &Server{t: t, pg: pg}
	t.Cleanup(func() { s.must(remove()) })
	return s
}

// URL is that of an empty database, as the superuser. It survives restarts.
func (s *Server) URL() string { return s.pg.URL() }

// Stop disconnects the clients and shuts down cleanly.
func (s *Server) Stop() {
	s.t.Helper()
	s.must(s.pg.Stop())
}

// Kill crashes the server with SIGKILL, and returns once all of it is gone.
func (s *Server) Kill() {
	s.t.Helper()
	s.must(s.pg.Kill())
}

// Start follows Stop or Kill, and returns once connections are accepted.
func (s *Server) Start() {
	s.t.Helper()
	s.must(s.pg.Start(context.Background()))
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("pgtest: %v", err)
	}
}

func startPrivate(ctx context.Context) (address string, stop func() error, err error) {
	pg, remove, err := startDisposable(ctx)
	if err != nil {
		return "", nil, err
	}
	return pg.URL(), remove, nil
}

func startDisposable(ctx context.Context) (pg *privatepg.Server, remove func() error, err error) {
	return privatepg.StartTemporary(ctx, map[string]string{"max_connections": maxConnections})
}
