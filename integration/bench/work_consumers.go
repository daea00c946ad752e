package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gapless-relay/gapless/clientsdk"
)

const (
	jetStreamRoomy = "JetStream, with larger windows"
	oneWorker      = "One worker"
	fourWorkers    = "Four workers"
)

func consumeWorkload(s size) workload {
	const roomy = 10_000
	events := s.of(100_000)
	return workload{
		name: "consume", title: "One worker with an empty handler", columns: throughputColumns,
		about: fmt.Sprintf("A new consumer works through %s events on %d streams, with each system's own Go client, until the server confirms the last acknowledgement. "+
			"JetStream has a durable pull consumer in files, syncs nothing, and is sent each acknowledgement with no wait for an answer. "+
			"It runs with its default windows, and with pulls of %s and no limit on pending acknowledgements.", number(events), len(streamNames), number(roomy)),
		cases: []benchCase{
			gaplessCase(gapless.label, setup{}, consumeBacklog(events)),
			{label: jetStreamLazy.label, system: jetStreamLazy, run: jetStreamBacklog(events, jetstream.DefaultMaxMessages, 0)},
			{label: jetStreamRoomy, system: jetStreamLazy, run: jetStreamBacklog(events, roomy, -1)},
		},
	}
}

func workersWorkload(s size) workload {
	const handling, streams = 10 * time.Millisecond, 1000
	options := clientsdk.ConsumeOptions{Partitions: 64, Concurrency: 4}
	work := load{streams: numberedStreams(streams), data: smallData, events: s.of(4000), window: publishConnections * window}
	return workload{
		name: "workers", title: "More workers", columns: throughputColumns,
		about: fmt.Sprintf("%s events are published to %s streams in %d partitions. Each worker has its own connection, and runs %d handlers at once, which sleep for %v.",
			number(work.events), number(streams), options.Partitions, options.Concurrency, handling),
		cases: []benchCase{
			gaplessCase(oneWorker, setup{}, shareWork(1, work, options, handling)),
			gaplessCase(fourWorkers, setup{}, shareWork(4, work, options, handling)),
		},
	}
}

// A tally checks that each of the events from 1 on is handled once. Any goroutine may use it.
type tally struct {
	seen    []atomic.Bool
	handled atomic.Int64
}

func newTally(events int) *tally { return &tally{seen: make([]atomic.Bool, events)} }

// add reports whether that event was the last. One that should not have come ends the trial.
func (y *tally) add(t *trial, id int64) (last bool) {
	if id < 1 || id > int64(len(y.seen)) || y.seen[id-1].Swap(true) {
		t.cancel(fmt.Errorf("event %d was handled twice, or never published", id))
		return false
	}
	return y.handled.Add(1) == int64(len(y.seen))
}

// runWorkers returns once they have handled so many events, and their acknowledgements are stored.
func (t *trial) runWorkers(clients []*clientsdk.Client, events int, options clientsdk.ConsumeOptions, handling time.Duration) error {
	ctx, stop := context.WithCancel(t.ctx)
	defer stop()
	handled := newTally(events)
	err := t.each(len(clients), len(clients), func(i int) error {
		return clients[i].Consume(ctx, "bench", []string{"bench.*"}, func(_ context.Context, job clientsdk.Job) error {
			if handling > 0 {
				time.Sleep(handling)
			}
			if handled.add(t, job.ID) {
				stop()
			}
			return nil
		}, &options)
	})
	if cause := context.Cause(t.ctx); cause != nil {
		return fmt.Errorf("after %d of %d events: %w", handled.handled.Load(), events, cause)
	}
	return err
}

func spreadBacklog(events int) load {
	l := backlog(events)
	l.streams = streamNames
	return l
}

func consumeBacklog(events int) func(*trial) (sample, error) {
	return func(t *trial) (sample, error) {
		if _, err := t.fill(spreadBacklog(events)); err != nil {
			return nil, err
		}
		clients, err := t.sdkClients(1)
		if err != nil {
			return nil, err
		}
		s, err := t.measure(func() (int, error) {
			return events, t.runWorkers(clients, events, clientsdk.ConsumeOptions{From: clientsdk.Earliest()}, 0)
		})
		if err != nil {
			return nil, err
		}
		return s, t.checkNothingWaits()
	}
}

