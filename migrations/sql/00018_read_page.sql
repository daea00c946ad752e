-- Reading a log with holes, at a cost that follows the result and not the log's size.

-- +goose Up

-- find_by_merge returns the first max_rows ids of many streams. It reads a short run of
-- each, and a longer one only of those whose whole run was among the best so far.
CREATE FUNCTION gapless.find_by_merge(names text[], lo bigint, hi bigint, backward boolean, max_rows int, OUT ids bigint[], OUT reached bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  -- A place is an id, negated when reading backward, so that the best come first either way.
  best bigint[] := '{}';
  starts bigint[] := array_fill(CASE WHEN backward THEN -hi - 1 ELSE lo END, ARRAY[cardinality(names)]);
  last_place bigint := CASE WHEN backward THEN -lo - 1 ELSE hi END;
  run_length int := 1 + max_rows / greatest(1, cardinality(names));
BEGIN
  WHILE cardinality(names) > 0 LOOP
    WITH runs AS MATERIALIZED (
      SELECT name, CASE WHEN backward
        THEN ARRAY(SELECT -id FROM gapless.log WHERE ts > 0 AND stream = name AND id + 0 < -start AND id + 0 >= -last_place
                   ORDER BY id + 0 DESC LIMIT run_length)
        ELSE ARRAY(SELECT id FROM gapless.log WHERE ts > 0 AND stream = name AND id + 0 > start AND id + 0 <= last_place
                   ORDER BY id + 0 LIMIT run_length)
        END AS run
      FROM unnest(names, starts) given(name, start)
    ), merged AS MATERIALIZED (
      SELECT ARRAY(SELECT unnest(best) UNION ALL SELECT unnest(run) FROM runs ORDER BY 1 LIMIT max_rows) AS places
    ), edge AS MATERIALIZED (
      SELECT coalesce(places[max_rows], last_place) AS place FROM merged
    )
    SELECT (SELECT places FROM merged), (SELECT place FROM edge), array_agg(name), array_agg(run[run_length])
    INTO best, last_place, names, starts FROM runs WHERE run[run_length] < (SELECT place FROM edge);
    run_length := least(4 * run_length, max_rows);
  END LOOP;
  ids := ARRAY(SELECT abs(place) FROM unnest(best) place);
  reached := abs(last_place);
END $$;

-- find_by_catalog searches only the streams that have a row after lo. It returns nulls if a scan would be cheaper.
CREATE FUNCTION gapless.find_by_catalog(
  names text[], prefixes text[], lo bigint, hi bigint, backward boolean, max_rows int, OUT ids bigint[], OUT reached bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  most_streams CONSTANT int := 20000;
  folded CONSTANT bigint := greatest(gapless.reached('fold'), lo);
  changed text[];
  left_out bigint;
BEGIN
  IF hi - folded > 65536 THEN
    RETURN; -- the catalog is far behind, as just after an upgrade
  END IF;
  WITH candidates AS MATERIALIZED (
    SELECT c.* FROM unnest(prefixes) prefix, LATERAL (
      SELECT stream, last_id FROM gapless.catalog
      WHERE stream >= prefix AND stream < gapless.prefix_end(prefix) AND last_id > lo AND first_id <= hi OFFSET 0) c
  )
  -- Backward, the streams that ended last fill the page, and the rest can wait.
  SELECT (SELECT last_id FROM candidates WHERE backward AND last_id <= hi ORDER BY last_id DESC OFFSET max_rows LIMIT 1) AS edge,
         ARRAY(SELECT stream FROM candidates WHERE NOT backward OR last_id > hi LIMIT most_streams + 1)
         || ARRAY(SELECT stream FROM candidates WHERE backward AND last_id <= hi ORDER BY last_id DESC LIMIT max_rows)
  INTO left_out, changed;
  IF cardinality(changed) <= most_streams THEN
    changed := ARRAY(SELECT unnest(changed) COLLATE "C" UNION SELECT stream FROM gapless.log WHERE id > folded AND id <= hi AND stream ^@ ANY (prefixes));
    SELECT * INTO ids, reached FROM gapless.find_by_merge(names || changed, greatest(lo, left_out), hi, backward, max_rows);
  END IF;
END $$;

-- find picks the cheapest search. No stream may match two of the names and prefixes.
CREATE OR REPLACE FUNCTION gapless.find(
  names text[], prefixes text[], lo bigint, hi bigint, backward boolean, max_rows int,
  OUT ids bigint[], OUT reached bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  few_streams CONSTANT int := 256;
  longest_span CONSTANT int := least(16384, 2000000 / greatest(1, cardinality(names) + cardinality(prefixes)));
  span CONSTANT int := least(4 * max_rows, longest_span);
  sample CONSTANT int := 128;
  under text[] := '{}';
  scans boolean := cardinality(prefixes) > 0 OR cardinality(names) > 8;
BEGIN
  -- A scan fills the page only if one id in four matches. For names alone, a sample says if that is worth a try.
  IF scans AND cardinality(prefixes) = 0 AND span > 4 * sample AND hi - lo > span THEN
    scans := cardinality((gapless.find_by_scan(names, prefixes, lo, hi, backward, sample / 16, sample)).ids) = sample / 16;
  END IF;
  IF scans THEN
    SELECT * INTO ids, reached FROM gapless.find_by_scan(names, prefixes, lo, hi, backward, max_rows, span);
    IF cardinality(ids) = max_rows OR hi - lo <= span THEN
      RETURN;
    END IF;
    under := gapless.streams_under(prefixes, few_streams + 1);
  END IF;
  IF cardinality(under) <= few_streams THEN
    SELECT * INTO ids, reached FROM gapless.find_by_stream(names || under, lo, hi, backward, max_rows);
    RETURN;
  END IF;
  -- Where one id in 32 matches, scanning costs less than a look at every stream.
  IF cardinality(ids) * 32 < span AND hi - lo > longest_span THEN
    SELECT * INTO ids, reached FROM gapless.find_by_catalog(names, prefixes, lo, hi, backward, max_rows);
    IF reached IS NOT NULL THEN
      RETURN;
    END IF;
  END IF;
  SELECT * INTO ids, reached FROM gapless.find_by_scan(names, prefixes, lo, hi, backward, max_rows, longest_span);
END $$;

-- number_at returns the nth of some joined numbers of eight bytes, counting from 1.
CREATE FUNCTION gapless.number_at(numbers bytea, n int) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN ('x' || encode(substr(numbers, 8 * n - 7, 8), 'hex'))::bit(64)::bigint;

-- read_page returns the matching rows between after_id and before_id, either of which
-- may be null, the log's bounds, and what retention has taken after after_id. Being
-- STABLE, it reads all of that in one snapshot, so that no removal can overtake it unnoticed.
--
-- The prefix '' stands for '*', which matches no reserved stream. Such rows may still come
-- with it, and the caller drops those that it did not ask for.
--
-- The rows come joined, column by column, which is far cheaper than arrays. ids, tss and lengths
-- have eight bytes for each row. Those of lengths are the stream's (2), the sender's (2) and the data's (4).
-- notices, finals and erased list the notices, the final events, and the rows to leave out.
CREATE FUNCTION gapless.read_page(
  names text[], prefixes text[], after_id bigint, claimed_ts bigint, before_id bigint, backward boolean, max_rows int, max_bytes int,
  latest boolean DEFAULT false,
  OUT head_id bigint, OUT head_ts bigint, OUT floor_id bigint, OUT floor_ts bigint, OUT after_ts bigint,
  OUT removed_id bigint, OUT lost_id bigint, OUT lost_ts bigint, OUT lost_rule text,
  OUT next_id bigint, OUT next_ts bigint, OUT more boolean,
  OUT notices bigint[], OUT finals bigint[], OUT erased bigint[],
  OUT ids bytea, OUT tss bytea, OUT lengths bytea, OUT streams text, OUT senders text, OUT datas text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  lo bigint;
  hi bigint;
  erasing boolean;
  matches bigint[];
  sizes int[];
  largest int;
  share int := max_bytes / max_rows;
  -- The commonest reads need no search: one index has their events in order.
  whole_log CONSTANT boolean := NOT latest AND '' = ANY (prefixes);
  single CONSTANT boolean := cardinality(names) = 1 AND cardinality(prefixes) = 0;
  one_stream CONSTANT boolean := NOT (backward OR latest) AND single;
  with_reserved CONSTANT boolean := cardinality(names) + cardinality(prefixes) > 1;
  longest_span CONSTANT int := 65536;
  -- The last id that the search covers.
  edge bigint;
BEGIN
  IF pg_is_in_recovery() THEN
    -- A standby that lags would look like a rewound log.
    RAISE read_only_sql_transaction USING MESSAGE = 'this server is a standby; connect to the primary';
  END IF;
  SELECT b.*, coalesce((SELECT reached FROM gapless.progress WHERE task = 'removed' ORDER BY reached DESC LIMIT 1), 0),
         EXISTS (SELECT FROM gapless.erased_streams)
  INTO STRICT head_id, head_ts, floor_id, floor_ts, removed_id, erasing FROM gapless.bounds b;
  after_ts := CASE WHEN after_id = head_id AND claimed_ts = head_ts THEN head_ts ELSE gapless.cursor_ts(after_id, claimed_ts) END;
  lo := greatest(after_id, floor_id);
  hi := least(before_id - 1, head_id);
  IF hi <= lo THEN
    next_id := CASE WHEN backward THEN hi + 1 ELSE lo END;
    next_ts := CASE WHEN next_id = after_id THEN after_ts ELSE gapless.ts_at(next_id) END;
    more := false;
    RETURN;
  END IF;
  IF removed_id > lo THEN
    SELECT through, gapless.ts_at(through), rule INTO lost_id, lost_ts, lost_rule FROM gapless.loss_after(names, prefixes, lo, latest);
  END IF;
  IF erasing AND single THEN
    lo := greatest(lo, (SELECT least(hi - 1, max(through)) FROM gapless.erased_streams WHERE stream = names[1] HAVING count(*) > 0));
  END IF;

  IF whole_log AND NOT with_reserved AND hi - lo > longest_span THEN
    -- Any number of reserved rows may have to be passed over.
    edge := CASE WHEN backward THEN greatest(lo + 1, (SELECT max(id) FROM gapless.log WHERE id > lo AND id <= hi) - longest_span)
      ELSE least(hi, (SELECT min(id) FROM gapless.log WHERE id > lo AND id <= hi) + longest_span) END;
  ELSIF whole_log OR one_stream THEN
    edge := CASE WHEN backward THEN lo + 1 ELSE hi END;
  ELSIF latest AND '' = ANY (prefixes) THEN
    SELECT * INTO matches, edge FROM gapless.find_latest('{}', '{""}', lo, hi, max_rows);
  ELSIF latest THEN
    SELECT * INTO matches, edge FROM gapless.find_latest(names, prefixes, lo, hi, max_rows);
  ELSE
    SELECT * INTO matches, edge FROM gapless.find(names, prefixes, lo, hi, backward, max_rows);
  END IF;
  next_id := edge;
  -- A running total of sizes would more than double the cost. So read on the hope that
  -- no event's data is over its share of the bytes, and that all fit. If not, read again what does.
  LOOP
    SELECT array_agg(id) FILTER (WHERE notice), array_agg(id) FILTER (WHERE final),
           array_agg(id) FILTER (WHERE erasing AND id <= (SELECT max(through) FROM gapless.erased_streams e WHERE e.stream = events.stream)),
           string_agg(int8send(id), ''), string_agg(int8send(ts), ''),
           string_agg(int8send((octet_length(stream)::bigint << 48) | (coalesce(octet_length(sender), 0)::bigint << 32) | octet_length(data)), ''),
           string_agg(stream, ''), string_agg(sender, ''), string_agg(data, '') FILTER (WHERE octet_length(data) <= share),
           max(octet_length(data)) -- which reads no large value
    INTO notices, finals, erased, ids, tss, lengths, streams, senders, datas, largest
    FROM (
      -- Only one of these yields rows.
      (SELECT * FROM gapless.log WHERE whole_log AND NOT backward AND id > lo AND id <= edge AND (with_reserved OR NOT stream ^@ '$')
       ORDER BY id LIMIT max_rows)
      UNION ALL
      (SELECT * FROM gapless.log WHERE whole_log AND backward AND id >= edge AND id <= hi AND (with_reserved OR NOT stream ^@ '$')
       ORDER BY id DESC LIMIT max_rows)
      UNION ALL
      (SELECT * FROM gapless.log WHERE one_stream AND ts > 0 AND stream = names[1] AND id + 0 > lo AND id + 0 <= hi
       ORDER BY id + 0 LIMIT max_rows)
      UNION ALL
      (SELECT event.* FROM unnest(matches[:max_rows]) match(id),
       LATERAL (SELECT * FROM gapless.log WHERE log.id = match.id LIMIT 1) event)
    ) events;
    IF length(ids) = 8 * max_rows THEN
      next_id := gapless.number_at(ids, max_rows);
    END IF;
    -- An event's JSON takes at most its data, twice its names, and 84 bytes.
    EXIT WHEN largest IS NULL OR largest <= share AND (length(ids) = 8 OR
      octet_length(datas) + 2 * (octet_length(streams) + coalesce(octet_length(senders), 0)) + 84 * (length(ids) / 8) <= max_bytes);
    share := largest;
    sizes := ARRAY(
      SELECT (packed & 4294967295) + 2 * ((packed >> 48) + (packed >> 32 & 65535)) + 84
      FROM (SELECT gapless.number_at(lengths, n) AS packed FROM generate_series(1, length(lengths) / 8) n OFFSET 0) each);
    max_rows := least(max_rows, gapless.rows_within(sizes, max_bytes));
  END LOOP;

  next_ts := CASE WHEN length(ids) = 8 * max_rows THEN gapless.number_at(tss, max_rows) ELSE gapless.ts_at(next_id) END;
  more := next_id <> CASE WHEN backward THEN lo + 1 ELSE hi END;
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.read_page, gapless.number_at, gapless.find_by_catalog, gapless.find_by_merge;
