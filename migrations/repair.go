package migrations

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// firstReleaseVersion is the schema of v0.1.0, which records neither its named
// roles nor the version of its objects.
const firstReleaseVersion = 7

// presenceVersion is the migration that makes gapless.presence_lock.
const presenceVersion = 23

// objectsVersion returns the version of the schema's tables and routines, even if it lacks its rows.
func objectsVersion(ctx context.Context, tx pgx.Tx, status Status) (version int64, err error) {
	if !status.rowsMissing {
		return status.Version, nil
	}
	if recorded, err := hasRoutine(ctx, tx, "objects_version"); err != nil {
		return 0, err
	} else if recorded {
		err = tx.QueryRow(ctx, `SELECT gapless.objects_version()`).Scan(&version)
		return version, err
	}
	// The last migration of v0.1.0 makes gapless.status.
	if whole, err := hasRoutine(ctx, tx, "status"); err != nil || whole {
		return firstReleaseVersion, err
	}
	return 0, errors.New("the gapless schema is incomplete, and has no record of its version; " +
		"restore all of it, or remove it with DROP SCHEMA gapless CASCADE")
}

// restoreRows puts back the rows that the migrations up to a version insert. The
// schema is not made anew, since the application may have views on it, and may
// have published already.
func restoreRows(ctx context.Context, tx pgx.Tx, version int64) error {
	if version > latest() {
		return fmt.Errorf("the schema lacks its own rows, and is at version %d where this release knows %d; migrate it with the release that made it",
			version, latest())
	}
	script := `
		INSERT INTO gapless.meta (oldest_release, oldest_version) VALUES ('v0.1.0', 1) ON CONFLICT DO NOTHING;
		INSERT INTO gapless.floor (id, ts) SELECT coalesce(min(id) - 1, 0), 0 FROM gapless.log ON CONFLICT DO NOTHING;
		INSERT INTO gapless.append_lock DEFAULT VALUES ON CONFLICT DO NOTHING;`
	if version >= presenceVersion {
		script += `INSERT INTO gapless.presence_lock DEFAULT VALUES ON CONFLICT DO NOTHING`
	}
	if _, err := tx.Exec(ctx, script); err != nil {
		return fmt.Errorf("put back the schema's rows: %w", err)
	}
	return recordVersions(ctx, tx, version)
}
