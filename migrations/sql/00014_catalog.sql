-- The catalog of streams, and removing rows from the log.
--
-- A row that every append updated would bloat under any old snapshot. So appends
-- leave the catalog alone, and a node folds the log into it about once a second.
-- It counts exactly the rows up to the progress of 'fold'. Whatever folds or
-- deletes first locks the row of gapless.floor, and takes the append lock only
-- after that, so that no publisher waits for it.

-- +goose Up

CREATE TABLE gapless.catalog (
  stream text COLLATE "C" PRIMARY KEY,
  -- These four leave out notices.
  events bigint NOT NULL,
  bytes bigint NOT NULL,
  newest bigint,
  newest_ts bigint,
  -- No folded row of the stream lies outside these.
  first_id bigint NOT NULL,
  last_id bigint NOT NULL,
  -- When retention next has to look at it. It is never set to the past, so a node need not look behind its last look.
  due_at timestamptz
) WITH (fillfactor = 70, vacuum_truncate = false);
CREATE INDEX ON gapless.catalog (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ON gapless.catalog (newest) WHERE newest IS NOT NULL;

-- These two stand in for indexes on the log's final events and notices, which an upgrade would have to scan the log to build.
CREATE TABLE gapless.ended (stream text COLLATE "C" PRIMARY KEY, id bigint NOT NULL) WITH (vacuum_truncate = false);
CREATE TABLE gapless.notices (id bigint PRIMARY KEY, stream text COLLATE "C" NOT NULL) WITH (vacuum_truncate = false);
CREATE INDEX ON gapless.notices (stream, (id + 0));

-- The erases that have taken their turn, and are still deleting or were awaited.
CREATE TABLE gapless.erasures (
  ticket uuid PRIMARY KEY,
  -- What it erases, up to the id through. Both are cleared when it is done.
  stream text COLLATE "C",
  sender text,
  through bigint NOT NULL,
  scanned bigint NOT NULL DEFAULT 0,
  erased bigint NOT NULL,
  done_at timestamptz
) WITH (vacuum_truncate = false);
CREATE INDEX ON gapless.erasures (stream) WHERE done_at IS NULL AND sender IS NULL;
CREATE INDEX ON gapless.erasures (through) WHERE done_at IS NULL;
CREATE INDEX ON gapless.erasures (done_at) WHERE done_at IS NOT NULL;

-- A long stream takes many transactions to delete. Meanwhile every read leaves out its rows up to through.
CREATE VIEW gapless.erased_streams AS SELECT stream, through FROM gapless.erasures WHERE done_at IS NULL AND sender IS NULL;

CREATE OR REPLACE VIEW gapless.events AS
SELECT id, ts, stream, data, key, sender FROM gapless.log
WHERE ts > 0 AND notice IS NULL AND stream <> '$access'
  AND NOT EXISTS (SELECT FROM gapless.erased_streams e WHERE e.stream = log.stream AND e.through >= log.id);

-- newest_event returns the id of a stream's newest event, or no row. Postgres inlines it.
CREATE FUNCTION gapless.newest_event(wanted text) RETURNS TABLE (id bigint) LANGUAGE sql STABLE AS $$
  SELECT l.id FROM gapless.log l
  WHERE l.ts > 0 AND l.stream = wanted AND l.notice IS NULL
    AND l.id + 0 > coalesce((SELECT max(through) FROM gapless.erased_streams e WHERE e.stream = wanted), 0)
  ORDER BY l.id + 0 DESC LIMIT 1
$$;

CREATE VIEW gapless.folded AS
SELECT coalesce((SELECT reached FROM gapless.progress WHERE task = 'fold' ORDER BY reached DESC LIMIT 1), 0) AS through;

-- The catalog's figures, but for a stream that is being deleted, whose newer events are counted.
CREATE VIEW gapless.folded_streams AS
SELECT stream, events, bytes, newest, newest_ts FROM gapless.catalog
WHERE events > 0 AND stream <> '$access' AND NOT EXISTS (SELECT FROM gapless.erased_streams e WHERE e.stream = catalog.stream)
UNION ALL
SELECT erased.stream, since.* FROM (SELECT stream, max(through) AS through FROM gapless.erased_streams GROUP BY stream) erased, LATERAL (
  SELECT count(*) AS events, sum(octet_length(data)), max(id), max(ts) FROM gapless.log
  WHERE ts > 0 AND stream = erased.stream AND id + 0 > erased.through AND id + 0 <= (SELECT through FROM gapless.folded) AND notice IS NULL
) since WHERE since.events > 0;

CREATE VIEW gapless.streams AS
SELECT stream, sum(events)::bigint AS events, sum(bytes)::bigint AS bytes, max(newest) AS newest, max(newest_ts) AS newest_ts FROM (
  SELECT * FROM gapless.folded_streams
  UNION ALL
  -- The closed range tells the planner that these are few.
  SELECT stream, 1, octet_length(data), id, ts FROM gapless.events
  WHERE id > (SELECT through FROM gapless.folded) AND id <= (SELECT head_id FROM gapless.bounds)
) parts GROUP BY stream;
COMMENT ON VIEW gapless.streams IS 'Each stream that holds events: how many, the bytes of their data, and the id and ts of the newest.';

-- prefix_end returns a text that sorts just after every name with the prefix, which is empty or ends in a dot.
CREATE FUNCTION gapless.prefix_end(prefix text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN prefix = '' THEN repeat(chr(1114111), 64) ELSE left(prefix, -1) || '/' END;

-- list_streams returns a page of streams as a JSON array. No stream may match two of the names and prefixes.
CREATE FUNCTION gapless.list_streams(names text[], prefixes text[], after text, max_rows int) RETURNS json
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  page gapless.folded_streams[] := '{}';
  range record;
BEGIN
  FOR range IN
    SELECT * FROM (
      SELECT name COLLATE "C" AS first, (name || ' ') COLLATE "C" AS beyond FROM unnest(names) name
      UNION ALL SELECT prefix, gapless.prefix_end(prefix) FROM unnest(prefixes) prefix WHERE prefix <> ''
      -- '*' leaves out the reserved streams, which sort from '$' up to '%'.
      UNION ALL SELECT * FROM (VALUES ('', '$'), ('%', gapless.prefix_end(''))) unreserved WHERE '' = ANY (prefixes)
    ) ranges WHERE beyond > after ORDER BY first
  LOOP
    page := page || ARRAY(
      SELECT s FROM gapless.folded_streams s WHERE stream >= range.first AND stream > after AND stream < range.beyond
      ORDER BY stream LIMIT max_rows - cardinality(page));
    EXIT WHEN cardinality(page) = max_rows;
  END LOOP;
  RETURN to_json(page);
END $$;

-- count_events returns how many events are kept up to an id.
CREATE FUNCTION gapless.count_events(through bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '10s' SET jit = off AS $$
DECLARE
  bounds gapless.bounds;
BEGIN
  SELECT * INTO STRICT bounds FROM gapless.bounds;
  IF through < bounds.head_id THEN
    RETURN (SELECT count(*) FROM gapless.events WHERE id > bounds.floor_id AND id <= through);
  ELSIF NOT gapless.upgrade_finished() THEN
    RETURN bounds.head_id - bounds.floor_id;
  END IF;
  RETURN (SELECT coalesce(sum(events), 0) FROM gapless.streams);
END $$;

-- fold_log adds the next rows to the catalog, and returns whether more remain.
CREATE FUNCTION gapless.fold_log(max_rows int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  lo bigint;
  hi bigint;
  head bigint;
  changed text[];
BEGIN
  SELECT greatest(gapless.reached('fold'), floor_id), head_id INTO lo, head FROM gapless.bounds;
  hi := least(head, lo + max_rows);
  WITH added AS (
    INSERT INTO gapless.catalog AS old (stream, events, bytes, newest, newest_ts, first_id, last_id)
    SELECT stream, count(*) FILTER (WHERE notice IS NULL), coalesce(sum(octet_length(data)) FILTER (WHERE notice IS NULL), 0),
           max(id) FILTER (WHERE notice IS NULL), max(ts) FILTER (WHERE notice IS NULL), min(id), max(id)
    FROM gapless.log WHERE id > lo AND id <= hi GROUP BY stream
    ON CONFLICT (stream) DO UPDATE SET
      events = old.events + excluded.events, bytes = old.bytes + excluded.bytes, last_id = excluded.last_id,
      newest = coalesce(excluded.newest, old.newest), newest_ts = coalesce(excluded.newest_ts, old.newest_ts)
    RETURNING stream
  )
  SELECT array_agg(stream) INTO changed FROM added;
  PERFORM gapless.set_reached('fold', hi), gapless.schedule_retention(changed);
  RETURN hi < head;
END $$;

-- A resend must neither double a removed event nor bring it back, so its key stays
-- taken for an hour from its publish. Only hashes are kept.
CREATE TABLE gapless.removed_keys (
  stream text COLLATE "C",
  key_hash bytea,
  id bigint NOT NULL,
  ts bigint NOT NULL,
  digest bytea NOT NULL,
  PRIMARY KEY (stream, key_hash)
) WITH (vacuum_truncate = false);
CREATE INDEX ON gapless.removed_keys (ts);

CREATE FUNCTION gapless.key_cutoff() RETURNS bigint LANGUAGE sql STABLE RETURN gapless.micros(now() - interval '1 hour');
CREATE FUNCTION gapless.key_hash(key text) RETURNS bytea LANGUAGE sql STABLE RETURN substr(sha256(convert_to(key, 'UTF8')), 1, 16);

-- digest tells a repeated publish from another with the same key.
CREATE FUNCTION gapless.digest(sender text, data text, final boolean) RETURNS bytea LANGUAGE sql STABLE
RETURN sha256(convert_to(coalesce(sender, '') || CASE WHEN final THEN E'\tfinal\n' ELSE E'\n' END || data, 'UTF8'));

-- key_owner returns the event that a key belongs to, kept or removed. Postgres inlines it.
CREATE FUNCTION gapless.key_owner(wanted_stream text, wanted_key text) RETURNS TABLE (id bigint, ts bigint, digest bytea) LANGUAGE sql STABLE AS $$
  SELECT l.id, l.ts, gapless.digest(l.sender, l.data, l.final) FROM gapless.log l WHERE l.key = wanted_key AND l.stream = wanted_stream
  UNION ALL
  SELECT r.id, r.ts, r.digest FROM gapless.removed_keys r
  WHERE (SELECT max(newest.ts) FROM gapless.removed_keys newest WHERE newest.ts > gapless.key_cutoff()) IS NOT NULL
    AND r.stream = wanted_stream AND r.key_hash = gapless.key_hash(wanted_key)
    AND r.ts + 0 > gapless.key_cutoff() AND r.id > (SELECT floor.id FROM gapless.floor WHERE one)
  LIMIT 1
$$;

-- free_erased_keys takes those keys from rows that are erased but not yet deleted.
CREATE FUNCTION gapless.free_erased_keys(streams text[], keys text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE gapless.log SET key = NULL WHERE id = ANY (ARRAY(
    SELECT held.id FROM unnest(streams, keys) given(stream, key),
    LATERAL (SELECT id FROM gapless.log l WHERE l.key = given.key AND l.stream = given.stream LIMIT 1) held
    WHERE held.id <= (SELECT max(through) FROM gapless.erased_streams e WHERE e.stream = given.stream)));
END $$;

-- delete_rows is the one way in which rows leave the log. It returns how many were
-- events. Rows that the floor is about to pass need neither their positions nor their keys.
CREATE FUNCTION gapless.delete_rows(ids bigint[], keep_positions boolean, keep_keys boolean) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  folded CONSTANT bigint := gapless.reached('fold');
  gone record;
  emptied text[];
BEGIN
  WITH deleted AS (
    DELETE FROM gapless.log WHERE id = ANY (ids)
    RETURNING id, ts, stream, key, notice, final, octet_length(data) AS bytes,
      CASE WHEN keep_keys AND key IS NOT NULL AND ts > gapless.key_cutoff() THEN gapless.digest(sender, data, final) END AS digest
  ), keys AS (
    INSERT INTO gapless.removed_keys SELECT stream, gapless.key_hash(key), id, ts, digest FROM deleted WHERE digest IS NOT NULL
    ON CONFLICT (stream, key_hash) DO UPDATE SET id = excluded.id, ts = excluded.ts, digest = excluded.digest
  ), reopened AS (
    DELETE FROM gapless.ended WHERE stream = ANY (ARRAY(SELECT stream FROM deleted WHERE final)) AND id = ANY (ids)
  ), unlisted AS (
    DELETE FROM gapless.notices WHERE id = ANY (ARRAY(SELECT id FROM deleted WHERE notice))
  ), unparked AS (
    DELETE FROM gapless.parked_events WHERE (SELECT min(id) FROM gapless.parked_events) IS NOT NULL AND id = ANY (ids)
  )
  SELECT * INTO gone FROM
    (SELECT array_agg(id) AS ids, array_agg(ts) AS tss, count(*) FILTER (WHERE notice IS NULL) AS total FROM deleted) whole,
    (SELECT array_agg(stream) AS streams, array_agg(events) AS events, array_agg(bytes) AS bytes, array_agg(highest) AS highest FROM (
      SELECT stream, count(*) FILTER (WHERE notice IS NULL) AS events, coalesce(sum(bytes) FILTER (WHERE notice IS NULL), 0) AS bytes, max(id) AS highest
      FROM deleted WHERE id <= folded GROUP BY stream) each_stream) by_stream;
  IF keep_positions THEN
    PERFORM gapless.record_positions(gone.ids, gone.tss);
  END IF;

  WITH remaining AS MATERIALIZED (
    SELECT old.stream, old.events - lost.events AS events, old.bytes - lost.bytes AS bytes,
      (SELECT id FROM gapless.log WHERE ts > 0 AND stream = old.stream AND id + 0 >= old.first_id AND id + 0 <= old.last_id
       ORDER BY id + 0 LIMIT 1) AS first_id,
      CASE WHEN old.events = lost.events THEN NULL WHEN lost.highest < old.newest THEN old.newest ELSE
        (SELECT id FROM gapless.log WHERE ts > 0 AND stream = old.stream AND id + 0 <= old.newest AND notice IS NULL ORDER BY id + 0 DESC LIMIT 1)
      END AS newest
    FROM unnest(gone.streams, gone.events, gone.bytes, gone.highest) lost(stream, events, bytes, highest)
    JOIN gapless.catalog old ON old.stream = lost.stream
  ), updated AS (
    UPDATE gapless.catalog c SET events = r.events, bytes = r.bytes, first_id = r.first_id, newest = r.newest,
      newest_ts = CASE WHEN r.newest = c.newest THEN c.newest_ts ELSE (SELECT ts FROM gapless.log WHERE id = r.newest) END
    FROM remaining r WHERE c.stream = r.stream AND r.first_id IS NOT NULL
  )
  SELECT array_agg(stream) INTO emptied FROM remaining WHERE first_id IS NULL;
  IF emptied IS NOT NULL THEN
    DELETE FROM gapless.catalog WHERE stream = ANY (emptied);
    UPDATE gapless.losses SET emptied_at = clock_timestamp() WHERE stream = ANY (emptied);
  END IF;
  RETURN gone.total;
END $$;

-- raise_floor removes up to max_rows of the oldest rows that have an id up to through
-- and are older than keep; either bound may be null. It does not take the append
-- lock, so publishers never wait for it.
CREATE FUNCTION gapless.raise_floor(through bigint, keep interval, max_rows int, OUT removed bigint, OUT floor_id bigint, OUT more boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
  cutoff CONSTANT bigint := coalesce(gapless.micros(clock_timestamp() - keep), 9223372036854775807);
  ids bigint[];
  target bigint;
  target_ts bigint;
BEGIN
  SELECT 0, id, false INTO STRICT removed, floor_id, more FROM gapless.floor WHERE one;
  IF floor_id >= through OR coalesce(gapless.ts_at(floor_id + 1), cutoff) >= cutoff THEN
    RETURN;
  END IF;
  SELECT id INTO STRICT floor_id FROM gapless.floor WHERE one FOR UPDATE;
  SELECT least(through, head_id) INTO target FROM gapless.bounds;
  IF keep IS NOT NULL THEN
    target := gapless.last_before(cutoff, floor_id, target);
  END IF;
  ids := ARRAY(SELECT id FROM gapless.log WHERE id > floor_id AND id <= target ORDER BY id LIMIT max_rows);
  more := cardinality(ids) = max_rows;
  target := coalesce(ids[max_rows], target);
  IF target > floor_id THEN
    target_ts := gapless.ts_at(target);
    PERFORM gapless.expire_consumers(ids);
    removed := gapless.delete_rows(ids, keep_positions => false, keep_keys => false);
    UPDATE gapless.floor SET id = target, ts = target_ts WHERE one;
    floor_id := target;
  END IF;
END $$;

-- trim_rows serves nodes of v0.1.0.
CREATE OR REPLACE FUNCTION gapless.trim_rows(through bigint, keep interval, max_rows int, OUT removed bigint, OUT floor_id bigint)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'SELECT removed, floor_id FROM gapless.raise_floor(through, keep, max_rows)';

-- begin_removal is begin_write for work that frees space. Hosts turn
-- default_transaction_read_only on when a database is full, and removing is the way out.
CREATE PROCEDURE gapless.begin_removal() LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_read_only')::boolean THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
  END IF;
  CALL gapless.begin_write();
END $$;

CREATE PROCEDURE gapless.trim_log(
  through bigint, max_rows int, INOUT removed bigint DEFAULT NULL, INOUT floor_id bigint DEFAULT NULL, INOUT more boolean DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_removal();
  SELECT * INTO removed, floor_id, more FROM gapless.raise_floor(through, NULL, max_rows);
  COMMIT;
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP ROUTINE gapless.trim_log, gapless.begin_removal, gapless.raise_floor, gapless.delete_rows, gapless.free_erased_keys, gapless.key_owner,
  gapless.digest, gapless.key_hash, gapless.key_cutoff, gapless.fold_log, gapless.count_events, gapless.list_streams, gapless.prefix_end,
  gapless.newest_event;
DROP VIEW gapless.streams, gapless.folded_streams, gapless.folded;
CREATE OR REPLACE VIEW gapless.events AS SELECT id, ts, stream, data, key, sender FROM gapless.log;
DROP VIEW gapless.erased_streams;
DROP TABLE gapless.removed_keys, gapless.erasures, gapless.notices, gapless.ended, gapless.catalog;
