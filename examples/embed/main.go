package main

import (
	"cmp"
	"context"
	"github.com/gapless-relay/gapless/relay"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"net/http"
	"os"
)

func main() {
	pool, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		panic(err)
	}
	signedIn := func(r *http.Request) (relay.Identity, error) {
		cookie, _ := r.Cookie("session") // a missing one finds no row
		rows, _ := pool.Query(r.Context(), "SELECT * FROM identity_of($1)", cmp.Or(cookie, &http.Cookie{}).Value)
		return pgx.CollectOneRow(rows, pgx.RowToStructByNameLax[relay.Identity])
	}
	live, err := relay.New(context.Background(), relay.Config{Database: pool.Config(), Migrate: true, Authenticate: signedIn, Console: true})
	if err != nil {
		panic(err)
	}
	go live.Run(context.Background())
	mux := http.NewServeMux()
	mux.Handle("/live/", http.StripPrefix("/live", live.Handler()))
	mux.HandleFunc("PUT /orders/{item}", func(w http.ResponseWriter, r *http.Request) { // no other site's page can send a PUT
		if user, err := signedIn(r); err != nil || pgx.BeginFunc(r.Context(), pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(r.Context(), "INSERT INTO orders (user_id, item) VALUES ($1, $2)", user.Subject, r.PathValue("item"))
			return cmp.Or(err, relay.PublishTx(r.Context(), tx, "orders."+user.Subject, r.PathValue("item")))
		}) != nil {
			http.Error(w, "not ordered", http.StatusBadRequest)
		}
	})
	panic(http.ListenAndServe(cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:8080"), mux))
}
