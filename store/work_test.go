package store

import (
	"strconv"
	"testing"
)

// rowsRead runs a statement, and returns how many rows and index entries it read in the schema.
func (d *database) rowsRead(sql string) int {
	const sum = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'gapless'::regnamespace`
	d.exec(`BEGIN`)
	defer d.exec(`COMMIT`)
	before, _ := strconv.Atoi(d.text(sum))
	d.exec(sql)
	after, _ := strconv.Atoi(d.text(sum))
	return after - before
}

func TestWorkDoesNotGrowWithTheLogWheneverItWasPlanned(t *testing.T) {
	early := newDatabase(t)
	statements := []string{
		`SELECT gapless.read_page('{rare}', '{}', NULL, NULL, NULL, false, 10, 1000)`,
		`SELECT gapless.read_page('{rare}', '{}', NULL, NULL, NULL, true, 10, 1000)`,
		`SELECT gapless.read_page('{}', '{rare.}', NULL, NULL, NULL, false, 10, 1000)`,
		`SELECT gapless.read_page('{}', '{""}', NULL, NULL, NULL, true, 10, 1000)`,
		`SELECT gapless.append_batch(1, txid_current(), '{busy}', ARRAY[txid_current()::text || 'k'], '{""}', '{1}', NULL, NULL, NULL, NULL)`,
		`SELECT gapless.append_batch(1, txid_current(), '{busy,rare}', '{k,k}', '{"",""}', '{1,1}', '{f,t}', '{7,7}', NULL, NULL)`,
		`SELECT gapless.read_page('{busy,rare}', '{rare.}', NULL, NULL, NULL, false, 10, 1000, latest => true)`,
		`SELECT gapless.position_before(30)`,
		`SELECT gapless.publish('busy', '1', key => 'k'), gapless.drain_rows(10, 1000)`,
		`SELECT gapless.cursor()`,
	}
	early.exec(`INSERT INTO gapless.log (id, ts, stream, data) SELECT id, id, 'busy', '1' FROM generate_series(1, 50) id; ANALYZE gapless.log`)
	for _, sql := range statements {
		early.exec(sql)
	}
	early.exec(`INSERT INTO gapless.log (id, ts, stream, key, data)
		SELECT head_id + n, head_ts, 'busy', n, '1' FROM gapless.bounds, generate_series(1, 20000) n`)
	check := func(d *database) {
		for _, sql := range statements {
			if rows := d.rowsRead(sql); rows < 1 || rows > 200 {
				t.Errorf("%s read %d rows", sql, rows)
			}
		}
	}
	check(early)
	early.exec(`ANALYZE gapless.log`)
	check(early.session())
}

func TestTheEventsViewFindsAStreamByItsIndex(t *testing.T) {
	d := newDatabase(t)
	d.exec(`INSERT INTO gapless.log (id, ts, stream, data) SELECT id, id, 's' || id % 1000, '1' FROM generate_series(1, 10000) id; ANALYZE gapless.log`)
	if rows := d.rowsRead(`SELECT * FROM gapless.events WHERE stream = 's7'`); rows < 10 || rows > 30 {
		t.Errorf("10 events took %d rows", rows)
	}
}
