// Package lease keeps a node's lease: its claim, by the database's clock, to be
// running. Other nodes use it to know which peers exist, and clean up after a node
// whose lease has ended.
package lease

import (
	"context"
	"log/slog"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
)

const (
	// Term is how long a lease lasts after each renewal.
	Term          = 10 * time.Second
	renewInterval = 2 * time.Second
	// fullReapInterval is how often a reap ignores its watermark. That finds a
	// row which a change of the database's clock has put behind it.
	fullReapInterval = 10 * time.Minute
	// ListenerPurpose is in the tag of a node's listening connection.
	ListenerPurpose = "listener"

	insufficientPrivilege = "42501"
)

// A Lease belongs to one node. It is not safe for concurrent use.
//
// A session's advisory lock would also show that a node is running, but it does not
// work through a transaction pooler, and a frozen node would keep it. A row with
// an expiry needs no session, and ends unless the node is well enough to renew it.
type Lease struct {
	lane *pgpool.Lane
	node int64
	log  *slog.Logger

	// heldSince is when the present run of renewals began. It is zero after one has failed.
	heldSince time.Time
	everHeld  bool
	// reapedThrough is a watermark: the leases that ended up to then are gone.
	reapedThrough *time.Time
	fullReapAt    time.Time
	// reaped holds the nodes that were reaped here, until their sessions have been ended.
	reaped []int64
}

// New returns a lease that is not yet taken.
func New(lane *pgpool.Lane, node int64, log *slog.Logger) *Lease {
	return &Lease{lane: lane, node: node, log: log}
}

// Renew takes the lease, or makes it last for another term.
func (l *Lease) Renew(ctx context.Context) error {
	held, err := l.setTerm(ctx, Term)
	if err != nil {
		l.heldSince = time.Time{}
		return err
	}
	if l.everHeld && !held {
		l.log.Warn("this node's lease had ended, because the node was frozen or could not write to the database; it has a new one")
	}
	if !held || l.heldSince.IsZero() {
		l.heldSince = time.Now()
	}
	l.everHeld = true
	return nil
}

func (l *Lease) setTerm(ctx context.Context, term time.Duration) (held bool, err error) {
	err = l.lane.Run(ctx, pgpool.Silence, pgpool.Query{
		SQL: `SELECT gapless.renew_lease($1, $2)`, Args: []any{l.node, term}, Into: []any{&held},
	})
	return held, err
}

// Holders returns the nodes whose lease is live, or was within the given time.
// It returns nil, and not an empty list, if the table is locked.
func (l *Lease) Holders(ctx context.Context, within time.Duration) (nodes []int64, err error) {
	err = l.lane.Run(ctx, pgpool.Silence, pgpool.Query{
		SQL: `SELECT gapless.lease_holders($1)`, Args: []any{-within}, Into: []any{&nodes},
	})
	return nodes, err
}

// Keep renews the lease until the context ends, and then ends it.
func (l *Lease) Keep(ctx context.Context) {
	ticker := time.NewTicker(renewInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			l.end(ctx)
			return
		}
		// After an outage every lease has expired, so the others get a term to renew theirs.
		err := l.Renew(ctx)
		if err == nil && time.Since(l.heldSince) >= Term {
			err = l.reap(ctx)
		}
		if err != nil {
			l.log.Debug("the leases could not be updated; retrying", "error", err)
		}
	}
}

func (l *Lease) end(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 250*time.Millisecond)
	defer cancel()
	_, _ = l.setTerm(ctx, 0) // otherwise it expires
}

func (l *Lease) reap(ctx context.Context) error {
	if time.Since(l.fullReapAt) > fullReapInterval {
		l.reapedThrough, l.fullReapAt = nil, time.Now()
	}
	var through time.Time
	var gone []int64
	if err := l.lane.Run(ctx, pgpool.Silence, pgpool.Query{
		SQL: `SELECT reaped_through, gone FROM gapless.reap_leases($1, $2)`, Args: []any{Term, l.reapedThrough}, Into: []any{&through, &gone},
	}); err != nil {
		return err
	}
	l.reapedThrough = &through
	l.reaped = append(l.reaped, gone...)
	for len(l.reaped) > 0 {
		ended, err := l.endSessions(ctx, l.reaped[0])
		if err != nil && pgpool.Code(err) != insufficientPrivilege {
			return err // no other node will try, since the lease's row is gone
		}
		l.log.Warn("another node's lease has ended: it was killed, is frozen, or cannot reach the database",
			"node", l.reaped[0], "sessions_ended", ended, "error", err)
		l.reaped = l.reaped[1:]
	}
	return nil
}

// endSessions ends the backends of a frozen node that hold a snapshot or the
// notification queue, or soon will. Over TCP the server does so by itself, but
// not over a Unix socket. A backend that is committing is left alone.
func (l *Lease) endSessions(ctx context.Context, node int64) (ended int64, err error) {
	err = l.lane.Run(ctx, pgpool.Silence, pgpool.Query{
		SQL: `SELECT count(pg_terminate_backend(pid)) FROM ` + pgpool.SessionsSQL + ` WHERE pg_get_userbyid(usesysid) = session_user
			AND (strpos(query, $1) > 0 OR (strpos(query, $2) > 0 AND wait_event = 'ClientWrite'))`,
		Args: []any{pgpool.Tag(node, ListenerPurpose), pgpool.TagPrefix(node)}, Into: []any{&ended},
	})
	return ended, err
}
