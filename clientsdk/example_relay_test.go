package clientsdk_test

import (
	"context"
	"errors"
	"net/http/httptest"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/internal/privatepg"
	"github.com/gapless-relay/gapless/relay"
)

// startRelay gives an example a real relay with an empty log. It stands in for
// relaytest.Start, which needs a testing.TB.
func startRelay() (address string, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	postgres, removePostgres, err := privatepg.StartTemporary(ctx, nil)
	if err != nil {
		panic(err)
	}
	node, err := newNode(ctx, postgres.URL())
	if err != nil {
		panic(errors.Join(err, removePostgres()))
	}
	stopped := make(chan error)
	go func() { stopped <- node.Run(ctx) }()
	server := httptest.NewServer(node.Handler())
	return server.URL, func() {
		cancel()
		runErr := <-stopped
		server.Close()
		if err := errors.Join(runErr, removePostgres()); err != nil {
			panic(err)
		}
	}
}

func newNode(ctx context.Context, databaseURL string) (*relay.Relay, error) {
	database, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	return relay.New(ctx, relay.Config{Database: database, Migrate: true, NoAuth: true})
}
