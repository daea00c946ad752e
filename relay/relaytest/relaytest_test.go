package relaytest_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/relay"
	"github.com/gapless-relay/gapless/relay/relaytest"
)

func TestRelayTakesTheTestsLoginAndIsGoneWithTheTest(t *testing.T) {
	var database *pgxpool.Config
	t.Run("while it runs", func(t *testing.T) {
		database = relaytest.NewDatabase(t)
		address := relaytest.Start(t, func(config *relay.Config) {
			config.Database = database
			config.Authenticate = func(*http.Request) (relay.Identity, error) { return relay.Identity{}, nil }
		})
		client, err := clientsdk.Dial(t.Context(), address, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		if _, err := client.Publish(t.Context(), "a", 1); !errors.Is(err, protocol.CodeForbidden) {
			t.Errorf("a user without rights got %v, want forbidden", err)
		}
	})
	if t.Failed() {
		return
	}
	if _, err := pgx.ConnectConfig(t.Context(), database.ConnConfig); err == nil {
		t.Error("the database is still there")
	}
}
