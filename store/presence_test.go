package store

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/internal/presence"
)

// presenceCall makes a holder's call, of changes such as "join room ann tab 1". Holder 12 belongs to node 1.
func presenceCall(holder, seq int, changes ...string) string {
	var columns [5][]string
	for _, change := range changes {
		for i, word := range append(strings.Fields(change), "null")[:5] {
			columns[i] = append(columns[i], `"`+word+`"`)
		}
	}
	call := fmt.Sprintf(`SELECT held FROM gapless.presence_batch(%d, %d, %d, '1 minute'`, holder/10, holder, seq)
	for _, column := range columns {
		call += ", '{" + strings.Join(column, ",") + "}'"
	}
	return call + ")"
}

func (d *database) callPresence(holder, seq int, changes ...string) (held bool) {
	d.t.Helper()
	return d.text(presenceCall(holder, seq, changes...)) == "true"
}

func (d *database) presenceEvents() string {
	return d.text(`SELECT string_agg(concat_ws(' ', data::json ->> 'type', sender, data::json -> 'data'), ', ' ORDER BY id) FROM gapless.events`)
}

const afterEveryGrace = `SELECT gapless.presence_sweep(NULL, '1 minute', '-infinity', now() + interval '2 minutes')`

func TestASlowNodeCannotDisplaceASessionThatHasMovedOn(t *testing.T) {
	d := newDatabase(t)
	d.callPresence(10, 1, "resume room ann tab 1")
	d.callPresence(20, 1, "resume room ann tab 1")
	d.callPresence(10, 2, "resume room ann tab 1")
	d.callPresence(10, 3, "drop room ann tab")
	d.exec(afterEveryGrace)
	equal(t, "after the old node's drop", d.presenceEvents(), "join ann 1")

	d.callPresence(10, 4, "resume room ann tab 1")
	d.callPresence(20, 2, "leave room ann tab", "resume room ann other 2")
	equal(t, "after a change of tabs in one batch", d.presenceEvents(), "join ann 1, update ann 2")
	d.callPresence(20, 3, "drop room ann other", "resume room ann third 2")
	d.callPresence(20, 4, "evict room ann third")
	equal(t, "after a lost right", d.presenceEvents(), "join ann 1, update ann 2, leave ann 2")
}

func TestARepeatedDelayedOrOrphanedPresenceCallChangesNothing(t *testing.T) {
	d := newDatabase(t)
	d.callPresence(10, 1)
	d.callPresence(10, 2, "resume room ann tab 1")
	d.callPresence(10, 3, "leave room ann tab")
	for seq, held := range map[int]bool{1: true, 2: true, 3: true, 5: false} {
		equal(t, fmt.Sprint("held at call ", seq), d.callPresence(10, seq, "resume room ann tab 1"), held)
	}
	d.callPresence(11, 1)
	equal(t, "held after its node has registered again", d.callPresence(10, 4, "resume room ann tab 1"), false)
	equal(t, "events", d.presenceEvents(), "join ann 1, leave ann 1")
}

func TestADeadNodesMembersLeaveOnceAfterTheGraceUnlessTheyAreBack(t *testing.T) {
	d := newDatabase(t)
	d.exec(`SELECT gapless.renew_lease(2, '1 minute')`)
	d.callPresence(10, 1, "resume room ann tab 1", "resume room bob tab 2")
	d.callPresence(20, 1, "resume room cat tab 3")
	const dead = `SELECT dead FROM gapless.presence_due(2, 20, '5 s', '-infinity')`
	equal(t, "dead holders", d.text(dead), "{10}")
	// Holder 20 stands for one whose node is back since the poll.
	d.exec(`SELECT gapless.presence_sweep(ARRAY[holder], '1 minute', '-infinity', now()) FROM unnest('{10,20,10}'::bigint[]) holder`)
	equal(t, "dead holders after the sweep", d.text(dead), "{}")
	equal(t, "held after the sweep", d.callPresence(10, 2, "resume room ghost tab"), false)
	equal(t, "within the grace", d.presenceEvents(), "join ann 1, join bob 2, join cat 3")

	d.callPresence(20, 2, "resume room bob tab 2")
	d.exec(afterEveryGrace)
	d.exec(afterEveryGrace)
	equal(t, "after it", d.presenceEvents(), "join ann 1, join bob 2, join cat 3, leave ann 1")
}

