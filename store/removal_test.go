package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

// These tests do a node's background work themselves, so that they know when it is done.

// drain empties the outbox.
func (d *database) drain() {
	for d.text(`(SELECT count(*) FROM gapless.outbox)`) != "0" {
		d.exec(`CALL gapless.drain_next(1000, 1000000, NULL, NULL, 0, 0)`)
	}
}

// upkeep does every task to its end. keep is the node's own retention, as SQL.
func (d *database) upkeep(keep string) {
	d.drain()
	d.exec(`UPDATE gapless.catalog SET due_at = now() WHERE due_at IS NOT NULL`) // in place of waiting
	for _, task := range []string{"fold", "erase", "fold", "reschedule", "rules", "retention", "tidy"} {
		for (task != "retention" || keep != "NULL") &&
			d.text(`SELECT more FROM gapless.upkeep_step($1, `+keep+`, 9223372036854775807, '-infinity')`, task) == "true" {
		}
	}
}

// add stores an event on each stream, in one commit that was so long ago. Each commit must be later than the last.
func (d *database) add(ago string, streams ...string) {
	d.exec(`INSERT INTO gapless.log (id, ts, stream, data) SELECT head_id + n, gapless.micros(now() - $1::interval), stream, head_id + n
		FROM gapless.bounds, unnest($2::text[]) WITH ORDINALITY given(stream, n)`, ago, streams)
}

// read pages to the end, and writes the events' ids, and then the notices and any skip. An error gives its code.
func (d *database) read(s *Store, q protocol.Query, patterns ...string) string {
	q.Patterns, _ = protocol.ParsePatterns(patterns...)
	var ids, others []string
	for more := true; more; {
		page, err := s.Page(d.t.Context(), q)
		if err != nil {
			return string(protocol.AsError(err).Code)
		}
		for _, e := range page.Events {
			ids = append(ids, fmt.Sprint(e.ID))
		}
		for _, e := range page.Erased {
			others = append(others, fmt.Sprintf("%d:%s%v..%d", e.ID, e.Stream, e.IDs, e.Through))
		}
		if page.Skipped && !slices.Contains(others, "skipped") {
			others = append(others, "skipped")
		}
		if more = page.More; q.Reverse {
			q.Before = &page.Next.ID
		} else {
			q.After, q.SkipRemoved = &page.Next, q.SkipRemoved || q.After == nil
		}
	}
	return strings.Join(append(ids, others...), " ")
}

func after(id int64) protocol.Query { return protocol.Query{After: &protocol.Cursor{ID: id}} }

func (d *database) wantExactCatalog() {
	d.t.Helper()
	const truth = `SELECT stream, count(*), sum(octet_length(data)), max(id), max(ts) FROM gapless.events GROUP BY stream`
	equal(d.t, "rows in which gapless.streams is wrong", d.text(`(SELECT coalesce(string_agg(wrong::text, ' '), '') FROM
		((TABLE gapless.streams EXCEPT `+truth+`) UNION ALL (`+truth+` EXCEPT TABLE gapless.streams)) wrong)`), "")
}

