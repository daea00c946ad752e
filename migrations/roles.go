package migrations

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Roles names existing database roles to grant access to. Either may be empty.
// A role that was named before keeps its access, for new migrations too.
type Roles struct {
	// Relay may run `gapless serve`. It can neither change the schema nor touch a table.
	Relay string
	// App may use the public SQL functions and views.
	App string
}

// A namedRole is a role, quoted for SQL, and what it was named as.
type namedRole struct {
	role string
	kind roleKind
}

// recordedRoles reads the record that later schemas keep.
const recordedRoles = `
	SELECT grantee::regrole::text FROM pg_attribute, aclexplode(attacl)
	WHERE attrelid = 'gapless.named_roles'::regclass AND attname = $1 AND privilege_type = 'SELECT' AND grantee <> 0`

// firstReleaseRoles finds the roles that were named to v0.1.0. It gave them the
// routines below, and never lock_head. Default privileges and grants on all
// routines give that one too. A role that was named and also got those cannot be
// told from one that was not named, and has to be named again.
const firstReleaseRoles = `
	SELECT grantee::regrole::text FROM pg_proc, aclexplode(proacl)
	WHERE pronamespace = to_regnamespace('gapless') AND grantee NOT IN (0, proowner)
	GROUP BY grantee
	HAVING NOT bool_or(proname = 'lock_head') AND array_agg(proname::text) @> CASE $1::text
		WHEN 'relay' THEN ARRAY['schema_version', 'append', 'page', 'drain', 'broadcast', 'trim']
		WHEN 'app' THEN ARRAY['schema_version', 'cursor', 'publish', 'revoke'] END`

// namedRoles returns the roles that are named now, and those that were named to a schema of this version.
func namedRoles(ctx context.Context, tx pgx.Tx, version int64, now Roles) (named []namedRole, err error) {
	query := recordedRoles
	if version <= firstReleaseVersion {
		query = firstReleaseRoles
	}
	for _, given := range []namedRole{{now.Relay, relayKind}, {now.App, appKind}} {
		rows, _ := tx.Query(ctx, query, given.kind.name)
		roles, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return nil, err
		}
		if given.role != "" {
			quoted, err := findRole(ctx, tx, given.role)
			if err != nil {
				return nil, err
			}
			roles = append(roles, quoted)
		}
		for _, role := range roles {
			named = append(named, namedRole{role, given.kind})
		}
	}
	return named, nil
}

// refuseIfNodeLosesRights keeps an upgrade from stopping the nodes that serve
// during it, when their role is one that firstReleaseRoles cannot recognise.
func refuseIfNodeLosesRights(ctx context.Context, tx pgx.Tx) error {
	var role string
	err := tx.QueryRow(ctx, `
		SELECT usename FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'gapless' AND pid <> pg_backend_pid()
			AND NOT EXISTS (
				SELECT FROM pg_proc, aclexplode(proacl)
				WHERE oid = 'gapless.append_rows'::regproc AND grantee <> 0 AND pg_has_role(usesysid, grantee, 'MEMBER'))`).Scan(&role)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("nothing was changed: a node is connected as %q, which would lose its rights; "+
		"name that role with --relay-role, and the application's with --app-role, or stop the node", role)
}

func findRole(ctx context.Context, tx pgx.Tx, name string) (quoted string, err error) {
	err = tx.QueryRow(ctx, `SELECT oid::regrole::text FROM pg_roles WHERE rolname = $1`, name).Scan(&quoted)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", fmt.Errorf("the role %q does not exist; create it first, with CREATE ROLE", name)
	}
	return quoted, err
}

// findOwner returns the owner of our tables, quoted, and whether this session has its privileges.
func findOwner(ctx context.Context, tx pgx.Tx) (owner string, inherited bool, err error) {
	err = tx.QueryRow(ctx, `SELECT relowner::regrole::text, pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'gapless.meta'::regclass`).
		Scan(&owner, &inherited)
	return owner, inherited, err
}
