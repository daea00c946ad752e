package store

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/migrations"
)

func TestRowsFromAnotherServerAreDrainedInOrder(t *testing.T) {
	d := newDatabase(t)
	d.exec(`INSERT INTO gapless.outbox (stream, data, xid) VALUES ('a', '1', '99999999999'), ('a', '2', '3'), ('a', '3', '99999999998')`)
	n := d.start(Config{})
	n.await("the outbox", func() bool { return len(n.durable) == 3 })
	equal(t, "log", d.stored(), "1 2 3")
}

func TestTheFullCheckFindsRowsBehindOrBeyondTheWatermark(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	d.exec(`SELECT gapless.publish('a', '0')`)
	for i, xid := range []string{"3", "99999999999"} {
		n.await("the previous row", func() bool { return len(n.durable) == i+1 })
		d.exec(`INSERT INTO gapless.outbox (stream, data, xid) VALUES ('a', '1', $1)`, xid)
		n.outbox.mu.Lock()
		mark := n.outbox.mark
		n.outbox.mu.Unlock()
		n.outbox.check(t.Context(), []any{mark.seen, mark.afterSeq, mark.throughSeq})
	}
	n.await("the last row", func() bool { return len(n.durable) == 3 })
}

func TestALateCommitInsideABacklogIsNotSkipped(t *testing.T) {
	d := newDatabase(t)
	late := d.session()
	d.exec(`SELECT gapless.publish('a', n::text) FROM generate_series(1, 1500) n`)
	late.exec(`BEGIN; SELECT gapless.publish('late', '1')`)
	d.exec(`SELECT gapless.publish('a', n::text) FROM generate_series(1501, 3000) n`)
	n, _ := d.start(Config{BatchBytes: 200}), d.start(Config{BatchBytes: 300})
	n.await("the drain to begin", func() bool { return len(n.durable) > 0 })
	late.exec(`SELECT gapless.publish('late', '2'); COMMIT`)
	n.await("all", func() bool { return len(n.durable) == 3002 })
	equal(t, "each stream in order", d.text(`SELECT bool_and(data::int = n) FROM
		(SELECT data, row_number() OVER (PARTITION BY stream ORDER BY id) AS n FROM gapless.events) numbered`), "true")
}

func TestChurnUnderAnOldSnapshotAndAnOpenWriterCostsLaterLooksNothing(t *testing.T) {
	d := newDatabase(t)
	d.session().exec(`BEGIN ISOLATION LEVEL REPEATABLE READ;
		SELECT gapless.publish('a', '1'), gapless.revoke('open' || n) FROM generate_series(1, 1000) n`)
	d.exec(`SELECT gapless.publish('a', '1'), gapless.revoke('user' || n), gapless.renew_lease(n, '1 microsecond') FROM generate_series(1, 1000) n`)
	d.exec(`CALL gapless.drain_next(1000, 1000000, NULL, NULL, 0, 0)`)
	reaped := d.text(`SELECT reaped_through FROM gapless.reap_leases('10 s', NULL)`)
	seen := d.text(`pg_current_snapshot()`)

	d.exec(`SELECT gapless.publish('a', '2'), gapless.revoke('one more'), gapless.renew_lease(1, '1 minute'), gapless.renew_lease(2, '1 microsecond')`)
	for _, sql := range []string{
		fmt.Sprintf(`SELECT gapless.outbox_move(seqs) FROM gapless.outbox_next(1000, 1000, '%s', 0, 0)`, seen),
		fmt.Sprintf(`SELECT gapless.revocations_after(gapless.server_start(), '%s')`, seen),
		`SELECT gapless.lease_holders('0')`,
		`SELECT gapless.renew_lease(1, '1 minute')`,
		fmt.Sprintf(`SELECT gapless.reap_leases('1 minute', '%s')`, reaped),
	} {
		if rows := d.rowsRead(sql); rows < 1 || rows > 20 {
			t.Errorf("%s read %d rows", sql, rows)
		}
	}
}

func TestARevocationThatCommitsLateIsHeardOnce(t *testing.T) {
	d := newDatabase(t)
	heard := make(chan string, 100)
	d.start(Config{OnRevocation: func(subject string, _ time.Time) { heard <- subject }})
	late := d.session()
	late.exec(`BEGIN; SELECT gapless.revoke('late')`)
	var got []string
	for _, step := range []func(){
		func() { d.exec(`SELECT gapless.revoke('first')`) },
		func() { d.exec(`SELECT gapless.revoke('second')`) },
		func() { late.exec(`COMMIT`) },
	} {
		step()
		eventually(t, "a revocation", func() bool { return len(heard) > 0 })
		got = append(got, <-heard)
	}
	equal(t, "subjects", strings.Join(got, " "), "first second late")
}

// Behind a pooler no node need notice the crash, after which the server gives the same transaction ids out again.
func TestAWatermarkDoesNotFitAfterABackendHasCrashed(t *testing.T) {
	t.Parallel()
	url := pgtest.NewServer(t).URL()
	_, err := migrations.Up(t.Context(), url, migrations.Roles{})
	must(t, err)
	d := &database{t, url, connect(t, url)}
	fits := fmt.Sprintf(`gapless.watermark_fits(%s, '3:3:')`, d.text(`gapless.server_start()`))
	equal(t, "fits before", d.text(fits), "true")

	started := d.text(`pg_postmaster_start_time()`)
	backend, err := os.FindProcess(int(d.session().conn.PgConn().PID()))
	must(t, err)
	must(t, backend.Kill())
	eventually(t, "the crash", func() bool { return d.try(`SELECT`) != nil })
	eventually(t, "recovery", func() bool {
		d.conn, err = pgx.Connect(t.Context(), url)
		return err == nil
	})
	defer pgpool.HangUp(d.conn)
	equal(t, "the postmaster's start", d.text(`pg_postmaster_start_time()`), started)
	equal(t, "fits after", d.text(fits), "false")
}