func TestTheMostSpecificRuleRemovesAndOnlyItsReadersAreTold(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	d.add("2 hours", "chat.a", "notif.a", "notif.keep", "order.1", "order.1", "other", "room.a", "room.a", "room.a", "room.b")
	d.add("0", "notif.b")
	d.exec(`SELECT gapless.set_retention('chat.*'), gapless.set_retention('notif.*', '1 hour'), gapless.set_retention('notif.keep'),
		gapless.set_retention('order.*', '1 hour', keep_last => true), gapless.set_retention('room.*', max_events => 1)`)
	equal(t, "preview", d.text(`gapless.preview_retention('*', '1 hour', NULL, false)`), "(1,1)")
	equal(t, "preview", d.text(`gapless.preview_retention('order.*', '1 hour', NULL, true)`), "(1,1)")
	d.upkeep(`'1 hour'`)

	equal(t, "all that is kept", d.read(s, protocol.Query{}, "*"), "1 3 5 9 10 11 skipped")
	for pattern, want := range map[string]string{
		"chat.*": "1", "notif.b": "11", "notif.keep": "3", "room.b": "10", "notif.x.*": "",
		"notif.a": "cursor_expired", "notif.*": "cursor_expired", "other": "cursor_expired", "room.a": "cursor_expired", "*": "cursor_expired",
	} {
		equal(t, pattern, d.read(s, after(0), pattern), want)
	}
	equal(t, "from the lost event itself", d.read(s, after(2), "notif.*"), "3 11")
	equal(t, "skipping", d.read(s, protocol.Query{After: new(protocol.Cursor), SkipRemoved: true}, "notif.*", "chat.*"), "1 3 11 skipped")
	patterns, _ := protocol.ParsePatterns("notif.a")
	if _, err := s.Page(t.Context(), protocol.Query{Patterns: patterns, After: new(protocol.Cursor)}); !strings.Contains(fmt.Sprint(err), "notif.*") {
		t.Errorf("the error does not name the rule: %v", err)
	}
	d.wantExactCatalog()

	d.add("0", "order.1")
	d.exec(`SELECT gapless.unset_retention('chat.*'), gapless.unset_retention('notif.*')`)
	d.upkeep(`'1 hour'`)
	equal(t, "after a successor, and without two rules", d.read(s, protocol.Query{}, "*"), "3 9 10 11 12 skipped")
	equal(t, "a mark outlives its rule", d.read(s, after(0), "notif.a"), "cursor_expired")
}

func TestAnEmptiedStreamsMarkIsMergedOnlyIntoItsOwnRule(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	d.exec(`SELECT gapless.set_retention('a.*', '1 hour'), gapless.set_retention('a.kept.*')`)
	d.upkeep("NULL")
	d.add("2 hours", "a.kept.x", "a.gone", "b")
	d.upkeep("NULL")
	equal(t, "a quiet neighbour", d.read(s, after(0), "a.quiet"), "")
	d.exec(`UPDATE gapless.losses SET emptied_at = emptied_at - interval '25 hours'`)
	d.upkeep("NULL")
	equal(t, "marks", d.text(`(SELECT count(*) FROM gapless.losses)`), "0")
	for pattern, want := range map[string]string{"a.gone": "cursor_expired", "a.*": "cursor_expired", "a.kept.x": "1", "a.kept.*": "1", "b": "3"} {
		equal(t, pattern, d.read(s, after(0), pattern), want)
	}
}

func TestACursorOutlivesItsEventAndARestoreStillShows(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	for n := range 6 {
		d.add(fmt.Sprintf("50 hours -%d ms", n), "gone", "gone", "kept")
	}
	d.add("2 hours", "gone")
	d.add("90 minutes", "gone", "gone")
	var cursors []protocol.Cursor
	for _, text := range strings.Fields(d.text(`(SELECT string_agg(id || '-' || ts, ' ' ORDER BY id) FROM gapless.log)`)) {
		cursor, _ := protocol.ParseCursor(text)
		cursors = append(cursors, cursor)
	}
	check := func() {
		t.Helper()
		for _, cursor := range cursors {
			_, err := s.Page(t.Context(), protocol.Query{After: &cursor})
			must(t, err)
			if cursor.TS++; cursor.ID <= 18 {
				cursor.TS += 60_000_000 // of these, only the minute is kept
			}
			if _, err := s.Page(t.Context(), protocol.Query{After: &cursor}); !errors.Is(err, protocol.CodeCursorInvalid) {
				t.Errorf("%v: got %v", cursor, err)
			}
		}
		equal(t, "head", d.text(`gapless.cursor()`), cursors[len(cursors)-1].String())
		if n := d.text(`(SELECT count(*) FROM gapless.positions WHERE id <= 18)`); n != "1" && n != "2" {
			t.Errorf("%s positions are kept of at most two minutes", n)
		}
	}
	for _, stream := range []string{"gone", "kept"} {
		d.exec(`SELECT gapless.set_retention($1, '1 hour')`, stream)
		d.upkeep("NULL")
		check()
	}
	equal(t, "the next id", d.start(Config{}).publish(entry("", "1")).String(), "22")
}

