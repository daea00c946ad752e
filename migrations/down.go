package migrations

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/internal/pgconfig"
)

// ErrHasEvents is returned by [Down] when it would destroy events.
var ErrHasEvents = errors.New("the database holds events")

// outboxVersion is the migration that makes gapless.outbox.
const outboxVersion = 4

// Down removes the whole schema, or nothing. Unless forced, it refuses with [ErrHasEvents]
// while the log or the outbox holds any.
func Down(ctx context.Context, databaseURL string, force bool) (Change, error) {
	database, err := pgconfig.Parse(databaseURL)
	if err != nil {
		return Change{}, err
	}
	return migrate(ctx, database, func(ctx context.Context, tx pgx.Tx, before Status) (Change, error) {
		from, err := objectsVersion(ctx, tx, before)
		if err != nil || from == 0 {
			return Change{}, err
		} else if from > latest() {
			return Change{}, fmt.Errorf("the schema is at version %d, and this release knows %d; remove it with the release that made it", from, latest())
		}
		tables := []string{"gapless.log"}
		if from >= outboxVersion {
			tables = append(tables, "gapless.outbox")
		}
		// The first check usually refuses without locking publishers out. The second
		// sees what they committed before the lock was taken.
		if err := refuseIfEvents(ctx, tx, tables, force); err != nil {
			return Change{}, err
		}
		if err := lockTables(ctx, tx, tables); err != nil {
			return Change{}, err
		}
		if err := refuseIfEvents(ctx, tx, tables, force); err != nil {
			return Change{}, err
		}
		undone := steps()[:from]
		slices.Reverse(undone)
		return Change{From: from, Steps: undone}, undo(ctx, tx, undone)
	})
}

func lockTables(ctx context.Context, tx pgx.Tx, tables []string) error {
	if err := stopAutovacuum(ctx, tx, tables); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "LOCK "+strings.Join(tables, ", "))
	return err
}

func undo(ctx context.Context, tx pgx.Tx, applied []string) error {
	var script string
	for _, step := range applied {
		_, down := scripts(step)
		script += down + "\n"
	}
	// The schema stays if someone keeps objects of their own in it.
	_, err := tx.Exec(ctx, script+`DO $$ BEGIN
		DROP TABLE gapless.migrations;
		BEGIN DROP SCHEMA gapless; EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN NULL; END;
	END $$`)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == "2BP01" {
		return fmt.Errorf("nothing was removed: %s; drop or change that first", pgErr.Detail)
	}
	return err
}

func refuseIfEvents(ctx context.Context, tx pgx.Tx, tables []string, force bool) error {
	if force {
		return nil
	}
	for _, table := range tables {
		var found bool
		if err := tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+table+")").Scan(&found); err != nil {
			return err
		} else if found {
			return ErrHasEvents
		}
	}
	return nil
}
