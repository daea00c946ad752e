package main

import (
	"context"
	"errors"
	"reflect"
	"regexp"

	"github.com/alecthomas/kong"

	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/store"
)

// databaseFlags belong to every command that talks to Postgres.
type databaseFlags struct {
	DatabaseURL string `name:"database-url" type:"database" required:"" placeholder:"URL" help:"The database, as postgres://user:password@host:5432/name."`
}

// notifyFlag belongs to the commands that listen for notifications.
type notifyFlag struct {
	NotifyURL string `name:"notify-url" type:"database" placeholder:"URL" help:"The database's direct address, when --database-url leads to a transaction pooler."`
}

// strayAt matches a URL with an @ in its host or its database's name, which is
// what a bare @ or / in a password makes of it.
var strayAt = regexp.MustCompile(`^postgres(?:ql)?://(?:[^@/]*@|[^@/?]*/)[^?]*@`)

// decodeDatabaseURL refuses what pgx would take to mean another server. It reads
// an empty URL as the local database, and the end of a badly escaped password as
// a host, which it then looks up and quotes in its errors.
func decodeDatabaseURL(ctx *kong.DecodeContext, target reflect.Value) error {
	switch err := decodeString(ctx, target); {
	case err != nil:
		return err
	case ctx.Value.Required && target.String() == "":
		return errors.New("the URL is empty; write it as postgres://user:password@host:5432/name")
	case strayAt.MatchString(target.String()):
		return errors.New("the URL has an @ that does not end the login; in a user, password or name, write @ as %40 and / as %2F")
	}
	return nil
}

func (f *databaseFlags) usableSchema(ctx context.Context) (migrations.Status, error) {
	schema, err := migrations.Inspect(ctx, f.DatabaseURL)
	if err == nil {
		err = schema.Usable()
	}
	return schema, explainDatabase(err)
}

// openStore opens a database whose schema suits this release.
func (f *databaseFlags) openStore(ctx context.Context, notifyURL string) (db adminStore, schema migrations.Status, err error) {
	if schema, err = f.usableSchema(ctx); err != nil {
		return db, schema, err
	}
	db.Store, err = store.Open(store.Config{DatabaseURL: f.DatabaseURL, NotifyURL: notifyURL})
	return db, schema, err
}

// withStore opens the store, runs task, and adds a remedy to its error.
func (f *databaseFlags) withStore(ctx context.Context, task func(adminStore) error) error {
	db, _, err := f.openStore(ctx, "")
	if err != nil {
		return err
	}
	defer db.Close()
	return explainDatabase(task(db))
}