func TestEraseTakesItsTurnAndLeavesNotices(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	d.exec(`SELECT gapless.publish('a', '1', 'k1', 'ann'), gapless.publish('a', '2', 'k2', 'bob'), gapless.publish('b', '3', 'k1', 'ann'),
		gapless.publish('c', '4', 'k1'), gapless.publish('c', '"conflict"', 'k1'), gapless.erase(stream => 'c'), gapless.publish('c', '5', 'k1'),
		gapless.erase(id => 2, stream => 'b'), gapless.erase(id => 99), gapless.erase(stream => 'never')`)
	d.upkeep("NULL")
	equal(t, "a stream", d.read(s, after(0), "*"), "1 2 3 6 5:c[]..4")
	equal(t, "rejected", d.text(`(SELECT count(*) FROM gapless.rejected)`), "0")

	d.exec(`SELECT gapless.erase(sender => 'ann'), gapless.publish('a', '7', sender => 'ann'), gapless.erase(id => 2), gapless.erase(id => 5)`)
	d.upkeep("NULL")
	equal(t, "a sender and an id", d.read(s, after(0), "a"), "7 8:a[2]..0 "+d.text(`(SELECT max(id) FROM gapless.log WHERE stream = 'a')`)+":a[1]..0")
	equal(t, "what is kept", d.stored(), "5 7")
	equal(t, "what is kept of the sender's name", d.text(`(SELECT count(*) FROM gapless.erasures WHERE sender IS NOT NULL)`), "0")
	d.wantExactCatalog()

	n := d.start(Config{})
	equal(t, "a resend", n.publish(Entry{Stream: "a", Key: "k2", From: "bob", Data: []byte("2")}).String(), "2d")
	equal(t, "other data", n.publish(entry("k2", "3")).String(), "key_conflict")
	d.exec(`SELECT gapless.publish('a', '1', 'k1', 'ann')`)
	d.drain()
	equal(t, "after a resend from SQL", d.stored(), "5 7")
	d.exec(`UPDATE gapless.removed_keys SET ts = ts - 3600000000 WHERE id = 2`)
	equal(t, "after an hour", n.publish(entry("k2", "3")).String(), "11")
}

func TestALongStreamIsGoneFromEveryReadBeforeItsRowsAre(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	d.exec(`SELECT gapless.publish('long', '1', key => 'k' || n) FROM generate_series(1, 1500) n; SELECT gapless.publish('other', '2')`)
	d.upkeep("NULL")
	d.exec(`SELECT gapless.erase(stream => 'long'), gapless.publish('long', '3', key => 'k1400')`)
	d.drain()
	for range 2 {
		equal(t, "all", d.read(s, after(0), "*"), "1501 1503 1502:long[]..1501")
		equal(t, "one", d.read(s, after(7), "long"), "1503 1502:long[]..1501")
		equal(t, "backward", d.read(s, protocol.Query{Reverse: true}, "long", "other"), "1503 1501 1502:long[]..1501")
		equal(t, "the view", d.stored(), "2 3")
		d.wantExactCatalog()
		d.upkeep("NULL")
	}
	equal(t, "rows", d.text(`(SELECT count(*) FROM gapless.log)`), "3")
}

func TestTrimPassesHoles(t *testing.T) {
	d := newDatabase(t)
	d.add("2 hours", "a", "a", "a", "a")
	d.exec(`SELECT gapless.erase(id => 1), gapless.erase(id => 3)`)
	d.upkeep("NULL")
	removed, floor, err := d.open(Config{}).Trim(t.Context(), 3, nil)
	equal(t, "a trim to a hole", fmt.Sprint(removed, floor, err), "1 3 <nil>")
	d.upkeep(`'1 hour'`)
	equal(t, "the floor", d.text(`(SELECT id FROM gapless.floor)`), "4")
	d.wantExactCatalog()
}

