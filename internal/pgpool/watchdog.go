package pgpool

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/internal/notify"
)

const (
	// Silence is how long a statement may bring no byte before its connection is
	// suspect. A connection that died without a reset shows in no other way.
	Silence = 3 * time.Second

	watchInterval = 250 * time.Millisecond
	// checkInterval spaces out the queries of pg_stat_activity, since each opens a session.
	checkInterval = 2 * time.Second
	// slowestUpload is in bytes a second. The kernel takes a large statement at
	// once, so we cannot see how much of it has arrived.
	slowestUpload = 50_000
	// blindSilence takes the place of Silence on a server that does not show its
	// statements. It is well beyond any wait for a lock.
	blindSilence = 30 * time.Second
)

// An activity is a statement of ours that the server is working on.
type activity struct {
	SQL       string
	Receiving bool
}

// watch closes the connections whose statement was lost, or whose answer was. It
// asks the server on a new connection, because the old ones may be just as dead.
// If it cannot ask, it waits: a retry would fare no better.
func (p *Pool) watch() {
	pause := watchInterval
	for notify.Sleep(p.open, pause) {
		pause = watchInterval
		suspects := p.silentCalls()
		if len(suspects) == 0 {
			continue
		}
		if activities, err := p.activities(); err == nil {
			for _, c := range suspects {
				if !c.closeIfLost(activities) {
					pause = checkInterval
				}
			}
		}
	}
}

func (p *Pool) silentCalls() (silent []*call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, lane := range p.lanes {
		silent = append(silent, lane.calls()...)
	}
	return slices.DeleteFunc(silent, func(c *call) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return !c.isSuspectLocked()
	})
}

func (c *call) isSuspectLocked() bool { return c.socket != nil && c.silenceLocked() >= Silence }

// activities leaves out a backend that waits to write: on a working connection, we would
// be reading. Its own statement is among them, unless track_activities is off.
func (p *Pool) activities() ([]activity, error) {
	conn, err := p.Connect(p.open, p.config)
	if err != nil {
		return nil, err
	}
	defer HangUp(conn)
	ctx, cancel := context.WithTimeout(p.open, Silence)
	defer cancel()
	rows, _ := conn.Query(ctx, `SELECT query, wait_event IS NOT DISTINCT FROM 'ClientRead' FROM `+SessionsSQL+`
		WHERE state = 'active' AND wait_event IS DISTINCT FROM 'ClientWrite' AND (strpos(query, $1) > 0 OR pid = pg_backend_pid())`, TagPrefix(p.node))
	return pgx.CollectRows(rows, pgx.RowToStructByPos[activity])
}

func (c *call) closeIfLost(activities []activity) (closed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isSuspectLocked() || len(activities) == 0 && c.silenceLocked() < blindSilence {
		return false
	}
	mayBeUploading := c.silenceLocked() < Silence+time.Duration(c.socket.written.Load())*time.Second/slowestUpload
	if slices.ContainsFunc(activities, func(a activity) bool {
		return strings.HasSuffix(a.SQL, c.tag) && (mayBeUploading || !a.Receiving)
	}) {
		return false
	}
	_ = c.socket.Close() // the statement fails, and says why
	return true
}
