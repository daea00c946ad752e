package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	slowestMS metric = "Slowest, ms"

	publishOneSQL = `SELECT gapless.publish($1::text, $2::text)`
)

// plainInsert is Postgres with no relay, and a table that has only a primary key.
var plainInsert = &system{name: "insert", label: "A plain insert", usesPostgres: true, start: func(t *trial) (server, error) {
	return nil, execSQL(t.ctx, t.databaseURL,
		`CREATE TABLE plain (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, stream text NOT NULL, data text NOT NULL)`)
}}

func transactionsWorkload(s size) workload {
	each := s.of(2000)
	return workload{
		name: "transactions", title: "One publish to a transaction", bar: true, columns: throughputColumns,
		about: fmt.Sprintf("%d connections each call `gapless.publish` %s times, timed until a subscriber has every event. "+
			"The plain insert puts the same stream and data in a table with only a primary key, with no relay running.", publishConnections, number(each)),
		cases: append(casesFor(publishEach(each), gapless, release), casesFor(insertEach(each), plainInsert)...),
	}
}

func loneWorkload(s size) workload {
	events := s.of(40)
	return workload{
		name: "lone", title: "A lone publish from SQL", bar: true, columns: []metric{medianMS, slowestMS, count, totalCPU, serverCPU, postgresCPU},
		about: fmt.Sprintf("%s calls of `gapless.publish`, each after 100 to 300 ms of quiet, timed from just before the call until a subscriber has the event. "+
			"The CPU includes that of the quiet.", number(events)),
		cases: casesFor(publishLone(events), gapless, release),
	}
}

// commitEach runs the statement so many times on each connection, each time as a transaction of its own.
func (t *trial) commitEach(conns []*pgx.Conn, sql string, times int) error {
	data := string(smallData)
	return t.each(len(conns), len(conns), func(i int) (err error) {
		for n := 0; n < times && err == nil; n++ {
			_, err = conns[i].Exec(t.ctx, sql, streamNames[(n*len(conns)+i)%len(streamNames)], data)
		}
		return err
	})
}

func publishEach(times int) func(*trial) (sample, error) {
	events := publishConnections * times
	return func(t *trial) (sample, error) {
		if _, err := t.warmUp(); err != nil {
			return nil, err
		}
		w, err := t.server.subscribe("bench.*")
		if err != nil {
			return nil, err
		}
		return t.measureSQL(publishConnections, func(conns []*pgx.Conn) (int, error) {
			return events, t.together(
				func() error { return w.expect(events, nil) },
				func() error { return t.commitEach(conns, publishOneSQL, times) })
		})
	}
}

func insertEach(times int) func(*trial) (sample, error) {
	events := publishConnections * times
	return func(t *trial) (sample, error) {
		s, err := t.measureSQL(publishConnections, func(conns []*pgx.Conn) (int, error) {
			return events, t.commitEach(conns, `INSERT INTO plain (stream, data) VALUES ($1, $2)`, times)
		})
		if err != nil {
			return nil, err
		}
		return s, withConn(t.ctx, t.databaseURL, func(conn *pgx.Conn) error {
			var stored int
			if err := conn.QueryRow(t.ctx, `SELECT count(*) FROM plain`).Scan(&stored); err != nil || stored == events {
				return err
			}
			return fmt.Errorf("%d rows were inserted, but %d are stored", events, stored)
		})
	}
}

func publishLone(events int) func(*trial) (sample, error) {
	return func(t *trial) (sample, error) {
		w, err := t.server.subscribe(oneStream[0])
		if err != nil {
			return nil, err
		}
		// Uneven pauses cannot fall into step with a relay's poll.
		random, delays := rand.New(rand.NewPCG(1, 2)), make([]float64, events)
		s, err := t.measureSQL(1, func(conns []*pgx.Conn) (int, error) {
			for i := range delays {
				if err := t.sleep(time.Duration(100+random.IntN(200)) * time.Millisecond); err != nil {
					return 0, err
				}
				began := time.Now()
				if err := t.together(func() error {
					defer func() { delays[i] = milliseconds(time.Since(began)) }()
					return w.expect(i+1, nil)
				}, func() error { return t.commitEach(conns, publishOneSQL, 1) }); err != nil {
					return 0, err
				}
			}
			return events, nil
		})
		if err != nil {
			return nil, err
		}
		slices.Sort(delays)
		s[medianMS], s[slowestMS] = median(delays), delays[events-1]
		return s, nil
	}
}