func TestBadArgumentsRaiseWithARemedy(t *testing.T) {
	d := newDatabase(t)
	for call, word := range map[string]string{
		`erase()`: "give an id", `erase(id => 0)`: "stored event", `erase(stream => 'a.*')`: "no pattern", `erase(sender => '')`: "255 bytes",
		`set_retention('a*')`: "chat.*", `set_retention(NULL)`: "NULL", `unset_retention('')`: "chat.*", `set_retention('a', '-1 day')`: "7 days",
		`set_retention('a', max_events => 0)`: "how many", `set_retention('a', keep_last => true)`: "max_age",
	} {
		if err := d.try("SELECT gapless." + call); !strings.Contains(fmt.Sprint(err), word) || !strings.Contains(fmt.Sprint(err), "22023") {
			t.Errorf("%s: got %v, want a word of %q", call, err, word)
		}
	}
}

func TestStreamsAreListedByName(t *testing.T) {
	d := newDatabase(t)
	d.add("0", "b.2", "a", "b.1", "b.1", "b", "b/", "c", "é")
	d.upkeep("NULL")
	client := d.open(Config{}).Removal()
	for want, asked := range map[string][]string{"a:1 b:1 b.1:2 b.2:1 b/:1 c:1 é:1 ": {"*"}, "a:1 b.1:2 b.2:1 c:1 ": {"c", "b.*", "a", "none"}} {
		patterns, _ := protocol.ParsePatterns(asked...)
		var got string
		for list := (protocol.StreamList{More: true}); list.More; {
			var err error
			list, err = client.Streams(t.Context(), patterns, list.Next, 2)
			must(t, err)
			for _, info := range list.Streams {
				got += fmt.Sprintf("%s:%d ", info.Stream, info.Events)
			}
		}
		equal(t, "streams", got, want)
	}
}

// Whatever is removed, a reader gets all that is kept, and is told if and only if retention took one of its matches.
func TestRandomRemovalKeepsReadsAndTheCatalogExact(t *testing.T) {
	d := newDatabase(t)
	s, random := d.open(Config{}), rand.New(rand.NewPCG(1, 2))
	streams := []string{"a.1", "a.2", "a.b.1", "b.1", "b.2", "c"}
	patterns := append([]string{"*", "a.*", "a.b.*", "b.*"}, streams...)
	pick := func(list []string) string { return list[random.IntN(len(list))] }
	d.exec(`CREATE TABLE expired (id bigint, stream text)`)
	for round := range 60 {
		d.add(fmt.Sprint(100-round, " minutes"), pick(streams), pick(streams), pick(streams))
		switch random.IntN(6) {
		case 0:
			d.exec(`SELECT gapless.set_retention($1, max_events => $2)`, pick(patterns), 1+random.IntN(4))
		case 1:
			d.exec(`SELECT gapless.set_retention($1, $2::interval, keep_last => $3)`, pick(patterns), fmt.Sprint(40+random.IntN(60), " minutes"), random.IntN(2) == 0)
		case 2:
			d.exec(`SELECT gapless.unset_retention($1)`, pick(patterns))
		case 3:
			d.exec(`SELECT gapless.delete_rows(ARRAY[$1::bigint], true, true)`, 1+random.IntN(3*round+3)) // an erase, whose notice would be too new
		}
		d.exec(`DROP TABLE IF EXISTS earlier; CREATE TABLE earlier AS SELECT id, stream FROM gapless.log`)
		if random.IntN(3) > 0 {
			d.upkeep("NULL")
			equal(t, "events that are overdue", d.text(`(SELECT coalesce(sum(events), 0) FROM gapless.rules r,
				gapless.preview_retention(r.pattern, r.max_age + '10 s', r.max_events, r.keep_last))`), "0")
		}
		d.exec(`INSERT INTO expired TABLE earlier EXCEPT SELECT id, stream FROM gapless.log`)
		d.wantExactCatalog()
		for range 4 {
			pattern, from := pick(patterns), int64(random.IntN(3*round+3))
			const matches = `id > $1 AND stream LIKE replace($2, '*', '%')`
			want := d.text(`SELECT CASE WHEN EXISTS (SELECT FROM expired WHERE `+matches+`) THEN 'cursor_expired'
				ELSE coalesce(string_agg(id::text, ' ' ORDER BY id), '') END FROM gapless.events WHERE `+matches, from, pattern)
			equal(t, fmt.Sprint(pattern, " after ", from), d.read(s, after(from), pattern), want)
		}
	}
}

