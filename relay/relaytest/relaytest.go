// Package relaytest starts a real relay, on a real Postgres, for a test.
//
// It runs the Postgres 15 to 18 that is installed, or the one in the folder that
// GAPLESS_POSTGRES_BIN names. If there is none it downloads one, as `gapless dev` does.
package relaytest

import (
	"context"
	"log/slog"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/internal/privatepg"
	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/relay"
)

// Start returns the address of a new relay, such as http://127.0.0.1:49152, for any
// client. The relay has a database of its own, asks for no token, and writes its
// warnings to the test's log. Both are gone when the test ends.
//
// Each function may change the configuration first: to give it a way to authenticate,
// or a Database from [NewDatabase] that the test uses too.
func Start(t testing.TB, configure ...func(*relay.Config)) string {
	t.Helper()
	config := relay.Config{AllowLocalOrigins: true, Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))}
	for _, change := range configure {
		change(&config)
	}
	if config.Authenticate == nil && len(config.JWTSecrets) == 0 && config.JWKSURL == "" {
		config.NoAuth = true
	}
	if config.Database == nil {
		config.Database = NewDatabase(t)
	}
	r, err := relay.New(t.Context(), config)
	if err != nil {
		t.Fatalf("relaytest: %v", err)
	}
	// Not the test's context, which ends before the cleanups that may still use the relay.
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- r.Run(ctx) }()
	server := httptest.NewServer(r.Handler())
	t.Cleanup(func() {
		defer server.Close()
		stop()
		if err := <-stopped; err != nil {
			t.Errorf("relaytest: %v", err)
		}
	})
	return server.URL
}

// NewDatabase starts a Postgres that has Gapless's schema, and is gone when the test
// ends. Its role is a superuser. ConnString gives its URL.
func NewDatabase(t testing.TB) *pgxpool.Config {
	t.Helper()
	server, remove, err := privatepg.StartTemporary(t.Context(), nil)
	if err != nil {
		t.Fatalf("relaytest: %v", err)
	}
	t.Cleanup(func() {
		if err := remove(); err != nil {
			t.Errorf("relaytest: %v", err)
		}
	})
	config, err := pgxpool.ParseConfig(server.URL())
	if err == nil {
		_, err = migrations.UpConfig(t.Context(), config, migrations.Roles{})
	}
	if err != nil {
		t.Fatalf("relaytest: %v", err)
	}
	return config
}
