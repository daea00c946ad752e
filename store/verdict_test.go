package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

// A logModel judges one append at a time, as plainly as can be.
type logModel struct {
	events []Entry
	newest map[string]int64
}

func (m *logModel) append(entries []Entry) string {
	events, newest := slices.Clone(m.events), maps.Clone(m.newest)
	var ids []string
	follows := map[string]*int64{} // the append's last event of each stream on which it has a condition
	for _, e := range entries {
		e.Expect = cmp.Or(e.Expect, follows[e.Stream])
		owner := slices.IndexFunc(events, func(held Entry) bool { return e.Key != "" && held.Key == e.Key && held.Stream == e.Stream })
		last := newest[e.Stream]
		switch {
		case owner >= 0 && string(events[owner].Data) == string(e.Data) && events[owner].Final == e.Final:
			ids = append(ids, fmt.Sprint(owner+1, "d"))
		case owner >= 0:
			return "key_conflict"
		case last > 0 && events[last-1].Final:
			return "stream_ended"
		case e.Expect != nil && *e.Expect != last:
			return fmt.Sprint("conflict at ", last)
		default:
			events = append(events, e)
			newest[e.Stream] = int64(len(events))
			ids, owner = append(ids, fmt.Sprint(len(events))), len(events)-1
		}
		if e.Expect != nil {
			follows[e.Stream] = new(int64(owner + 1))
		}
	}
	m.events, m.newest = events, newest
	return strings.Join(ids, ",")
}

func TestABatchIsJudgedAsIfItsAppendsCameOneByOne(t *testing.T) {
	d := newDatabase(t)
	n, random := d.start(Config{}), rand.New(rand.NewPCG(3, 4))
	model, outcomes := logModel{newest: map[string]int64{}}, map[string]int{}
	for round := range 150 {
		var lists [][]Entry
		var want []string
		for range 1 + random.IntN(12) {
			entries := make([]Entry, 1+random.IntN(2)*random.IntN(4))
			for i := range entries {
				e := Entry{Stream: fmt.Sprint("s", round/2+random.IntN(4)), Data: fmt.Append(nil, random.IntN(8)/7), Final: random.IntN(25) == 0}
				if random.IntN(2) == 0 {
					e.Key = fmt.Sprint(random.IntN(6))
				}
				if random.IntN(3) == 0 {
					e.Expect = new(model.newest[e.Stream] + int64(random.IntN(4)/3))
				}
				entries[i] = e
			}
			lists, want = append(lists, entries), append(want, model.append(entries))
		}
		answers := send(n.NewPublisher(), lists...)
		for i := range lists {
			a := <-answers
			got := a.String()
			if refusal, ok := errors.AsType[*protocol.Error](a.err); ok && refusal.Newest != nil {
				got += fmt.Sprint(" at ", *refusal.Newest)
			}
			equal(t, fmt.Sprint("round ", round, ", append ", i), got, want[i])
			outcomes[strings.Trim(got, "0123456789, ")]++
		}
	}
	for _, outcome := range []string{"", "d", "key_conflict", "stream_ended", "conflict at"} {
		equal(t, "many outcomes of the kind "+outcome, outcomes[outcome] > 10, true)
	}
	var want []string
	for i, e := range model.events {
		want = append(want, fmt.Sprint(i+1, e.Stream, string(e.Data), e.Final))
	}
	var delivered []string
	for _, e := range n.caughtUp() {
		delivered = append(delivered, fmt.Sprint(e.ID, e.Stream, string(e.Data), e.Final))
	}
	equal(t, "delivered", strings.Join(delivered, " "), strings.Join(want, " "))
	equal(t, "stored", d.text(`SELECT string_agg(concat(id, stream, data, (final IS TRUE)::text), ' ' ORDER BY id) FROM gapless.log`), strings.Join(want, " "))
}

func TestLosersCostTheirBatchNoSecondCall(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	var lists [][]Entry
	for i := range 50 {
		lists = append(lists, []Entry{{Stream: "raced", Key: fmt.Sprint(i), Data: []byte("1"), Expect: new(int64)}}, []Entry{entry("", "2")})
	}
	answers := send(n.NewPublisher(), lists...)
	conflicts := 0
	for range lists {
		if errors.Is((<-answers).err, protocol.CodeConflict) {
			conflicts++
		}
	}
	equal(t, "conflicts, events and calls", fmt.Sprint(conflicts, " ", d.text(`SELECT count(*) FROM gapless.log`), " ", d.text(`SELECT seq FROM gapless.receipts`)), "49 51 1")
}

