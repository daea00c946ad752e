//go:build slow

package slow

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// rowsReadBy returns the rows and index entries of the log and the catalog that a new relay reads for some work.
func rowsReadBy(t *testing.T, admin *pgx.Conn, databaseURL string, work func(*harness.Client)) int {
	count := func() int {
		// A backend reports its figures when it ends.
		harness.AwaitSQL(t, admin, `count(*) = 0 `+ourBackends)
		return harness.SelectOne[int](t, admin, `SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class
			WHERE relnamespace = 'gapless'::regnamespace AND (relname ^@ 'log' OR relname ^@ 'catalog')`)
	}
	before := count()
	relay := harness.StartRelay(t, databaseURL)
	client := relay.Client()
	work(client)
	client.Cut()
	relay.Stop()
	return count() - before
}

// quietPrefixCosts fills a log whose first tenth holds the two quiet prefixes, spread thinly.
func quietPrefixCosts(t *testing.T, events, streams int) map[string]int {
	databaseURL := privateServer(t).URL()
	filler := harness.Connect(t, databaseURL)
	spacing := events / 10 / 12_000
	for from := 0; from < events; from += 250_000 {
		harness.ExecSQL(t, filler, `INSERT INTO gapless.log (id, ts, stream, data)
			SELECT n, n, CASE WHEN n % $2 <> 0 OR n / $2 > 11200 THEN 'busy.' || n % $3
				WHEN n / $2 % 28 < 3 THEN 'few.' || n / $2 / 28 % 300 ELSE 'many.' || n / $2 END, '1'
			FROM generate_series($1::int + 1, $1::int + 250000) n`, from, spacing, streams)
	}
	for harness.SelectOne[bool](t, filler, `SELECT more FROM gapless.upkeep_step('fold', NULL, 0, NULL)`) {
	}
	harness.ExecSQL(t, filler, `SET stats_fetch_consistency = none; SELECT pg_stat_force_next_flush()`)

	costs := map[string]int{}
	for prefix, wantStreams := range map[string]int{"few.": 300, "many.": 10_000} {
		if got := harness.SelectOne[int](t, filler, `SELECT count(*) FROM gapless.streams WHERE stream ^@ $1`, prefix); got != wantStreams {
			t.Fatalf("%s* has %d streams", prefix, got)
		}
		cursor := harness.SelectOne[int64](t, filler, `SELECT id FROM gapless.log WHERE id <= $1 AND stream ^@ $2 ORDER BY id DESC OFFSET 200 LIMIT 1`, events/10, prefix)
		harness.ExecSQL(t, filler, `SELECT pg_stat_force_next_flush()`)
		for name, c := range map[string]struct {
			request protocol.Frame
			want    int
		}{"last: 50": {protocol.Frame{Last: new(int64(50))}, 50}, "a resume": {protocol.Frame{After: &protocol.Cursor{ID: cursor}}, 200}} {
			costs[name+" on "+prefix+"*"] = rowsReadBy(t, filler, databaseURL, func(client *harness.Client) {
				c.request.Sub, c.request.Streams = 1, []string{prefix + "*"}
				client.Subscribe(c.request)
				if got, _ := client.EventsUntil(protocol.TypeSynced); len(got) != c.want {
					t.Errorf("%s on %s* gave %d events, want %d", name, prefix, len(got), c.want)
				}
			})
		}
	}
	return costs
}

func TestAQuietPrefixCostsAboutTheSameInALogTenTimesTheSize(t *testing.T) {
	t.Parallel()
	small, large := quietPrefixCosts(t, 250_000, 10_000), quietPrefixCosts(t, 2_500_000, 100_000)
	for name, cost := range small {
		t.Logf("%s read %d rows of the small log, and %d of the large", name, cost, large[name])
		if cost == 0 || large[name] > 3*cost {
			t.Errorf("the cost of %s grows with the log", name)
		}
	}
}

func TestTheSchemasSizeLevelsOffUnderTwoRules(t *testing.T) {
	t.Parallel()
	const rounds, each = 10, 10_000
	databaseURL := privateServer(t).URL()
	publisher, admin := harness.StartRelay(t, databaseURL).Client(), harness.Connect(t, databaseURL)
	harness.ExecSQL(t, admin, `SELECT gapless.set_retention('notif.*', max_age => '1 second'), gapless.set_retention('room.*', max_events => 100)`)
	data := fmt.Sprintf(`"%0200d"`, 0)
	var sizes []int
	for round := range rounds {
		for n := range 10 {
			publisher.PublishMany(fmt.Sprint("notif.", round, ".", n), data, each/20)
			publisher.PublishMany(fmt.Sprint("room.", n), data, each/20)
		}
		harness.AwaitSQL(t, admin, `count(*) = 1000 FROM gapless.events`)
		harness.ExecSQL(t, admin, `VACUUM`) // as autovacuum would, within its minute
		sizes = append(sizes, harness.SelectOne[int](t, admin, `SELECT bytes FROM gapless.status()`))
	}
	t.Logf("the schema's bytes after each %d events: %v", each, sizes)
	if growth := sizes[rounds-1] - sizes[rounds/2-1]; growth > each*len(data) {
		t.Errorf("the last five rounds added %d bytes, which is more than one round's data", growth)
	}
}

func TestRulesRemoveWhileTheAppendLockIsHeldAndAnOldSnapshotCostsThemNothing(t *testing.T) {
	t.Parallel()
	databaseURL := privateServer(t).URL()
	admin := harness.Connect(t, databaseURL)
	harness.ExecSQL(t, harness.Connect(t, databaseURL), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	harness.ExecSQL(t, admin, `INSERT INTO gapless.log (id, ts, stream, key, data)
		SELECT n, gapless.micros(now()) - 2000000 + n / 100, 'old.' || n % 5000, n, '1' FROM generate_series(1, 100000) n`)
	harness.ExecSQL(t, admin, `SELECT gapless.set_retention('old.*', max_age => '1 second')`)
	relay, locker := harness.StartRelay(t, databaseURL), harness.Connect(t, databaseURL)
	harness.ExecSQL(t, locker, `BEGIN; SELECT FROM gapless.append_lock FOR UPDATE`)
	for left := 80_000; left >= 0; left -= 20_000 {
		harness.AwaitSQL(t, admin, fmt.Sprintf(`count(*) <= %d FROM gapless.log`, left))
	}
	harness.ExecSQL(t, locker, `ROLLBACK`)
	relay.Stop()

	const rows = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'gapless'::regnamespace`
	for _, sql := range []string{
		`SELECT gapless.upkeep_due('1 hour', now())`,
		`SELECT gapless.read_page('{}', '{""}', 100000, NULL, NULL, false, 100, 100000)`,
		`SELECT gapless.append_batch(1, 1, '{old.1}', '{new}', '{""}', '{1}', NULL, NULL, NULL, NULL)`,
		`SELECT gapless.upkeep_step('fold', NULL, 0, now())`,
		`SELECT gapless.upkeep_step('rules', NULL, 100001, now() - interval '1 ms')`,
	} {
		harness.ExecSQL(t, admin, `BEGIN`)
		before := harness.SelectOne[int](t, admin, rows)
		harness.ExecSQL(t, admin, sql)
		if read := harness.SelectOne[int](t, admin, rows) - before; read > 500 {
			t.Errorf("%s read %d rows", sql, read)
		}
		harness.ExecSQL(t, admin, `COMMIT`)
	}
}
