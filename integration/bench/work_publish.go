package main

import (
	"fmt"
	"sync/atomic"
	"time"
)

const (
	publishConnections = 8
	publishEvents      = 100_000
	// peerLimit keeps a slow peer from taking minutes over the same count.
	peerLimit = 1500 * time.Millisecond
)

func publishWorkload(s size) workload {
	events := s.of(publishEvents)
	limit := time.Duration(s.of(int(peerLimit.Milliseconds()))) * time.Millisecond
	return workload{
		name: "publish", title: "Durable publishes", bar: true, columns: throughputColumns,
		about: fmt.Sprintf("%s events of 200 bytes with keys, over %d connections with %d in flight each, to %d streams. A peer is sent no more after %s.",
			number(events), publishConnections, window, len(streamNames), limit),
		cases: append(casesFor(publish(events, 0), gapless, release),
			casesFor(publish(events, limit), jetStreamSync, jetStreamLazy, centrifugoMemory, centrifugoPostgres)...),
	}
}

func distantWorkload(s size) workload {
	distant := setup{proxied: true, delay: 2 * time.Millisecond}
	return workload{
		name: "distant", title: "Durable publishes with a distant database", columns: throughputColumns,
		about: fmt.Sprintf("The same publishes through a proxy that adds at least %s to each round trip to Postgres. Its CPU counts as the load clients'.", distant.delay),
		cases: []benchCase{gaplessCase(gapless.label, distant, publish(s.of(publishEvents/2), 0))},
	}
}

func publish(events int, limit time.Duration) func(*trial) (sample, error) {
	return func(t *trial) (sample, error) {
		earlier, err := t.warmUp()
		if err != nil {
			return nil, err
		}
		publishers := make([]*publisher, publishConnections)
		for i := range publishers {
			if publishers[i], err = t.server.publisher(); err != nil {
				return nil, err
			}
		}
		l := load{streams: streamNames, data: smallData, events: max(1, events/len(publishers)), window: window, limit: limit}
		s, err := t.measure(func() (int, error) {
			return t.sum(len(publishers), func(i int) (int, error) { return publishers[i].pump(l) })
		})
		if err != nil {
			return nil, err
		}
		return s, t.checkStored(earlier + int(s[count]))
	}
}

// sum runs n tasks at once, and adds up what they return.
func (t *trial) sum(n int, task func(i int) (int, error)) (int, error) {
	var total atomic.Int64
	err := t.each(n, n, func(i int) error {
		done, err := task(i)
		total.Add(int64(done))
		return err
	})
	return int(total.Load()), err
}

func (t *trial) checkStored(want int) error {
	got, err := t.server.stored()
	if err == nil && got != want {
		return fmt.Errorf("%d events were acknowledged, but %d are stored", want, got)
	}
	return err
}
