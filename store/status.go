package store

import (
	"cmp"
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const statusTimeout = time.Minute

// A Status describes the log and its database at one moment.
type Status struct {
	Head, Floor protocol.Cursor
	// Bytes is the disk space of the schema's tables and indexes.
	Bytes int64
	// Outbox counts the SQL publishes that wait for a relay, and OutboxAge is how
	// long the first in line has.
	Outbox    int64
	OutboxAge time.Duration
	// Rejected counts the SQL publishes whose key conflicted.
	Rejected int64
	// Settings holds those that bear on a promise, as they apply to this role, in
	// the form of pg_settings.
	Settings map[string]string
	// Standbys counts the connected standbys that may be synchronous. To a role
	// without pg_read_all_stats, every replica may be.
	Standbys int64
	// LogAhead is by how much the newest event's time is past the database's clock.
	LogAhead time.Duration
	// QueueUsage is the share of the server's notification queue that is in use.
	QueueUsage float64
	// StuckBackends has the process ids of the sessions that wait for their client
	// to read, among those that this role may see.
	StuckBackends []int32
	// Nodes counts the nodes that hold a lease.
	Nodes int64
}

// Status reads the present figures. It needs no Start.
func (s *Store) Status(ctx context.Context) (status Status, err error) {
	var now time.Time
	err = s.lanes.upkeep.Run(ctx, statusTimeout, pgpool.Query{
		SQL: `SELECT head_id, head_ts, floor_id, floor_ts, bytes, outbox, outbox_age, rejected,
			(SELECT json_object_agg(name, reset_val) FROM pg_settings WHERE name IN
				('fsync', 'full_page_writes', 'synchronous_commit', 'synchronous_standby_names', 'statement_timeout', 'autovacuum',
				'default_transaction_read_only')),
			(SELECT count(*) FROM pg_stat_replication WHERE coalesce(sync_state IN ('sync', 'quorum'), true)),
			clock_timestamp(), pg_notification_queue_usage(), coalesce(cardinality(gapless.lease_holders('0')), 0),
			ARRAY(SELECT pid FROM pg_stat_activity WHERE wait_event = 'ClientWrite' AND backend_type = 'client backend')
			FROM gapless.status()`,
		Into: []any{
			&status.Head.ID, &status.Head.TS, &status.Floor.ID, &status.Floor.TS,
			&status.Bytes, &status.Outbox, &status.OutboxAge, &status.Rejected, &status.Settings, &status.Standbys,
			&now, &status.QueueUsage, &status.Nodes, &status.StuckBackends,
		},
	})
	status.LogAhead = aheadOf(now, status.Head)
	return status, err
}

// CheckNotifications listens as a relay would, and returns nil if a notification
// that it sends comes back. It needs no Start.
func (s *Store) CheckNotifications(ctx context.Context) error {
	listener, err := newListener(s, nil)
	if err != nil {
		return err
	}
	conn, err := listener.connect(ctx)
	if err != nil {
		return err
	}
	defer pgpool.HangUp(conn)
	probe := notice{kind: noticeProbe, node: s.node}
	if err := s.broadcast(ctx, probe); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, errNoProbe)
	defer cancel()
	for {
		heard, err := conn.WaitForNotification(ctx)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		} else if heard.Payload == probe.String() {
			return nil
		}
	}
}
