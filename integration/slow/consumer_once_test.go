//go:build slow && unix

package slow

import (
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// instalment is how many events come with each fault.
const instalment = 2500

func testExactlyOnceThroughFaults(t *testing.T) {
	primary := privateServer(t)
	standby := primary.NewStandby()
	primary.Set("synchronous_standby_names", "*")
	harness.AwaitSQL(t, harness.Connect(t, primary.URL()), `EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')`)
	either := harness.ParseURL(t, primary.URL())
	either.Host += "," + harness.ParseURL(t, standby.URL()).Host
	c := newCrew(t, 3, workerConfig{DatabaseURL: either.String() + "&target_session_attrs=read-write"})
	c.startAll()

	c.amidWork("kill a worker", func() { c.workers[0].Kill() })
	c.start(0)
	c.awaitCalm()

	c.amidWork("freeze a worker and another's node", func() {
		c.workers[1].Freeze()
		c.nodes[2].Freeze()
	})
	c.awaitOneWorkerLeft()
	c.amidWork("thaw both, after they have lost their partitions", func() {
		c.workers[1].Thaw()
		c.nodes[2].Thaw()
	}, 0)
	c.awaitCalm()

	c.amidWork("kill a node", func() { c.nodes[0].Kill() })
	c.nodes[0].Restart()
	c.awaitCalm()

	c.amidWork("fail over, from a primary with commits that the standby never got", func() {
		standby.Stop()
		c.resumeAll() // so that a commit is sure to come
		c.await(`EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')`)
		primary.Kill()
		standby.Start()
		standby.Promote()
		c.admin = harness.Connect(t, standby.URL())
	})
	c.awaitCalm()

	c.amidWork("kill two workers", func() {
		c.workers[1].Kill()
		c.workers[2].Kill()
	})
	c.awaitIdle()
	c.amidWork("bring them back", func() {
		c.start(1)
		c.start(2)
	}, 0)
	c.awaitCalm()

	c.amidWork("kill every worker", func() {
		for _, worker := range c.workers {
			worker.Kill()
		}
	})
	c.startAll()

	c.wantEachOnceInOrder()
	if rows := c.count(`effects`); rows != 20_000 {
		t.Errorf("got %d rows, want 20,000", rows)
	}
}

// amidWork publishes an instalment, and makes a fault once the busy workers, by default all, have begun on it.
// The last event of each stream pauses until the fault is made, so even a test that stalls cannot be too late.
func (c *crew) amidWork(what string, fault func(), busy ...int) {
	c.t.Helper()
	if busy == nil {
		busy = []int{0, 1, 2}
	}
	for number := range c.workers {
		c.pause(number)
	}
	before := c.published
	c.publish(instalment-taskStreams, plainTask)
	c.publish(taskStreams, pauseBeforeAck)
	c.await(`(SELECT head_id >= %d FROM gapless.bounds)`, c.published)
	for _, number := range busy {
		c.await(`(SELECT count(*) >= 20 FROM effects WHERE worker = %d AND id > %d)`, number, before)
	}
	c.t.Logf("%s, with %d events to do: %s", time.Now().Format(time.TimeOnly), c.published-c.count(`effects`), what)
	fault()
	c.resumeAll()
}

func (c *crew) resumeAll() {
	c.t.Helper()
	harness.ExecSQL(c.t, c.admin, `SELECT pg_advisory_unlock_all()`)
}

// awaitCalm waits until the work is done, and every worker is back.
func (c *crew) awaitCalm() {
	c.t.Helper()
	c.awaitIdle()
	c.awaitSpread()
}
