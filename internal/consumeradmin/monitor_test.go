package consumeradmin

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
)

func TestScrapesCostABoundedShareOfTheDatabasesTime(t *testing.T) {
	for took, want := range map[time.Duration]int64{0: 10, time.Second: 2} {
		synctest.Test(t, func(t *testing.T) {
			var readings atomic.Int64
			m := StartMonitor(func(ctx context.Context, _ func(Consumer)) error {
				readings.Add(1)
				notify.Sleep(ctx, took)
				return nil
			}, nil)
			defer m.Close()
			time.Sleep(time.Hour) // with no scrape
			for range 9_900 {
				m.Totals()
				time.Sleep(10 * time.Millisecond)
			}
			if got := readings.Load(); got != want {
				t.Errorf("99 s of scrapes made %d readings of %v, want %d", got, took, want)
			}
		})
	}
}

func TestAFailedReadingKeepsTheTotalsAndTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outcomes, failures := make(chan error), make(chan error, 1)
		m := StartMonitor(func(_ context.Context, visit func(Consumer)) error {
			visit(Consumer{Waiting: 3, OldestWaitingSeconds: 7, Parked: 1, Blocked: make([]Blocked, 2)})
			visit(Consumer{Waiting: 4, OldestWaitingSeconds: 5})
			visit(Consumer{Waiting: 100, OldestWaitingSeconds: 100, Parked: 1, Expired: true})
			return <-outcomes
		}, func(err error) { failures <- err })
		defer m.Close()
		want := Totals{Consumers: 3, Expired: 1, Waiting: 7, Parked: 2, BlockedPartitions: 2, OldestWaitingSeconds: 7, ReadAt: time.Now()}
		m.Totals()
		outcomes <- nil
		m.Totals()
		outcomes <- errors.New("unreachable")
		if err := <-failures; err.Error() != "unreachable" {
			t.Errorf("the failure was reported as %v", err)
		}
		if got := m.Totals(); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
