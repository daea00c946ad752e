package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

func patterns(t *testing.T, list ...string) protocol.Patterns {
	p, err := protocol.ParsePatterns(list...)
	must(t, err)
	return p
}

// walk follows the query's pages to their end.
func walk(t *testing.T, s *Store, q protocol.Query) (ids []int64, pages int) {
	t.Helper()
	for more := true; more; pages++ {
		page, err := s.Page(t.Context(), q)
		must(t, err)
		frame := protocol.Frame{Type: protocol.TypePage, Ref: 1 << 62, Page: &page}
		if n, bytes := len(page.Events), len(frame.AppendJSON(nil)); n > q.Limit || n > 1 && bytes > 256<<10 || pages > 1000 {
			t.Fatalf("page %d has %d events in %d bytes", pages, n, bytes)
		}
		for _, e := range page.Events {
			ids = append(ids, e.ID)
		}
		if more = page.More; q.Reverse {
			q.Before = &page.Next.ID
		} else {
			q.After = &page.Next
		}
	}
	return ids, pages
}

func TestPagesAgreeWithANaiveSearch(t *testing.T) {
	d := newDatabase(t)
	const events, floor = 40_000, 10 // more than two of the longest scans
	streams := make([]string, events)
	for i := range streams {
		switch id := i + 1; {
		case id%9973 == 0 || id == floor+1 || id == events:
			streams[i] = "rare"
		case id%97 == 0:
			streams[i] = fmt.Sprint("many.", id)
		case id%61 == 0:
			streams[i] = fmt.Sprint("few.", id%5)
		case id%1013 == 0:
			streams[i] = []string{"few", "few.", "few/", "fewer.1", "few.é.x"}[id%5]
		case id > 20_000 && id < 20_200:
			streams[i] = "burst"
		default:
			streams[i] = "busy"
		}
	}
	d.exec(`INSERT INTO gapless.log (id, ts, stream, data) SELECT id, id, stream, '1' FROM unnest($1::text[]) WITH ORDINALITY s(stream, id)`, streams)
	s := d.open(Config{})
	_, _, err := s.Trim(t.Context(), floor, nil)
	must(t, err)

	manyNames := []string{"burst"} // so many that each one's run is cut short
	for id := range 400 {
		manyNames = append(manyNames, fmt.Sprint("many.", id*97))
	}
	for name, list := range map[string][]string{
		"all": {"*"}, "a busy stream": {"busy"}, "a rare stream": {"rare"}, "no such stream": {"none"}, "no such prefix": {"none.*"},
		"a prefix of few streams": {"few.*"}, "a prefix of over 256 streams": {"many.*"},
		"names and prefixes": {"rare", "burst", "few.*", "few.1", "fewer.*"}, "many names": manyNames,
		"many names, one of them busy": append([]string{"busy"}, manyNames[:20]...),
	} {
		for _, bounds := range []struct{ after, before, limit int64 }{{floor, events + 9, 1000}, {19_946, 20_370, 7}, {500, 501, 1}} {
			q := protocol.Query{Patterns: patterns(t, list...), Before: &bounds.before, Limit: int(bounds.limit)}
			if bounds.after > floor {
				q.After = &protocol.Cursor{ID: bounds.after}
			}
			var want []int64
			for id := bounds.after + 1; id < bounds.before && id <= events; id++ {
				if q.Patterns.Match(streams[id-1]) {
					want = append(want, id)
				}
			}
			for _, q.Reverse = range []bool{false, true} {
				got, pages := walk(t, s, q)
				if !slices.Equal(got, want) {
					t.Errorf("%s, %+v, reverse %v: got %d events, want %d", name, bounds, q.Reverse, len(got), len(want))
				}
				if name == "a rare stream" && pages != 1 {
					t.Errorf("a rare stream took %d pages", pages)
				}
				slices.Reverse(want)
			}
		}
	}
}

func TestAPageHolds256KiBOrOneEvent(t *testing.T) {
	n := newDatabase(t).start(Config{})
	var entries []Entry
	awkward := strings.Repeat(`"`, 255) // doubles in JSON
	for _, size := range append([]int{100_000, 100_000, 100_000, protocol.MaxEventBytes - 2}, make([]int, 600)...) {
		entries = append(entries, Entry{Stream: awkward, From: awkward, Data: []byte(`"` + strings.Repeat("x", size) + `"`)})
	}
	must(t, n.publish(entries...).err)
	for _, reverse := range []bool{false, true} {
		ids, _ := walk(t, n.Store, protocol.Query{Patterns: everything, Reverse: reverse, Limit: 1000})
		slices.Sort(ids)
		equal(t, "events, and distinct ones", [2]int{len(ids), len(slices.Compact(ids))}, [2]int{len(entries), len(entries)})
	}
}

func TestCursorsAroundTheFloorAndTheHead(t *testing.T) {
	d := newDatabase(t)
	d.exec(`INSERT INTO gapless.log (id, ts, stream, data) SELECT id, id * 10, 'a', '1' FROM generate_series(1, 12000) id`)
	s, steps := d.open(Config{}), 0
	removed, floor, err := s.Trim(t.Context(), 11_000, func(int64) { steps++ })
	must(t, err)
	equal(t, "removed, floor and steps", [3]int64{removed, floor, int64(steps)}, [3]int64{11_000, 11_000, 3})
	removed, floor, err = s.Trim(t.Context(), 5, nil)
	must(t, err)
	equal(t, "below the floor", [2]int64{removed, floor}, [2]int64{0, 11_000})
	for after, want := range map[protocol.Cursor]error{
		{}:                        protocol.CodeCursorExpired,
		{ID: 10_999}:              protocol.CodeCursorExpired,
		{ID: 11_000, TS: 110_000}: nil,
		{ID: 11_000, TS: 1}:       protocol.CodeCursorInvalid,
		{ID: 11_500, TS: 1}:       protocol.CodeCursorInvalid,
		{ID: 12_000, TS: 120_000}: nil,
		{ID: 12_001}:              protocol.CodeCursorInvalid,
	} {
		if _, err := s.Page(t.Context(), protocol.Query{Patterns: everything, After: &after}); !errors.Is(err, want) {
			t.Errorf("after %v: got %v, want %v", after, err, want)
		}
	}
}

func TestAnEmptiedLogKeepsItsPositionAndFreesItsKeys(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{Retention: time.Millisecond})
	head := n.publish(entry("k", "1"), entry("", "2")).receipts[1].Cursor
	n.await("retention", func() bool { return n.floor == head })
	equal(t, "cursor", d.text(`gapless.cursor()`), head.String())
	equal(t, "the key again", n.publish(entry("k", "3")).String(), "3")
	n.caughtUp()
	n.locked(func() { equal(t, "resets", len(n.resets), 1) })
}

func TestRetentionKeepsWhatIsYoungEnough(t *testing.T) {
	d := newDatabase(t)
	d.exec(`INSERT INTO gapless.log (id, ts, stream, data)
		SELECT id, gapless.micros(now() - (5 - id) * interval '1 hour'), 'a', id FROM generate_series(1, 4) id`)
	d.upkeep(`'150 minutes'`)
	equal(t, "log", d.stored(), "3 4")
}
