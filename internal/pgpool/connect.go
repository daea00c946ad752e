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

const linkKey = "link"

// A link is a connection's socket. Its counters tell a slow network from a silent one.
type link struct {
	net.Conn
	opened time.Time
	// cancelCut takes the link off the list of those that the pool closes at its end.
	cancelCut func() bool
	// lastRead is the time of the latest read, counted from opened.
	lastRead atomic.Int64
	// written counts the bytes of the current statement.
	written atomic.Int64
	// warning says that the current statement's commit did not wait for the standby.
	// It is owned by whoever holds the connection.
	warning string
}

func linkOf(conn *pgconn.PgConn) *link { return conn.CustomData()[linkKey].(*link) }

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if n > 0 {
		l.lastRead.Store(int64(time.Since(l.opened)))
	}
	return n, err
}

func (l *link) Write(p []byte) (int, error) {
	l.written.Add(int64(len(p)))
	return l.Conn.Write(p)
}

func (l *link) Close() error {
	l.cancelCut()
	return l.Conn.Close()
}

func (l *link) silence() time.Duration {
	return time.Since(l.opened) - time.Duration(l.lastRead.Load())
}

var errPassedOver = errors.New("not tried, since a later host answered last time")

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

	var socket *link
	var dialled []string
	var connected atomic.Bool
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if connected.Load() {
			return nil, errors.ErrUnsupported // pgx dials again only to cancel a statement
		}
		if p.hosts.passedOver(address) {
			return nil, errPassedOver
		}
		dialled = append(dialled, address)
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		socket = &link{Conn: conn, opened: time.Now(), cancelCut: context.AfterFunc(p.cut, func() { _ = conn.Close() })}
		return socket, nil
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Code == "01000" && notice.Routine == "SyncRepWaitForLSN" || notice.Code == "57P01" {
			socket.warning = notice.Message
		}
	}
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		connected.Store(true)
		conn.CustomData()[linkKey] = socket
		p.hosts.remember(dialled)
		return setUpIfDirect(ctx, conn)
	}
}

// A hostMemory holds the addresses that were tried in vain before the one that
// answered. Without it, each new connection would wait for every silent host.
// It forgets them as soon as a connection cannot be made.
type hostMemory struct{ failed sync.Map }

func (m *hostMemory) passedOver(address string) bool {
	_, failed := m.failed.Load(address)
	return failed
}

// remember takes the addresses in the order in which they were dialled.
func (m *hostMemory) remember(dialled []string) {
	for _, address := range dialled {
		if address != dialled[len(dialled)-1] {
			m.failed.Store(address, nil)
		}
	}
}

func (m *hostMemory) forget() { m.failed.Clear() }
