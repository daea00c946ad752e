package store

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

// String writes the ids, with a "d" after a duplicate's, or else the error's code.
func (a answer) String() string {
	if refusal, ok := errors.AsType[*protocol.Error](a.err); ok {
		return string(refusal.Code)
	}
	var ids []string
	for _, r := range a.receipts {
		ids = append(ids, strconv.FormatInt(r.ID, 10)+map[bool]string{true: "d"}[r.Duplicate])
	}
	return strings.Join(ids, ",")
}

func expectAnswers(t *testing.T, answers <-chan answer, want string) {
	t.Helper()
	var got []string
	for range cap(answers) {
		got = append(got, (<-answers).String())
	}
	equal(t, "answers", strings.Join(got, " "), want)
}

func TestSeveralStoresShareOneOrderWithNoHoles(t *testing.T) {
	for _, setting := range []string{
		"default_transaction_isolation = 'read committed'",
		"default_transaction_isolation = 'repeatable read'",
		"default_transaction_isolation = 'serializable'",
	} {
		t.Run(setting, func(t *testing.T) {
			d := newDatabase(t)
			d.setDefault(setting)
			const each = 150
			nodes := []*node{d.start(Config{BatchBytes: 40}), d.start(Config{BatchBytes: 40}), d.start(Config{})}
			answers := make([]<-chan answer, len(nodes))
			for i, n := range nodes {
				var lists [][]Entry
				for j := range each {
					lists = append(lists, []Entry{entry("", fmt.Sprint(i*each+j))})
				}
				answers[i] = send(n.NewPublisher(), lists...)
			}
			want := make([]protocol.Event, len(nodes)*each)
			for i := range nodes {
				var last int64
				for j := range each {
					a := <-answers[i]
					must(t, a.err)
					r := a.receipts[0]
					equal(t, "in the order sent", r.ID > last, true)
					last, want[r.ID-1] = r.ID, protocol.Event{ID: r.ID, TS: r.TS, Stream: "a", Data: fmt.Append(nil, i*each+j)}
				}
			}
			for _, n := range nodes {
				equal(t, "delivered as answered", reflect.DeepEqual(n.caughtUp(), want), true)
			}
			equal(t, "steps back in time", d.text(`SELECT count(*) FROM gapless.log a JOIN gapless.log b ON b.id = a.id + 1 AND b.ts < a.ts`), "0")
			// A failed attempt is repeated, so only the database can tell that there was one.
			strict := d.session()
			strict.exec(`CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
				$$ BEGIN NEW.sender := current_setting('transaction_isolation'); RETURN NEW; END $$;
				CREATE TRIGGER note BEFORE INSERT ON gapless.log FOR EACH ROW EXECUTE FUNCTION note()`)
			must(t, nodes[0].publish(entry("last", "1")).err)
			equal(t, "isolation", d.text(`SELECT sender FROM gapless.log WHERE key = 'last'`), "read committed")
		})
	}
}

func TestCommitsAreSynchronousWhateverTheDefault(t *testing.T) {
	for byDefault, want := range map[string]string{"off": "on", "remote_apply": "remote_apply"} {
		t.Run(byDefault, func(t *testing.T) {
			d := newDatabase(t)
			d.setDefault("synchronous_commit = " + byDefault)
			d.setDefault("default_transaction_isolation = 'serializable'")
			// A deferred trigger sees the setting that the commit goes by.
			d.exec(`CREATE TABLE seen (setting text);
				CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
				$$ BEGIN INSERT INTO public.seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
				CREATE CONSTRAINT TRIGGER note AFTER INSERT ON gapless.log INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()`)
			n := d.start(Config{})
			must(t, n.publish(entry("", "1")).err)
			d.exec(`SELECT gapless.publish('a', '2')`)
			n.await("the outbox", func() bool { return len(n.durable) == 2 })
			equal(t, "settings", d.text(`SELECT string_agg(setting, ' ') FROM seen`), want+" "+want)
		})
	}
}

