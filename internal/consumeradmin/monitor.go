package consumeradmin

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
)

// After a reading, a monitor rests for restFactor times as long as that took, and at least for leastRest.
const (
	restFactor = 50
	leastRest  = 10 * time.Second
	// longestRest keeps a reading that only waited, as in an outage, from stopping the next for hours.
	longestRest = 10 * time.Minute
)

// Totals sum up all consumers. An expired one handles nothing until it is reset, so its events do not count as waiting.
type Totals struct {
	Consumers, Expired, Waiting, Parked, BlockedPartitions int64
	OldestWaitingSeconds                                   float64
	// ReadAt is when the monitor started, until a reading has worked.
	ReadAt time.Time
}

func (t *Totals) add(c Consumer) {
	t.Consumers++
	t.Parked += c.Parked
	t.BlockedPartitions += int64(len(c.Blocked))
	if c.Expired {
		t.Expired++
		return
	}
	t.Waiting += c.Waiting
	t.OldestWaitingSeconds = max(t.OldestWaitingSeconds, c.OldestWaitingSeconds)
}

// A Monitor keeps the totals for a node's metrics.
//
// Reading them can be costly, and nothing bounds how often a node is scraped. So a scrape gets
// the latest totals at once, and only asks for new ones. One goroutine reads those, and then
// rests. A node that nobody scrapes reads nothing, and a stalled database stalls no scrape.
type Monitor struct {
	latest  atomic.Pointer[Totals]
	wanted  notify.Signal
	stop    context.CancelFunc
	running sync.WaitGroup
}

// StartMonitor takes [Client.Each]. onError is told of each reading that failed. The caller must close the monitor.
func StartMonitor(each func(context.Context, func(Consumer)) error, onError func(error)) *Monitor {
	ctx, stop := context.WithCancel(context.Background())
	m := &Monitor{wanted: notify.New(), stop: stop}
	m.latest.Store(&Totals{ReadAt: time.Now()})
	m.running.Go(func() {
		for m.wanted.Wait(ctx) {
			totals := Totals{ReadAt: time.Now()}
			err := each(ctx, totals.add)
			rest := min(max(leastRest, restFactor*time.Since(totals.ReadAt)), longestRest)
			if err == nil {
				m.latest.Store(&totals)
			} else if ctx.Err() == nil {
				onError(err)
			}
			notify.Sleep(ctx, rest)
		}
	})
	return m
}

// Totals returns the latest, and asks for a new reading.
func (m *Monitor) Totals() Totals {
	defer m.wanted.Notify()
	return *m.latest.Load()
}

// Close returns once the monitor's goroutine has ended.
func (m *Monitor) Close() {
	m.stop()
	m.running.Wait()
}
