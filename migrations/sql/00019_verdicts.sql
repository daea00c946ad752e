-- Judging what is appended: keys, expected predecessors, and streams that have ended.
--
-- Publishes from a socket and from the outbox pass through the same store_rows. It
-- gives every row its verdict in one call, so a row that loses costs its neighbours
-- no second attempt.

-- +goose Up

-- Why row n of a batch was not stored. id and ts are those of the event that a
-- 'duplicate' repeats, and id is the stream's newest for a 'conflict'. The other
-- reasons are 'key_conflict', 'stream_ended', and 'withdrawn' for the rest of a refused group.
CREATE TYPE gapless.verdict AS (n int, reason text, id bigint, ts bigint);

ALTER TABLE gapless.receipts ADD COLUMN verdicts jsonb;
ALTER TABLE gapless.outbox ADD COLUMN final boolean;
ALTER TABLE gapless.rejected ALTER COLUMN key DROP NOT NULL, ADD COLUMN reason text NOT NULL DEFAULT 'key_conflict';
COMMENT ON TABLE gapless.rejected IS 'SQL publishes that were not stored, for the reason key_conflict or stream_ended.';

-- judge_rows returns the verdicts of a batch that follows prev_id, in order. It looks only at the
-- suspects, whose keys are taken or repeated, and at the streams that have ended, or
-- for which a row has a condition. Each of those rows sees the ones stored before it.
CREATE FUNCTION gapless.judge_rows(
  prev_id bigint, ts bigint, streams text[], keys text[], senders text[], datas text[], finals boolean[], expects bigint[], group_ends int[],
  suspects int[], ended text[])
RETURNS gapless.verdict[] LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  verdicts gapless.verdict[] := array_fill(NULL::gapless.verdict, ARRAY[cardinality(streams)]);
  verdict gapless.verdict;
  -- By row: the id that it has unless its group is refused, its digest, and its stream's row before it.
  ids bigint[];
  digests bytea[];
  previous_rows int[];
  -- By the first row of each stream or key: its latest row with an id, and the stream's newest id before the batch.
  stream_rows int[];
  key_rows int[];
  newest_ids bigint[];
  -- By the first row of each stream: the last group that had a condition on it, and the id of that group's latest row of it.
  conditional_groups int[];
  followed_ids bigint[];
  -- How many rows have got no id so far, and how many had not before the present group.
  dropped int := 0;
  dropped_before int;
  group_end int := 0;
  refused_through int := 0;
  first int;
  previous int;
  given record;
BEGIN
  FOR given IN
    WITH batch AS NOT MATERIALIZED (
      SELECT * FROM unnest(streams, keys, senders, datas, finals, expects, group_ends)
      WITH ORDINALITY batch(stream, key, sender, data, final, expect, last, n)
    ), judged AS MATERIALIZED (
      SELECT n::int, stream COLLATE "C", expect, coalesce(last, n)::int AS last, stream IN (SELECT unnest(ended)) AS has_ended,
             CASE WHEN suspect THEN key COLLATE "C" END AS key, CASE WHEN suspect THEN gapless.digest(sender, data, final) END AS digest
      FROM (SELECT *, n::int IN (SELECT unnest(suspects)) AS suspect FROM batch) marked
      WHERE suspect OR stream IN (
        SELECT unnest(ended) UNION ALL SELECT c.stream FROM unnest(streams, finals, expects) c(stream, final, expect) WHERE c.final OR c.expect IS NOT NULL)
    )
    SELECT judged.*, min(n) OVER (PARTITION BY stream) AS stream_slot, min(n) OVER (PARTITION BY stream, key) AS key_slot,
           held.id AS held_id, held.ts AS held_ts, held.digest AS held_digest
    FROM judged LEFT JOIN LATERAL gapless.key_owner(judged.stream, judged.key) held ON true ORDER BY n
  LOOP
    CONTINUE WHEN given.n <= refused_through;
    IF given.last > group_end THEN
      group_end := given.last;
      dropped_before := dropped;
    END IF;
    previous := stream_rows[given.stream_slot];
    WHILE previous IS NOT NULL AND ids[previous] IS NULL LOOP
      previous := previous_rows[previous];
    END LOOP;
    stream_rows[given.stream_slot] := previous;
    IF given.key IS NOT NULL AND ids[key_rows[given.key_slot]] IS NOT NULL THEN
      given.held_id := ids[key_rows[given.key_slot]];
      given.held_ts := ts;
      given.held_digest := digests[key_rows[given.key_slot]];
    END IF;
    -- The rows behind a conditional one must follow it directly, even if it is a duplicate.
    IF given.expect IS NULL AND conditional_groups[given.stream_slot] = group_end THEN
      given.expect := followed_ids[given.stream_slot];
    END IF;
    IF given.expect IS NOT NULL AND newest_ids[given.stream_slot] IS NULL THEN
      newest_ids[given.stream_slot] := coalesce((SELECT id FROM gapless.newest_event(given.stream)), 0);
    END IF;

    verdict := (given.n, CASE
      WHEN given.held_digest = given.digest THEN 'duplicate'
      WHEN given.held_id IS NOT NULL THEN 'key_conflict'
      WHEN given.has_ended OR finals[previous] THEN 'stream_ended'
      WHEN given.expect <> coalesce(ids[previous], newest_ids[given.stream_slot]) THEN 'conflict'
    END, coalesce(given.held_id, ids[previous], newest_ids[given.stream_slot]), given.held_ts);
    IF given.expect IS NOT NULL THEN
      conditional_groups[given.stream_slot] := group_end;
      followed_ids[given.stream_slot] := coalesce(given.held_id, prev_id + given.n - dropped);
    END IF;

    IF verdict.reason IS NULL THEN
      ids[given.n] := prev_id + given.n - dropped;
      digests[given.n] := given.digest;
      previous_rows[given.n] := previous;
      stream_rows[given.stream_slot] := given.n;
      key_rows[given.key_slot] := given.n;
      CONTINUE;
    ELSIF verdict.reason = 'duplicate' THEN
      dropped := dropped + 1;
    ELSE
      first := group_end;
      WHILE group_ends[first - 1] = group_end LOOP
        first := first - 1;
      END LOOP;
      FOR n IN first .. group_end LOOP
        ids[n] := NULL;
        verdicts[n] := ROW(n, 'withdrawn', NULL, NULL)::gapless.verdict;
      END LOOP;
      dropped := dropped_before + group_end - first + 1;
      refused_through := group_end;
    END IF;
    verdicts[given.n] := verdict;
  END LOOP;
  RETURN (SELECT array_agg(v) FROM unnest(verdicts) v WHERE v.n IS NOT NULL);
