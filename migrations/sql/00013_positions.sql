-- A position outlives its event.
--
-- A cursor is an id and a ts, and the head is the newest one. Both were read from
-- the event's row. A table with a row for every commit would part them, but each
-- append would pay for it, and an upgrade would have to fill it. So a position is
-- recorded only when its event is removed. All ids of one commit have the same ts,
-- so the last removed id of each commit stands for the others.

-- +goose Up

CREATE TABLE gapless.positions (id bigint PRIMARY KEY, ts bigint NOT NULL) WITH (vacuum_truncate = false);

-- How far each background task has come. A step inserts its row and deletes the
-- one before, so a look from the top never meets what an old snapshot keeps.
CREATE TABLE gapless.progress (task text COLLATE "C", reached bigint, PRIMARY KEY (task, reached)) WITH (vacuum_truncate = false);

-- The head is the newest of the last row, the last removed position and the floor.
CREATE OR REPLACE VIEW gapless.bounds AS
SELECT coalesce(newest.id, removed.id, floor.id) AS head_id, coalesce(newest.ts, removed.ts, floor.ts) AS head_ts,
       floor.id AS floor_id, floor.ts AS floor_ts
FROM gapless.floor
LEFT JOIN LATERAL (SELECT id, ts FROM gapless.positions WHERE id > floor.id ORDER BY id DESC LIMIT 1) removed ON true
LEFT JOIN LATERAL (SELECT id, ts FROM gapless.log WHERE id > coalesce(removed.id, floor.id) ORDER BY id DESC LIMIT 1) newest ON true
WHERE floor.one;

-- True for the notice of an erase, whose data is {"ids":[…]} or {"through":…}. Null for an event.
ALTER TABLE gapless.log ADD COLUMN notice boolean;
-- True for the last event of its stream, and otherwise null.
ALTER TABLE gapless.log ADD COLUMN final boolean;

