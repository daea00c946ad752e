package main

import (
	"fmt"
	"time"
)

const (
	cpuSeconds metric = "CPU, s"

	subscriptionsEach, missedInEachStream = 50, 5
)

func reconnectWorkload(s size) workload {
	clients := withinFileLimit(s.of(2000))
	streams := clients * subscriptionsEach
	cases := casesFor(reconnect(clients), gapless, release)
	for i := range cases {
		cases[i].setup = setup{proxied: true, limit: 6 * time.Minute}
	}
	return workload{
		name: "reconnect", title: "Resuming many subscriptions from far back", bar: true, long: true,
		columns: []metric{cpuSeconds, queries, elapsedMS, count, totalCPU, serverCPU, postgresCPU, clientCPU},
		about: fmt.Sprintf("After a restart, %s clients with %d subscriptions each resume at the same moment, %s ids back in %s streams. "+
			"Each stream has one subscription. Timed until the last is live. The proxy that counts the queries is one of the load clients.",
			number(clients), subscriptionsEach, number(streams*missedInEachStream), number(streams)),
		cases: cases,
	}
}

func reconnect(clients int) func(*trial) (sample, error) {
	const seen = 1000
	streams := clients * subscriptionsEach
	missed := streams * missedInEachStream
	return func(t *trial) (sample, error) {
		firstTS := time.Now().Add(-time.Hour).UnixMicro()
		if err := t.restartSettled(func() error {
			return execSQL(t.ctx, t.databaseURL, `INSERT INTO gapless.log (id, ts, stream, data)
				SELECT id, $1::bigint + id, 'bench.' || id % $2, $3 FROM generate_series(1, $4::bigint) id`,
				firstTS, streams, string(smallData), seen+missed)
		}); err != nil {
			return nil, err
		}
		r, names, own := t.relay(), numberedStreams(streams), make([][]string, clients)
		for i, name := range names {
			own[i%clients] = append(own[i%clients], name)
		}
		cursor, before := fmt.Sprintf(`"after":%d,"after_ts":%d`, seen, firstTS+seen), r.proxy.queries.Load()
		s, err := t.measure(func() (int, error) {
			return missed, t.each(clients, clients, func(i int) error {
				w, err := r.followEach(own[i], cursor)
				if err != nil {
					return err
				}
				return w.expect(subscriptionsEach*missedInEachStream, nil)
			})
		})
		if err != nil {
			return nil, err
		}
		s[queries], s[cpuSeconds] = float64(r.proxy.queries.Load()-before), s[totalCPU]*s[count]/1e6
		return s, nil
	}
}
