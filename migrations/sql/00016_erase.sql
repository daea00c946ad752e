-- Erasing.
--
-- An erase waits in the outbox like a publish, so it follows what was published
-- before it. At its turn it deletes, and appends a notice to each stream that it
-- touched. Nodes and clients learn of it from the log, in order with the events.

-- +goose Up

-- True for an erase. Its data holds its arguments, and its key the ticket of a caller who waits.
ALTER TABLE gapless.outbox ADD COLUMN erase boolean;

CREATE FUNCTION gapless.check_erase(id bigint, stream text, sender text) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
  problem CONSTANT text := CASE
    WHEN num_nonnulls(id, stream, sender) = 0 THEN 'nothing was erased, since all arguments are NULL; give an id, a stream or a sender'
    WHEN id < 1 THEN 'the id is under 1; give that of a stored event'
    WHEN stream IS NOT NULL AND NOT gapless.is_stream_name(stream)
      THEN format('bad stream name %s; name one stream, and no pattern', to_json(left(stream, 64)))
  END;
BEGIN
  IF problem IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'gapless: ' || problem;
  END IF;
  PERFORM gapless.check_text('sender', sender COLLATE "C"), gapless.require_finished('erasing');
END $$;

CREATE FUNCTION gapless.queue_erase(id bigint, stream text, sender text, ticket uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM gapless.check_erase(id, stream, sender);
  INSERT INTO gapless.outbox (erase, stream, key, data) VALUES (true, '', ticket, json_build_object('id', id, 'stream', stream, 'sender', sender));
  IF gapless.may_notify() THEN
    PERFORM pg_notify('gapless', '');
  END IF;
END $$;

CREATE FUNCTION gapless.erase(id bigint DEFAULT NULL, stream text DEFAULT NULL, sender text DEFAULT NULL) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS 'SELECT gapless.queue_erase(id, stream, sender, NULL)';

-- request_erase is gapless.erase for a caller who follows it with erase_progress.
CREATE PROCEDURE gapless.request_erase(id bigint, stream text, sender text, INOUT ticket uuid DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_write();
  ticket := gen_random_uuid();
  PERFORM gapless.queue_erase(id, stream, sender, ticket);
  COMMIT;
END $$;

-- An erase in one stream has a second job, for that stream's presence events. This is its ticket.
CREATE FUNCTION gapless.presence_ticket(ticket uuid) RETURNS uuid LANGUAGE sql IMMUTABLE
RETURN encode(substr(sha256(uuid_send(ticket)), 1, 16), 'hex')::uuid;

CREATE FUNCTION gapless.erase_progress(wanted uuid, OUT in_log boolean, OUT done boolean, OUT erased bigint)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
  SELECT count(*) > 0, bool_and(done_at IS NOT NULL) IS TRUE, coalesce(sum(erased), 0)::bigint
  FROM gapless.erasures WHERE ticket IN (wanted, gapless.presence_ticket(wanted))
$$;

-- preview_erase counts the stored events that an erase would take.
CREATE FUNCTION gapless.preview_erase(id bigint, stream text, sender text) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_variable
BEGIN
  PERFORM gapless.check_erase(id, stream, sender);
  RETURN (SELECT count(*) FROM gapless.events e
          WHERE (id IS NULL OR e.id = id) AND (sender IS NULL OR e.sender = sender)
            AND (stream IS NULL OR e.stream IN (stream, CASE WHEN id IS NULL THEN '$presence.' || stream END)));
END $$;

CREATE FUNCTION gapless.append_notices(streams text[], datas text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  head record;
BEGIN
  SELECT * INTO head FROM gapless.lock_head();
  WITH added AS (
    INSERT INTO gapless.log (id, ts, stream, data, notice)
    SELECT head.head_id + n, head.next_ts, stream, data, true FROM unnest(streams, datas) WITH ORDINALITY given(stream, data, n) RETURNING id, stream
  )
  INSERT INTO gapless.notices SELECT * FROM added;
END $$;

-- An event that retention or a trim has deleted may still wait in a slow reader's
-- queue, and an erase cannot name it in a notice. So the erases that may have missed
-- such an event are counted, and a node that sees the count change drops those events.
CREATE FUNCTION gapless.count_unnoticed_erase() RETURNS void LANGUAGE sql
AS $$ SELECT gapless.set_reached('unnoticed', gapless.reached('unnoticed') + 1) $$;

CREATE FUNCTION gapless.unnoticed_erases() RETURNS bigint LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
  RETURN gapless.reached('unnoticed');
END $$;

-- erase_ids deletes those of the ids that are events, says so in their streams, and returns how many there were.
CREATE FUNCTION gapless.erase_ids(ids bigint[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  kept CONSTANT bigint[] := ARRAY(SELECT id FROM gapless.events WHERE id = ANY (ids));
  streams text[];
  datas text[];
  erased bigint;
BEGIN
  IF cardinality(kept) = 0 THEN
    RETURN 0;
  END IF;
  SELECT array_agg(stream), array_agg(data) INTO streams, datas FROM (
    SELECT stream, '{"ids":' || to_json(array_agg(id ORDER BY id)) || '}' AS data FROM gapless.log WHERE id = ANY (kept) GROUP BY stream
  ) notices;
  erased := gapless.delete_rows(kept, keep_positions => true, keep_keys => true);
  PERFORM gapless.append_notices(streams, datas);
  RETURN erased;
END $$;

-- continue_erasure does the next step of an erase of a stream or a sender, and returns it as it then is.
CREATE FUNCTION gapless.continue_erasure(job gapless.erasures, max_rows int) RETURNS gapless.erasures LANGUAGE plpgsql AS $$
DECLARE
  span CONSTANT int := 20 * max_rows;
  ids bigint[];
  reached bigint := job.through;
BEGIN
  IF job.sender IS NULL THEN
    ids := ARRAY(SELECT id FROM gapless.log WHERE ts > 0 AND stream = job.stream AND id + 0 > job.scanned AND id + 0 <= job.through
                 ORDER BY id + 0 LIMIT max_rows);
    job.erased := job.erased + gapless.delete_rows(ids, keep_positions => true, keep_keys => false);
  ELSE
    -- No index has the sender. Only one of these two yields rows.
    SELECT (array_agg(id ORDER BY id) FILTER (WHERE sender = job.sender))[:max_rows], CASE WHEN count(*) = span THEN max(id) ELSE job.through END
    INTO ids, reached FROM (
      (SELECT id, sender FROM gapless.log WHERE job.stream IS NULL AND id > job.scanned AND id <= job.through ORDER BY id LIMIT span)
      UNION ALL
      (SELECT id, sender FROM gapless.log WHERE ts > 0 AND stream = job.stream AND id + 0 > job.scanned AND id + 0 <= job.through
       ORDER BY id + 0 LIMIT span)
    ) looked;
    job.erased := job.erased + gapless.erase_ids(ids);
  END IF;
  job.scanned := coalesce(ids[max_rows], reached);
  IF job.scanned >= job.through THEN
    PERFORM gapless.count_unnoticed_erase() WHERE job.sender IS NOT NULL;
    SELECT NULL, NULL, clock_timestamp() INTO job.stream, job.sender, job.done_at;
  END IF;
  RETURN job;
END $$;

-- continue_erasures does a step of the oldest erase, those of whole streams first, and returns whether there was one.
CREATE FUNCTION gapless.continue_erasures(max_rows int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  job gapless.erasures;
BEGIN
  SELECT * INTO job FROM gapless.erasures WHERE done_at IS NULL ORDER BY sender IS NOT NULL, through LIMIT 1;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  job := gapless.continue_erasure(job, max_rows);
  UPDATE gapless.erasures SET stream = job.stream, sender = job.sender, scanned = job.scanned, erased = job.erased, done_at = job.done_at
  WHERE ticket = job.ticket;
  RETURN true;
END $$;

-- begin_erasure gives one erase its turn. It deletes an event or a short stream at once, and leaves the rest for later steps.
CREATE FUNCTION gapless.begin_erasure(ticket uuid, wanted_id bigint, wanted_stream text, wanted_sender text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  rows_at_once CONSTANT int := 64;
  job gapless.erasures;
  hidden bigint;
BEGIN
  -- A clash of tickets would fail every drain from now on.
  IF EXISTS (SELECT FROM gapless.erasures e WHERE e.ticket = begin_erasure.ticket) THEN
    ticket := NULL;
  END IF;
  SELECT coalesce(ticket, gen_random_uuid()), wanted_stream, wanted_sender, head_id, 0, 0 INTO job FROM gapless.lock_head();
  IF wanted_id IS NOT NULL THEN
    job.erased := gapless.erase_ids(ARRAY(
      SELECT id FROM gapless.log WHERE id = wanted_id AND coalesce(stream = wanted_stream, true) AND (wanted_sender IS NULL OR sender = wanted_sender)));
    PERFORM gapless.count_unnoticed_erase() WHERE job.erased = 0;
    SELECT NULL, NULL, clock_timestamp() INTO job.stream, job.sender, job.done_at;
  ELSIF wanted_sender IS NULL THEN
    hidden := coalesce((SELECT max(through) FROM gapless.erased_streams WHERE stream = wanted_stream), 0);
    -- Clients may hold what retention has already removed.
    IF EXISTS (SELECT FROM gapless.log WHERE ts > 0 AND stream = wanted_stream AND id + 0 > hidden AND notice IS NULL)
       OR EXISTS (SELECT FROM gapless.losses WHERE stream = wanted_stream) THEN
      PERFORM gapless.append_notices(ARRAY[wanted_stream], ARRAY[format('{"through":%s}', job.through)]);
      DELETE FROM gapless.ended WHERE stream = wanted_stream;
      job.scanned := hidden;
      job := gapless.continue_erasure(job, rows_at_once);
    ELSE
      PERFORM gapless.count_unnoticed_erase();
      SELECT NULL, clock_timestamp() INTO job.stream, job.done_at;
    END IF;
  END IF;
  IF ticket IS NOT NULL OR job.done_at IS NULL THEN
    INSERT INTO gapless.erasures VALUES (job.*);
  END IF;
END $$;

-- outbox_erase carries out those of the given erases that are still there. All
-- that can take long comes before the append lock.
CREATE FUNCTION gapless.outbox_erase(seqs bigint[], OUT taken bigint, OUT prev_id bigint, OUT head_id bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
  erases gapless.outbox[];
  request record;
BEGIN
  PERFORM FROM gapless.floor WHERE one FOR UPDATE;
  WITH moved AS (DELETE FROM gapless.outbox o WHERE seq = ANY (seqs) RETURNING o) SELECT array_agg(o), count(*) INTO erases, taken FROM moved;
  FOR request IN SELECT args.* FROM unnest(erases) e, json_to_record(e.data::json) args(id bigint, stream text, sender text) LOOP
    -- Of an event, the rejected rows are those that came with its key.
    DELETE FROM gapless.rejected r
    WHERE coalesce(r.stream = request.stream, true) AND CASE WHEN request.id IS NULL THEN request.sender IS NULL OR r.sender = request.sender
      ELSE (r.stream COLLATE "C", r.key COLLATE "C") = (
        SELECT stream, key FROM gapless.log WHERE id = request.id AND (request.sender IS NULL OR sender = request.sender)) END;
    IF request.id IS NULL AND request.sender IS NOT NULL THEN
      PERFORM FROM gapless.presence_lock WHERE one FOR UPDATE;
    ELSIF request.id IS NULL THEN
      DELETE FROM gapless.removed_keys WHERE stream = request.stream;
      -- An erase by id in this batch would keep its event's key.
      UPDATE gapless.log SET key = NULL
      WHERE id = ANY (ARRAY(SELECT (e.data::json ->> 'id')::bigint FROM unnest(erases) e)) AND stream = request.stream;
    END IF;
  END LOOP;

  SELECT head.head_id INTO prev_id FROM gapless.lock_head() head;
  FOR request IN SELECT e.key, args.* FROM unnest(erases) e, json_to_record(e.data::json) args(id bigint, stream text, sender text) ORDER BY e.seq LOOP
    PERFORM gapless.erase_presence(request.key::uuid, request.stream, request.sender) WHERE request.id IS NULL;
    PERFORM gapless.begin_erasure(request.key::uuid, request.id, request.stream, request.sender);
  END LOOP;
  SELECT b.head_id INTO head_id FROM gapless.bounds b;
END $$;

-- outbox_take moves the first of the given rows that are all publishes or all erases.
-- It returns the seq up to which none is left.
CREATE FUNCTION gapless.outbox_take(seqs bigint[], OUT through_seq bigint, OUT taken bigint, OUT prev_id bigint, OUT head_id bigint, OUT events json)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  erases_at_once CONSTANT int := 16;
  first_publish bigint;
  erases bigint[];
  moved record;
BEGIN
  PERFORM FROM gapless.outbox WHERE seq = ANY (seqs) AND erase;
  IF NOT FOUND THEN
    moved := gapless.outbox_move(seqs);
    through_seq := seqs[cardinality(seqs)];
    taken := moved.taken;
    prev_id := moved.prev_id;
    head_id := moved.head_id;
    events := moved.events;
    RETURN;
  END IF;
  SELECT min(seq) FILTER (WHERE erase IS NULL), array_agg(seq ORDER BY seq) FILTER (WHERE erase) INTO first_publish, erases
  FROM gapless.outbox WHERE seq = ANY (seqs);
  IF erases IS NULL OR first_publish < erases[1] THEN
    through_seq := coalesce(erases[1] - 1, seqs[cardinality(seqs)]);
    SELECT * INTO taken, prev_id, head_id, events FROM gapless.outbox_move(ARRAY(SELECT seq FROM unnest(seqs) seq WHERE seq <= through_seq));
  ELSE
    through_seq := least(first_publish - 1, erases[erases_at_once], seqs[cardinality(seqs)]);
    SELECT * INTO taken, prev_id, head_id FROM gapless.outbox_erase(ARRAY(SELECT seq FROM unnest(erases) seq WHERE seq <= through_seq));
  END IF;
END $$;

-- drain_next moves one batch into the log. It searches before it takes the append
-- lock, so no publisher waits for the search. waited is the batch's age. Unless
-- settled is null, the node may sleep until it is notified, as 00020_publish.sql explains.
CREATE PROCEDURE gapless.drain_next(
  max_rows int, max_bytes int, INOUT server bigint, INOUT seen pg_snapshot, INOUT after_seq bigint, INOUT through_seq bigint,
  INOUT waited interval DEFAULT NULL, INOUT taken bigint DEFAULT 0, INOUT prev_id bigint DEFAULT 0, INOUT head_id bigint DEFAULT 0,
  INOUT settled bigint DEFAULT NULL, INOUT events json DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
  seqs bigint[];
BEGIN
  CALL gapless.begin_write();
  settled := CASE WHEN after_seq >= through_seq THEN gapless.settled_deadline(settled) END;
  IF NOT gapless.watermark_fits(server, seen) THEN
    PERFORM gapless.outbox_adopt();
    SELECT gapless.server_start(), NULL, 0, 0 INTO server, seen, after_seq, through_seq;
  END IF;
  SELECT next.seen, next.after_seq, next.through_seq, next.seqs, clock_timestamp() - next.since
  INTO seen, after_seq, through_seq, seqs, waited
  FROM gapless.outbox_next(max_rows, max_bytes, seen, after_seq, through_seq) next;
  IF seqs IS NOT NULL THEN
    SELECT * INTO after_seq, taken, prev_id, head_id, events FROM gapless.outbox_take(seqs);
  END IF;
  COMMIT;
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP ROUTINE gapless.drain_next, gapless.outbox_take, gapless.outbox_erase, gapless.begin_erasure, gapless.continue_erasures,
  gapless.continue_erasure, gapless.erase_ids, gapless.append_notices, gapless.preview_erase, gapless.erase_progress, gapless.request_erase,
  gapless.presence_ticket, gapless.unnoticed_erases, gapless.count_unnoticed_erase, gapless.erase, gapless.queue_erase, gapless.check_erase;
