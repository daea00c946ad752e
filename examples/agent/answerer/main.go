// Answerer replies to each mention exactly once, however many copies of it run.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/relay"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	databaseURL := os.Getenv("GAPLESS_DATABASE_URL")
	if databaseURL == "" {
		return errors.New(`GAPLESS_DATABASE_URL is not set; export the URL that "gapless dev" printed`)
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := pool.Ping(ctx); err != nil {
		return err
	}
	client, err := clientsdk.Dial(ctx, cmp.Or(os.Getenv("GAPLESS_URL"), "127.0.0.1:7480"), nil)
	if err != nil {
		return err
	}
	defer client.Close()

	answer := func(ctx context.Context, job clientsdk.Job) error {
		text, err := standInModel(ctx, job.Data) // at least once
		if err != nil {
			return err
		}
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { // exactly once
			if err := relay.AckTx(ctx, tx, job.Receipt); err != nil {
				return err
			}
			room := strings.TrimPrefix(job.Stream, "mention.")
			return relay.PublishTx(ctx, tx, "reply."+room, map[string]any{"to": job.ID, "text": text})
		})
	}
	options := &clientsdk.ConsumeOptions{From: clientsdk.Earliest(), MaxAttempts: 5}
	options.OnStart = func() { log.Print("waiting for mentions") }
	return client.Consume(ctx, "answerer", []string{"mention.*"}, logged(answer), options)
}

type handler = func(context.Context, clientsdk.Job) error

func logged(handle handler) handler {
	return func(ctx context.Context, job clientsdk.Job) error {
		err := handle(ctx, job)
		if err != nil {
			log.Printf("attempt %d at mention %d failed: %v", job.Attempt, job.ID, err)
		} else {
			log.Printf("answered mention %d", job.ID)
		}
		return err
	}
}

// standInModel is not a model: it takes a moment, and gives a fixed text. Call yours here.
func standInModel(ctx context.Context, mention json.RawMessage) (string, error) {
	var question string
	if err := json.Unmarshal(mention, &question); err != nil {
		return "", fmt.Errorf("a mention must be a JSON string: %w", err)
	}
	select {
	case <-time.After(100 * time.Millisecond):
		return "You asked: “" + question + "” I am only a stand-in for a model.", nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}
