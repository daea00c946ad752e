package pgpool

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const socketKey = "socket"

// A socket wraps a database connection's net.Conn. Its counters tell a slow network from a silent one.
type socket struct {
	net.Conn
	opened time.Time
	// stopForceClose takes the socket off the list of those that the pool closes at its end.
	stopForceClose func() bool
	// lastRead is the time of the latest read, counted from opened.
	lastRead atomic.Int64
	// written counts the bytes of the current statement.
	written atomic.Int64
	// warning says that the current statement's commit did not wait for the standby.
	// It is owned by whoever holds the connection.
	warning string
}

func socketOf(conn *pgconn.PgConn) *socket { return conn.CustomData()[socketKey].(*socket) }

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.lastRead.Store(int64(time.Since(s.opened)))
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.written.Add(int64(len(p)))
	return s.Conn.Write(p)
}

func (s *socket) Close() error {
	s.stopForceClose()
	return s.Conn.Close()
}

func (s *socket) silence() time.Duration {
	return time.Since(s.opened) - time.Duration(s.lastRead.Load())
}

var errHostSkipped = errors.New("not tried, since a later host answered last time")

// prepare has each connection set up after the application's own BeforeConnect.
func (p *Pool) prepare(config *pgxpool.Config) {
	theirs := config.BeforeConnect
	config.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) error {
		if theirs != nil {
			if err := theirs(ctx, conn); err != nil {
				return err
			}
		}
		p.prepareConnection(conn)
		return nil
	}
}

func (p *Pool) prepareConnection(config *pgx.ConnConfig) {
	// Binary parameters in one round trip, with no statement left on the server.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.DescriptionCacheCapacity = max(config.DescriptionCacheCapacity, 64)

	var sock *socket
	var dialled []string
	var connected atomic.Bool
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if connected.Load() {
			return nil, errors.ErrUnsupported // pgx dials again only to cancel a statement
		}
		if p.hosts.contains(address) {
			return nil, errHostSkipped
		}
		dialled = append(dialled, address)
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		sock = &socket{Conn: conn, opened: time.Now(), stopForceClose: context.AfterFunc(p.forceClose, func() { _ = conn.Close() })}
		return sock, nil
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Code == "01000" && notice.Routine == "SyncRepWaitForLSN" || notice.Code == "57P01" {
			sock.warning = notice.Message
		}
	}
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		connected.Store(true)
		conn.CustomData()[socketKey] = sock
		p.hosts.remember(dialled)
		return setUpIfDirect(ctx, conn)
	}
}

// failedHosts holds the addresses that failed before the one that answered. Without
// it, each new connection would wait for a timeout on every unreachable host.
// It forgets them as soon as a connection cannot be made.
type failedHosts struct{ addresses sync.Map }

func (m *failedHosts) contains(address string) bool {
	_, failed := m.addresses.Load(address)
	return failed
}

// remember takes the addresses in the order in which they were dialled.
func (m *failedHosts) remember(dialled []string) {
	for _, address := range dialled {
		if address != dialled[len(dialled)-1] {
			m.addresses.Store(address, nil)
		}
	}
}

func (m *failedHosts) forget() { m.addresses.Clear() }
