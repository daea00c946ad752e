package consumer

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/lease"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// A fixture is a worker that holds the only partition, on a real hub. The test stands in for the coordinator.
type fixture struct {
	*worker
	t      *testing.T
	hub    *fanout.Hub
	budget *memory.Budget
}

// ringOnly is the log of a hub whose ring has everything.
type ringOnly struct{ fanout.Log }

func (ringOnly) CatchUp(context.Context, time.Time) error { return nil }

func newFixture(t *testing.T) *fixture {
	budget := memory.New(memory.Minimum)
	hub := fanout.NewHub(ringOnly{}, fanout.Config{Budget: budget})
	m := &Manager{hub: hub, due: notify.New(), workers: map[int64]*worker{}}
	m.polledAt.Store(new(time.Now().Add(time.Hour)))
	c := m.Connect(budget.Open(func() {}))
	t.Cleanup(func() {
		c.Close()
		c.Wait()
	})
	patterns, _ := protocol.ParsePatterns("job")
	if err := c.start(t.Context(), Request{Sub: 1, Patterns: patterns, Allowed: func() error { return nil }}, definition{ID: 1, Partitions: 1}); err != nil {
		t.Fatal(err)
	}
	f := &fixture{worker: c.workers[1], t: t, hub: hub, budget: budget}
	f.assign(assignment{Token: 1})
	f.want("CONSUMING ASSIGNED")
	return f
}

func (f *fixture) publish(id int64, bytes int) {
	f.hub.Deliver([]protocol.Event{{ID: id, TS: id, Stream: "job", Data: json.RawMessage(strings.Repeat("1", bytes))}})
}

// want compares the next message with words such as "ASSIGNED JOB".
func (f *fixture) want(words string) {
	f.t.Helper()
	synctest.Wait()
	var got []string
	for _, d := range f.conn.Take(nil) {
		got = append(got, string(d.Frame.Type))
		if d.Frame.Lost {
			got = append(got, "lost")
		}
	}
	if strings.Join(got, " ") != words {
		f.t.Fatalf("got %q, want %q", got, words)
	}
}

// save answers the steps that are due as the database would, and reports whether the worker is active.
func (f *fixture) save() bool {
	steps, isActive := f.report(nil)
	for _, s := range steps {
		f.stepped(s, s.ID)
	}
	return isActive
}

func (f *fixture) send(kind protocol.Type, round int, id int64) {
	f.conn.Handle(&protocol.Frame{Type: kind, Sub: 1, Receipt: fmt.Sprintf("1.0.1.%d.", round), ID: id})
}

func TestASlowHandlerKeepsItsPartitionAndASilentWorkerLosesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.publish(1, 1)
		f.want("JOB")
		for range 60 {
			time.Sleep(5 * time.Second)
			f.send(protocol.TypeAlive, 0, 0)
		}
		time.Sleep(silenceLimit)
		f.want("")
		time.Sleep(tickInterval)
		f.want("REVOKE lost")
		if steps, isActive := f.report(nil); isActive || len(steps) != 1 || !steps[0].Release || steps[0].DoubtThrough != 1 {
			t.Errorf("active is %t, and the steps are %+v; want a release with event 1 in doubt", isActive, steps)
		}
		if f.send(protocol.TypeAlive, 0, 0); !f.save() {
			t.Error("ALIVE did not make it a worker again")
		}
	})
}

func TestANodeThatIsCutOffEndsItsHandlers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.conn.manager.polledAt.Store(new(time.Now()))
		time.Sleep(lease.Term)
		f.want("")
		time.Sleep(tickInterval)
		f.want("REVOKE lost")
	})
}

func TestRetriesWaitTwiceAsLongEachTimeAndAreStoredFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.publish(1, 1)
		for round, delay := 1, firstDelay; round <= 11; round, delay = round+1, min(2*delay, 30*time.Second) {
			f.want("JOB")
			f.send(protocol.TypeNack, round, 1)
			f.save()
			for range 10 {
				f.want("")
				f.send(protocol.TypeAlive, 0, 0)
				time.Sleep(delay / 10)
			}
			f.want("ASSIGNED")
			f.save()
		}
	})
}

func TestQueuesAreBoundedAndReadAgainAfterMemoryRanShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const events, size = 64, 64 << 10
		f := newFixture(t)
		for id := range int64(events) {
			f.publish(id+1, size)
		}
		synctest.Wait()
		if used := f.budget.Used(memory.Connections); used > workerQueueBytes/2 {
			t.Errorf("the worker holds %d bytes", used)
		}

		crowd := f.budget.Open(func() {})
		crowd.Add(memory.Connections, memory.Minimum)
		f.publish(events+1, size)
		next := int64(1)
		drain := func() {
			time.Sleep(tickInterval)
			for synctest.Wait(); ; synctest.Wait() {
				jobs := f.conn.Take(nil)
				if len(jobs) == 0 {
					return
				} else if id := jobs[0].Event.Cursor.ID; id != next {
					t.Fatalf("got job %d, want %d", id, next)
				}
				f.send(protocol.TypeAck, 1, next)
				next++
			}
		}
		if drain(); next > events {
			t.Fatal("it read on with no memory")
		}
		crowd.Close()
		if drain(); next != events+2 {
			t.Errorf("it stopped before job %d", next)
		}
		if f.conn.Drop(1); f.charged != 0 {
			t.Errorf("a worker that has ended holds %d bytes", f.charged)
		}
	})
}