func TestPresenceChurnUnderAnOldSnapshotCostsLaterWorkNothing(t *testing.T) {
	d := newDatabase(t)
	seq := 0
	next := func(changes ...string) string {
		seq++
		return presenceCall(10, seq, changes...)
	}
	check := func(watermark string) {
		for _, sql := range []string{
			next("resume busy ann tab 1", "resume quiet ann tab 1", "resume busy bob tab 1"),
			next("join busy ann tab 2", "evict busy bob tab"),
			`SELECT gapless.read_roster('quiet', '', 100, 100000)`,
			next("drop busy ann tab", "leave quiet ann tab"),
			fmt.Sprintf(`SELECT gapless.presence_due(1, 10, '5 s', '%s')`, watermark),
			fmt.Sprintf(`SELECT gapless.presence_sweep('{10}', '1 minute', '%s', now() + interval '2 minutes')`, watermark),
		} {
			if rows := d.rowsRead(sql); rows < 1 || rows > 60 {
				t.Errorf("%s read %d rows", sql, rows)
			}
		}
	}
	d.exec(`SELECT gapless.renew_lease(1, '10 minutes'); ANALYZE gapless.sessions, gapless.members`)
	check("-infinity") // so that the plans are made while the tables are empty

	d.session().exec(`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM gapless.members`)
	d.exec(`SELECT gapless.presence_batch(1, 10, $1 + n, '0', ARRAY[(ARRAY['drop', 'resume'])[n % 2 + 1]], '{busy}', ARRAY['m' || (n + 1) / 2], '{tab}', '{1}')
		FROM generate_series(1, 500) n`, seq)
	seq += 500
	d.exec(afterEveryGrace)
	equal(t, "members after the churn", d.text(`SELECT count(*) FROM gapless.presence`), "0")
	check(d.text(`now()`))
}

// A member holds sessions through a tracker, as a connection does.
type member struct {
	*presence.Conn
	ended chan error
}

func (n *node) track(grace time.Duration) *presence.Tracker {
	tracker := presence.Start(n.Presence(), grace)
	n.t.Cleanup(tracker.Close)
	return tracker
}

func joinRoom(t *testing.T, tracker *presence.Tracker, names ...string) member {
	m, answers := member{ended: make(chan error, 1)}, make(chan error, len(names))
	m.Conn = tracker.Connect(func(cause error) { m.ended <- cause })
	for _, name := range names {
		must(t, m.Join(presence.Key{Stream: "room", Member: name, Session: "tab"}, []byte("1"), func(err error) { answers <- err }))
	}
	for range names {
		must(t, <-answers)
	}
	return m
}

func TestANodeNoticesThatAFailoverHasLostItsPresenceCall(t *testing.T) {
	d := newDatabase(t)
	ann := joinRoom(t, d.start(Config{}).track(time.Hour), "ann")
	d.exec(`UPDATE gapless.holder_calls SET seq = seq - 1`)
	eventually(t, "the connection to be ended", func() bool { return len(ann.ended) > 0 })
	equal(t, "the cause", <-ann.ended, error(presence.ErrFenced))
	eventually(t, "the old holder to be fenced", func() bool { return d.text(`SELECT count(*) - count(node) FROM gapless.holders`) == "1" })
}

func TestANewNodeEndsNothingThatFellDueBeforeItWasThere(t *testing.T) {
	d := newDatabase(t)
	d.callPresence(10, 1, "resume room ann tab 1", "resume room bob tab 1")
	d.exec(`UPDATE gapless.sessions SET leaves_at = now() - interval '1 hour' WHERE member = 'ann'`)
	// A join is written only after the first poll and its sweep.
	joinRoom(t, d.start(Config{}).track(time.Hour), "cat")
	equal(t, "events", d.presenceEvents(), "join ann 1, join bob 1, join cat 1")
	equal(t, "sessions in their grace", d.text(`SELECT count(leaves_at) FROM gapless.sessions`), "1")

	d.start(Config{}).track(10 * time.Millisecond)
	eventually(t, "a node that has been steady for its grace", func() bool { return strings.HasSuffix(d.presenceEvents(), "leave ann 1") })
}

func TestAStoppingNodeWritesTheLeavesThatWait(t *testing.T) {
	d := newDatabase(t)
	tracker := d.start(Config{}).track(time.Hour)
	joinRoom(t, tracker, "ann").Close(false)
	tracker.Close()
	equal(t, "events", d.presenceEvents(), "join ann 1, leave ann 1")
}
