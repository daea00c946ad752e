package fanout

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// logTime returns the time by the log's clock, so long after an event.
func logTime(id int64, later time.Duration) time.Time { return time.UnixMicro(at(id).TS).Add(later) }

func TestLagIsTheWaitOfTheOldestEventThatIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{SendBuffer: 2 * slot})
		c := r.live("a", Signal)
		time.Sleep(time.Hour)
		r.publish("b", 2)
		equal(t, "on a quiet stream", c.Standing(logTime(2, time.Hour)), Standing{Live: 1})
		r.publish("a", 4)
		equal(t, "with a full queue", c.Standing(logTime(3, time.Minute)), Standing{Behind: time.Minute, Paused: 1})
		c.expect("3..4 backpressure(after=4,dropped=1)")
		equal(t, "in the gap", c.Standing(logTime(5, time.Minute)), Standing{Behind: time.Minute, Paused: 1})
		c.sync(4, 0)
		equal(t, "in its repair", c.Standing(logTime(5, time.Minute)), Standing{Behind: time.Minute, Replaying: 1})
		c.expect("5..6 SYNCED(6)")
		equal(t, "after it", c.Standing(logTime(6, time.Minute)), Standing{Live: 1})
	})
}

func TestAShedConnectionIsBehindByWhatItLostAndNotByTheQuietBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{})
		c := r.live("a", Signal)
		time.Sleep(time.Hour)
		r.publish("b", 5)
		r.publish("a", 3)
		c.shed()
		equal(t, "the standing", c.Standing(logTime(6, time.Second)), Standing{Behind: time.Second, Paused: 1})
	})
}

func TestAReplayIsBehindOnlySinceItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const week = 7 * 24 * time.Hour
		r := newRig(t, Config{})
		r.publish("a", 200)
		c := r.open()
		c.subscribe(Request{ID: 1, Patterns: patterns("a"), After: new(protocol.Cursor)})
		equal(t, "at its start", c.Standing(logTime(200, week)), Standing{Replaying: 1})
		taken, _ := c.take()
		next := taken[len(taken)-1].Event.Cursor.ID + 1
		time.Sleep(time.Minute)
		equal(t, "when stalled on old events", c.Standing(logTime(200, week)).Behind, time.Minute)
		equal(t, "when stalled on new ones", c.Standing(logTime(next, time.Second)).Behind, time.Second)
	})
}
