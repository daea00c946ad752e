package store

import (
	"testing"
	"time"
)

// An awakeRig runs the drains of stores by hand, and counts wake-ups. Its deadlines pass only when it says so.
type awakeRig struct {
	*database
	listener *database
}

func newAwakeRig(t *testing.T) awakeRig {
	d := newDatabase(t)
	d.exec(`CREATE OR REPLACE FUNCTION gapless.awake_span() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 3600000000`)
	r := awakeRig{d, d.session()}
	r.listener.exec(`LISTEN gapless; LISTEN marker`)
	return r
}

func (r awakeRig) publishEach(transactions int) {
	for range transactions {
		r.exec(`SELECT gapless.publish('a', '0')`)
	}
}

func (r awakeRig) passDeadline() {
	r.exec(`SELECT setval('gapless.awake_until', gapless.micros(clock_timestamp()))`)
}

// wakeUps counts those since the last count.
func (r awakeRig) wakeUps() (count int) {
	r.exec(`NOTIFY marker`)
	for ; ; count++ {
		notification, err := r.listener.conn.WaitForNotification(r.t.Context())
		must(r.t, err)
		if notification.Channel == "marker" {
			return count
		}
	}
}

// staysAwake drains once, and reports whether the store would look again soon even if that found nothing.
func (r awakeRig) staysAwake(s *Store) bool {
	equal(r.t, "the pause after a drain", s.outbox.drain(r.t.Context()), 0)
	return s.outbox.untilNextLook(time.Now().Add(time.Hour)) <= longestRest
}

func TestOnlyACrowdOfTransactionsStopsNotifying(t *testing.T) {
	r := newAwakeRig(t)
	s := r.open(Config{})
	r.exec(`SELECT gapless.publish('a', '0') FROM generate_series(1, 10)`)
	r.publishEach(1)
	r.staysAwake(s)
	equal(t, "awake after two transactions", r.staysAwake(s), false)
	r.publishEach(3)
	equal(t, "wake-ups from five transactions", r.wakeUps(), 5)

	r.staysAwake(s)
	equal(t, "wake-ups from the drain that finds a crowd", r.wakeUps(), 1)
	for range 3 {
		r.publishEach(5)
		equal(t, "awake", r.staysAwake(s), true)
	}
	equal(t, "wake-ups while awake", r.wakeUps(), 0)

	r.passDeadline()
	equal(t, "awake after the deadline", r.staysAwake(s), false)
	r.publishEach(1)
	equal(t, "wake-ups from a lone publish", r.wakeUps(), 1)
}

func TestEveryNodeStaysAwakeForALateCommitThatDidNotNotify(t *testing.T) {
	for ending, stored := range map[string]string{"COMMIT": "0 0 0 1", "ROLLBACK": "0 0 0"} {
		t.Run(ending, func(t *testing.T) {
			r := newAwakeRig(t)
			frozen, other, late, notifying := r.open(Config{}), r.open(Config{}), r.session(), r.session()
			equal(t, "awake at first", r.staysAwake(other), false)
			notifying.exec(`BEGIN; SELECT gapless.publish('a', '2')`)
			late.exec(`BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1`)
			r.publishEach(3)
			r.staysAwake(frozen)
			late.exec(`SELECT gapless.publish('a', '1')`)
			r.wakeUps()

			r.passDeadline()
			equal(t, "awake while it is open", r.staysAwake(other), true)
			late.exec(ending)
			equal(t, "wake-ups", r.wakeUps(), 0)
			equal(t, "awake once it has ended", r.staysAwake(other), false)
			equal(t, "log", r.stored(), stored)
		})
	}
}

func TestAPublisherNotifiesUnlessItIsSureToBeSeen(t *testing.T) {
	for name, doubt := range map[string]string{
		"a node is falling asleep":           `BEGIN; SELECT pg_advisory_xact_lock(gapless.unannounced_lock())`,
		"the deadline is from another clock": `SELECT setval('gapless.awake_until', gapless.micros(now() + interval '1 day'))`,
		"the deadline passes as it takes the lock": `CREATE OR REPLACE FUNCTION gapless.unannounced_lock() RETURNS bigint LANGUAGE sql
			RETURN setval('gapless.awake_until', 1)`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newAwakeRig(t)
			r.publishEach(3)
			r.drain()
			r.wakeUps()
			r.session().exec(doubt)
			r.publishEach(1)
			equal(t, "wake-ups", r.wakeUps(), 1)
		})
	}
}

func TestPublishersAlwaysNotifyWhileAReleasedNodeMayRun(t *testing.T) {
	r := newAwakeRig(t)
	r.exec(`UPDATE gapless.meta SET oldest_version = 1`)
	r.publishEach(3)
	r.drain()
	r.publishEach(3)
	equal(t, "wake-ups", r.wakeUps(), 6)
}
