// Package migrations creates, upgrades and removes the Postgres schema "gapless",
// whose SQL it embeds. It is what `gapless migrate` runs: call [Up] to do the
// same from a program's own migrations, and [Inspect] to see whether that is due.
package migrations

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A released migration is never edited: add another.
//
//go:embed sql/*.sql
var files embed.FS

// lockID is "gapless" in ASCII.
const lockID = 0x6761706c657373

// A Change says what a migration run did.
type Change struct {
	From, To int64
	// Steps names the migrations that were applied or undone, in that order.
	Steps []string
	// Repaired is set if the schema had been restored without its rows, and [Up]
	// put back those that it needs.
	Repaired bool
	// Revoked describes the rights that [Up] revoked, in one line for each role.
	Revoked []string
}

// An action changes a schema. It may be rolled back and run again.
type action func(ctx context.Context, tx pgx.Tx, before Status) (Change, error)

// migrate runs an action while no other admin does. All of it is one transaction:
// that works through a pooler, never leaves half a schema, and lets no role use
// what default privileges give it before that is revoked.
func migrate(ctx context.Context, database *pgxpool.Config, run action) (change Change, err error) {
	err = transact(ctx, database, migrationTimeout, func(ctx context.Context, tx pgx.Tx) error {
		if err := takeLock(ctx, tx); err != nil {
			return err
		}
		before, err := inspect(ctx, tx)
		if err != nil {
			return err
		}
		change, err = run(ctx, tx, before)
		return err
	})
	if err != nil {
		return Change{}, err
	}
	return change, nil
}

// takeLock may wait for long, since only other migrations queue behind it.
func takeLock(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, fmt.Sprintf(
		`SET LOCAL lock_timeout = '2min'; SELECT pg_advisory_xact_lock(%d); SET LOCAL lock_timeout = %d`, lockID, lockTimeout.Milliseconds()))
	if sqlState(err) == lockNotAvailable {
		return errors.New("another migration has been running for 2 minutes; wait for it to finish, and run this again")
	}
	return err
}

// steps names every migration. Their versions count from 1 with no hole.
func steps() []string {
	names, _ := fs.Glob(files, "sql/*.sql") // the pattern is valid
	for i, name := range names {
		names[i] = strings.TrimSuffix(path.Base(name), ".sql")
	}
	return names
}

func latest() int64 { return int64(len(steps())) }

// scripts returns the SQL that applies a step, and the SQL that undoes it. The
// files and the table gapless.migrations are in the format of the tool goose.
func scripts(step string) (up, down string) {
	source, _ := files.ReadFile("sql/" + step + ".sql") // the name comes from files
	up, down, _ = strings.Cut(string(source), "-- +goose Down")
	return up, down
}
