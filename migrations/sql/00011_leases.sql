-- Each node holds one lease, which it renews by the database's clock.

-- +goose Up

-- The key leads with the time, so a look at the live leases never meets the
-- versions that renewals leave behind while an old snapshot is open.
CREATE TABLE gapless.leases (
  expires_at timestamptz,
  node bigint,
  PRIMARY KEY (expires_at, node)
) WITH (vacuum_truncate = false);

-- lease_holders returns the nodes whose leases last beyond a time from now, which
-- may be negative. It is part of a node's poll, which must not wait for a lock,
-- so it returns null if the table is locked.
-- +goose StatementBegin
CREATE FUNCTION gapless.lease_holders(beyond interval) RETURNS bigint[]
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  moment CONSTANT timestamptz := clock_timestamp() + beyond;
BEGIN
  RETURN ARRAY(SELECT node FROM gapless.leases WHERE expires_at > moment);
EXCEPTION WHEN lock_not_available THEN
  RETURN NULL;
END $$;
-- +goose StatementEnd

-- renew_lease makes a node's lease last for the term from now; a term of 0 ends
-- it. It returns false if the node had no live lease, and so has a new one.
-- +goose StatementBegin
CREATE FUNCTION gapless.renew_lease(holder bigint, term interval) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  moment CONSTANT timestamptz := clock_timestamp();
  held boolean;
BEGIN
  -- A renewal that a crash loses is made again, so it waits for no disk and no standby.
  PERFORM set_config('synchronous_commit', 'off', true);
  DELETE FROM gapless.leases WHERE expires_at > moment AND node = holder;
  held := FOUND;
  IF term > '0' THEN
    INSERT INTO gapless.leases (expires_at, node) VALUES (moment + term, holder);
  END IF;
  RETURN held;
END $$;
-- +goose StatementEnd

-- reap_leases removes the leases that ended after reaped_through, and returns the
-- nodes that have not come back. It also removes those that a clock which ran
-- ahead made longer than any term.
-- +goose StatementBegin
CREATE FUNCTION gapless.reap_leases(term interval, INOUT reaped_through timestamptz, OUT gone bigint[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  moment CONSTANT timestamptz := clock_timestamp();
BEGIN
  PERFORM set_config('synchronous_commit', 'off', true);
  DELETE FROM gapless.leases WHERE expires_at > moment + 2 * term;
  WITH ended AS (
    DELETE FROM gapless.leases WHERE expires_at > coalesce(reaped_through, '-infinity') AND expires_at <= moment RETURNING node
  )
  SELECT array_agg(node) INTO gone FROM ended WHERE node <> ALL (gapless.lease_holders('0'));
  reaped_through := moment;
END $$;
-- +goose StatementEnd

-- A node of v0.1.0 holds no lease, but asks for the channel before it listens.
-- The notification that this sends tells the other nodes that they have a peer.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION gapless.channel() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM set_config('lock_timeout', '2s', true);
  IF gapless.may_notify() THEN
    PERFORM gapless.broadcast('{"join 0 0 "}');
  END IF;
  RETURN (SELECT channel FROM gapless.meta);
END $$;
-- +goose StatementEnd

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.reap_leases, gapless.renew_lease, gapless.lease_holders;
DROP TABLE gapless.leases;
