package pgpool

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// readOnlySessionLife spaces out new sessions while the database is read-only. A
// session keeps the default that it began with, so only a new one can write again.
const readOnlySessionLife = 2 * time.Second

// A Query is one statement that answers with one row.
type Query struct {
	SQL string
	// Args may be read after the caller has given up, so they must not change.
	Args []any
	// Into is not written once the caller has given up.
	Into []any
	// Class groups the queries of about the same cost. There must be few classes.
	Class int
}

// A call is one execution of a query. It can outlive its caller's wait, so it
// writes to Into only under mu, and only while it is not abandoned.
type call struct {
	Query

	// Set under the lane's lock, before the call runs.
	class *class
	place *list.Element
	tag   string
	began time.Time

	// These may be read once done is closed.
	done chan struct{}
	took time.Duration
	err  error

	mu sync.Mutex
	// Guarded by mu.
	socket    *socket // while the statement is on its way, or running
	abandoned bool
}

func (c *call) silence() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.silenceLocked()
}

func (c *call) silenceLocked() time.Duration {
	if c.socket == nil {
		return time.Since(c.began)
	}
	return min(time.Since(c.began), c.socket.silence())
}

// setSocket reports whether the caller still waits.
func (c *call) setSocket(s *socket) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.socket = s
	return !c.abandoned
}

func (p *Pool) execute(c *call) error {
	conn, err := p.acquire()
	if err != nil {
		return err
	}
	defer conn.Release()
	sock := socketOf(conn.Conn().PgConn())
	sock.warning = ""
	sock.written.Store(0)
	defer c.setSocket(nil)
	if !c.setSocket(sock) {
		return ErrSilent
	}

	switch err = c.query(p.open, conn); {
	case err == nil && sock.warning != "":
		return fmt.Errorf("the commit may not have reached the standby: %s", sock.warning)
	case Code(err) == "25006" && time.Since(sock.opened) > readOnlySessionLife:
		HangUp(conn.Conn())
	case err != nil && serverIsGone(err):
		// The other connections most likely lead to the same place.
		p.conns.Reset()
	}
	return err
}

func (p *Pool) acquire() (*pgxpool.Conn, error) {
	ctx, cancel := context.WithTimeout(p.open, p.connectTimeout)
	defer cancel()
	conn, err := p.conns.Acquire(ctx)
	if err != nil {
		p.hosts.forget()
	}
	return conn, err
}

func (c *call) query(ctx context.Context, conn *pgxpool.Conn) error {
	rows, _ := conn.Conn().Query(ctx, c.SQL+" "+c.tag, c.Args...) // rows.Err has the error
	err := pgx.ErrNoRows
	if rows.Next() {
		err = c.scan(rows)
	}
	rows.Close()
	return cmp.Or(rows.Err(), err)
}

func (c *call) scan(rows pgx.Rows) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.abandoned {
		return nil
	}
	return rows.Scan(c.Into...)
}

func serverIsGone(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return !ok || pgErr.SeverityUnlocalized != "ERROR"
}