END $$;

-- store_rows appends the rows that get no verdict, after prev_id and with the time ts.
-- The caller holds the append lock. An empty key or sender stands for none.
--
-- The last four arrays may be null. group_ends has, for each row, the last row of the
-- group with which it is stored or refused. repeats lists the rows that share a key.
-- Unless look_up is set, a key that a row of the log holds raises unique_violation.
CREATE FUNCTION gapless.store_rows(
  prev_id bigint, ts bigint, streams text[], keys text[], senders text[], datas text[],
  finals boolean[], expects bigint[], group_ends int[], repeats int[], look_up boolean)
RETURNS gapless.verdict[] LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  suspects int[] := repeats;
  ended text[];
  verdicts gapless.verdict[];
  ids bigint[];
BEGIN
  IF look_up THEN
    suspects := repeats || (
      SELECT array_agg(given.n) FROM (SELECT unnest(streams), unnest(keys), generate_series(1, cardinality(keys))) given(stream, key, n),
      gapless.key_owner(given.stream, given.key) WHERE given.key <> '');
  END IF;
  IF suspects IS NOT NULL THEN
    PERFORM gapless.free_erased_keys(streams, keys) WHERE EXISTS (SELECT FROM gapless.erased_streams);
  END IF;
  IF gapless.reached('final') > 0 THEN
    SELECT array_agg(e.stream) INTO ended FROM gapless.ended e WHERE e.stream = ANY (streams);
  END IF;
  IF num_nonnulls(suspects, ended, finals, expects) > 0 THEN
    verdicts := gapless.judge_rows(prev_id, ts, streams, keys, senders, datas, finals, expects, group_ends, suspects, ended);
  END IF;
  IF verdicts IS NOT NULL THEN
    ids := ARRAY(
      SELECT CASE WHEN stored THEN prev_id + count(*) FILTER (WHERE stored) OVER (ORDER BY place) END
      FROM (SELECT place, place NOT IN (SELECT n FROM unnest(verdicts)) AS stored FROM generate_series(1, cardinality(streams)) place) places
      ORDER BY place);
  END IF;

  -- In FROM, unnest would first copy each array into a table.
  INSERT INTO gapless.log (id, ts, stream, key, sender, data, final)
  SELECT coalesce(given.id, prev_id + given.n), ts, given.stream, nullif(given.key, ''), nullif(given.sender, ''), given.data, nullif(given.final, false)
  FROM (SELECT unnest(streams), unnest(keys), unnest(senders), unnest(datas), unnest(finals), unnest(ids), generate_series(1, cardinality(streams)))
    given(stream, key, sender, data, final, id, n)
  WHERE verdicts IS NULL OR given.id IS NOT NULL;
  IF finals IS NOT NULL THEN
    INSERT INTO gapless.ended SELECT given.stream, coalesce(given.id, prev_id + given.n)
    FROM unnest(streams, finals, ids) WITH ORDINALITY given(stream, final, id, n) WHERE given.final AND (verdicts IS NULL OR given.id IS NOT NULL);
    INSERT INTO gapless.progress VALUES ('final', 1) ON CONFLICT DO NOTHING;
  END IF;
  RETURN verdicts;
