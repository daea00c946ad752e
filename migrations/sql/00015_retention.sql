-- Retention by pattern.
--
-- Rules remove a stream's oldest rows, and leave the floor where it is. So that a
-- reader can be told exactly when it has missed something, each stream that lost
-- rows keeps a mark: the highest id that it lost. A node's own retention covers the
-- streams with no rule, and its name in the marks is ''.

-- +goose Up

CREATE TABLE gapless.rules (
  pattern text COLLATE "C" PRIMARY KEY,
  max_age interval,
  max_events bigint,
  keep_last boolean NOT NULL,
  -- No broader rule has removed an id above this one from its streams. Null until a node has seen the rule.
  ruled_since bigint
);

CREATE VIEW gapless.retention AS SELECT pattern, max_age, max_events, keep_last FROM gapless.rules;
COMMENT ON VIEW gapless.retention IS 'The retention rules. Change them with gapless.set_retention() and gapless.unset_retention().';

-- The patterns whose streams have yet to be looked at again, up from a name.
CREATE TABLE gapless.rule_changes (ticket uuid PRIMARY KEY DEFAULT gen_random_uuid(), pattern text COLLATE "C" NOT NULL, after text COLLATE "C");

CREATE TABLE gapless.losses (
  stream text COLLATE "C" PRIMARY KEY,
  through bigint NOT NULL,
  -- The mark for readers of the latest events: the highest id that it lost while it had no newer event.
  unreplaced bigint NOT NULL,
  rule text COLLATE "C" NOT NULL,
  emptied_at timestamptz
) WITH (fillfactor = 70, vacuum_truncate = false);
CREATE INDEX ON gapless.losses (emptied_at) WHERE emptied_at IS NOT NULL;

-- The highest of each rule's marks, which spares a reader of all its streams a look at
-- each. merged is the highest of those that were dropped, a day after their stream emptied.
CREATE TABLE gapless.rule_losses (
  rule text COLLATE "C" PRIMARY KEY, through bigint NOT NULL, unreplaced bigint NOT NULL, merged bigint NOT NULL DEFAULT 0);

CREATE FUNCTION gapless.stem(pattern text) RETURNS text LANGUAGE sql IMMUTABLE RETURN rtrim(pattern, '*');
CREATE FUNCTION gapless.is_prefix(rule text) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN right(rule, 1) IN ('*', '');

