//go:build slow

package slow

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/relay"
)

// workerVariable makes the test binary a worker, which a test can kill and freeze. It holds a workerConfig.
const workerVariable = "SLOW_TEST_WORKER"

const (
	consumerName = "answerer"
	taskPrefix   = "task."
)

// effectsTable has no unique index, so only gapless.ack keeps a second row out.
const effectsTable = `CREATE TABLE effects (
	seq bigint GENERATED ALWAYS AS IDENTITY, id bigint, stream text, worker bigint, at timestamptz DEFAULT clock_timestamp())`

// An event's data may be one of these. A worker pauses for as long as the test holds the advisory lock of its number.
const (
	plainTask      = `"plain"`
	pauseBeforeAck = `"pause before the ack"`
	pauseAfterAck  = `"pause after the ack"`
	fatalTask      = `"kill the worker"`
)

type workerConfig struct {
	Number                  int
	Node, DatabaseURL       string
	Partitions, MaxAttempts int
}

// runWorker works until it is killed. It reports on each task but the plain ones to its standard output.
func runWorker(settings string) error {
	var config workerConfig
	if err := json.Unmarshal([]byte(settings), &config); err != nil {
		return err
	}
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, config.DatabaseURL+"&pool_max_conns=16")
	if err != nil {
		return err
	}
	client, err := clientsdk.Dial(ctx, config.Node, nil)
	if err != nil {
		return err
	}
	return client.Consume(ctx, consumerName, []string{taskPrefix + "*"}, func(held context.Context, job clientsdk.Job) error {
		task := string(job.Data)
		say := func(what string) {
			if task != plainTask {
				fmt.Printf("%s %d\n", what, job.ID)
			}
		}
		if say("began"); task == fatalTask {
			os.Exit(1)
		}
		defer context.AfterFunc(held, func() { say("cancelled") })()
		// The transaction ignores the job's context, so that only the database can stop it.
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return config.takeEffect(ctx, tx, job) })
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		return err
	}, &clientsdk.ConsumeOptions{Partitions: config.Partitions, MaxAttempts: config.MaxAttempts, OnStart: func() { fmt.Println("started") }})
}

func (c workerConfig) takeEffect(ctx context.Context, tx pgx.Tx, job clientsdk.Job) error {
	pauseFor := func(task string) (err error) {
		if string(job.Data) == task {
			_, err = tx.Exec(ctx, `SELECT pg_advisory_lock_shared($1::bigint), pg_advisory_unlock_shared($1::bigint)`, c.Number)
		}
		return err
	}
	if _, err := tx.Exec(ctx, `INSERT INTO effects (id, stream, worker) VALUES ($1, $2, $3)`, job.ID, job.Stream, c.Number); err != nil {
		return err
	}
	if err := pauseFor(pauseBeforeAck); err != nil {
		return err
	}
	if err := relay.AckTx(ctx, tx, job.Receipt); err != nil {
		return err
	}
	return pauseFor(pauseAfterAck)
}
