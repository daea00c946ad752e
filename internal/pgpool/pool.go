// Package pgpool runs a node's statements on a bounded number of backends.
//
// The usual way to bound a wait is to close the connection, or to cancel the
// statement. Neither will do here. A backend that waits for a lock outlives its
// connection, so each retry would take another of the server's places. A commit
// that is cancelled stops waiting for its standby, and subscribers would see an
// event that a failover can still take back.
//
// So a statement runs in a [Lane], which has a fixed number of slots, and keeps
// its slot until the server answers. A caller may stop waiting, but the next
// statement then waits for the slot. A connection is given up only when the
// watchdog has seen that the server is not working on its statement.
package pgpool

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/internal/pgconfig"
)

// A Pool holds the connections that its lanes share.
type Pool struct {
	node   int64
	config *pgxpool.Config // as given to Open
	// connectTimeout bounds making one connection.
	connectTimeout time.Duration
	conns          *pgxpool.Pool
	hosts          failedHosts

	// open ends with Close.
	open     context.Context
	stop     context.CancelFunc
	watchdog sync.WaitGroup
	// forceClose ends a little later, and closes every socket that is left.
	forceClose   context.Context
	closeSockets context.CancelFunc

	mu sync.Mutex
	// Guarded by mu.
	lanes []*Lane
}

// Open returns a pool of up to size connections, which should be the sum of its
// lanes' slots. The watchdog needs one more at times. Open does not connect.
func Open(given *pgxpool.Config, node int64, size int32) (_ *Pool, err error) {
	config := pgconfig.ForNode(given)
	p := &Pool{node: node, config: given, connectTimeout: connectTimeout(config)}
	config.MaxConns, config.MinConns, config.MinIdleConns = size, 0, 0
	config.PingTimeout = time.Second
	config.ShouldPing = func(_ context.Context, conn pgxpool.ShouldPingParams) bool { return conn.IdleDuration > 5*time.Second }
	// Behind a pooler, a connection can inherit a LISTEN. By default pgx would keep all that it hears.
	config.ConnConfig.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) {}
	p.prepare(config)
	p.forceClose, p.closeSockets = context.WithCancel(context.Background())
	p.open, p.stop = context.WithCancel(context.Background())
	if p.conns, err = pgxpool.NewWithConfig(p.open, config); err != nil {
		p.stop()
		p.closeSockets()
		return nil, err
	}
	p.watchdog.Go(p.watch)
	return p, nil
}

// Connect opens a connection outside the pool, set up like the others.
func (p *Pool) Connect(ctx context.Context, given *pgxpool.Config) (*pgx.Conn, error) {
	config := pgconfig.ForNode(given)
	p.prepare(config)
	ctx, cancel := context.WithTimeout(ctx, connectTimeout(config))
	defer cancel()
	one, err := pgconfig.ForConnection(ctx, config)
	if err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, one)
	if err != nil {
		p.hosts.forget()
	}
	return conn, err
}

func connectTimeout(config *pgxpool.Config) time.Duration {
	return pgconfig.ConnectBudget(&config.ConnConfig.Config) + Silence
}

// HangUp closes a connection from [Pool.Connect], without waiting for an unreachable server.
func HangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed either way
}

// Tag returns the comment that ends a node's statement, and so shows in
// pg_stat_activity whose it is. Unlike a process id, it passes through a pooler.
func Tag(node int64, purpose string) string { return TagPrefix(node) + purpose + " */" }

// TagPrefix returns what all of a node's tags begin with.
func TagPrefix(node int64) string { return fmt.Sprintf("/* gapless %d ", node) }

// Close fails the statements that are still running, and closes the connections.
func (p *Pool) Close() {
	p.stop()
	p.watchdog.Wait()
	// pgx says goodbye to a server that it has given up on for up to 15 s.
	deadline := time.AfterFunc(250*time.Millisecond, p.closeSockets)
	defer deadline.Stop()
	defer p.closeSockets()
	p.conns.Close()
}