-- pattern_end returns a text that sorts just after every stream that the pattern matches.
CREATE FUNCTION gapless.pattern_end(pattern text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN gapless.is_prefix(pattern) THEN gapless.prefix_end(gapless.stem(pattern)) ELSE pattern || ' ' END;

-- rule_for returns the most specific rule that covers a stream or a pattern, or nulls.
-- '*' does not cover the reserved streams, which start with '$'. With no rule, those are kept for a day.
CREATE FUNCTION gapless.rule_for(name text) RETURNS gapless.rules LANGUAGE plpgsql STABLE AS $$
DECLARE
  segments CONSTANT text[] := string_to_array(name, '.');
  candidates text[] := ARRAY[name, CASE WHEN NOT name ^@ '$' THEN '*' END];
  prefix text := '';
  rule gapless.rules;
BEGIN
  FOR n IN 1 .. cardinality(segments) - 1 LOOP
    prefix := prefix || segments[n] || '.';
    candidates := candidates || (prefix || '*');
  END LOOP;
  SELECT * INTO rule FROM gapless.rules WHERE pattern = ANY (candidates) ORDER BY pattern = name DESC, length(pattern) DESC LIMIT 1;
  IF NOT FOUND AND name ^@ '$' THEN
    RETURN ROW(coalesce(candidates[3], name), '1 day', NULL, false, 0)::gapless.rules;
  END IF;
  RETURN rule;
END $$;

CREATE FUNCTION gapless.is_pattern(pattern text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN pattern IS NOT DISTINCT FROM '*' OR gapless.is_stream_name(CASE WHEN right(pattern, 2) = '.*' THEN left(pattern, -1) ELSE pattern END);

CREATE FUNCTION gapless.check_rule(pattern text, max_age interval, max_events bigint, keep_last boolean) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
  problem CONSTANT text := CASE
    WHEN NOT gapless.is_pattern(CASE WHEN pattern ^@ '$presence.' THEN substr(pattern, length('$presence.') + 1) ELSE pattern END)
      THEN format('bad pattern %s; use a stream name, ''*'', or a prefix that ends in ''.*'', as in chat.*', coalesce(to_json(left(pattern, 64))::text, 'NULL'))
    WHEN max_age <= '0' OR max_age > '1000 years' THEN 'max_age is out of range; give a time such as ''7 days'', or leave it out to keep events of any age'
    WHEN max_events < 1 THEN 'max_events is under 1; give how many events each stream keeps, or leave it out'
    WHEN keep_last AND max_age IS NULL THEN 'keep_last only spares an event from max_age; give that too, or leave keep_last out'
  END;
BEGIN
  IF problem IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'gapless: ' || problem;
  END IF;
  PERFORM gapless.require_finished('retention rules');
END $$;

CREATE FUNCTION gapless.set_retention(pattern text, max_age interval DEFAULT NULL, max_events bigint DEFAULT NULL, keep_last boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  PERFORM gapless.check_rule(pattern, max_age, max_events, keep_last);
  INSERT INTO gapless.rules AS old VALUES (pattern, max_age, max_events, keep_last IS TRUE)
  ON CONFLICT ON CONSTRAINT rules_pkey DO UPDATE SET max_age = excluded.max_age, max_events = excluded.max_events, keep_last = excluded.keep_last
  WHERE (old.max_age, old.max_events, old.keep_last) IS DISTINCT FROM (excluded.max_age, excluded.max_events, excluded.keep_last);
  IF FOUND THEN
    INSERT INTO gapless.rule_changes (pattern) VALUES (pattern);
  END IF;
END $$;

-- unset_retention returns whether there was such a rule.
CREATE FUNCTION gapless.unset_retention(pattern text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  PERFORM gapless.check_rule(pattern, NULL, NULL, false);
  DELETE FROM gapless.rules r WHERE r.pattern = pattern;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  INSERT INTO gapless.rule_changes (pattern) VALUES (pattern);
  RETURN true;
END $$;

-- preview_retention counts what a rule would remove now, from the streams that it would rule.
CREATE FUNCTION gapless.preview_retention(
  pattern text, max_age interval, max_events bigint, keep_last boolean, OUT events bigint, OUT streams bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
#variable_conflict use_variable
DECLARE
  cutoff bigint;
BEGIN
  PERFORM gapless.check_rule(pattern, max_age, max_events, keep_last);
  cutoff := gapless.micros(now() - max_age);
  SELECT coalesce(sum(due), 0), count(*) FILTER (WHERE due > 0) INTO events, streams FROM (
    SELECT e.stream, greatest(count(*) - max_events, least(count(*) FILTER (WHERE e.ts < cutoff), count(*) - (keep_last IS TRUE)::int)) AS due
    FROM gapless.events e WHERE e.stream >= gapless.stem(pattern) AND e.stream < gapless.pattern_end(pattern) GROUP BY e.stream
  ) counted, gapless.rule_for(counted.stream) ruling
  WHERE ruling.pattern IS NULL OR ruling.pattern = pattern OR gapless.is_prefix(ruling.pattern) AND pattern ^@ gapless.stem(ruling.pattern);
END $$;

-- schedule_retention makes those of the streams due whose new rows may have given their rule something to do.
CREATE FUNCTION gapless.schedule_retention(streams text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM gapless.rules) THEN
    streams := ARRAY(SELECT stream FROM unnest(streams) stream WHERE stream ^@ '$');
  END IF;
  IF cardinality(streams) > 0 THEN
    UPDATE gapless.catalog SET due_at = clock_timestamp() WHERE stream = ANY (ARRAY(
      SELECT c.stream FROM gapless.catalog c, gapless.rule_for(c.stream) rule
      WHERE c.stream = ANY (streams) AND coalesce(c.due_at > clock_timestamp() + interval '5 s', true)
        AND (c.events > rule.max_events OR rule.max_age IS NOT NULL AND c.due_at IS NULL
          -- The event that keep_last spared is overdue once it has a successor.
          OR rule.keep_last AND gapless.ts_at(c.first_id) < gapless.micros(c.due_at - rule.max_age) - 1000000)));
  END IF;
END $$;

-- apply_rule_change makes the next streams under a changed rule due, and returns whether there was one.
CREATE FUNCTION gapless.apply_rule_change(max_streams int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  change gapless.rule_changes;
  streams text[];
BEGIN
  SELECT * INTO change FROM gapless.rule_changes ORDER BY ticket LIMIT 1;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  IF change.after IS NULL THEN
    -- An application's open transaction may hold the rule. Its marks then only stay coarser.
    UPDATE gapless.rules SET ruled_since = gapless.reached('removed') WHERE pattern = (
      SELECT pattern FROM gapless.rules WHERE pattern = change.pattern AND ruled_since IS NULL FOR UPDATE SKIP LOCKED);
    IF NOT EXISTS (SELECT FROM gapless.rules WHERE pattern = change.pattern) THEN
      PERFORM gapless.set_reached('sweep', 0);
    END IF;
  END IF;
  streams := ARRAY(
    SELECT stream FROM gapless.catalog
    WHERE stream >= gapless.stem(change.pattern) AND stream > coalesce(change.after, '') AND stream < gapless.pattern_end(change.pattern)
    ORDER BY stream LIMIT max_streams);
  UPDATE gapless.catalog SET due_at = clock_timestamp() WHERE stream = ANY (streams);
  IF cardinality(streams) = max_streams THEN
    UPDATE gapless.rule_changes SET after = streams[max_streams] WHERE ticket = change.ticket;
  ELSE
    DELETE FROM gapless.rule_changes WHERE ticket = change.ticket;
  END IF;
  RETURN true;
END $$;

-- expire_rows deletes rows for retention, and marks each stream with the highest id that it lost to its rule.
CREATE FUNCTION gapless.expire_rows(ids bigint[], streams text[], throughs bigint[], rules text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF coalesce(cardinality(ids), 0) = 0 THEN
    RETURN;
  END IF;
  WITH lost AS MATERIALIZED (
    SELECT stream, through, CASE WHEN (SELECT id FROM gapless.newest_event(stream)) > through THEN 0 ELSE through END AS unreplaced, rule
    FROM unnest(streams, throughs, rules) given(stream, through, rule)
  ), marked AS (
    INSERT INTO gapless.losses AS old (stream, through, unreplaced, rule) SELECT * FROM lost
    ON CONFLICT (stream) DO UPDATE SET through = greatest(old.through, excluded.through), unreplaced = greatest(old.unreplaced, excluded.unreplaced),
      rule = CASE WHEN excluded.through > old.through THEN excluded.rule ELSE old.rule END, emptied_at = NULL
  )
  INSERT INTO gapless.rule_losses AS old (rule, through, unreplaced) SELECT rule, max(through), max(unreplaced) FROM lost GROUP BY rule
  ON CONFLICT (rule) DO UPDATE SET through = greatest(old.through, excluded.through), unreplaced = greatest(old.unreplaced, excluded.unreplaced)
  WHERE excluded.through > old.through OR excluded.unreplaced > old.unreplaced;
  PERFORM gapless.set_reached('removed', greatest(gapless.reached('removed'), (SELECT max(through) FROM unnest(throughs) through)));
  PERFORM gapless.expire_consumers(ids);
  PERFORM gapless.delete_rows(ids, keep_positions => true, keep_keys => true);
END $$;

-- due_rows returns the rows that a stream's rule removes now, up to the id settled, and when to look again.
CREATE FUNCTION gapless.due_rows(entry gapless.catalog, rule gapless.rules, settled bigint, max_rows int, OUT ids bigint[], OUT due_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
  moment CONSTANT timestamptz := clock_timestamp();
  cutoff CONSTANT bigint := gapless.micros(moment - rule.max_age);
  -- A busy stream loses its rows in batches.
  soon CONSTANT timestamptz := moment + interval '1 s';
  excess bigint := entry.events - rule.max_events;
  oldest record;
BEGIN
  ids := '{}';
  IF cutoff IS NULL AND coalesce(excess, 0) <= 0 THEN
    RETURN;
  ELSIF EXISTS (SELECT FROM gapless.erased_streams WHERE stream = entry.stream) THEN
    due_at := soon; -- an erase leaves no mark, and frees its keys
    RETURN;
  END IF;
  FOR oldest IN
    SELECT id, ts, notice FROM gapless.log WHERE ts > 0 AND stream = entry.stream AND id + 0 >= entry.first_id AND id + 0 <= entry.last_id ORDER BY id + 0
  LOOP
    CONTINUE WHEN rule.keep_last AND oldest.id = entry.newest;
    IF (excess > 0 OR oldest.ts < cutoff) IS NOT TRUE THEN
      due_at := CASE WHEN cutoff IS NOT NULL THEN greatest(soon, moment + (oldest.ts - cutoff) * interval '1 microsecond') END;
      RETURN;
    ELSIF oldest.id > settled OR cardinality(ids) = max_rows THEN
      due_at := CASE WHEN oldest.id > settled THEN soon ELSE moment END;
      RETURN;
    END IF;
    ids := ids || oldest.id;
    excess := excess - (oldest.notice IS NULL)::int;
  END LOOP;
END $$;

-- apply_rules works through the streams that have come due since due_after.
CREATE FUNCTION gapless.apply_rules(INOUT due_after timestamptz, settled bigint, max_rows int, OUT more boolean) LANGUAGE plpgsql AS $$
DECLARE
  max_streams CONSTANT int := 250;
  moment CONSTANT timestamptz := clock_timestamp();
  entries CONSTANT gapless.catalog[] := ARRAY(
    SELECT c FROM gapless.catalog c WHERE due_at >= due_after AND due_at <= moment ORDER BY due_at LIMIT max_streams);
  entry gapless.catalog;
  rule gapless.rules;
  due record;
  ids bigint[] := '{}';
  streams text[];
  throughs bigint[];
  rules text[];
BEGIN
  FOREACH entry IN ARRAY entries LOOP
    rule := gapless.rule_for(entry.stream);
    SELECT * INTO due FROM gapless.due_rows(entry, rule, settled, max_rows - cardinality(ids));
    UPDATE gapless.catalog SET due_at = due.due_at WHERE stream = entry.stream;
    IF cardinality(due.ids) > 0 THEN
      ids := ids || due.ids;
      streams := streams || entry.stream;
      throughs := throughs || due.ids[cardinality(due.ids)];
      rules := rules || rule.pattern;
    END IF;
    EXIT WHEN cardinality(ids) = max_rows;
  END LOOP;
  PERFORM gapless.expire_rows(ids, streams, throughs, rules);
  more := cardinality(ids) = max_rows OR cardinality(entries) = max_streams;
  due_after := CASE WHEN more THEN entry.due_at ELSE moment END;
END $$;

-- sweep_unruled applies a node's own retention while there are rules. It walks the
-- log once, and removes the old rows of streams that have none.
CREATE FUNCTION gapless.sweep_unruled(keep interval, settled bigint, max_rows int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  cutoff CONSTANT bigint := gapless.micros(clock_timestamp() - keep);
  swept CONSTANT bigint := greatest(gapless.reached('sweep'), (SELECT id FROM gapless.floor WHERE one));
  reached CONSTANT bigint := gapless.last_before(cutoff, swept, least(settled, swept + max_rows));
  step record;
BEGIN
  WITH unruled AS MATERIALIZED (
    SELECT * FROM (
      SELECT stream, array_agg(id) AS ids, max(id) AS through FROM gapless.log
      WHERE id > swept AND id <= reached AND NOT EXISTS (SELECT FROM gapless.erased_streams e WHERE e.stream = log.stream AND e.through >= log.id)
      GROUP BY stream OFFSET 0
    ) streams WHERE (gapless.rule_for(stream)).pattern IS NULL
  )
  SELECT * INTO step FROM
    (SELECT array_agg(stream) AS streams, array_agg(through) AS throughs, array_agg(''::text) AS rules FROM unruled) marks,
    (SELECT array_agg(id) AS ids FROM unruled, unnest(ids) id) due;
  IF reached > swept THEN
    PERFORM gapless.expire_rows(step.ids, step.streams, step.throughs, step.rules), gapless.set_reached('sweep', reached);
  END IF;
  RETURN reached = swept + max_rows;
END $$;

-- merge_losses drops the marks of streams that have been empty for a day, and returns whether more remain.
CREATE FUNCTION gapless.merge_losses(max_rows int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  streams CONSTANT text[] := ARRAY(SELECT stream FROM gapless.losses WHERE emptied_at < now() - interval '1 day' ORDER BY emptied_at LIMIT max_rows);
BEGIN
  WITH dropped AS (
    DELETE FROM gapless.losses l WHERE stream = ANY (streams) AND gapless.is_prefix(rule)
      AND NOT EXISTS (SELECT FROM gapless.catalog c WHERE c.stream = l.stream)
    RETURNING rule, through
  )
  UPDATE gapless.rule_losses r SET merged = greatest(r.merged, highest.through)
  FROM (SELECT rule, max(through) AS through FROM dropped GROUP BY rule) highest WHERE r.rule = highest.rule;
  UPDATE gapless.losses SET emptied_at = NULL WHERE stream = ANY (streams);
  RETURN cardinality(streams) = max_rows;
END $$;

-- loss_after returns the highest id above lo that a matching stream may have lost to retention, and to which rule.
-- With latest, the loss of a replaced event does not count.
CREATE FUNCTION gapless.loss_after(names text[], prefixes text[], lo bigint, latest boolean, OUT through bigint, OUT rule text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  WITH recent AS MATERIALIZED (
    SELECT r.rule, mark.through, least(r.merged, mark.through) AS merged, gapless.stem(r.rule) AS stem, gapless.is_prefix(r.rule) AS is_prefix
    FROM gapless.rule_losses r, LATERAL (SELECT CASE WHEN latest THEN r.unreplaced ELSE r.through END) mark(through) WHERE mark.through > lo
  ), losses AS NOT MATERIALIZED (
    SELECT l.stream, CASE WHEN latest THEN l.unreplaced ELSE l.through END AS through, l.rule FROM gapless.losses l
  )
  SELECT marks.through, marks.rule INTO through, rule FROM (
    SELECT l.through, l.rule FROM losses l WHERE l.stream = ANY (names)
    UNION ALL
    -- Rules that lie within a prefix.
    SELECT r.through, r.rule FROM recent r WHERE r.stem ^@ ANY (CASE WHEN r.stem ^@ '$' THEN array_remove(prefixes, '') ELSE prefixes END)
    UNION ALL
    -- Prefixes that lie within a rule.
    SELECT highest.* FROM unnest(prefixes) prefix, LATERAL (
      SELECT l.through, l.rule FROM losses l
      WHERE EXISTS (SELECT FROM recent r WHERE r.is_prefix AND prefix ^@ r.stem AND prefix <> r.stem)
        AND l.stream >= prefix AND l.stream < gapless.prefix_end(prefix)
      ORDER BY l.through DESC LIMIT 1) highest
    UNION ALL
    -- A merged mark counts for all under its rule, but for what a narrower rule has kept from it.
    SELECT least(r.merged, CASE WHEN r.rule = '' OR own.pattern <> r.rule AND own.pattern ^@ r.stem THEN own.ruled_since END), r.rule
    FROM recent r, LATERAL (
      SELECT pattern FROM (SELECT unnest(names) UNION ALL SELECT unnest(prefixes) || '*') asked(pattern)
      WHERE r.merged > lo AND pattern ^@ r.stem AND (pattern ^@ '$') = (r.stem ^@ '$') OFFSET 0
    ) covered, gapless.rule_for(covered.pattern) own
  ) marks WHERE marks.through > lo ORDER BY marks.through DESC LIMIT 1;
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.loss_after, gapless.merge_losses, gapless.sweep_unruled, gapless.apply_rules, gapless.due_rows, gapless.expire_rows,
  gapless.apply_rule_change, gapless.schedule_retention, gapless.preview_retention, gapless.unset_retention, gapless.set_retention,
  gapless.check_rule, gapless.is_pattern, gapless.rule_for, gapless.pattern_end, gapless.is_prefix, gapless.stem;
DROP VIEW gapless.retention;
DROP TABLE gapless.rule_losses, gapless.losses, gapless.rule_changes, gapless.rules;
