package main

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/relay"
	"github.com/gapless-relay/gapless/relay/relaytest"
)

func TestChatMessageArrives(t *testing.T) {
	client, err := clientsdk.Dial(t.Context(), relaytest.Start(t), nil)
	check(t, err)
	defer client.Close()
	_, err = client.Publish(t.Context(), "chat", "hello")
	check(t, err)
	wantFirst(t, client, "chat", `"hello"`)
}

func TestOrderArrivesWhenItsTransactionCommits(t *testing.T) {
	database := relaytest.NewDatabase(t)
	address := relaytest.Start(t, func(config *relay.Config) { config.Database = database })
	conn, err := pgx.ConnectConfig(t.Context(), database.ConnConfig)
	check(t, err)
	defer conn.Close(t.Context())
	check(t, pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error { return relay.PublishTx(t.Context(), tx, "orders.7", "tea") }))

	client, err := clientsdk.Dial(t.Context(), address, nil)
	check(t, err)
	defer client.Close()
	wantFirst(t, client, "orders.7", `"tea"`)
}

func wantFirst(t *testing.T, client *clientsdk.Client, stream, data string) {
	t.Helper()
	subscription, err := client.Subscribe(t.Context(), clientsdk.Earliest(), stream)
	check(t, err)
	for event, err := range subscription.Events(t.Context()) {
		if err != nil || string(event.Data) != data {
			t.Errorf("got %s, %v; want %s", event.Data, err, data)
		}
		break
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