func TestAnAppendThatAnAdminCancelsIsRepeated(t *testing.T) {
	d := newDatabase(t)
	n, holder := d.start(Config{}), d.session()
	holder.exec(`BEGIN; SELECT gapless.lock_head()`)
	answers := send(n.NewPublisher(), []Entry{entry("", "1")})
	for range 2 {
		eventually(t, "an attempt to cancel", func() bool {
			return d.text(`SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) == "1"
		})
	}
	holder.exec(`ROLLBACK`)
	expectAnswers(t, answers, "1")
	equal(t, "log", d.stored(), "1")
}

func TestKeysWithinOneBatch(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	expectAnswers(t, send(n.NewPublisher(),
		[]Entry{entry("k", "1")},
		[]Entry{entry("k", "1")},
		[]Entry{entry("k", "2")},
		[]Entry{{Stream: "a", Key: "k", From: "someone", Data: []byte("1")}},
		[]Entry{{Stream: "b", Key: "k", Data: []byte("3")}},
		[]Entry{entry("", "4"), entry("", "4"), entry("j", "5"), entry("j", "5")},
	), "1 1d key_conflict key_conflict 2 3,4,5,5d")
	equal(t, "log", d.stored(), "1 3 4 4 5")
	equal(t, "delivered", len(n.caughtUp()), 5)
}

func TestAnAppendWithAConflictStoresNothingAndHarmsNoOther(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	first := n.publish(entry("old", "1"))
	expectAnswers(t, send(n.NewPublisher(),
		[]Entry{entry("new", "2"), entry("", "3"), entry("old", "9")},
		[]Entry{entry("new", "4")}, // the key is free again
		[]Entry{entry("old", "1"), entry("", "5")},
		[]Entry{entry("twice", "6"), entry("twice", "7")},
	), "key_conflict 2 1d,3 key_conflict")
	equal(t, "log", d.stored(), "1 4 5")
	equal(t, "a duplicate's position", n.publish(entry("old", "1")).receipts[0].Cursor, first.receipts[0].Cursor)
}

func TestStoresThatRaceForKeysStoreEachOnce(t *testing.T) {
	d := newDatabase(t)
	const keys = 40
	var racers sync.WaitGroup
	var receipts [3][keys]Receipt
	for i := range receipts {
		n := d.start(Config{})
		racers.Go(func() {
			for key := range keys {
				if a := n.publish(Entry{Stream: "é", Key: fmt.Sprint(key), From: "ü", Data: []byte(`"\u0000€"`)}); a.err == nil {
					receipts[i][key] = a.receipts[0]
				}
			}
		})
	}
	racers.Wait()
	for key := range keys {
		firsts := 0
		for i := range receipts {
			equal(t, "id", receipts[i][key].ID, int64(key+1))
			if !receipts[i][key].Duplicate {
				firsts++
			}
		}
		equal(t, "answers that are not duplicates", firsts, 1)
	}
}

func TestARepeatedCallStoresNothingAndALateOneIsRefused(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{})
	call := func(seq int64, data string) appendResult {
		r, err := (&appender{store: s, seq: seq - 1}).call(t.Context(), newBatch([]Append{{Entries: []Entry{entry("", data), entry("k", "0")}}}))
		must(t, err)
		return r
	}
	first := call(1, "1")
	must(t, d.start(Config{}).publish(entry("", "2")).err)
	equal(t, "the same answer", reflect.DeepEqual(call(1, "1"), first), true)
	withDuplicate := call(3, "3")
	equal(t, "the same verdicts", len(withDuplicate.verdicts) == 1 && reflect.DeepEqual(call(3, "3"), withDuplicate), true)
	for seq := 1; seq <= 2; seq++ {
		err := d.try(`CALL gapless.append_events($1, $2, '{a}', '{""}', '{""}', '{9}')`, s.node, seq)
		equal(t, "refused as late", err != nil && strings.Contains(err.Error(), "delayed"), true)
	}
	equal(t, "log", d.stored(), "1 0 2 3")
}

func TestAStoreKeepsOneReceiptHoweverManyDuplicatesCome(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	for round := range 3 {
		for range 12 {
			must(t, n.publish(entry(fmt.Sprint(round), "1")).err)
		}
	}
	equal(t, "receipts", d.text(`SELECT count(*) FROM gapless.receipts`), "1")
}

func TestABusyPublisherDoesNotKeepAnotherWaiting(t *testing.T) {
	d := newDatabase(t)
	s := d.open(Config{BatchBytes: 20})
	var flood [][]Entry
	for range 100 {
		flood = append(flood, []Entry{entry("", "1")})
	}
	send(s.NewPublisher(), flood...)
	quiet := send(s.NewPublisher(), []Entry{entry("", "2")})
	must(t, s.Start(t.Context(), new(node)))
	expectAnswers(t, quiet, "2")
}

func TestNothingOvertakesAFailedAppend(t *testing.T) {
	q := newAppendQueue()
	failed, idle := &Publisher{queue: q}, &Publisher{queue: q}
	send(failed, []Entry{entry("", "1")}, []Entry{entry("", "2")})
	batch, owners := q.take(1)
	equal(t, "taken and left", [2]int{len(batch), len(q.abandon(owners))}, [2]int{1, 1})
	expectAnswers(t, send(failed, []Entry{entry("", "3")}), "unavailable")
	equal(t, "answers to another publisher", len(send(idle, []Entry{entry("", "4")})), 0)
}

func TestAClosedStoreAnswersAtOnce(t *testing.T) {
	n := newDatabase(t).start(Config{})
	n.Close()
	equal(t, "answer", n.publish(entry("", "1")).String(), "unavailable")
}

func TestAnAppendThatCannotGetItsTurnNamesTheLock(t *testing.T) {
	d := newDatabase(t)
	n := d.start(Config{})
	d.session().exec(`BEGIN; SELECT FROM gapless.append_lock FOR UPDATE`)
	if err := n.publish(entry("", "1")).err; err == nil || !strings.Contains(err.Error(), "locked") {
		t.Errorf("got %v", err)
	}
}
