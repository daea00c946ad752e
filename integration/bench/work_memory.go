package main

import (
	"fmt"
	"time"
)

const (
	perConnectionKiB metric = "KiB/connection"
	residentNowMiB   metric = "RSS in all, MiB"
	connections      metric = "Connections"

	quietConnections = 5000
)

func memoryWorkload(s size) workload {
	n := withinFileLimit(s.of(quietConnections))
	return workload{
		name: "memory", title: "Memory of quiet connections", bar: true, columns: []metric{perConnectionKiB, residentNowMiB, connections},
		about: fmt.Sprintf("How much the server's resident memory grows for %s connections, each subscribed to one of %d streams. "+
			"Postgres is not counted. Afterwards each must receive an event.", number(n), len(streamNames)),
		cases: casesFor(quiet(n), gapless, release, jetStreamLazy, centrifugoMemory, centrifugoPostgres),
	}
}

// withinFileLimit also keeps within the ports that Linux gives to outgoing connections.
func withinFileLimit(connections int) int {
	return max(1, min(connections, openFileLimit()-500, 25_000))
}

func quiet(n int) func(*trial) (sample, error) {
	return func(t *trial) (sample, error) {
		pid := t.processes[0].pid()
		before, _, err := residentMiB(pid)
		if err != nil {
			return nil, err
		}
		var wires []*wire
		if _, err := t.measure(func() (_ int, err error) {
			if wires, err = t.subscribeAll(n, streamNames); err != nil {
				return 0, err
			}
			return n, t.sleep(500 * time.Millisecond)
		}); err != nil {
			return nil, err
		}
		after, _, err := residentMiB(pid)
		if err != nil {
			return nil, err
		}
		if _, err := t.fill(load{streams: streamNames, data: smallData, events: len(streamNames), window: window}); err != nil {
			return nil, err
		}
		s := sample{perConnectionKiB: (after - before) * 1024 / float64(n), residentNowMiB: after, connections: float64(n)}
		return s, t.each(n, 32, func(i int) error { return wires[i].expect(1, nil) })
	}
}
