//go:build slow && unix

package slow

import (
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

var handlerTime = flag.Duration("handler-time", 40*time.Second, "how long the slow handlers of TestConsumers take")

// These mostly wait. So they all run at once, in one of the places of -parallel.
func TestConsumers(t *testing.T) {
	t.Parallel()
	runTogether(t, map[string]func(*testing.T){
		"a thawed worker":     testThawedWorkerCannotAcknowledge,
		"an open transaction": testOpenTransactionHoldsUpOnlyItsPartition,
		"a fatal event":       testFatalEventIsParked,
		"a slow handler":      testSlowHandlerRunsOnce,
		"all faults in turn":  testExactlyOnceThroughFaults,
	})
}

// partitionsMove makes a test in which a fault befalls worker 0, and the other must then handle an event of each stream in time.
func partitionsMove(within time.Duration, fault func(*crew)) func(*testing.T) {
	return func(t *testing.T) {
		c := newCrew(t, 2, workerConfig{})
		c.startAll()
		c.publish(taskStreams, plainTask)
		c.awaitIdle()
		had := c.count(`effects WHERE worker = 0`)
		if had == 0 {
			t.Fatal("worker 0 handled nothing, so it has nothing to lose")
		}

		began := time.Now()
		fault(c)
		c.awaitOneWorkerLeft()
		c.publish(taskStreams, plainTask)
		c.wantEachOnceInOrder()

		// A partition has moved once the first of its new events is being handled.
		took := harness.SelectOne[time.Time](t, c.admin, `SELECT max(at) FROM (
			SELECT min(at) AS at FROM effects WHERE at > $1 GROUP BY gapless.partition_of(stream, 16)) firsts`, began).Sub(began)
		if t.Logf("the last partition moved after %v", took.Round(time.Millisecond)); took > within {
			t.Errorf("want it to move within %v", within)
		}
		if now := c.count(`effects WHERE worker = 0`); now != had {
			t.Errorf("worker 0 handled %d events after the fault", now-had)
		}
	}
}

// startPaused has worker 0 pause in a task for each of so many streams, and then starts worker 1.
func (c *crew) startPaused(streams int, task string) {
	c.t.Helper()
	c.start(0)
	c.pause(0)
	c.publish(streams, task)
	c.awaitPaused(0, 1)
	c.start(1)
}

func testThawedWorkerCannotAcknowledge(t *testing.T) {
	c := newCrew(t, 2, workerConfig{Partitions: 1})
	c.pause(1)
	c.startPaused(1, pauseBeforeAck)

	c.workers[0].Freeze()
	c.awaitPaused(1, 1)
	// Nobody has acknowledged the event, so only the token stands in its way.
	c.workers[0].Thaw()
	c.workers[0].WaitForOutput("cancelled")
	c.resume(0)
	c.workers[0].WaitForOutput("no longer holds the partition")

	c.resume(1)
	c.wantEachOnceInOrder()
	if c.count(`effects WHERE worker = 1`) != 1 {
		t.Error("the row is not the new holder's")
	}
}

func testOpenTransactionHoldsUpOnlyItsPartition(t *testing.T) {
	c := newCrew(t, 2, workerConfig{})
	c.startPaused(1, pauseAfterAck)
	c.await(`(SELECT workers = 2 FROM gapless.consumers)`)
	held := protocol.PartitionOf(taskPrefix+"0", 16)

	c.workers[0].Freeze()
	c.awaitOneWorkerLeft()
	c.resume(0)
	c.publish(taskStreams, plainTask)
	c.await(`NOT EXISTS (
		SELECT FROM gapless.events WHERE gapless.partition_of(stream, 16) <> %d AND id NOT IN (SELECT id FROM effects))`, held)
	c.await(`(SELECT jsonb_array_length(blocked) = 1 AND blocked @> '[{"partition": %d}]' FROM gapless.consumers)`, held)
	pid := harness.SelectOne[string](t, c.admin, `SELECT blocked->0->>'pid' FROM gapless.consumers`)
	wantCommand(t, c.config.DatabaseURL, "consumers", 0, pid)
	if c.count(`pg_stat_activity WHERE state = 'idle in transaction' AND pid = `+pid) != 1 {
		t.Errorf("backend %s is not in an open transaction", pid)
	}

	// The transaction commits after all, and the next holder goes on from there.
	c.workers[0].Thaw()
	c.wantEachOnceInOrder()
	if runs := c.said("began"); runs != 1 {
		t.Errorf("the event in that transaction was handled %d times", runs)
	}
}

func testFatalEventIsParked(t *testing.T) {
	const attempts = 3
	c := newCrew(t, 1, workerConfig{MaxAttempts: attempts})
	c.start(0)
	c.publish(3*taskStreams, plainTask)
	c.publish(1, fatalTask)
	c.publish(3*taskStreams, plainTask)

	deaths := 0
	harness.Eventually(t, "the event to be parked", func() bool {
		if worker := c.workers[0]; worker.Exited() {
			if deaths++; !strings.Contains(worker.Stdout(), "began") {
				t.Fatal("a worker died of something else")
			}
			c.launch(0)
		}
		return c.count(`gapless.parked`) > 0
	})

	c.wantEachOnceInOrder()
	if parked := c.count(`gapless.parked`); parked != 1 || deaths != attempts {
		t.Errorf("%d events were parked after %d deaths, want 1 after %d", parked, deaths, attempts)
	}
}

// Both partitions have a slow handler, so the second worker's share must wait for one.
func testSlowHandlerRunsOnce(t *testing.T) {
	const partitions = 2
	c := newCrew(t, 2, workerConfig{Partitions: partitions, MaxAttempts: 1})
	c.startPaused(taskStreams, pauseBeforeAck)
	c.awaitPaused(0, partitions)

	time.Sleep(*handlerTime)
	c.resume(0)
	c.wantEachOnceInOrder()

	if runs, cancelled := c.said("began"), c.said("cancelled"); runs != c.published || cancelled > 0 {
		t.Errorf("%d events were handled %d times, of which %d were cancelled", c.published, runs, cancelled)
	}
	c.awaitSpread()
}
