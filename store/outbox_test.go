package store

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/gapless-relay/gapless/protocol"
)

func TestTheOutboxKeepsOrderAndJudgesKeys(t *testing.T) {
	for _, batchBytes := range []int{1, 1 << 20} { // a drain for each row, and one for all
		t.Run(fmt.Sprint(batchBytes), func(t *testing.T) {
			d := newDatabase(t)
			d.exec(`CALL gapless.append_events(1, 1, '{a}', '{old}', '{""}', '{[0]}')`)
			d.exec(`SELECT gapless.publish('a', '[ 0 ]', key => 'old');
				SELECT gapless.publish('a', '91', key => 'old');
				SELECT gapless.publish('a', '1'::json, key => 'new');
				SELECT gapless.publish('a', '92', key => 'new');
				SELECT gapless.publish('a', '1'::jsonb, key => 'new');
				SELECT gapless.publish('a', '1', key => 'new', sender => 'someone');
				SELECT gapless.publish('b', '2', key => 'new');
				SELECT gapless.publish('a', '3'), gapless.publish('a', '3'), gapless.publish('a', '4')`)
			n := d.start(Config{BatchBytes: batchBytes})
			n.await("the outbox", func() bool { return len(n.durable) == 5 })
			equal(t, "log", d.stored(), "[0] 1 2 3 3 4")
			equal(t, "rejected", d.text(`SELECT string_agg(data, ' ' ORDER BY seq) FROM gapless.rejected`), "91 92 1")
			equal(t, "the key from a socket", n.publish(entry("new", "1")).String(), "2d")
		})
	}
}

func TestAnOpenTransactionDelaysNobodyAndARollbackIsNeverSeen(t *testing.T) {
	d := newDatabase(t)
	n, slow, undone := d.start(Config{}), d.session(), d.session()
	slow.exec(`BEGIN; SELECT gapless.publish('a', '3', wake => false)`)
	undone.exec(`BEGIN; SELECT gapless.publish('a', '9', key => 'k')`)
	must(t, n.publish(entry("k", "1")).err)
	d.exec(`SELECT gapless.publish('a', '2')`)
	n.await("the quick ones", func() bool { return len(n.durable) == 2 })
	undone.exec(`ROLLBACK`)
	slow.exec(`COMMIT`)
	n.await("the slow one", func() bool { return len(n.durable) == 3 })
	equal(t, "log", d.stored(), "1 2 3")
}

func TestAnEmptyOutboxTakesNoTurnFromPublishers(t *testing.T) {
	d := newDatabase(t)
	d.session().exec(`BEGIN; SELECT gapless.lock_head()`)
	d.exec(`SET lock_timeout = '10ms'`)
	d.exec(`CALL gapless.drain_next(10, 1000, NULL, NULL, 0, 0)`)
}

func TestSQLJudgesNamesAndKeysAsTheProtocolDoes(t *testing.T) {
	d := newDatabase(t)
	texts := []string{"", "$a", "a$", "a.*", strings.Repeat("x", 255), strings.Repeat("x", 256), strings.Repeat("€", 85), strings.Repeat("€", 86)}
	for r := rune(1); r <= 0x3100; r++ {
		if r < 0x100 || unicode.IsSpace(r-1) || unicode.IsSpace(r) || unicode.IsSpace(r+1) || unicode.Is(unicode.Cf, r) {
			texts = append(texts, "a"+string(r))
		}
	}
	d.exec(`SET synchronous_commit = off`)
	for _, text := range append(texts, "\ufeff", "\ufffd", "😀") {
		for sql, want := range map[string]error{
			`SELECT gapless.publish($1, '1')`:                protocol.CheckStream(text),
			`SELECT gapless.publish('a', '1', key => $1)`:    protocol.CheckKey(text),
			`SELECT gapless.publish('a', '1', sender => $1)`: protocol.CheckKey(text),
		} {
			if err := d.try(sql, text); (err == nil) != (want == nil) {
				t.Errorf("%s with %q: got %v, where the protocol says %v", sql, text, err, want)
			}
		}
	}
}

func nested(depth int, inner string) string {
	return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
}

// largeValues are near the size limit, in the shapes that cost most to check.
func largeValues() map[string]string {
	list := func(item string) string {
		return "[" + strings.Repeat(item+",", protocol.MaxEventBytes/(len(item)+1)-1) + item + "]"
	}
	text := func(piece string) string {
		return `"` + strings.Repeat(piece, (protocol.MaxEventBytes-2)/len(piece)) + `"`
	}
	return map[string]string{
		"plain": text("x"), "words": text("é "), "escapes": text(`\" `), "quoted brackets": text("["),
		"spaced numbers": list(" 1"), "spaced strings": list(` "a b"`), "empty lists": list("[]"), "objects": list(`{"a": ["é", 1]}`),
	}
}

