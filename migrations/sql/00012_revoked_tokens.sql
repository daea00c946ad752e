-- Revoking the tokens of an issuer whose clock is fast.
--
-- Such a token's "iat" lies beyond the second of the revocation, though it was
-- signed before. A node can tell, if it saw the token before the revocation's
-- exact time. It then lists the token here, for all other nodes and for its own
-- next start. Raising "through" would not do: that would also lock out the new
-- tokens of every issuer whose clock is right.

-- +goose Up

-- In microseconds since the Unix epoch, or 0 for a revocation from before this migration.
ALTER TABLE gapless.revocations ADD COLUMN revoked_at bigint NOT NULL DEFAULT 0;

-- The time never passes the revoked second, so a row that is copied in later ends no newer connection.
-- +goose StatementBegin
CREATE FUNCTION gapless.stamp_revocation() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  NEW.revoked_at := least(gapless.micros(clock_timestamp()), (NEW.through + 1.0) * 1000000);
  RETURN NEW;
END $$;
-- +goose StatementEnd
CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON gapless.revocations FOR EACH ROW EXECUTE FUNCTION gapless.stamp_revocation();

CREATE TABLE gapless.revoked_tokens (
  -- The SHA-256 of the token's header and payload.
  digest bytea PRIMARY KEY CHECK (octet_length(digest) = 32),
  subject text COLLATE "C" NOT NULL,
  -- The token's "exp", in seconds since the Unix epoch.
  expires bigint NOT NULL,
  changed_by xid8 NOT NULL DEFAULT pg_current_xact_id()
) WITH (vacuum_truncate = false);
CREATE INDEX ON gapless.revoked_tokens (changed_by);
CREATE INDEX ON gapless.revoked_tokens (expires);

-- revoke_tokens lists tokens of subjects that are revoked. It also removes those
-- that expired over a day ago, which leaves room for a node with a slow clock.
-- +goose StatementBegin
CREATE FUNCTION gapless.revoke_tokens(digests bytea[], subjects text[], expiries bigint[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  day_ago CONSTANT bigint := extract(epoch FROM clock_timestamp() - interval '1 day');
BEGIN
  -- The node reads no revocations meanwhile, so it must not wait for a standby.
  PERFORM set_config('synchronous_commit', 'local', true);
  DELETE FROM gapless.revoked_tokens WHERE digest = ANY (ARRAY(
    SELECT digest FROM gapless.revoked_tokens WHERE expires < day_ago LIMIT 10000 FOR UPDATE SKIP LOCKED));
  INSERT INTO gapless.revoked_tokens (digest, subject, expires)
  SELECT * FROM unnest(digests, subjects, expiries) AS token (digest, subject, expires)
  WHERE EXISTS (SELECT FROM gapless.revocations r WHERE r.subject = token.subject COLLATE "C")
  ORDER BY digest ON CONFLICT DO NOTHING;
  IF FOUND AND gapless.may_notify() THEN
    PERFORM pg_notify('gapless', 'revoke');
  END IF;
END $$;
-- +goose StatementEnd

-- revocations_after returns the revoked subjects and tokens that are newer than a
-- watermark, the next watermark, and the time by the clock that stamped them.
DROP FUNCTION gapless.revocations_after;
-- +goose StatementBegin
CREATE FUNCTION gapless.revocations_after(
  INOUT server bigint, INOUT seen pg_snapshot, OUT subjects text[], OUT throughs bigint[], OUT stamps bigint[],
  OUT digests bytea[], OUT token_subjects text[], OUT expiries bigint[], OUT clock bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
  IF gapless.watermark_fits(server, seen) THEN
    SELECT array_agg(subject), array_agg(through), array_agg(revoked_at) INTO subjects, throughs, stamps FROM gapless.ended_since(seen),
    LATERAL (SELECT * FROM gapless.revocations WHERE changed_by >= first AND changed_by < beyond ORDER BY changed_by) changed;
    SELECT array_agg(digest), array_agg(subject), array_agg(expires) INTO digests, token_subjects, expiries FROM gapless.ended_since(seen),
    LATERAL (SELECT * FROM gapless.revoked_tokens WHERE changed_by >= first AND changed_by < beyond ORDER BY changed_by) changed;
  ELSE
    SELECT array_agg(subject), array_agg(through), array_agg(revoked_at) INTO subjects, throughs, stamps FROM gapless.revocations;
    SELECT array_agg(digest), array_agg(subject), array_agg(expires) INTO digests, token_subjects, expiries FROM gapless.revoked_tokens;
  END IF;
  server := gapless.server_start();
  seen := pg_current_snapshot();
  clock := gapless.micros(clock_timestamp());
END $$;
-- +goose StatementEnd

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP TRIGGER stamp ON gapless.revocations;
DROP FUNCTION gapless.revoke_tokens, gapless.stamp_revocation;
DROP TABLE gapless.revoked_tokens;
