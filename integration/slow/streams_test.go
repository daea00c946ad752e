//go:build slow

package slow

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestAHundredThousandStreamsAreRankedFromTheCatalogAndAgreeWithTheLog(t *testing.T) {
	t.Parallel()
	const folded, unfolded = 250_000, 500
	databaseURL := privateServer(t).URL()
	admin := harness.Connect(t, databaseURL)
	fill := func(first, last int) {
		harness.ExecSQL(t, admin, `INSERT INTO gapless.log (id, ts, stream, data)
			SELECT n, n, 'room.' || n % 100000, '"' || repeat('é', n % 37) || '"' FROM generate_series($1::int, $2::int) n`, first, last)
	}
	fill(1, folded)
	for harness.SelectOne[bool](t, admin, `SELECT more FROM gapless.upkeep_step('fold', NULL, 0, NULL)`) {
	}
	harness.MustRun(t, "erase", "--stream=room.7", "--database-url", databaseURL)
	harness.MustRun(t, "erase", "--id=8", "--database-url", databaseURL)
	head := harness.SelectOne[int](t, admin, `SELECT max(id) FROM gapless.log`)
	fill(head+1, head+unfolded)

	logRowsRead := func() int {
		harness.ExecSQL(t, admin, `SET stats_fetch_consistency = none; SELECT pg_stat_force_next_flush()`)
		harness.AwaitSQL(t, admin, `count(*) = 0 `+ourBackends) // a backend reports its figures when it ends
		return harness.SelectOne[int](t, admin, `SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class
			WHERE relnamespace = 'gapless'::regnamespace AND relname ^@ 'log'`)
	}
	before, began := logRowsRead(), time.Now()
	printed := harness.MustRun(t, "streams", "--sort=bytes", "--json", "--database-url", databaseURL).Stdout
	t.Logf("listing them all took %v", time.Since(began))
	if read := logRowsRead() - before; read < unfolded || read > 4*unfolded {
		t.Errorf("it read %d rows of the log, of which %d are not in the catalog", read, unfolded)
	}
	counted := harness.Query[string](t, databaseURL, `
		SELECT format('{"stream":"%s","events":%s,"bytes":%s,"newest":%s,"newest_ts":%s}', stream, count(*), sum(octet_length(data)), max(id), max(ts))
		FROM gapless.log WHERE notice IS NULL GROUP BY stream ORDER BY sum(octet_length(data)) DESC, stream`)
	if got := strings.Fields(printed); len(counted) < 99_999 || !slices.Equal(got, counted) {
		t.Errorf("its %d lines differ from the %d of a count over the log", len(got), len(counted))
	}
}