func TestSQLJudgesDataAsTheProtocolDoes(t *testing.T) {
	d := newDatabase(t)
	d.setDefault("standard_conforming_strings = off")
	d = d.session()
	limit := `"` + strings.Repeat("x", protocol.MaxEventBytes-2) + `"`
	values := []string{
		``, ` `, `nul`, `01`, `1.`, `-`, `+1`, `1 2`, `[1,]`, `{a:1}`, `'a'`, `NaN`, `"\x"`, `"\u12"`, "\"\t\"", "\ufeff1", "\f1", "\u00a01", `"a`,
		`null`, `-0`, `1E+400`, `12345678901234567890123.0`, `"\u0000"`, `"\ud83d"`, `"\ude00\ud83d"`, "\"\x7f\u2028\"", `""`, ` "" `,
		" {\r\n\t\"b\" : 1 , \"a\" : [ ] , \"b\" : \" x  y \" } ", `[ "\\" , " \\\" " , "\\\\" , "\" " , "\/ \n" ]`, `[ "" , "" , " " ]`,
		nested(128, ""), nested(129, ""), nested(127, `{"a":1},[]`), nested(128, `{}`), nested(128, `"[{\"["`), nested(128, `"\\",[]`),
		nested(1, `"]]]",`+nested(128, "")), nested(1, nested(127, "")+","+nested(127, "")), nested(100_000, ""),
		limit, " " + limit + " ", limit[:1] + "x" + limit[1:],
	}
	for _, value := range largeValues() {
		values = append(values, value)
	}
	for _, value := range values {
		want, refusal := protocol.CompactData([]byte(value))
		if err := d.try(`SELECT gapless.publish('a', $1::text)`, value); (err == nil) != (refusal == nil) {
			t.Errorf("%.60q: got %v, where the protocol says %v", value, err, refusal)
		} else if got := d.text(`SELECT data FROM gapless.outbox ORDER BY seq DESC LIMIT 1`); err == nil && got != string(want) {
			t.Errorf("%.60q: stored as %.60q, want %.60q", value, got, want)
		}
	}
}

func BenchmarkPublishingALargeValueFromSQL(b *testing.B) {
	conn := connect(b, migrated(b))
	for name, value := range largeValues() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := conn.Exec(b.Context(), `SELECT gapless.publish('a', $1::text)`, value)
				must(b, err)
			}
		})
	}
}

func TestAConflictIsRejectedAfterALogicalCutover(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	must(t, n.publish(entry("k", "1")).err)
	for round := range 3 {
		// Logical replication copies no sequence.
		d.exec(`ALTER TABLE gapless.outbox ALTER COLUMN seq RESTART`)
		d.exec(`SELECT gapless.publish('a', $1::text, key => 'k')`, fmt.Sprint(91+round))
		eventually(t, "the drain", func() bool { return d.text(`SELECT count(*) FROM gapless.outbox`) == "0" })
	}
	equal(t, "rejected", d.text(`SELECT string_agg(data, ' ' ORDER BY seq) FROM gapless.rejected`), "91 92 93")
}

func TestASmallDrainHandsTheFollowerWhatAReadWould(t *testing.T) {
	d := newDatabase(t)
	d.exec(`SELECT gapless.publish('a', '0', 'k')`)
	d.drain()
	s := d.open(Config{})
	head := protocol.Cursor{ID: 1}
	_, err := fmt.Sscan(d.text(`SELECT ts FROM gapless.log`), &head.TS)
	must(t, err)
	d.exec(`SELECT gapless.publish('é', $1::text, 'k', 'ann'), gapless.publish('b', 'null', final => true)`, `["\ud83d\u0000\\\"<😀\n"]`)
	s.outbox.drain(t.Context())
	equal(t, "batches and reads", fmt.Sprint(len(s.follower.own), len(s.follower.due)), "1 0")
	page, err := s.Page(t.Context(), protocol.Query{Patterns: everything, After: &head})
	must(t, err)
	own := <-s.follower.own
	equal(t, "the batch", fmt.Sprint(own.prev, own.events), fmt.Sprint(head, page.Events))

	for _, sql := range []string{
		`SELECT gapless.publish('a', '0', 'k'), gapless.publish('a', '1')`, `SELECT gapless.publish('a', to_json(repeat('x', 70000)))`,
	} {
		d.exec(sql)
		s.outbox.drain(t.Context())
		equal(t, "batches and reads after "+sql, fmt.Sprint(len(s.follower.own), len(s.follower.due)), "0 1")
		s.follower.due.Clear()
	}
}
