package migrations

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/internal/pgconfig"
)

// ErrNeedsUp ends each error of [Status.Usable] that [Up] would fix.
var ErrNeedsUp = errors.New("run `gapless migrate up`")

// A Status compares a database's schema with this release's.
type Status struct {
	// Version is the newest migration applied, or 0 if there is no schema or no record of one.
	Version int64
	// Latest is the newest migration that this release has.
	Latest int64
	// Pending names the migrations that [Up] would apply. It is empty if the
	// server is unsupported or the schema lacks its rows, which [Status.Usable] reports.
	Pending []string

	oldestVersion int64
	oldestRelease string
	// serverErr says why no schema would work on this server.
	serverErr error
	// rowsMissing is set for a schema that was restored without its data.
	rowsMissing bool
}

// Inspect reads the schema's status. It changes nothing.
func Inspect(ctx context.Context, databaseURL string) (Status, error) {
	database, err := pgconfig.Parse(databaseURL)
	if err != nil {
		return Status{}, err
	}
	return InspectConfig(ctx, database)
}

// InspectConfig is [Inspect] for a database given as a pool's configuration. It opens a connection of its own.
func InspectConfig(ctx context.Context, database *pgxpool.Config) (status Status, err error) {
	err = transact(ctx, database, inspectTimeout, func(ctx context.Context, tx pgx.Tx) error {
		status, err = inspect(ctx, tx)
		return err
	})
	return status, err
}

func inspect(ctx context.Context, tx pgx.Tx) (Status, error) {
	var encoding string
	if err := tx.QueryRow(ctx, `SHOW server_encoding`).Scan(&encoding); err != nil {
		return Status{}, err
	}
	status := Status{Latest: latest(), serverErr: checkServer(majorVersion(tx.Conn()), encoding)}
	exists, err := hasRoutine(ctx, tx, "schema_version")
	if exists {
		err = tx.QueryRow(ctx, `
			SELECT coalesce(version, 0), coalesce(oldest_version, 0), coalesce(oldest_release, ''), version IS NULL FROM gapless.schema_version()`).
			Scan(&status.Version, &status.oldestVersion, &status.oldestRelease, &status.rowsMissing)
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == insufficientPrivilege {
		return Status{}, fmt.Errorf(
			"%s; connect as the schema's owner, or have the owner run `gapless migrate up --relay-role` with this role's name", pgErr.Message)
	} else if err != nil {
		return Status{}, err
	}
	if status.serverErr == nil && !status.rowsMissing {
		status.Pending = steps()[min(status.Version, status.Latest):]
	}
	return status, nil
}

func hasRoutine(ctx context.Context, tx pgx.Tx, name string) (exists bool, err error) {
	err = tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_proc WHERE proname = $1 AND pronamespace = to_regnamespace('gapless'))`, name).Scan(&exists)
	return exists, err
}

func checkServer(major int, encoding string) error {
	switch {
	case major < 15:
		return fmt.Errorf("this is Postgres %d; upgrade to 15 or later", major)
	case encoding != "UTF8":
		return fmt.Errorf("the database's encoding is %s; use a database created with ENCODING 'UTF8'", encoding)
	}
	return nil
}

// Usable returns nil if this release can run on the schema, and else an error
// that says what to do.
func (s Status) Usable() error {
	switch {
	case s.serverErr != nil:
		return s.serverErr
	case s.rowsMissing:
		return fmt.Errorf("the gapless schema lacks its own rows, as after a restore of `pg_dump --schema-only`; "+
			"restore its data too, or to start an empty log %w", ErrNeedsUp)
	case s.Version == 0:
		return fmt.Errorf("the database has no gapless schema; %w", ErrNeedsUp)
	case s.Version < s.Latest:
		return fmt.Errorf("the schema is too old, at version %d where this release needs %d; %w", s.Version, s.Latest, ErrNeedsUp)
	case s.oldestVersion > s.Latest:
		return fmt.Errorf("the schema is too new, at version %d where this release knows %d; upgrade gapless to %s or later",
			s.Version, s.Latest, s.oldestRelease)
	}
	return nil
}