END $$;

-- store_hopefully inserts rows without a look at their keys, since the unique index checks them
-- anyway. It stores them all and returns true, or else stores none.
--
-- The index does not know the keys of removed events, and removals do not take the append lock. So
-- one may commit just before the insert, which a look at removed_keys afterwards finds. The insert would
-- also wait for one that is still open, and that may itself wait for the append lock: hence the timeout.
CREATE FUNCTION gapless.store_hopefully(prev_id bigint, ts bigint, streams text[], keys text[], senders text[], datas text[])
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '2ms' AS $$
BEGIN
  IF gapless.store_rows(prev_id, ts, streams, keys, senders, datas, NULL, NULL, NULL, NULL, false) IS NOT NULL THEN
    RAISE unique_violation; -- a stream has ended, and its row may yet be a duplicate
  ELSIF (SELECT max(r.ts) FROM gapless.removed_keys r WHERE r.ts > gapless.key_cutoff()) IS NOT NULL THEN
    RAISE unique_violation;
  END IF;
  RETURN true;
EXCEPTION WHEN unique_violation OR lock_not_available THEN
  RETURN false;
END $$;

-- append_batch is store_rows for a node, which numbers its calls. A call that is
-- repeated, because its reply was lost, gets the same answer and stores nothing.
--
-- If the node hopes that every key is new, store_hopefully goes first. That needs a batch
-- in which nothing else is in question: a repeated key outranks every other verdict.
CREATE FUNCTION gapless.append_batch(
  writer bigint, seq bigint, streams text[], keys text[], senders text[], datas text[],
  finals boolean[], expects bigint[], group_ends int[], repeats int[], hopeful boolean DEFAULT false,
  OUT prev_id bigint, OUT prev_ts bigint, OUT ts bigint, OUT verdicts jsonb)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
  head CONSTANT record := gapless.lock_head();
  receipt gapless.receipts;
  stored boolean := false;
BEGIN
  -- Looking from the newest down keeps this from walking over receipts that are already dead.
  SELECT * INTO receipt FROM gapless.receipts r WHERE r.writer = writer ORDER BY r.seq DESC LIMIT 1;
  IF receipt.seq = seq THEN
    SELECT receipt.prev_id, receipt.prev_ts, receipt.ts, receipt.verdicts INTO prev_id, prev_ts, ts, verdicts;
    RETURN;
  ELSIF receipt.seq > seq THEN
    RAISE 'this append was delayed on its way, and its relay has moved on';
  END IF;
  prev_id := head.head_id;
  prev_ts := head.head_ts;
  ts := head.next_ts;

  IF cardinality(streams) = 1 AND num_nonnulls(finals, expects) = 0 THEN
    -- A quiet node's usual batch takes one statement, unless there is something to judge.
    INSERT INTO gapless.log (id, ts, stream, key, sender, data)
    SELECT prev_id + 1, ts, streams[1], nullif(keys[1], ''), nullif(senders[1], ''), datas[1]
    WHERE NOT EXISTS (SELECT FROM gapless.key_owner(streams[1], keys[1])) AND NOT EXISTS (SELECT FROM gapless.ended e WHERE e.stream = streams[1]);
    stored := FOUND;
  ELSIF hopeful AND num_nonnulls(finals, expects, repeats) = 0 THEN
    IF (SELECT max(r.ts) FROM gapless.removed_keys r WHERE r.ts > gapless.key_cutoff()) IS NULL THEN
      stored := gapless.store_hopefully(prev_id, ts, streams, keys, senders, datas);
    END IF;
  END IF;
  IF NOT stored THEN
    verdicts := to_jsonb(gapless.store_rows(prev_id, ts, streams, keys, senders, datas, finals, expects, group_ends, repeats, '' <> ANY (keys)));
  END IF;

  -- A call that stored nothing leaves a receipt too, or a delayed copy of it could store what was refused.
  IF receipt.seq IS NOT NULL THEN
    UPDATE gapless.receipts r SET seq = seq, prev_id = prev_id, prev_ts = prev_ts, ts = ts, verdicts = verdicts WHERE r.writer = writer AND r.seq = receipt.seq;
  ELSE
    -- A relay's first append clears away those of relays that are long gone.
    DELETE FROM gapless.receipts r WHERE r.ts < gapless.micros(now() - interval '1 day');
    INSERT INTO gapless.receipts VALUES (writer, seq, prev_id, prev_ts, ts, verdicts);
  END IF;
END $$;

