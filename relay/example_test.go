package relay_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/relay"
)

// A relay under /live/, on the application's own server, database and login.
func Example() {
	pool, drop := connect() // the application's *pgxpool.Pool
	defer drop()
	sessions := map[string]string{"a-long-random-id": "ann"}

	ctx, stop := context.WithCancel(context.Background())
	live, err := relay.New(ctx, relay.Config{
		Database: pool.Config(),
		Migrate:  true,
		Authenticate: func(r *http.Request) (relay.Identity, error) {
			cookie, err := r.Cookie("session")
			if err != nil || sessions[cookie.Value] == "" {
				return relay.Identity{}, errors.New("not signed in")
			}
			return relay.Identity{Subject: sessions[cookie.Value], Subscribe: []string{"chat.*"}}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	stopped := make(chan error)
	go func() { stopped <- live.Run(ctx) }()
	mux := http.NewServeMux()
	mux.Handle("/live/", http.StripPrefix("/live", live.Handler()))

	get := func(stream, session string) {
		request, answer := httptest.NewRequest("GET", "/live/v1/events?stream="+stream, nil), httptest.NewRecorder()
		request.AddCookie(&http.Cookie{Name: "session", Value: session})
		mux.ServeHTTP(answer, request)
		fmt.Println(stream, "with", session+":", http.StatusText(answer.Code))
	}
	get("chat.general", "a-long-random-id")
	get("payroll", "a-long-random-id")
	get("chat.general", "a-guess")

	stop()
	if err := <-stopped; err != nil {
		log.Fatal(err)
	}
	// Output:
	// chat.general with a-long-random-id: OK
	// payroll with a-long-random-id: Forbidden
	// chat.general with a-guess: Unauthorized
}

// An event is published if its transaction commits, and only then.
func ExamplePublishTx() {
	pool, drop := connect() // the application's *pgxpool.Pool
	defer drop()
	ctx, stop := context.WithCancel(context.Background())
	live, err := relay.New(ctx, relay.Config{Database: pool.Config(), Migrate: true, NoAuth: true})
	if err != nil {
		log.Fatal(err)
	}
	stopped := make(chan error)
	go func() { stopped <- live.Run(ctx) }()
	server := httptest.NewServer(live.Handler())

	for _, item := range []string{"unicorn", "tea"} {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			err := relay.PublishTx(ctx, tx, "orders.eu", map[string]string{"item": item}, relay.WithSender("checkout"))
			if err == nil && item == "unicorn" {
				return errors.New("out of stock")
			}
			return err
		})
		fmt.Println(item+":", err)
	}

	client, err := clientsdk.Dial(ctx, server.URL, nil)
	if err != nil {
		log.Fatal(err)
	}
	orders, err := client.Subscribe(ctx, clientsdk.Earliest(), "orders.*")
	if err != nil {
		log.Fatal(err)
	}
	for event, err := range orders.Events(ctx) {
		fmt.Println(event.ID, event.From, string(event.Data), err)
		break
	}
	client.Close()

	// The relay stops first, since the server would wait for its SSE streams.
	stop()
	if err := <-stopped; err != nil {
		log.Fatal(err)
	}
	server.Close()
	// Output:
	// unicorn: out of stock
	// tea: <nil>
	// 1 checkout {"item":"tea"} <nil>
}

// A relay never lets everyone in by default.
func ExampleConfig_Validate() {
	fmt.Println(relay.Config{}.Validate())
	fmt.Println(relay.Config{NoAuth: true, Memory: 1 << 20}.Validate())
	// Output:
	// say how clients authenticate: with Config.Authenticate, Config.JWTSecrets or Config.JWKSURL, or with Config.NoAuth to let anyone who can connect do everything
	// Config.Memory has no room for the largest request; give 128MiB or more
}