func TestAQuietPrefixOfManyStreamsCostsWhatItReturns(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	const fill = `INSERT INTO gapless.log (id, ts, stream, data) SELECT head_id + n, 1, %s, '1' FROM gapless.bounds, generate_series(1, %d) n`
	d.exec(fmt.Sprintf(fill, `CASE WHEN n % 40 = 0 THEN 'q.' || n % 16000 WHEN n % 997 = 0 THEN 'q.busy' ELSE 'noise' END`, 40_000))
	d.exec(fmt.Sprintf(fill, `'noise'`, 40_000))
	d.upkeep("NULL")
	d.add("0", "q.new", "q.40")
	for _, order := range []string{"ASC", "DESC"} {
		want := d.text(`(SELECT string_agg(id::text, ' ' ORDER BY id ` + order + `) FROM gapless.log WHERE stream ^@ 'q.')`)
		equal(t, order, d.read(s, protocol.Query{Reverse: order == "DESC", Limit: 300}, "q.*"), want)
	}
	for _, args := range []string{`NULL, NULL, NULL, true`, `39000, NULL, NULL, false`} {
		page := `gapless.read_page('{}', '{q.}', ` + args + `, 50, 100000)`
		if rows := d.rowsRead("SELECT " + page); rows > 2000 || d.text(`SELECT length(ids) / 8 > 25 FROM `+page) != "true" {
			t.Errorf("%s read %d rows", page, rows)
		}
	}
}

func TestALineBreakInDataStaysInItsEvent(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	n.publish(entry("", "[1,\n2]"), entry("", "3"))
	page, err := n.Page(t.Context(), protocol.Query{Patterns: everything})
	must(t, err)
	equal(t, "data", string(page.Events[0].Data)+"|"+string(page.Events[1].Data), "[1,\n2]|3")
}

func TestARunningNodeRemovesAndErasesByItself(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	d.exec(`SELECT gapless.set_retention('a', max_events => 1), gapless.publish('b', '9', sender => 'ann'), gapless.erase(sender => 'ann')`)
	n.publish(entry("", "1"), entry("", "2"))
	eventually(t, "all but one event to go", func() bool { return d.stored() == "2" })
}

func TestErasingAStreamFreesTheKeyOfAnEventErasedJustBefore(t *testing.T) {
	d := newDatabase(t)
	d.exec(`SELECT gapless.publish('a', '1', 'k'), gapless.erase(id => 1), gapless.erase(stream => 'a'), gapless.publish('a', '2', 'k')`)
	d.drain()
	equal(t, "what is kept", d.stored(), "2")
}

func TestATicketThatIsUsedTwiceDoesNotStopTheOutbox(t *testing.T) {
	d := newDatabase(t)
	const erase = `gapless.queue_erase(NULL, 'a', NULL, '00000000-0000-0000-0000-000000000001')`
	d.exec(`SELECT ` + erase + `, gapless.publish('a', '1'), ` + erase + `, gapless.publish('a', '2')`)
	d.drain()
	equal(t, "what is kept", d.stored(), "2")
}
