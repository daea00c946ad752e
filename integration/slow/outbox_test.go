//go:build slow

package slow

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// An outboxMeter counts what Postgres reads of the outbox.
type outboxMeter struct {
	t          *testing.T
	conn       *pgx.Conn
	relay      *harness.Relay
	subscriber *harness.Client
}

func newOutboxMeter(t *testing.T) outboxMeter {
	relay := harness.StartRelay(t, privateServer(t).URL(), "--pong-timeout=1h") // the subscriber reads only during a sample
	m := outboxMeter{t, harness.Connect(t, relay.DatabaseURL), relay, relay.Client()}
	m.subscriber.Follow(1, "single")
	return m
}

// entries returns the index entries and rows read so far. A backend that has gone
// idle reports its figures within 10 s.
func (m outboxMeter) entries() int {
	time.Sleep(11 * time.Second)
	return harness.SelectOne[int](m.t, m.conn, `SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class
		WHERE relnamespace = 'gapless'::regnamespace AND relname ^@ 'outbox'`)
}

// sample does what other users do: it publishes from SQL, waits for each event, and subscribes.
func (m outboxMeter) sample() (usualDelay time.Duration) {
	other := m.relay.Client()
	delays := make([]time.Duration, 100)
	for i := range delays {
		began := time.Now()
		harness.ExecSQL(m.t, m.conn, `SELECT gapless.publish('single', '1')`)
		for m.subscriber.Next().Type != protocol.TypeEvent {
			continue
		}
		delays[i] = time.Since(began)
		other.Follow(int64(i+1), "quiet")
	}
	other.Cut()
	slices.Sort(delays)
	return delays[len(delays)/2]
}

func TestAHeldSnapshotMakesNoSQLPublishCostMore(t *testing.T) {
	t.Parallel()
	const publishes, each = 500_000, 5000
	m := newOutboxMeter(t)
	harness.ExecSQL(t, harness.Connect(t, m.relay.DatabaseURL), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	firstDelay := m.sample()
	first := m.entries()

	for range publishes / each {
		harness.ExecSQL(t, m.conn, `SELECT count(gapless.publish('bulk', '1')) FROM generate_series(1, $1::int)`, each)
	}
	harness.AwaitSQL(t, m.conn, fmt.Sprint(`split_part(gapless.cursor(), '-', 1)::int > `, publishes+99))
	before := m.entries()
	lastDelay := m.sample()
	last := m.entries() - before

	t.Logf("100 publishes read %d entries at first and %d at last, and took %v and %v each; those between read %d",
		first, last, firstDelay, lastDelay, before-first)
	if first == 0 || last > 2*first || before-first > 6*publishes {
		t.Error("the work grows with the rows that the snapshot keeps")
	}
}

func TestAMillionUncommittedPublishesCostOthersNothing(t *testing.T) {
	t.Parallel()
	m := newOutboxMeter(t)
	aloneDelay := m.sample()
	alone := m.entries()

	open := harness.Connect(t, m.relay.DatabaseURL)
	harness.ExecSQL(t, open, `BEGIN`)
	for range 10 {
		harness.ExecSQL(t, open, `SELECT count(gapless.publish('bulk', '1')) FROM generate_series(1, 100000)`)
	}
	besideDelay := m.sample()
	beside := m.entries() - alone

	t.Logf("100 publishes read %d entries alone and %d beside the transaction, and took %v and %v each", alone, beside, aloneDelay, besideDelay)
	if alone == 0 || beside > 2*alone {
		t.Error("the work grows with the uncommitted rows")
	}
}

func TestADrainTakesTurnsWithOtherAppends(t *testing.T) {
	t.Parallel()
	const backlog = 100_000
	databaseURL := privateServer(t).URL()
	harness.StartRelay(t, databaseURL)
	harness.StartRelay(t, databaseURL)
	admin := harness.Connect(t, databaseURL)
	harness.ExecSQL(t, admin, `SELECT count(gapless.publish('bulk', n::text)) FROM generate_series(1, $1::int) n`, backlog)

	// This appends as a third node would. Each event holds the head from just before its call, so the
	// ids between are the rows that it waited for, and not those that passed while a client was slow.
	ctx, cancel := context.WithTimeout(t.Context(), 5*harness.Patience)
	defer cancel()
	_, err := admin.Exec(ctx, fmt.Sprintf(`DO $$ DECLARE calls bigint := 0; prev bigint := 0; t1 bigint; t2 bigint; v jsonb; s bigint; head text; BEGIN
		WHILE prev - calls < %d - 1 LOOP
			calls := calls + 1;
			PERFORM pg_sleep(0.002);
			head := (SELECT head_id FROM gapless.bounds);
			CALL gapless.append_events(1, calls, '{other}', '{""}', '{""}', ARRAY[head], prev_id => prev, prev_ts => t1, ts => t2, verdicts => v, server => s);
		END LOOP;
	END $$`, backlog))
	if err != nil {
		t.Fatal(err)
	}
	waits := harness.SelectOne[[]int64](t, admin, `SELECT array_agg(id - data::bigint - 1) FROM gapless.events
		WHERE stream = 'other' AND id > (SELECT min(id) FROM gapless.events WHERE stream = 'bulk')`)
	slices.Sort(waits)
	usual := waits[len(waits)*9/10]
	t.Logf("%d publishes were stored during the drain, and nine in ten waited for at most %d rows", len(waits), usual)
	if usual > 400 {
		t.Error("the drain keeps other publishers waiting")
	}
	if !harness.SelectOne[bool](t, admin, `SELECT bool_and(data::int = n) FROM
		(SELECT data, row_number() OVER (ORDER BY id) AS n FROM gapless.events WHERE stream = 'bulk') drained`) {
		t.Error("the backlog is out of order")
	}
}