CREATE FUNCTION gapless.reached(name text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce((SELECT reached FROM gapless.progress WHERE task = name ORDER BY reached DESC LIMIT 1), 0);
END $$;

CREATE FUNCTION gapless.set_reached(name text, id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  earlier CONSTANT bigint := gapless.reached(name);
BEGIN
  DELETE FROM gapless.progress WHERE task = name AND reached = earlier;
  INSERT INTO gapless.progress VALUES (name, id);
END $$;

-- ts_at returns the ts of a position from the floor to the head, and null beyond the head.
CREATE OR REPLACE FUNCTION gapless.ts_at(place bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce(
    (SELECT ts FROM gapless.log WHERE id = place),
    (SELECT ts FROM gapless.floor WHERE one AND id = place),
    (SELECT ts FROM gapless.positions WHERE id >= place ORDER BY id LIMIT 1));
END $$;

-- last_before returns the last position in (lo, hi] whose ts is before the cutoff, or lo if there is none.
CREATE FUNCTION gapless.last_before(cutoff bigint, lo bigint, hi bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
  middle bigint;
BEGIN
  WHILE lo < hi LOOP
    middle := hi - (hi - lo) / 2;
    IF gapless.ts_at(middle) < cutoff THEN
      lo := middle;
    ELSE
      hi := middle - 1;
    END IF;
  END LOOP;
  RETURN lo;
END $$;

CREATE FUNCTION gapless.minute_of(ts bigint) RETURNS bigint LANGUAGE sql IMMUTABLE RETURN ts / 60000000;

-- cursor_ts is ts_at for checking a cursor. Where only the minute is still known, it accepts any ts of that minute.
CREATE FUNCTION gapless.cursor_ts(place bigint, claimed bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
  known CONSTANT bigint := gapless.ts_at(place);
BEGIN
  IF known <> claimed AND gapless.minute_of(known) = gapless.minute_of(claimed) THEN
    IF place <= gapless.reached('thin') AND NOT EXISTS (SELECT FROM gapless.log WHERE id = place) THEN
      RETURN claimed;
    END IF;
  END IF;
  RETURN known;
END $$;

-- position_before returns the cursor that the first event at or after a time follows.
-- It is null if the floor has passed that event.
CREATE FUNCTION gapless.position_before(since bigint, OUT id bigint, OUT ts bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  bounds gapless.bounds;
  hi bigint;
  middle bigint;
BEGIN
  SELECT * INTO STRICT bounds FROM gapless.bounds;
  IF bounds.floor_id > 0 AND bounds.floor_ts >= since THEN
    RETURN;
  END IF;
  id := gapless.last_before(since, bounds.floor_id, bounds.head_id);
  -- An old hole has the time of its minute's end, so kept events from before the time may follow it.
  hi := gapless.reached('thin');
  WHILE id < hi LOOP
    middle := hi - (hi - id) / 2;
    IF (SELECT l.ts FROM gapless.log l WHERE l.id >= middle ORDER BY l.id LIMIT 1) < since THEN
      id := middle;
    ELSE
      hi := middle - 1;
    END IF;
  END LOOP;
  ts := gapless.ts_at(id);
END $$;

-- record_positions keeps the positions of rows that were just deleted.
CREATE FUNCTION gapless.record_positions(ids bigint[], tss bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  thinned CONSTANT bigint := gapless.reached('thin');
  last record;
BEGIN
  INSERT INTO gapless.positions SELECT max(id), ts FROM unnest(ids, tss) gone(id, ts) WHERE id > thinned GROUP BY ts;
  FOR last IN SELECT max(id) AS id, max(ts) AS ts FROM unnest(ids, tss) gone(id, ts) WHERE id <= thinned GROUP BY gapless.minute_of(ts) LOOP
    CONTINUE WHEN gapless.minute_of(last.ts) = (SELECT gapless.minute_of(ts) FROM gapless.positions WHERE id > last.id ORDER BY id LIMIT 1);
    DELETE FROM gapless.positions
    WHERE id = (SELECT max(id) FROM gapless.positions WHERE id < last.id) AND gapless.minute_of(ts) = gapless.minute_of(last.ts);
    INSERT INTO gapless.positions VALUES (last.id, last.ts);
  END LOOP;
END $$;

-- thin_positions keeps only each minute's last position once it is a day old, so
-- that the table grows by at most 1,440 rows a day. It returns whether more remain.
CREATE FUNCTION gapless.thin_positions(max_rows int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  cutoff CONSTANT bigint := gapless.micros(clock_timestamp() - interval '1 day');
  thinned CONSTANT bigint := gapless.reached('thin');
  looked bigint;
  newest bigint;
  spare bigint[];
BEGIN
  SELECT count(*), max(id), array_agg(id) FILTER (WHERE followed) INTO looked, newest, spare FROM (
    SELECT id, gapless.minute_of(ts) = lead(gapless.minute_of(ts)) OVER (ORDER BY id) AS followed
    FROM (SELECT * FROM gapless.positions WHERE id >= thinned ORDER BY id LIMIT max_rows) front WHERE ts < cutoff
  ) old;
  IF newest > thinned THEN
    DELETE FROM gapless.positions WHERE id = ANY (spare);
    PERFORM gapless.set_reached('thin', newest);
  END IF;
  RETURN looked = max_rows;
END $$;

-- upgrade_finished reports whether nodes of v0.1.0 are shut out. They know nothing of holes.
CREATE FUNCTION gapless.upgrade_finished() RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (SELECT oldest_version > 7 FROM gapless.meta WHERE one);
END $$;

CREATE FUNCTION gapless.require_finished(feature text) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF gapless.upgrade_finished() IS NOT TRUE THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format(
      'gapless: %s cannot be used while nodes of v0.1.0 may be running; upgrade every node, and run `gapless migrate finish`', feature);
  END IF;
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP ROUTINE gapless.require_finished, gapless.upgrade_finished, gapless.thin_positions, gapless.record_positions,
  gapless.position_before, gapless.last_before, gapless.cursor_ts, gapless.minute_of, gapless.set_reached, gapless.reached;
CREATE OR REPLACE VIEW gapless.bounds AS SELECT id AS head_id, ts AS head_ts, id AS floor_id, ts AS floor_ts FROM gapless.floor;
DROP TABLE gapless.progress, gapless.positions;
