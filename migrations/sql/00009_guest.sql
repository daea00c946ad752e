-- Sharing the server: bounded waits, a notification queue that we never fill,
-- and a way to tell whether a write would work.

-- +goose Up

-- A read that waits for a lock holds a snapshot, which stops vacuum on every table.
ALTER FUNCTION gapless.page SET lock_timeout = '2s';
ALTER FUNCTION gapless.outbox_since SET lock_timeout = '2s';
ALTER FUNCTION gapless.revocations_since SET lock_timeout = '2s';
ALTER FUNCTION gapless.status SET lock_timeout = '10s';

-- "ts > 0" always holds. It is the condition of log_by_stream, and lets queries on the view use that index.
CREATE OR REPLACE VIEW gapless.events AS SELECT id, ts, stream, data, key, sender FROM gapless.log WHERE ts > 0;

-- begin_write overrides the database's defaults where they would break a promise.
-- +goose StatementBegin
CREATE OR REPLACE PROCEDURE gapless.begin_write() LANGUAGE plpgsql AS $$
DECLARE
  ignored text; -- an assignment spares the executor that PERFORM would start
BEGIN
  -- Statements that follow a lock must see what its last holder wrote.
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
  -- Postgres 17 added this one. Behind a pooler, a relay cannot turn it off for its session.
  IF current_setting('transaction_timeout', true) <> '0' THEN
    PERFORM set_config('transaction_timeout', '0', true);
  END IF;
  -- A relay never cancels a call, so one that it has given up on must not wait for ever.
  ignored := set_config('lock_timeout', '10s', true);
  -- A commit that stops waiting for its standby says so only in a warning.
  ignored := set_config('client_min_messages', 'warning', true);
END $$;
-- +goose StatementEnd

-- try_rows inserts the rows into the log and rolls them back, so it raises
-- whatever a real append of them would. Nobody ever sees them.
-- +goose StatementBegin
CREATE FUNCTION gapless.try_rows(streams text[], keys text[], senders text[], datas text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  head record;
BEGIN
  SELECT * INTO head FROM gapless.lock_head();
  BEGIN
    INSERT INTO gapless.log (id, ts, stream, key, sender, data)
    SELECT head.head_id + given.n, head.next_ts, given.stream, nullif(given.key, ''), nullif(given.sender, ''), given.data
    FROM unnest(streams, keys, senders, datas) WITH ORDINALITY given(stream, key, sender, data, n)
    ON CONFLICT DO NOTHING;
    RAISE SQLSTATE 'GL000';
  EXCEPTION WHEN SQLSTATE 'GL000' THEN
    NULL;
  END;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE PROCEDURE gapless.try_append(
  streams text[], keys text[], senders text[], datas text[], INOUT worked boolean DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_write();
  PERFORM gapless.try_rows(streams, keys, senders, datas);
  COMMIT;
  worked := true;
END $$;
-- +goose StatementEnd

-- The server has one queue of notifications. A listener that stops reading lets
-- it fill, and then every commit that notifies fails. We leave half of it to others.
CREATE FUNCTION gapless.may_notify() RETURNS boolean LANGUAGE sql RETURN pg_notification_queue_usage() < 0.5;

-- broadcast sends the payloads to every relay, in order and with nothing between them.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION gapless.broadcast(payloads text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  -- Unlike a setting of the function, this lasts into the commit, which waits for all others that notify.
  PERFORM set_config('lock_timeout', '2s', true);
  IF NOT gapless.may_notify() THEN
    RAISE program_limit_exceeded USING MESSAGE =
      'gapless: the server''s notification queue is half full, because a listener has stopped reading; `gapless status` says how to find it';
  END IF;
  PERFORM pg_notify(meta.channel, payload) FROM gapless.meta, unnest(payloads) payload;
END $$;
-- +goose StatementEnd

CREATE FUNCTION gapless.is_stream_name(name text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce(octet_length(name) BETWEEN 1 AND 255
  AND name COLLATE "C" !~ E'^\\$|[\\u0001-\\u0020\\u007f-\\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000*,]', false);

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION gapless.revoke(subject text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM gapless.check_text('subject', coalesce(subject, '') COLLATE "C");
  INSERT INTO gapless.revocations AS existing (subject, through) VALUES (subject, floor(extract(epoch FROM clock_timestamp())))
  ON CONFLICT ON CONSTRAINT revocations_pkey
  DO UPDATE SET through = greatest(existing.through, excluded.through), changed_by = excluded.changed_by;
  IF gapless.may_notify() THEN
    PERFORM pg_notify('gapless', 'revoke');
  END IF;
END $$;
-- +goose StatementEnd

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP ROUTINE gapless.is_stream_name, gapless.may_notify, gapless.try_append, gapless.try_rows;