func (t *trial) checkNothingWaits() error {
	return withConn(t.ctx, t.databaseURL, func(conn *pgx.Conn) error {
		var waiting int
		if err := conn.QueryRow(t.ctx, `SELECT waiting FROM gapless.consumers`).Scan(&waiting); err != nil || waiting == 0 {
			return err
		}
		return fmt.Errorf("the acknowledgements of %d events were not stored", waiting)
	})
}

func shareWork(workers int, work load, options clientsdk.ConsumeOptions, handling time.Duration) func(*trial) (sample, error) {
	return func(t *trial) (s sample, err error) {
		clients, err := t.sdkClients(workers)
		if err != nil {
			return nil, err
		}
		done := make(chan error, 1)
		go func() { done <- t.runWorkers(clients, work.events, options, handling) }()
		if err := t.awaitSpread(workers, options.Partitions/workers); err != nil {
			return nil, errors.Join(err, context.Cause(t.ctx))
		}
		if s, err = t.measure(func() (int, error) {
			if _, err := t.fill(work); err != nil {
				return 0, err
			}
			return work.events, <-done
		}); err != nil {
			return nil, err
		}
		return s, t.checkNothingWaits()
	}
}

// awaitSpread returns once each of the workers holds its share of the partitions.
func (t *trial) awaitSpread(workers, share int) error {
	return withConn(t.ctx, t.databaseURL, func(conn *pgx.Conn) error {
		for {
			var ready int
			if err := conn.QueryRow(t.ctx, `SELECT count(*) FROM (
				SELECT FROM gapless.partitions WHERE worker IS NOT NULL GROUP BY worker HAVING count(*) = $1) even`, share).Scan(&ready); err != nil || ready == workers {
				return err
			} else if err := t.sleep(50 * time.Millisecond); err != nil {
				return err
			}
		}
	})
}

// jetStreamBacklog uses Consume of the package jetstream, which keeps pulls under way. A maxAckPending of 0 is the server's default.
func jetStreamBacklog(events, pull, maxAckPending int) func(*trial) (sample, error) {
	return func(t *trial) (sample, error) {
		if t.lab.jetStreamStreams > 1 {
			return nil, errors.New("a JetStream consumer reads one stream; leave out -jetstream-streams")
		} else if _, err := t.fill(spreadBacklog(events)); err != nil {
			return nil, err
		}
		server := t.server.(*jetStream)
		conn, err := nats.Connect("nats://"+server.address, nats.NoReconnect())
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		js, err := jetstream.New(conn)
		if err != nil {
			return nil, err
		}
		return t.measure(func() (int, error) {
			consumer, err := js.CreateConsumer(t.ctx, server.streamOf(streamNames[0]),
				jetstream.ConsumerConfig{Durable: "bench", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: maxAckPending})
			if err != nil {
				return 0, err
			}
			return events, t.acknowledgeEach(consumer, events, pull)
		})
	}
}

// acknowledgeEach only counts the messages, which spares the peer's client the parsing of their numbers.
func (t *trial) acknowledgeEach(consumer jetstream.Consumer, events, pull int) error {
	handled, done := 0, make(chan error, 1)
	running, err := consumer.Consume(func(message jetstream.Msg) {
		if handled++; handled == events {
			done <- message.DoubleAck(t.ctx)
		} else if err := message.Ack(); err != nil {
			t.cancel(err)
		}
	}, jetstream.PullMaxMessages(pull))
	if err != nil {
		return err
	}
	defer running.Stop()
	select {
	case err = <-done:
	case <-t.ctx.Done():
		err = context.Cause(t.ctx)
	}
	if err != nil {
		return err
	}
	info, err := consumer.Info(t.ctx)
	if err == nil && info.AckFloor.Stream != uint64(events) {
		return fmt.Errorf("only %d of %d events are acknowledged", info.AckFloor.Stream, events)
	}
	return err
}
