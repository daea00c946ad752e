package store

import "testing"

func TestNoTimeoutOfTheServerEndsASessionOrAStatement(t *testing.T) {
	d := newDatabase(t)
	holder := d.session()
	for _, name := range []string{"statement_timeout", "lock_timeout", "idle_session_timeout", "idle_in_transaction_session_timeout", "transaction_timeout"} {
		if d.text(`current_setting($1, true)`, name) != "" { // the last came with Postgres 17
			d.setDefault(name + " = '300ms'")
		}
	}
	n := d.start(Config{})
	eventually(t, "the listener", func() bool { return n.Health().Listening })
	const listener = `SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query ^@ 'LISTEN'`
	before := d.text(listener)

	holder.exec(`BEGIN; SELECT gapless.lock_head()`)
	answers := send(n.NewPublisher(), []Entry{entry("", "1")})
	eventually(t, "one attempt to wait for longer than every timeout", func() bool {
		return d.text(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
			AND wait_event_type = 'Lock' AND query_start < clock_timestamp() - interval '1 s'`) == "1"
	})
	holder.exec(`ROLLBACK`)
	expectAnswers(t, answers, "1")
	equal(t, "the listener", d.text(listener), before)
}
