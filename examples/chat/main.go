// Chat is a small chat on an embedded relay. See README.md.
package main

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"io/fs"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/relay"
)

//go:embed page
var files embed.FS

//go:embed schema.sql
var schema string

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	databaseURL := os.Getenv("DATABASE_URL")
	if databaseURL == "" {
		return errors.New("DATABASE_URL is not set; set it to a Postgres database that you own, such as postgres://localhost/chat")
	}
	db, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	chat := app{db}
	live, err := relay.New(ctx, relay.Config{
		Database: db.Config(), Migrate: true, Authenticate: chat.identify, StoredGrants: true, Logger: slog.Default(),
	})
	if err != nil {
		return err
	}
	if _, err := db.Exec(ctx, schema); err != nil {
		return err
	}

	mux := http.NewServeMux()
	page, _ := fs.Sub(files, "page") // the name is valid
	mux.Handle("/", ownContentOnly(http.FileServerFS(page)))
	mux.Handle("/live/", http.StripPrefix("/live", live.Handler())) // it refuses other sites' pages by itself
	mux.Handle("/api/", http.NewCrossOriginProtection().Handler(chat.routes()))

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:8080"))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // until Close
	log.Printf("Open http://%s in a browser", listener.Addr())
	return live.Run(ctx)
}

// ownContentOnly keeps other sites' scripts out of the page, and the page out of their frames.
func ownContentOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
		next.ServeHTTP(w, r)
	})
}
