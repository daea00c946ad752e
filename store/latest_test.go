package store

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

func latestAfter(id int64) protocol.Query {
	return protocol.Query{After: &protocol.Cursor{ID: id}, Latest: true}
}

// fill stores so many events, on the stream that the SQL names for each n.
func (d *database) fill(events int, stream string) {
	d.exec(`INSERT INTO gapless.log (id, ts, stream, data) SELECT head_id + n, 1, `+stream+`, '1' FROM gapless.bounds, generate_series(1, $1::int) n`, events)
}

// wantLatest compares a read of the latest events with a plain query.
func (d *database) wantLatest(s *Store, q protocol.Query, patterns ...string) {
	d.t.Helper()
	const matches = `id > $1 AND stream LIKE ANY (ARRAY(SELECT replace(unnest($2::text[]), '*', '%')))`
	want := d.text(`SELECT concat_ws(' ',
		(SELECT string_agg(id::text, ' ' ORDER BY id) FROM (SELECT stream, max(id) AS id FROM gapless.events GROUP BY stream) newest WHERE `+matches+`),
		(SELECT string_agg(id::text, ' ' ORDER BY id) FROM gapless.log WHERE notice AND `+matches+`
		 AND NOT EXISTS (SELECT FROM gapless.erased_streams e WHERE e.stream = log.stream AND e.through >= log.id)))`, q.After.ID, patterns)
	var got []string
	for item := range strings.FieldsSeq(d.read(s, q, patterns...)) {
		if id, _, _ := strings.Cut(item, ":"); item[0] >= '0' && item[0] <= '9' && !strings.Contains(id, "]") {
			got = append(got, id)
		}
	}
	equal(d.t, fmt.Sprint(patterns, " after ", q.After), strings.Join(got, " "), want)
}

func TestLatestIsExactWhereverTheFoldStands(t *testing.T) {
	d := newDatabase(t)
	s, random := d.open(Config{}), rand.New(rand.NewPCG(5, 6))
	streams := []string{"a.1", "a.2", "a.3", "a.b.1", "b.1", "b.2", "c", "d"}
	patterns := append([]string{"*", "a.*", "a.*", "a.b.*", "b.*"}, streams...)
	pick := func(list []string) string { return list[random.IntN(len(list))] }
	d.exec(`SELECT gapless.set_retention('b.*', max_events => 2)`)
	for round := range 60 {
		d.exec(`SELECT gapless.publish(stream, '1') FROM unnest($1::text[]) stream`, []string{pick(streams), pick(streams), pick(streams)})
		switch random.IntN(8) {
		case 0, 1:
			d.exec(`SELECT gapless.erase(id => max(id)) FROM gapless.events WHERE stream = $1 HAVING count(*) > 0`, pick(streams))
		case 2:
			d.exec(`SELECT gapless.publish($1, '1') FROM generate_series(1, 100)`, streams[round%3])
			d.exec(`SELECT gapless.erase(stream => $1)`, streams[round%3])
		}
		if d.drain(); random.IntN(3) == 0 {
			d.upkeep("NULL")
		}
		var head int64
		must(t, d.conn.QueryRow(t.Context(), `SELECT head_id FROM gapless.bounds`).Scan(&head))
		for range 4 {
			q := latestAfter(random.Int64N(head) * random.Int64N(2))
			q.Limit, q.SkipRemoved = 1+random.IntN(4), true
			d.wantLatest(s, q, pick(patterns), pick(patterns))
		}
	}
}

func TestLatestIsExactByEveryWayOfSearching(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	d.fill(45_000, `CASE WHEN n % 4001 = 0 THEN 'few.' || n % 3 WHEN n % 61 = 0 THEN 'some.' || n % 30000 WHEN n < 22000 THEN 'early.' || n ELSE 'late.' || n END`)
	for range 2 {
		for _, pattern := range []string{"few.*", "some.*", "late.*", "none.*"} {
			q := latestAfter(0)
			q.Limit = 1000
			d.wantLatest(s, q, pattern, "early.7")
		}
		d.upkeep("NULL")
		d.fill(5000, `CASE WHEN n % 1000 = 0 THEN 'few.' || n % 2 WHEN n % 10 = 0 THEN 'some.' || n ELSE 'late.' || 30000 + n END`)
	}
}

