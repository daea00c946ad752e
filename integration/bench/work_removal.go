package main

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	removalStallMS metric = "Longest publish during it, ms"
	usualStallMS   metric = "and for as long afterwards"
	byRule                = "By a rule, from 1,000 streams"
	byErase               = "By erasing one stream"
)

func removalWorkload(s size) workload {
	events, patient := s.of(1_000_000), setup{limit: 6 * time.Minute}
	return workload{
		name: "removal", title: "Removing events", long: true, columns: []metric{count, elapsedMS, removalStallMS, usualStallMS},
		about: fmt.Sprintf("%s events are removed while a client publishes one event after another.", number(events)),
		cases: []benchCase{
			gaplessCase(byRule, patient, removal(events, 1000, `SELECT gapless.set_retention('old.*', max_age => '1 second')`)),
			gaplessCase(byErase, patient, removal(events, 1, `SELECT gapless.erase(stream => 'old.0')`)),
		},
	}
}

func removal(events, streams int, removeSQL string) func(*trial) (sample, error) {
	return func(t *trial) (sample, error) {
		conn, err := pgx.Connect(t.ctx, t.databaseURL)
		if err != nil {
			return nil, err
		}
		defer conn.Close(t.ctx)
		if _, err := conn.Exec(t.ctx, `INSERT INTO gapless.log (id, ts, stream, data)
			SELECT n, gapless.micros(now()) - $1::int / 256 + n / 256, 'old.' || n % $2::int, $3 FROM generate_series(1, $1::int) n`,
			events, streams, string(smallData)); err != nil {
			return nil, err
		}
		if err := t.awaitSQL(conn, fmt.Sprint(`gapless.reached('fold') = `, events)); err != nil {
			return nil, err
		}
		if _, err := conn.Exec(t.ctx, `CHECKPOINT`); err != nil {
			return nil, err
		}
		clients, err := t.sdkClients(1)
		if err != nil {
			return nil, err
		}
		s, began := sample{count: float64(events)}, time.Now()
		if s[removalStallMS], err = t.longestPublish(clients[0], func() error {
			if _, err := conn.Exec(t.ctx, removeSQL); err != nil {
				return err
			}
			return t.awaitSQL(conn, `coalesce(sum(events), 0) = 0 FROM gapless.catalog WHERE stream ^@ 'old.'`)
		}); err != nil {
			return nil, err
		}
		took := time.Since(began)
		s[elapsedMS] = milliseconds(took)
		s[usualStallMS], err = t.longestPublish(clients[0], func() error { return t.sleep(took) })
		return s, err
	}
}

func (t *trial) awaitSQL(conn *pgx.Conn, condition string) error {
	for {
		var holds bool
		if err := conn.QueryRow(t.ctx, "SELECT "+condition).Scan(&holds); err != nil || holds {
			return err
		}
		if err := t.sleep(250 * time.Millisecond); err != nil {
			return err
		}
	}
}
