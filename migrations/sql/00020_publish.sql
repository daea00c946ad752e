-- gapless.publish, which may end a stream, and wakes the relays unless they are awake.
--
-- Commits that notify take turns across the whole server. So while many transactions
-- publish, drains keep a deadline a little ahead. Until it passes, every node looks at
-- the outbox every few milliseconds, and publishers do not notify. Three rules keep
-- such a publish from waiting for the slow poll:
--
-- 1. A drain that sets a deadline after the last has passed notifies. So every node
--    is awake, and it does not matter if that drain's node freezes or dies.
-- 2. A publisher that does not notify holds a shared advisory lock until it ends, and
--    has seen the deadline ahead after it took the lock.
-- 3. A node sleeps only after it has seen the deadline pass, then found the lock
--    free, and then looked once more.

-- +goose Up

-- The deadline, in microseconds. A sequence has no row versions to pile up, and no snapshot hides its value.
CREATE SEQUENCE gapless.awake_until;

CREATE FUNCTION gapless.awake_span() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 30000;
CREATE FUNCTION gapless.unannounced_lock() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN x'6761706c65737377'::bigint;

-- A deadline that is too far ahead comes from another clock, and counts as passed.
CREATE FUNCTION gapless.is_ahead(deadline bigint) RETURNS boolean LANGUAGE sql
RETURN coalesce(width_bucket(deadline - date_part('epoch', clock_timestamp()) * 1000000, 0, gapless.awake_span(), 1) = 1, false);

-- stay_awake moves the deadline. The caller holds the append lock. Nodes of v0.1.0 know of no deadline.
CREATE FUNCTION gapless.stay_awake() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  previous CONSTANT bigint := pg_sequence_last_value('gapless.awake_until');
BEGIN
  IF gapless.is_ahead(previous) OR gapless.upgrade_finished() AND gapless.may_notify() THEN
    PERFORM setval('gapless.awake_until', gapless.micros(clock_timestamp()) + gapless.awake_span());
    IF NOT gapless.is_ahead(previous) AND gapless.may_notify() THEN
      PERFORM pg_notify('gapless', '');
    END IF;
  END IF;
END $$;

-- settled_deadline returns the deadline if it has passed and all who relied on it have
-- ended, and otherwise null. known is the caller's previous answer.
CREATE FUNCTION gapless.settled_deadline(known bigint) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  deadline CONSTANT bigint := coalesce(pg_sequence_last_value('gapless.awake_until'), 0);
BEGIN
  IF deadline IN (0, known) THEN
    RETURN deadline;
  ELSIF gapless.is_ahead(deadline) OR pg_sequence_last_value('gapless.awake_until') <> deadline THEN
    RETURN NULL;
  END IF;
  RETURN CASE WHEN pg_try_advisory_xact_lock(gapless.unannounced_lock()) THEN deadline END;
END $$;

-- is_plain_data reports whether check_data would return a small value as it is. It raises for bad JSON as that does.
CREATE FUNCTION gapless.is_plain_data(data text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN CASE WHEN octet_length(data) > 4096 OR data COLLATE "C" ~ E'[ \\t\\r\\n]' THEN false
  WHEN octet_length(data) <= 256 OR octet_length(data) - octet_length(replace(replace(data COLLATE "C", '[', ''), '{', '')) <= 128 THEN data::json IS NOT NULL END;

-- PL/pgSQL prepares each expression anew in each transaction, so the usual publish meets few of them.
-- The result means nothing, but lets a caller use an assignment, which costs less than PERFORM.
CREATE FUNCTION gapless.queue_publish(stream text, data text, key text, sender text, wake boolean, final boolean) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF (gapless.is_stream_name(stream) AND key IS NULL AND sender IS NULL AND NOT final AND gapless.is_plain_data(data)) IS NOT TRUE THEN
    IF NOT gapless.is_stream_name(stream) THEN
      RAISE invalid_parameter_value USING MESSAGE = format(
        'gapless: bad stream name %s; use 1 to 255 bytes with no space, control character, ''*'' or '','', and no ''$'' at the start',
        coalesce(to_json(left(stream, 64))::text, 'NULL'));
    END IF;
    IF key IS NOT NULL OR sender IS NOT NULL THEN
      PERFORM gapless.check_text('key', key COLLATE "C"), gapless.check_text('sender', sender COLLATE "C");
    END IF;
    IF final THEN
      PERFORM gapless.require_finished('final');
    END IF;
    data := gapless.check_data(data COLLATE "C");
  END IF;
  INSERT INTO gapless.outbox (stream, key, sender, data, final) VALUES (stream, key, sender, data, nullif(final, false));
  IF (CASE WHEN NOT wake THEN true
    WHEN NOT gapless.is_ahead(pg_sequence_last_value('gapless.awake_until')) THEN false
    WHEN pg_try_advisory_xact_lock_shared(gapless.unannounced_lock()) THEN gapless.is_ahead(pg_sequence_last_value('gapless.awake_until')) END)
  THEN
    RETURN true;
  END IF;
  PERFORM pg_notify('gapless', '') WHERE gapless.may_notify();
  RETURN true;
END $$;

CREATE OR REPLACE FUNCTION gapless.publish(
  stream text, data text, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN wake := gapless.queue_publish(stream, data, key, sender, wake, false); END';

CREATE OR REPLACE FUNCTION gapless.publish(
  stream text, data json, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN wake := gapless.queue_publish(stream, data::text, key, sender, wake, false); END';

CREATE OR REPLACE FUNCTION gapless.publish(
  stream text, data jsonb, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN wake := gapless.queue_publish(stream, data::text, key, sender, wake, false); END';

-- An overload that only added an optional argument would make every call without it
-- ambiguous. So these take the stream as varchar, to which Postgres prefers text.
CREATE FUNCTION gapless.publish(
  stream varchar, data text, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true, final boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN wake := gapless.queue_publish(stream, data, key, sender, wake, final); END';

CREATE FUNCTION gapless.publish(
  stream varchar, data json, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true, final boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN wake := gapless.queue_publish(stream, data::text, key, sender, wake, final); END';

CREATE FUNCTION gapless.publish(
  stream varchar, data jsonb, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true, final boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN wake := gapless.queue_publish(stream, data::text, key, sender, wake, final); END';

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.publish(varchar, jsonb, text, text, boolean, boolean), gapless.publish(varchar, json, text, text, boolean, boolean),
  gapless.publish(varchar, text, text, text, boolean, boolean), gapless.queue_publish, gapless.is_plain_data,
  gapless.settled_deadline, gapless.stay_awake, gapless.is_ahead, gapless.unannounced_lock, gapless.awake_span;
DROP SEQUENCE gapless.awake_until;
