package main

import (
	"cmp"
	"fmt"
	"slices"
)

const catchUpEvents = 30_000

func catchUpWorkload(s size) workload {
	events, fewer := s.of(catchUpEvents), s.of(1000)
	return workload{
		name: "catchup", title: "Catch-up", bar: true, columns: throughputColumns,
		about: fmt.Sprintf("One reader connects and reads %s events that were just published; a round counts the median of five readers in turn. "+
			"Centrifugo on Postgres has %s, as it is slow to fill. JetStream runs with its default only, since reading syncs nothing.",
			number(events), number(fewer)),
		cases: append(casesFor(catchUp(events), gapless, release, jetStreamLazy, centrifugoMemory), casesFor(catchUp(fewer), centrifugoPostgres)...),
	}
}

func coldWorkload(s size) workload {
	events := s.of(catchUpEvents)
	return workload{
		name: "cold", title: "Catch-up after a restart", bar: true, columns: throughputColumns,
		about: fmt.Sprintf("The server is restarted, and then its first reader reads %s events. Postgres and the kernel keep their caches. "+
			"The tables are vacuumed and analysed first.", number(events)),
		cases: casesFor(catchUpCold(events), gapless, release, jetStreamLazy),
	}
}

func backlog(events int) load {
	return load{streams: oneStream, data: smallData, events: events, window: publishConnections * window}
}

func catchUp(events int) func(*trial) (sample, error) {
	return func(t *trial) (sample, error) {
		_, err := t.fill(backlog(events))
		readers := make([]sample, 5)
		for i := 0; i < len(readers) && err == nil; i++ {
			readers[i], err = t.measureCatchUp(events)
		}
		slices.SortFunc(readers, func(a, b sample) int { return cmp.Compare(a[perSecond], b[perSecond]) })
		return readers[len(readers)/2], err
	}
}

func catchUpCold(events int) func(*trial) (sample, error) {
	return func(t *trial) (sample, error) {
		if _, err := t.fill(backlog(events)); err != nil {
			return nil, err
		}
		if err := t.restartSettled(nil); err != nil {
			return nil, err
		}
		return t.measureCatchUp(events)
	}
}

func (t *trial) measureCatchUp(events int) (sample, error) {
	return t.measure(func() (int, error) { return events, t.server.catchUp(oneStream[0], events) })
}
