-- What "gapless migrate up" must know even after a restore without rows: which
-- roles were named to it, and which version the schema's objects have.

-- +goose Up

-- A named role holds SELECT on one column of this view. Neither default
-- privileges nor a grant on all tables can give a right to a column, and unlike
-- a row with the role's name, it follows a rename and survives a dump of the schema.
CREATE VIEW gapless.named_roles AS SELECT true AS relay, true AS app WHERE false;
COMMENT ON VIEW gapless.named_roles IS 'Has no rows. Its column privileges record the roles given to "gapless migrate up".';

-- "gapless migrate up" replaces this whenever it applies a migration.
CREATE FUNCTION gapless.objects_version() RETURNS bigint LANGUAGE sql RETURN 8;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.objects_version;
DROP VIEW gapless.named_roles;
