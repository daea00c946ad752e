package migrations

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// An object is the schema, or something in it that has privileges.
type object struct {
	// Class is SCHEMA, ROUTINE, TABLE or COLUMN. Views and sequences count as tables.
	Class string
	// Name is without the schema and the arguments. A column's is table.column.
	Name string
	// Target is what follows the privilege in a GRANT.
	Target string
	// Controlled is unset for a schema that belongs to someone else, who decides who may use it.
	Controlled bool
	Rights     []right
}

// A right is one privilege that a role other than the owner holds.
type right struct {
	Role      string // quoted for SQL, or PUBLIC
	Privilege string
	Grantable bool
}

// ourObjects lists the schema, and what the owner of our tables has in it.
// A routine whose privileges were never set is open to PUBLIC.
const ourObjects = `
	WITH ours AS (SELECT relowner AS owner, relnamespace AS schema FROM pg_class WHERE oid = 'gapless.meta'::regclass),
	tables AS (SELECT pg_class.* FROM pg_class, ours WHERE relnamespace = schema AND relowner = owner AND relkind IN ('r', 'p', 'v', 'm', 'S')),
	objects(class, name, target, acl, controlled) AS (
		SELECT 'SCHEMA', 'the schema', 'ON SCHEMA gapless', nspacl, pg_has_role(owner, nspowner, 'USAGE') FROM pg_namespace, ours WHERE oid = schema
		UNION ALL
		SELECT 'ROUTINE', proname::text, 'ON ROUTINE ' || oid::regprocedure, coalesce(proacl, acldefault('f', owner)), true
		FROM pg_proc, ours WHERE pronamespace = schema AND proowner = owner
		UNION ALL
		SELECT 'TABLE', relname::text, 'ON ' || oid::regclass, relacl, true FROM tables
		UNION ALL
		SELECT 'COLUMN', relname || '.' || attname, format('(%I) ON %s', attname, attrelid::regclass), attacl, true
		FROM tables JOIN pg_attribute ON attrelid = tables.oid WHERE NOT attisdropped AND (attacl IS NOT NULL OR relname = 'named_roles'))
	SELECT class, name, target, controlled, (
		SELECT coalesce(json_agg(json_build_object(
			'Role', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, 'Privilege', privilege_type, 'Grantable', is_grantable)), '[]')
		FROM aclexplode(acl) WHERE grantee NOT IN (owner, grantor))
	FROM objects, ours ORDER BY name, target`

func listObjects(ctx context.Context, tx pgx.Tx) ([]object, error) {
	rows, _ := tx.Query(ctx, ourObjects)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[object])
}

// wanted returns the rights that the named roles should have on the object.
func (o object) wanted(named []namedRole) (rights []right) {
	for _, n := range named {
		var privileges []string
		switch {
		case o.Class == "SCHEMA":
			privileges = []string{"USAGE"}
		case o.Class == "ROUTINE" && slices.Contains(n.kind.routines, o.Name):
			privileges = []string{"EXECUTE"}
		case o.Class == "TABLE":
			privileges = n.kind.tables[o.Name]
		case o.Class == "COLUMN" && o.Name == "named_roles."+n.kind.name:
			privileges = []string{"SELECT"}
		}
		for _, privilege := range privileges {
			rights = append(rights, right{Role: n.role, Privilege: privilege})
		}
	}
	return rights
}

// revokeUnwanted revokes every right that is not wanted, and describes those of each role.
// It may revoke more from a named role, which grantMissing grants again.
func revokeUnwanted(ctx context.Context, tx pgx.Tx, named []namedRole) ([]string, error) {
	objects, err := listObjects(ctx, tx)
	if err != nil {
		return nil, err
	}
	var statements []string
	revoked := map[string]map[string][]string{} // by role and then by privileges, the objects' names
	for _, o := range objects {
		wanted, unwanted := o.wanted(named), map[string][]string{}
		for _, held := range o.Rights {
			if !o.Controlled || slices.Contains(wanted, held) {
				continue
			} else if held.Grantable {
				held.Privilege += " WITH GRANT OPTION"
			}
			unwanted[held.Role] = append(unwanted[held.Role], held.Privilege)
		}
		for role, privileges := range unwanted {
			statements = append(statements, "REVOKE ALL "+o.Target+" FROM "+role+" CASCADE")
			if revoked[role] == nil {
				revoked[role] = map[string][]string{}
			}
			list := strings.Join(privileges, ", ")
			revoked[role][list] = append(revoked[role][list], o.Name)
		}
	}
	return describe(revoked), execAsOwner(ctx, tx, statements)
}

// describe gives lines such as "reporting: EXECUTE on append, page; SELECT on log".
func describe(revoked map[string]map[string][]string) (lines []string) {
	for _, role := range slices.Sorted(maps.Keys(revoked)) {
		var parts []string
		for _, privileges := range slices.Sorted(maps.Keys(revoked[role])) {
			parts = append(parts, privileges+" on "+strings.Join(slices.Compact(revoked[role][privileges]), ", "))
		}
		lines = append(lines, role+": "+strings.Join(parts, "; "))
	}
	return lines
}

func grantMissing(ctx context.Context, tx pgx.Tx, named []namedRole) error {
	objects, err := listObjects(ctx, tx)
	if err != nil {
		return err
	}
	var statements []string
	for _, o := range objects {
		for _, wanted := range o.wanted(named) {
			if !slices.Contains(o.Rights, wanted) {
				statements = append(statements, "GRANT "+wanted.Privilege+" "+o.Target+" TO "+wanted.Role)
			}
		}
	}
	return execAsOwner(ctx, tx, statements)
}

// execAsOwner checks the role first, since anyone else's GRANT or REVOKE may do nothing, with only a warning.
func execAsOwner(ctx context.Context, tx pgx.Tx, statements []string) error {
	if len(statements) == 0 {
		return nil
	}
	if owner, allowed, err := findOwner(ctx, tx); err != nil {
		return err
	} else if !allowed {
		return fmt.Errorf("the rights in the schema have to change, which only its owner may do; connect as %s", owner)
	}
	if _, err := tx.Exec(ctx, strings.Join(statements, ";\n")); err != nil {
		return fmt.Errorf("set the roles' rights: %w", err)
	}
	return nil
}
