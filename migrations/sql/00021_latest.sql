-- Finding the newest event of each stream, in the order of the log.
--
-- The catalog has each stream's newest event up to the fold, and is indexed by that
-- id. So a reader pays for the streams, and not for the events that they have had.
-- What it names is only a candidate, since a newer event may follow the fold.

-- +goose Up

CREATE VIEW gapless.latest_candidates AS
SELECT newest AS id, stream FROM gapless.catalog UNION ALL SELECT id, stream FROM gapless.notices;

-- find_candidates_by_id looks at the first span candidates of all streams. It suits a prefix that has many of them.
CREATE FUNCTION gapless.find_candidates_by_id(prefixes text[], lo bigint, hi bigint, max_rows int, span int, OUT ids bigint[], OUT reached bigint)
LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
  ids := ARRAY(
    SELECT id FROM (SELECT * FROM gapless.latest_candidates WHERE id > lo AND id <= hi ORDER BY id LIMIT span) front
    WHERE stream ^@ ANY (prefixes) LIMIT max_rows);
  reached := coalesce(ids[max_rows], (SELECT id FROM gapless.latest_candidates WHERE id > lo AND id <= hi ORDER BY id OFFSET span - 1 LIMIT 1), hi);
END $$;

-- find_candidates picks the cheaper way to the candidates in a span that is folded.
CREATE FUNCTION gapless.find_candidates(prefixes text[], lo bigint, hi bigint, max_rows int, OUT ids bigint[], OUT reached bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  most_by_name CONSTANT int := 20000;
  longest_span CONSTANT int := least(32768, 2000000 / cardinality(prefixes));
BEGIN
  SELECT * INTO ids, reached FROM gapless.find_candidates_by_id(prefixes, lo, hi, max_rows, least(4 * max_rows, longest_span));
  IF cardinality(ids) = max_rows OR reached = hi THEN
    RETURN;
  ELSIF cardinality(ids) * 8 < max_rows THEN
    ids := ARRAY(
      SELECT id FROM unnest(prefixes) prefix,
      LATERAL (SELECT id FROM gapless.latest_candidates WHERE stream >= prefix AND stream < gapless.prefix_end(prefix) OFFSET 0) under
      LIMIT most_by_name + 1);
    IF cardinality(ids) <= most_by_name THEN
      ids := ARRAY(SELECT id FROM unnest(ids) id WHERE id > lo AND id <= hi ORDER BY id LIMIT max_rows);
      reached := coalesce(ids[max_rows], hi);
      RETURN;
    END IF;
  END IF;
  SELECT * INTO ids, reached FROM gapless.find_candidates_by_id(prefixes, lo, hi, max_rows, longest_span);
END $$;

-- find_latest is gapless.find for the notices, and the events that nothing has replaced.
CREATE FUNCTION gapless.find_latest(names text[], prefixes text[], lo bigint, hi bigint, max_rows int, OUT ids bigint[], OUT reached bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  few_streams CONSTANT int := 256;
  folded CONSTANT bigint := least(hi, greatest(lo, gapless.reached('fold')));
  under text[];
BEGIN
  -- In a busy log, a probe of each of a few streams costs less than a scan of what follows the fold.
  IF hi - folded > 16 * few_streams THEN
    under := gapless.streams_under(prefixes, few_streams + 1);
    IF cardinality(under) <= few_streams THEN
      names := names || under;
      prefixes := '{}';
    END IF;
  END IF;

  reached := hi;
  IF cardinality(prefixes) > 0 THEN
    SELECT * INTO ids, reached FROM gapless.find_candidates(prefixes, lo, folded, max_rows);
    IF cardinality(ids) < max_rows AND reached = folded THEN
      reached := least(hi, folded + least(32768, 2000000 / cardinality(prefixes)));
      ids := ids || ARRAY(
        SELECT max(id) FROM gapless.log WHERE id > folded AND id <= reached AND stream ^@ ANY (prefixes)
        GROUP BY stream, CASE WHEN notice THEN id END ORDER BY 1 LIMIT max_rows - cardinality(ids));
      reached := coalesce(ids[max_rows], reached);
    END IF;
  END IF;
  IF cardinality(ids) > 0 AND (SELECT head_id FROM gapless.bounds) > gapless.reached('fold') THEN
    ids := ARRAY(
      SELECT given.id FROM unnest(ids) given(id), LATERAL (SELECT stream, notice FROM gapless.log WHERE id = given.id LIMIT 1) candidate
      WHERE candidate.notice OR given.id = (SELECT id FROM gapless.newest_event(candidate.stream)));
  END IF;

  ids := ARRAY(
    SELECT unnest(ids)
    UNION ALL SELECT newest.id FROM unnest(names) name, gapless.newest_event(name) newest WHERE newest.id > lo AND newest.id <= reached
    UNION ALL SELECT notice.id FROM unnest(names) name,
      LATERAL (SELECT id FROM gapless.notices WHERE stream = name AND id + 0 > lo AND id + 0 <= reached ORDER BY id + 0 LIMIT max_rows) notice
    ORDER BY 1 LIMIT max_rows);
  reached := coalesce(ids[max_rows], reached);
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.find_latest, gapless.find_candidates, gapless.find_candidates_by_id;
DROP VIEW gapless.latest_candidates;