func TestOnlyTheLossOfAnUnreplacedEventExpiresLatest(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	d.add("2 hours", "order.1", "order.1", "order.2", "room.a.1", "room.a.1", "room.b.1", "order.1")
	d.add("0", "room.a.1")
	d.exec(`SELECT gapless.set_retention('order.*', '1 hour', keep_last => true), gapless.set_retention('room.*', '1 hour')`)
	d.upkeep("NULL")
	for pattern, want := range map[string]string{
		"order.*": "3 7", "order.1": "7", "room.a.*": "8", "room.a.1": "8", "room.b.1": "cursor_expired", "room.b.*": "cursor_expired", "*": "cursor_expired",
	} {
		equal(t, pattern, d.read(s, latestAfter(0), pattern), want)
	}
	equal(t, "past the loss", d.read(s, latestAfter(6), "*"), "7 8")
	equal(t, "what is kept", d.read(s, protocol.Query{Latest: true}, "*"), "3 7 8 skipped")

	d.exec(`SELECT gapless.erase(id => 7)`)
	d.drain()
	d.exec(`UPDATE gapless.log SET ts = ts - 7200000000 WHERE notice; UPDATE gapless.catalog SET due_at = now()`)
	d.upkeep("NULL")
	equal(t, "the loss of a notice", d.read(s, latestAfter(8), "order.*"), "cursor_expired")
	d.exec(`CALL gapless.trim_log(2, 10)`)
	equal(t, "the floor", d.read(s, latestAfter(1), "order.2"), "cursor_expired")
}

func TestLatestCostsByStreamsAndNotByEvents(t *testing.T) {
	d := newDatabase(t)
	cost := func(prefix string, streams, eventsEach int) (rows int) {
		d.fill(streams*eventsEach, fmt.Sprintf(`'%s' || n %% %d`, prefix, streams))
		d.upkeep("NULL")
		d.exec(`VACUUM gapless.catalog`)
		found := 0
		for after, more := int64(0), true; more; {
			page := fmt.Sprintf(`gapless.read_page('{}', '{%s}', %d, NULL, NULL, false, 100, 100000, latest => true)`, prefix, after)
			rows += d.rowsRead("SELECT " + page)
			var n int
			must(t, d.conn.QueryRow(t.Context(), `SELECT coalesce(length(ids) / 8, 0), next_id, more FROM `+page).Scan(&n, &after, &more))
			found += n
		}
		equal(t, "events found", found, streams)
		d.exec(`CALL gapless.trim_log(1000000, 1000000)`)
		return rows
	}
	few, many, long := cost("a.", 500, 1), cost("b.", 5000, 1), cost("c.", 5000, 10)
	if many > 11*few || long > many+many/20 {
		t.Errorf("rows read: %d for 500 streams, %d for 5,000, and %d with ten events each", few, many, long)
	}
}

func TestSinceStartsWithTheFirstEventAtOrAfterATime(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	const minute = 60_000_000
	// Two events to a commit, ten seconds apart, long ago.
	d.exec(`INSERT INTO gapless.log (id, ts, stream, data)
		SELECT n, $1 + (n - 1) / 2 * 10000000, CASE WHEN n % 4 = 1 THEN 'kept' ELSE 'gone' END, '1' FROM generate_series(1, 40) n`, minute)
	since := func(ts int64, pattern string) string { return d.read(s, protocol.Query{Since: &ts}, pattern) }
	check := func() {
		t.Helper()
		for ts := int64(minute - 5_000_000); ts < 5*minute; ts += 5_000_000 {
			equal(t, fmt.Sprint("since ", ts), since(ts, "kept"), d.text(`SELECT string_agg(id::text, ' ' ORDER BY id) FROM gapless.events WHERE stream = 'kept' AND ts >= $1`, ts))
		}
	}
	check()
	d.exec(`SELECT gapless.set_retention('gone', '1 hour')`)
	d.upkeep("NULL")
	equal(t, "positions were thinned", d.text(`SELECT count(*) FROM gapless.positions`), "4")
	check()
	equal(t, "a rule has passed it", since(2*minute, "gone"), "cursor_expired")
	d.exec(`CALL gapless.trim_log(5, 10)`)
	equal(t, "the floor has passed it", since(minute+20_000_000, "kept"), "cursor_expired")
	equal(t, "just after the floor", since(minute+20_000_001, "kept"), "9 13 17 21 25 29 33 37")
}
