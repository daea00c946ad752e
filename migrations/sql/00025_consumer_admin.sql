-- What operators read about consumers: pages of their figures and of their parked events,
-- and how near retention has come to their waiting events.

-- +goose Up

-- consumer_names is cheap, where the view computes each row's figures. There are at most 1,000.
CREATE FUNCTION gapless.consumer_names(after text) RETURNS text[]
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
AS 'SELECT ARRAY(SELECT name FROM gapless.named_consumers WHERE name > after ORDER BY name)';

-- describe_consumers returns the view's rows for the first of these names, and how many names that covers.
-- One far behind costs a thousand times as much as one that is not, so a page is bounded by time as well as by size.
CREATE FUNCTION gapless.describe_consumers(wanted text[], OUT consumers json, OUT covered int)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
  deadline CONSTANT timestamptz := clock_timestamp() + interval '250 ms';
  entries json[] := '{}';
  entry json;
  bytes bigint := 0;
BEGIN
  covered := 0;
  WHILE covered < cardinality(wanted) LOOP
    covered := covered + 1;
    SELECT to_json(c) INTO entry FROM gapless.consumers c WHERE name = wanted[covered];
    IF FOUND THEN
      entries := entries || entry;
      bytes := bytes + octet_length(entry::text);
    END IF;
    EXIT WHEN bytes >= 262144 OR clock_timestamp() > deadline;
  END LOOP;
  consumers := to_json(entries);
END $$;

-- read_parked returns a page of a consumer's parked events on the streams that match, or null if there is
-- no such consumer. It looks at no more than 10,000, so a page may be empty and still not be the last.
CREATE FUNCTION gapless.read_parked(wanted text, names text[], prefixes text[], after bigint, max_events int) RETURNS json
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  parked gapless.parked_events;
  entries json[] := '{}';
  entry json;
  bytes bigint := 0;
  seen int := 0;
  more boolean := false;
BEGIN
  IF NOT EXISTS (SELECT FROM gapless.named_consumers WHERE name = wanted) THEN
    RETURN NULL;
  END IF;
  FOR parked IN SELECT * FROM gapless.parked_events WHERE consumer = wanted AND id > after ORDER BY id LOOP
    more := cardinality(entries) = max_events OR bytes >= 262144 OR seen = 10000;
    EXIT WHEN more;
    seen := seen + 1;
    after := parked.id;
    SELECT json_build_object('id', id, 'ts', ts, 'stream', stream, 'text', data::text, 'from', sender,
      'attempts', parked.attempts, 'error', parked.error, 'parked_at', gapless.micros(parked.parked_at))
    INTO entry FROM gapless.events WHERE id = parked.id AND gapless.matches(stream, names, prefixes);
    IF FOUND THEN
      entries := entries || entry;
      bytes := bytes + octet_length(entry::text);
    END IF;
  END LOOP;
  RETURN json_build_object('parked', entries, 'more', more, 'next', after);
END $$;

-- A node's own retention is one of its settings, which it notes here every few minutes for `gapless status`.
CREATE TABLE gapless.node_retention (node bigint PRIMARY KEY, keep interval NOT NULL, noted_at timestamptz NOT NULL) WITH (vacuum_truncate = false);

CREATE FUNCTION gapless.note_retention(own_node bigint, own_keep interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
BEGIN
  -- A note that a crash loses is made again, so it waits for no disk and no standby.
  PERFORM set_config('synchronous_commit', 'off', true);
  DELETE FROM gapless.node_retention WHERE node = ANY (ARRAY(
    SELECT node FROM gapless.node_retention WHERE node = own_node OR noted_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED));
  INSERT INTO gapless.node_retention VALUES (own_node, own_keep, now()) ON CONFLICT DO NOTHING;
END $$;

-- retention_threat returns the stream whose waiting events have used the largest share of what retention allows them,
-- by age or by number. keep is for the streams with no rule. Retention only removes what the catalog has, so that is enough.
CREATE FUNCTION gapless.retention_threat(entry gapless.named_consumers, keep interval, OUT stream text, OUT rule text, OUT share double precision)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  places CONSTANT bigint[] := ARRAY(SELECT (gapless.position_of(entry.id, n)).id FROM generate_series(0, entry.partitions - 1) n);
  lowest CONSTANT bigint := (SELECT min(place) FROM unnest(places) place);
  behind record;
  ruling gapless.rules;
  front record;
  used double precision;
BEGIN
  IF keep IS NULL AND NOT EXISTS (SELECT FROM gapless.rules) AND NOT '$' = ANY (SELECT left(pattern, 1) FROM unnest(entry.patterns) pattern) THEN
    RETURN; -- its streams keep their events for ever
  END IF;
  FOR behind IN
    SELECT c.* FROM unnest(entry.patterns) pattern, LATERAL (
      SELECT c.stream, c.newest, places[gapless.partition_of(c.stream, entry.partitions) + 1] AS place FROM gapless.catalog c
      WHERE c.stream >= gapless.stem(pattern) AND c.stream < gapless.pattern_end(pattern) AND c.newest > lowest OFFSET 0) c
    WHERE c.newest > c.place AND gapless.matches(c.stream, entry.names, entry.prefixes)
  LOOP
    ruling := gapless.rule_for(behind.stream);
    IF ruling.pattern IS NULL THEN
      ruling.max_age := keep;
    END IF;
    CONTINUE WHEN ruling.max_age IS NULL AND ruling.max_events IS NULL;
    SELECT count(*) AS events, min(ts) FILTER (WHERE (ruling.keep_last AND id = behind.newest) IS NOT TRUE) AS ts INTO front FROM (
      SELECT e.id, e.ts FROM gapless.events e WHERE e.stream = behind.stream AND e.id + 0 > behind.place
      ORDER BY e.id + 0 LIMIT coalesce(ruling.max_events, 1)) waiting;
    used := greatest(front.events::float8 / ruling.max_events, (gapless.micros(now()) - front.ts) / 1e6 / extract(epoch FROM ruling.max_age));
    IF used > coalesce(share, 0) THEN
      stream := behind.stream;
      rule := ruling.pattern;
      share := used;
    END IF;
  END LOOP;
END $$;

-- endangered_consumers lists those that have expired, and those that have used half of what retention allows, the worst first.
CREATE FUNCTION gapless.endangered_consumers() RETURNS json
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  shortest CONSTANT interval := (SELECT min(keep) FROM gapless.node_retention WHERE node = ANY (gapless.lease_holders('0')));
BEGIN
  RETURN to_json(ARRAY(
    SELECT json_build_object('name', name, 'expired', true) FROM gapless.named_consumers WHERE lost IS NOT NULL ORDER BY name
  ) || ARRAY(
    SELECT json_build_object('name', c.name, 'stream', t.stream, 'rule', t.rule, 'share', t.share)
    FROM gapless.named_consumers c, gapless.retention_threat(c, shortest) t WHERE c.lost IS NULL AND t.share >= 0.5 ORDER BY t.share DESC, c.name));
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.endangered_consumers, gapless.retention_threat, gapless.note_retention, gapless.read_parked,
  gapless.describe_consumers, gapless.consumer_names;
DROP TABLE gapless.node_retention;
