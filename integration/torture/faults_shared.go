package torture

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// These faults come of sharing a server. They are among the serverFaults, since
// a crash of Postgres would end them before they could do harm.

// lockLog blocks reads too, as VACUUM FULL does. It outlasts the 10 s for which a relay retries.
func (r *round) lockLog(ctx context.Context, dice *rand.Rand) {
	r.lock(ctx, dice, "gapless.log", accessExclusive, between(dice, 11*time.Second, 15*time.Second))
}

// lockLogAgainstWrites takes the lock of CREATE INDEX. The appends that wait for it hold snapshots,
// so vacuum can take half a minute, in which nothing is stored. A short run does not wait for that.
func (r *round) lockLogAgainstWrites(ctx context.Context, dice *rand.Rand) {
	r.lock(ctx, dice, "gapless.log", "SHARE", between(dice, time.Second, 3*time.Second))
}

func (r *round) lockOtherTable(ctx context.Context, dice *rand.Rand) {
	conn := r.db.session(ctx)
	defer func() { _ = conn.Close(ctx) }()
	rows, _ := conn.Query(ctx, `SELECT format('gapless.%I', tablename) FROM pg_tables WHERE schemaname = 'gapless' AND tablename <> 'log' ORDER BY 1`)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	r.db.must(err)
	r.lock(ctx, dice, tables[dice.IntN(len(tables))], accessExclusive, between(dice, time.Second, 6*time.Second))
}

// accessExclusive takes a transaction id, which holds back vacuum as a snapshot does.
const accessExclusive = "ACCESS EXCLUSIVE"

// lock holds a table, and counts the backends of one node. That node's link is left
// alone meanwhile, since a proxy that hides a close keeps a backend that the node has let go.
func (r *round) lock(ctx context.Context, dice *rand.Rand, table, mode string, length time.Duration) {
	n := r.drawNode(dice)
	n.soundLink.Lock()
	defer n.soundLink.Unlock()
	conn := r.db.session(ctx)
	defer func() { _ = conn.Close(ctx) }()
	statement := "LOCK TABLE " + table + " IN " + mode + " MODE"
	_, err := conn.Exec(ctx, "BEGIN; "+statement)
	r.db.must(err)
	sleep(ctx, length)
	holdsSnapshot := mode == accessExclusive
	r.inspect(ctx, inspection{Fault: statement, HarnessHoldsSnapshot: holdsSnapshot, Brief: r.short && !holdsSnapshot, Backends: r.countBackends(ctx, n)})
}

// countBackends returns the least of several counts, since a backend lingers for a moment after its connection.
func (r *round) countBackends(ctx context.Context, n *node) int {
	conn, least := r.db.session(ctx), math.MaxInt
	defer func() { _ = conn.Close(ctx) }()
	for range 5 {
		var count int
		r.db.must(conn.QueryRow(ctx, `SELECT count(*) FROM pg_stat_activity WHERE application_name = $1`, n.applicationName()).Scan(&count))
		least = min(least, count)
		sleep(ctx, 100*time.Millisecond)
	}
	r.summary.noteBackends(least)
	return least
}

// holdSnapshot keeps a transaction open, as pg_dump does. It also holds an SQL
// publish, which commits long after later ones were drained.
func (r *round) holdSnapshot(ctx context.Context, dice *rand.Rand) {
	conn := r.db.session(ctx)
	defer func() { _ = conn.Close(ctx) }()
	_, err := conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ")
	r.db.must(err)
	late := r.draft(&publisher{name: "sql-late"}, 1, func(int) (string, int) { return drawEvent(dice) })[0]
	_, err = conn.Exec(ctx, `SELECT gapless.publish($1, $2::text, sender => $3)`, late.Stream, string(late.data), late.From)
	r.db.must(err)
	r.linger(dice, 6*time.Second)
	r.inspect(ctx, inspection{Fault: "a held snapshot", HarnessHoldsSnapshot: true})
	_, err = conn.Exec(ctx, "COMMIT")
	r.db.must(err)
	r.with(func(*history) { late.Committed = true })
}

// freezeListener freezes a node until its listener's backend is stuck, and then
// until vacuum works in spite of that. No link fault may free the backend for it.
func (r *round) freezeListener(ctx context.Context, dice *rand.Rand) {
	n := r.drawNode(dice)
	n.soundLink.Lock()
	defer n.soundLink.Unlock()
	defer n.back.Heal()
	defer n.relay.Thaw()
	stuck := await(ctx, func() bool {
		n.relay.Freeze()
		// The proxy stops reading too, or the sockets behind it could take tens of megabytes.
		n.back.Hold(harness.ToClient)
		if r.flood(ctx, n) {
			return true
		}
		// The node had no listener just then, or that got stuck between two snapshots. Try the next one.
		n.back.Cut()
		n.relay.Thaw()
		sleep(ctx, time.Second)
		return false
	})
	if !stuck {
		r.t.Errorf("the listener of node %d never got stuck, so freezing it proves nothing", n.number)
	}
	r.inspect(ctx, inspection{Fault: "a frozen listener"})
}

// flood reports whether it has filled the frozen node's socket, so that its backend waits with
// a snapshot in hand. The backend holds one only in the middle of a transaction's notifications,
// so they are sent 2 MB at a time. On this channel, a node takes each as a call to look at the outbox.
func (r *round) flood(ctx context.Context, frozen *node) (stuck bool) {
	conn := r.db.session(ctx)
	defer func() { _ = conn.Close(ctx) }()
	for i := 0; i < 3 && !stuck; i++ {
		_, err := conn.Exec(ctx, `SELECT pg_notify('gapless', n || repeat('x', 7000)) FROM generate_series(1, 300) n`)
		r.db.must(err)
		sleep(ctx, time.Second)
		r.db.must(conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_stat_activity
			WHERE application_name = $1 AND state = 'idle' AND wait_event = 'ClientWrite' AND backend_xmin IS NOT NULL)`,
			frozen.applicationName()).Scan(&stuck))
	}
	return stuck
}
