package main

import (
	"fmt"
	"slices"
)

const fanOutSubscribers, fanOutEvents = 1000, 2000

// fanOutSize shrinks the subscribers only for the smallest scales, or a scale would count twice.
func fanOutSize(s size) (subscribers, events int) {
	return withinFileLimit(min(fanOutSubscribers, s.of(5*fanOutSubscribers))), s.of(fanOutEvents)
}

func fanOutWorkload(s size) workload {
	subscribers, events := fanOutSize(s)
	fewer := max(1, events/5)
	return workload{
		name: "fanout", title: "Fan-out", bar: true, columns: throughputColumns,
		about: fmt.Sprintf("One publisher with %d in flight sends %s events to %s subscribers; JetStream and Centrifugo on Postgres are sent %s. Each delivery counts as an event.",
			window, number(events), number(subscribers), number(fewer)),
		cases: slices.Concat(
			casesFor(fanOut(subscribers, events), gapless, release), casesFor(fanOut(subscribers, fewer), jetStreamSync, jetStreamLazy),
			casesFor(fanOut(subscribers, events), centrifugoMemory), casesFor(fanOut(subscribers, fewer), centrifugoPostgres)),
	}
}

func nodesWorkload(s size) workload {
	run := fanOut(fanOutSize(s))
	return workload{
		name: "nodes", title: "Fan-out over several nodes", columns: throughputColumns,
		about: "The same fan-out, with the subscribers spread evenly. The nodes share the same cores, so this shows what more nodes cost, not what more machines gain.",
		cases: []benchCase{
			gaplessCase("One node", setup{nodes: 1}, run),
			gaplessCase("Two nodes", setup{nodes: 2}, run),
			gaplessCase("Three nodes", setup{nodes: 3}, run),
		},
	}
}

// fanOut is timed from the first publish until the last subscriber has the last event.
func fanOut(subscribers, events int) func(*trial) (sample, error) {
	return func(t *trial) (sample, error) {
		if _, err := t.warmUp(); err != nil {
			return nil, err
		}
		wires, err := t.subscribeAll(subscribers, oneStream)
		if err != nil {
			return nil, err
		}
		return t.measure(func() (int, error) {
			return subscribers * events, t.together(
				func() error {
					return t.each(len(wires), len(wires), func(i int) error { return wires[i].expect(events, nil) })
				},
				func() error {
					_, err := t.fill(load{streams: oneStream, data: smallData, events: events, window: window})
					return err
				})
		})
	}
}