func TestNewEventsBehindAResentConditionalOneFollowItDirectly(t *testing.T) {
	n := newDatabase(t).start(Config{})
	first := Entry{Stream: "a", Key: "1", Data: []byte("1"), Expect: new(int64)}
	n.publish(first)
	equal(t, "with nothing between", n.publish(first, entry("2", "2")).String(), "1d,2")
	n.publish(entry("other writer", "0"))
	equal(t, "a plain resend", n.publish(first, entry("2", "2")).String(), "1d,2d")
	equal(t, "with another writer between", n.publish(first, entry("2", "2"), entry("3", "3")).String(), "conflict")
}

func TestExpectSeesOnlyKeptEvents(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	expecting := func(id int64) string { return n.publish(Entry{Stream: "a", Data: []byte("0"), Expect: &id}).String() }
	n.publish(entry("", "1"), entry("", "2"))
	d.exec(`SELECT gapless.erase(id => 2)`)
	d.drain()
	equal(t, "the erased event, its notice, and the one before", expecting(2)+" "+expecting(3)+" "+expecting(1), "conflict conflict 4")
	n.publish(slices.Repeat([]Entry{entry("", "1")}, 2000)...)
	d.exec(`SELECT gapless.erase(stream => 'a')`)
	d.drain()
	equal(t, "a stream that is still being deleted", expecting(0), "2006")
}

func TestAStreamIsEndedWhileItsFinalEventIsKept(t *testing.T) {
	for name, removal := range map[string]string{
		"by id": `SELECT gapless.erase(id => 101)`, "by stream": `SELECT gapless.erase(stream => 'a')`, "by sender": `SELECT gapless.erase(sender => 'ann')`,
		"by a rule": `SELECT gapless.set_retention('a', '1 microsecond')`, "by a trim": `CALL gapless.trim_log(101, 1000)`,
	} {
		t.Run(name, func(t *testing.T) {
			d := newDatabase(t)
			d.exec(`SELECT gapless.publish('a', '0') FROM generate_series(1, 100);
				SELECT gapless.publish('a', '1', 'end', 'ann', final => true), gapless.publish('a', '2'), gapless.publish('a', '1', 'end', 'ann', final => true)`)
			d.drain()
			d.exec(`SELECT gapless.publish('a', '3', 'k'), gapless.publish('a', '1', 'end', 'ann')`)
			d.drain()
			equal(t, "rejected", d.text(`SELECT string_agg(concat_ws(':', data, key, reason), ' ' ORDER BY seq) FROM gapless.rejected`),
				"2:stream_ended 3:k:stream_ended 1:end:key_conflict")
			n := d.start(Config{})
			equal(t, "a publish", n.publish(entry("", "4")).String(), "stream_ended")
			page, err := n.Page(t.Context(), protocol.Query{Patterns: everything, After: &protocol.Cursor{ID: 99}})
			must(t, err)
			equal(t, "which events are final", fmt.Sprint(page.Events[0].Final, page.Events[1].Final), "false true")
			equal(t, "the final event", fmt.Sprint(n.Ended(t.Context(), "a")), "101 <nil>")

			d.exec(removal)
			eventually(t, "the stream to open", func() bool {
				d.upkeep("NULL")
				return fmt.Sprint(n.Ended(t.Context(), "a")) == "0 <nil>"
			})
			must(t, n.publish(Entry{Stream: "a", Data: []byte("5"), Final: true}).err)
		})
	}
}

func TestNoCallOfPublishIsAmbiguous(t *testing.T) {
	d := newDatabase(t)
	calls, finals := 0, 0
	for _, stream := range []string{`'s%d'`, `'s%d'::text`, `'s%d'::varchar`, `'s%d'::name`, `'s%d'::char(4)`} {
		for _, data := range []string{`'1'`, `'1'::text`, `'1'::varchar`, `'1'::json`, `'1'::jsonb`} {
			for _, rest := range []string{
				``, `, 'k'`, `, NULL, NULL, NULL`, `, 'k', 'ann', 'false'`, `, wake => false`, `, 'k'::varchar, sender => 'ann'`,
				`, final => true`, `, 'k', final => true`, `, key => 'k', final => true`, `, 'k', 'ann', true, true`,
			} {
				if strings.HasSuffix(stream, "name") && strings.Contains(rest, "true") {
					continue // Postgres does not cast a name to varchar unasked
				}
				calls, finals = calls+1, finals+min(1, strings.Count(rest, "true"))
				d.exec(`SELECT gapless.publish(` + fmt.Sprintf(stream, calls) + `, ` + data + rest + `)`)
			}
		}
	}
	d.exec(`SELECT gapless.publish($1, $2, $3, $4, $5)`, "a", "1", "k", "ann", true)
	d.exec(`SELECT gapless.publish($1, $2, final => $3)`, "b", "1", true)
	equal(t, "rows, and final ones", d.text(`SELECT count(*) || ' ' || count(final) FROM gapless.outbox`), fmt.Sprint(calls+2, finals+1))
}
