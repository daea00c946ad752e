package migrations

import (
	"context"
	_ "embed" // for finishSQL

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/internal/pgconfig"
)

//go:embed finish.sql
var finishSQL string

// Finish ends an upgrade, once every node runs this release. Nodes of v0.1.0 then stop
// working, and the features that they lack may be used. It cannot be undone. It reports
// whether there was anything to finish: a schema that [Up] has created needs no such step.
func Finish(ctx context.Context, databaseURL string) (finished bool, err error) {
	database, err := pgconfig.Parse(databaseURL)
	if err != nil {
		return false, err
	}
	_, err = migrate(ctx, database, func(ctx context.Context, tx pgx.Tx, before Status) (Change, error) {
		if err := before.Usable(); err != nil {
			return Change{}, err
		}
		if finished = before.Unfinished(); !finished {
			return Change{}, nil
		}
		return Change{}, finish(ctx, tx)
	})
	return finished && err == nil, err
}

func finish(ctx context.Context, tx pgx.Tx) error {
	if err := actAsOwner(ctx, tx); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, finishSQL+"SET LOCAL role TO DEFAULT")
	return err
}

// Unfinished reports whether the schema was upgraded, and waits for [Finish].
func (s Status) Unfinished() bool {
	return s.Version >= s.Latest && s.oldestVersion <= firstReleaseVersion
}
