package store

import (
	"fmt"
	"strings"
	"testing"
)

func keyedEntries(prefix string) (entries []Entry) {
	for i := range hopefulRows {
		entries = append(entries, entry(fmt.Sprint(prefix, i), "1"))
	}
	return entries
}

func TestAHopefulAppendLooksUpNoKey(t *testing.T) {
	d := newDatabase(t)
	const scans = `SELECT pg_stat_get_xact_numscans('gapless.log_by_key'::regclass)`
	d.exec(`BEGIN`)
	d.exec(`SELECT gapless.append_batch(1, 1, '{a,a}', '{1,2}', '{"",""}', '{1,1}', NULL, NULL, NULL, NULL, hopeful => true)`)
	equal(t, "look-ups with hope", d.text(scans), "0")
	d.exec(`SELECT gapless.append_batch(1, 2, '{a,a}', '{3,4}', '{"",""}', '{1,1}', NULL, NULL, NULL, NULL, hopeful => false)`)
	equal(t, "look-ups without", d.text(scans), "2")
}

func TestAHopefulAppendStillJudgesEveryKey(t *testing.T) {
	for name, c := range map[string]struct{ before, want string }{
		"a duplicate":           {`SELECT gapless.publish('b', '1', 'k')`, "1d"},
		"other data":            {`SELECT gapless.publish('b', '2', 'k')`, "key_conflict"},
		"a removed event":       {`SELECT gapless.publish('b', '1', 'k'), gapless.erase(id => 1)`, "1d"},
		"an ended stream":       {`SELECT gapless.publish('b', '1', final => true)`, "stream_ended"},
		"a resend after an end": {`SELECT gapless.publish('b', '1', 'k'), gapless.publish('b', '2', final => true)`, "1d"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDatabase(t)
			d.exec(c.before)
			d.drain()
			n := d.start(Config{})
			answers := send(n.NewPublisher(), keyedEntries("new"), []Entry{{Stream: "b", Key: "k", Data: []byte("1")}})
			equal(t, "the others", (<-answers).String(), d.text(`SELECT string_agg(id::text, ',' ORDER BY id) FROM gapless.log WHERE stream = 'a'`))
			equal(t, "the row in question", (<-answers).String(), c.want)
			equal(t, "holes", d.text(`SELECT min(id) - 1 - (SELECT max(id) FROM gapless.log WHERE stream = 'b') FROM gapless.log WHERE stream = 'a'`), "0")
		})
	}
}

func TestANodeStopsHopingOnceAKeyWasTaken(t *testing.T) {
	d := newDatabase(t)
	a := appender{store: d.open(Config{})}
	var got answer
	appends := []Append{{Entries: keyedEntries("k"), Done: func(r []Receipt, err error) { got = answer{r, err} }}}
	must(t, a.commit(t.Context(), appends, false))
	equal(t, "hopeful after new keys", a.hopeful(newBatch(appends)), true)
	equal(t, "a verdict after new keys", a.verdictAt.IsZero(), true)
	must(t, a.commit(t.Context(), appends, false))
	equal(t, "duplicates", strings.Count(got.String(), "d"), hopefulRows)
	a.verdictAt = a.verdictAt.Add(patience) // however slow this test is
	equal(t, "hopeful after a resend", a.hopeful(newBatch(appends)), false)
}

// removeFirst is what retention and the erase of a sender do without the append lock.
const removeFirst = `SELECT gapless.delete_rows('{1}', keep_positions => true, keep_keys => true)`

// eachResend runs a test with each way in which append_batch inserts before it judges.
// resend repeats the first event, and log is what is stored once that was removed.
func eachResend(t *testing.T, test func(t *testing.T, resend, log string)) {
	const call = `SELECT coalesce(verdicts #>> '{0,reason}', 'stored') FROM gapless.append_batch(1, 1, %s, NULL, NULL, NULL, NULL, hopeful => true)`
	t.Run("alone", func(t *testing.T) { test(t, fmt.Sprintf(call, `'{a}', '{k}', '{""}', '{1}'`), "2") })
	t.Run("in a batch", func(t *testing.T) { test(t, fmt.Sprintf(call, `'{a,b}', '{k,l}', '{"",""}', '{1,3}'`), "2 3") })
}

func newDatabaseWithAKey(t *testing.T) *database {
	d := newDatabase(t)
	d.exec(`SELECT gapless.publish('a', '1', 'k'), gapless.publish('a', '2')`)
	d.drain()
	return d
}

func TestAHopefulAppendDoesNotWaitForARemoval(t *testing.T) {
	eachResend(t, func(t *testing.T, resend, _ string) {
		d := newDatabaseWithAKey(t)
		d.session().exec(`BEGIN; ` + removeFirst)
		d.exec(`BEGIN; SET LOCAL lock_timeout = '1h'; SET LOCAL statement_timeout = '20s'`) // so that a wait is an error
		equal(t, "the resend", d.text(resend), "duplicate")
		equal(t, "the caller's lock_timeout", d.text(`SELECT current_setting('lock_timeout')`), "1h")
	})
}

func TestAHopefulAppendDoesNotReviveAnEventThatIsRemovedMeanwhile(t *testing.T) {
	eachResend(t, func(t *testing.T, resend, log string) {
		d := newDatabaseWithAKey(t)
		d.exec(`CREATE FUNCTION public.pause() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
		AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE TRIGGER pause BEFORE INSERT ON gapless.log EXECUTE FUNCTION public.pause()`)
		remover, appender := d.session(), d.session()
		remover.exec(`BEGIN; SELECT pg_advisory_xact_lock(1); ` + removeFirst)
		var verdict string
		done := make(chan error)
		go func() { done <- appender.conn.QueryRow(t.Context(), resend).Scan(&verdict) }()
		eventually(t, "the insert has begun", func() bool {
			return d.text(`SELECT cardinality(pg_blocking_pids($1))::text`, appender.conn.PgConn().PID()) == "1"
		})
		remover.exec(`COMMIT`)
		must(t, <-done)
		equal(t, "the resend", verdict, "duplicate")
		equal(t, "log", d.stored(), log)
	})
}