-- append_events commits before it answers, so the lock is never held while the server waits for a node.
CREATE PROCEDURE gapless.append_events(
  writer bigint, seq bigint, streams text[], keys text[], senders text[], datas text[],
  finals boolean[] DEFAULT NULL, expects bigint[] DEFAULT NULL, group_ends int[] DEFAULT NULL, repeats int[] DEFAULT NULL, hopeful boolean DEFAULT false,
  INOUT prev_id bigint DEFAULT NULL, INOUT prev_ts bigint DEFAULT NULL, INOUT ts bigint DEFAULT NULL, INOUT verdicts jsonb DEFAULT NULL,
  INOUT server bigint DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
  answer record;
BEGIN
  CALL gapless.begin_write();
  answer := gapless.append_batch(writer, seq, streams, keys, senders, datas, finals, expects, group_ends, repeats, hopeful);
  prev_id := answer.prev_id;
  prev_ts := answer.prev_ts;
  ts := answer.ts;
  verdicts := answer.verdicts;
  COMMIT;
  server := gapless.server_start();
END $$;

-- outbox_move takes those of the given publishes that are still there. Each goes to
-- the log, is a duplicate, or is rejected. It returns the head before and after, and
-- the events of a small batch that was stored whole, which spares its node a read.
CREATE FUNCTION gapless.outbox_move(seqs bigint[], OUT taken bigint, OUT prev_id bigint, OUT head_id bigint, OUT events json)
LANGUAGE plpgsql AS $$
DECLARE
  -- So many transactions in one batch show that publishers commit faster than drains do.
  crowd CONSTANT int := 3;
  head CONSTANT record := gapless.lock_head();
  batch record;
  repeats int[];
  verdicts gapless.verdict[];
BEGIN
  prev_id := head.head_id;
  WITH moved AS (DELETE FROM gapless.outbox WHERE seq = ANY (seqs) AND erase IS NULL RETURNING *)
  SELECT count(*) AS rows, count(key) AS keyed, array_agg(seq) AS seqs, array_agg(published_at) AS times, array_agg(stream) AS streams,
         array_agg(key) AS keys, array_agg(sender) AS senders, array_agg(data) AS datas, CASE WHEN bool_or(final) THEN array_agg(final) END AS finals,
         array_agg(xid) AS xids, sum(octet_length(data)) AS bytes
  INTO batch FROM (SELECT * FROM moved ORDER BY seq) ordered;
  taken := batch.rows;
  IF batch.keyed > 1 THEN
    SELECT array_agg(n) INTO repeats FROM (
      SELECT unnest(array_agg(n::int)) FROM unnest(batch.streams, batch.keys) WITH ORDINALITY given(stream, key, n)
      WHERE key IS NOT NULL GROUP BY stream, key HAVING count(*) > 1) repeated(n);
  END IF;
  IF taken > 0 THEN
    verdicts := gapless.store_rows(prev_id, head.next_ts, batch.streams, batch.keys, batch.senders, batch.datas, batch.finals, NULL, NULL, repeats, batch.keyed > 0);
  END IF;
  IF taken >= crowd THEN
    PERFORM gapless.stay_awake() FROM (SELECT DISTINCT unnest(batch.xids) OFFSET crowd - 1 LIMIT 1) transactions;
  END IF;
  head_id := prev_id + taken - coalesce(cardinality(verdicts), 0);
  IF verdicts IS NOT NULL THEN
    -- Logical replication copies no sequence, so after a cutover the outbox numbers its rows from 1 again.
    INSERT INTO gapless.rejected (seq, published_at, stream, key, sender, data, reason)
    SELECT greatest(batch.seqs[n], (SELECT max(seq) FROM gapless.rejected) + row_number() OVER (ORDER BY n)),
           batch.times[n], batch.streams[n], batch.keys[n], batch.senders[n], batch.datas[n], reason
    FROM unnest(verdicts) WHERE reason <> 'duplicate';
  ELSIF taken <= 128 AND batch.bytes <= 65536 THEN
    events := json_build_object(
      'prev_ts', head.head_ts, 'ts', head.next_ts, 'streams', batch.streams, 'senders', batch.senders, 'datas', batch.datas, 'finals', batch.finals);
  END IF;
END $$;

-- final_event returns the id of the event that has ended a stream, or 0.
CREATE FUNCTION gapless.final_event(wanted text) RETURNS bigint LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
  RETURN coalesce((SELECT id FROM gapless.ended WHERE stream = wanted), 0);
END $$;

-- finals_used reports whether any stream has ever been ended.
CREATE FUNCTION gapless.finals_used() RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
  RETURN gapless.reached('final') > 0;
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP ROUTINE gapless.finals_used, gapless.final_event, gapless.outbox_move, gapless.append_events, gapless.append_batch,
  gapless.store_hopefully, gapless.store_rows, gapless.judge_rows;
DROP TYPE gapless.verdict;
