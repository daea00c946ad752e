-- Which roles were named to "gapless migrate up".

-- +goose Up

-- A named role holds SELECT on one column of this view. Neither default
-- privileges nor a grant on all tables can give a right to a column, and unlike
-- a row with the role's name, it follows a rename and survives a dump of the schema.
CREATE VIEW gapless.named_roles AS SELECT true AS relay, true AS app WHERE false;
COMMENT ON VIEW gapless.named_roles IS 'Has no rows. Its column privileges record the roles given to "gapless migrate up".';

-- +goose Down
DROP VIEW gapless.named_roles;
