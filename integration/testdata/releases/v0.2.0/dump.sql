SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA gapless;


CREATE TYPE gapless.partition_step AS (
	consumer bigint,
	partition integer,
	token bigint,
	id bigint,
	ts bigint,
	whole boolean,
	doubt_through bigint,
	tried bigint,
	attempts integer,
	alone boolean,
	error text,
	tried_ts bigint,
	release boolean
);


CREATE TYPE gapless.verdict AS (
	n integer,
	reason text,
	id bigint,
	ts bigint
);


CREATE FUNCTION gapless.ack(receipt text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $_$
DECLARE
  parts bigint[];
  place gapless.partition_positions;
  problem text;
BEGIN
  IF (receipt COLLATE "C" ~ '^[0-9]+[.][0-9]{1,3}[.][0-9]+[.][0-9]+[.][0-9]+-[0-9]+$') IS NOT TRUE THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'gapless: %s is not a receipt; pass the one that came with the job, unchanged', coalesce(to_json(left(receipt, 128))::text, 'NULL'));
  END IF;
  parts := string_to_array(replace(receipt, '-', '.'), '.');
  PERFORM FROM gapless.partitions
  WHERE consumer = parts[1] AND partition = parts[2]::int AND token = parts[3] AND server = gapless.server_start() FOR NO KEY UPDATE;
  IF NOT FOUND THEN
    problem := 'this worker no longer holds the partition of event %s; roll back, and leave the event to its next holder';
  ELSE
    place := gapless.position_of(parts[1], parts[2]::int);
    problem := CASE
      WHEN place.id >= parts[5] THEN 'event %s was acknowledged already; roll back, since its effects have happened'
      WHEN gapless.cursor_ts(parts[5], parts[6]) IS DISTINCT FROM parts[6] THEN 'event %s of this receipt is not in this database''s log; roll back'
    END;
  END IF;
  IF problem IS NOT NULL THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = 'gapless: ' || format(problem, parts[5]);
  END IF;
  PERFORM pg_try_advisory_xact_lock_shared(gapless.partition_key(place.consumer, place.partition), gapless.second_key(now()));
  place.id := parts[5];
  PERFORM gapless.replace_position(place);
END $_$;


CREATE FUNCTION gapless.add_partitions(consumer bigint, partitions integer, start bigint) RETURNS void
    LANGUAGE sql
    AS $$
  INSERT INTO gapless.partitions (consumer, partition) SELECT consumer, generate_series(0, partitions - 1);
  INSERT INTO gapless.partition_positions (consumer, partition, seq, id) SELECT consumer, generate_series(0, partitions - 1), 0, start;
$$;


CREATE FUNCTION gapless.all_rights() RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN '{subscribe,publish,ephemeral,end,erase,presence,consume}'::text[];


CREATE FUNCTION gapless.allow(subject text, pattern text, rights text[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET standard_conforming_strings TO 'on'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
#variable_conflict use_variable
DECLARE
  holder CONSTANT text COLLATE "C" := coalesce(subject, '');
  -- A node holds a copy of everyone's grants for each subject that it serves.
  most CONSTANT int := CASE WHEN subject IS NULL THEN 1000 ELSE 10000 END;
  granted text[];
BEGIN
  PERFORM gapless.check_grant(subject, pattern, rights);
  INSERT INTO gapless.stored_grants AS held VALUES (holder, pattern, gapless.rights_of(rights, '{}'))
  ON CONFLICT ON CONSTRAINT stored_grants_pkey DO UPDATE SET rights = gapless.rights_of(held.rights || excluded.rights, '{}')
  WHERE NOT held.rights @> excluded.rights
  RETURNING held.rights INTO granted;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  -- A lock for the subject would make this exact, and would let the application's transactions deadlock on it.
  IF granted <@ rights COLLATE "default" AND (SELECT count(*) FROM gapless.stored_grants g WHERE g.subject = holder) > most THEN
    RAISE program_limit_exceeded USING MESSAGE = format(
      'gapless: %s has its limit of %s grants; disallow some, or allow a prefix such as room.* in place of many names',
      coalesce('subject ' || to_json(subject), 'the NULL subject'), most);
  END IF;
  PERFORM gapless.announce_grant(holder, pattern, granted);
END $$;


CREATE FUNCTION gapless.announce_grant(subject text, pattern text, rights text[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
  INSERT INTO gapless.outbox (stream, data) VALUES ('$access', row_to_json(ROW(subject, pattern, rights)::gapless.stored_grants));
  IF gapless.may_notify() THEN
    PERFORM pg_notify('gapless', '');
  END IF;
END $_$;


CREATE FUNCTION gapless.answer_inquiry(asked bigint, answerer bigint, given text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    AS $$
BEGIN
  PERFORM set_config('synchronous_commit', 'off', true);
  INSERT INTO gapless.inquiry_answers (inquiry, node, answer)
  SELECT id, answerer, given FROM gapless.inquiries WHERE expires_at > statement_timestamp() AND id = asked
  ON CONFLICT DO NOTHING;
END $$;


CREATE PROCEDURE gapless.append(IN writer bigint, IN seq bigint, IN streams text[], IN keys text[], IN senders text[], IN datas text[], INOUT prev_id bigint DEFAULT NULL::bigint, INOUT prev_ts bigint DEFAULT NULL::bigint, INOUT ts bigint DEFAULT NULL::bigint, INOUT taken_rows bigint[] DEFAULT NULL::bigint[], INOUT taken_ids bigint[] DEFAULT NULL::bigint[], INOUT taken_tss bigint[] DEFAULT NULL::bigint[], INOUT taken_digests bytea[] DEFAULT NULL::bytea[])
    LANGUAGE plpgsql
    AS $$BEGIN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
          'gapless: v0.1.0 cannot use this database, since `gapless migrate finish` was run; upgrade gapless to v0.2.0 or later';
      END$$;


CREATE FUNCTION gapless.append_batch(writer bigint, seq bigint, streams text[], keys text[], senders text[], datas text[], finals boolean[], expects bigint[], group_ends integer[], repeats integer[], hopeful boolean DEFAULT false, OUT prev_id bigint, OUT prev_ts bigint, OUT ts bigint, OUT verdicts jsonb) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE PROCEDURE gapless.append_events(IN writer bigint, IN seq bigint, IN streams text[], IN keys text[], IN senders text[], IN datas text[], IN finals boolean[] DEFAULT NULL::boolean[], IN expects bigint[] DEFAULT NULL::bigint[], IN group_ends integer[] DEFAULT NULL::integer[], IN repeats integer[] DEFAULT NULL::integer[], IN hopeful boolean DEFAULT false, INOUT prev_id bigint DEFAULT NULL::bigint, INOUT prev_ts bigint DEFAULT NULL::bigint, INOUT ts bigint DEFAULT NULL::bigint, INOUT verdicts jsonb DEFAULT NULL::jsonb, INOUT server bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.append_notices(streams text[], datas text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.append_rows(writer bigint, seq bigint, streams text[], keys text[], senders text[], datas text[], OUT prev_id bigint, OUT prev_ts bigint, OUT ts bigint, OUT taken_rows bigint[], OUT taken_ids bigint[], OUT taken_tss bigint[], OUT taken_digests bytea[]) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
#variable_conflict use_variable
DECLARE
  receipt gapless.receipts;
BEGIN
  SELECT * INTO prev_id, prev_ts, ts FROM gapless.lock_head();

  SELECT * INTO receipt FROM gapless.receipts r WHERE r.writer = writer AND r.seq >= seq ORDER BY r.seq LIMIT 1;
  IF receipt.seq = seq THEN
    prev_id := receipt.prev_id;
    prev_ts := receipt.prev_ts;
    ts := receipt.ts;
    RETURN;
  ELSIF receipt.seq > seq THEN
    RAISE 'this append was delayed on its way, and its relay has moved on';
  END IF;

  SELECT array_agg(given.n), array_agg(held.id), array_agg(held.ts),
         array_agg(sha256(convert_to(coalesce(held.sender, '') || E'\n' || held.data, 'UTF8')))
  INTO taken_rows, taken_ids, taken_tss, taken_digests
  FROM unnest(streams, keys) WITH ORDINALITY given(stream, key, n),
  LATERAL (SELECT * FROM gapless.log l WHERE l.key = given.key AND l.stream = given.stream LIMIT 1) held
  WHERE given.key <> '';
  IF taken_rows IS NOT NULL THEN
    ts := NULL;
    RETURN;
  END IF;

  INSERT INTO gapless.log (id, ts, stream, key, sender, data)
  SELECT prev_id + given.n, ts, given.stream, nullif(given.key, ''), nullif(given.sender, ''), given.data
  FROM unnest(streams, keys, senders, datas) WITH ORDINALITY given(stream, key, sender, data, n);

  -- Looking from the newest down keeps this from walking over receipts that are already dead.
  DELETE FROM gapless.receipts r WHERE r.writer = writer
  AND r.seq = (SELECT last.seq FROM gapless.receipts last WHERE last.writer = writer ORDER BY last.seq DESC LIMIT 1);
  IF NOT FOUND THEN
    -- A relay's first append clears away those of relays that are long gone.
    DELETE FROM gapless.receipts r WHERE r.ts < gapless.micros(now() - interval '1 day');
  END IF;
  INSERT INTO gapless.receipts VALUES (writer, seq, prev_id, prev_ts, ts);
END $$;


CREATE FUNCTION gapless.apply_rule_change(max_streams integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.apply_rules(INOUT due_after timestamp with time zone, settled bigint, max_rows integer, OUT more boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.awake_span() RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN 30000;


CREATE FUNCTION gapless.begin_erasure(ticket uuid, wanted_id bigint, wanted_stream text, wanted_sender text) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


CREATE PROCEDURE gapless.begin_removal()
    LANGUAGE plpgsql
    AS $$
BEGIN
  IF current_setting('transaction_read_only')::boolean THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
  END IF;
  CALL gapless.begin_write();
END $$;


CREATE PROCEDURE gapless.begin_write()
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.broadcast(payloads text[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
  -- Unlike a setting of the function, this lasts into the commit, which waits for all others that notify.
  PERFORM set_config('lock_timeout', '2s', true);
  IF NOT gapless.may_notify() THEN
    RAISE program_limit_exceeded USING MESSAGE =
      'gapless: the server''s notification queue is half full, because a listener has stopped reading; `gapless status` says how to find it';
  END IF;
  PERFORM pg_notify(meta.channel, payload) FROM gapless.meta, unnest(payloads) payload;
END $$;


CREATE PROCEDURE gapless.change_consumers(IN node bigint, IN steps text, IN workers text, IN takes text, INOUT answer text DEFAULT NULL::text)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_write();
  answer := gapless.consumers_batch(node, steps::json, workers::json, takes::json);
  COMMIT;
END $$;


CREATE PROCEDURE gapless.change_presence(IN node bigint, IN holder bigint, IN seq bigint, IN grace interval, IN actions text[], IN streams text[], IN names text[], IN sessions text[], IN datas text[], INOUT held boolean DEFAULT NULL::boolean, INOUT appended boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_write();
  SELECT * INTO held, appended FROM gapless.presence_batch(node, holder, seq, grace, actions, streams, names, sessions, datas);
  COMMIT;
END $$;


CREATE FUNCTION gapless.change_session(holder bigint, grace interval, action text, stream text, member text, session text, data text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_variable
DECLARE
  digest CONSTANT bytea := gapless.key_hash(data);
  repeated boolean;
BEGIN
  -- No condition here may suit a partial index, or a plan made for an empty table could choose that over the key.
  CASE action
    WHEN 'join', 'resume' THEN
      SELECT bool_or(s.digest = digest) INTO repeated FROM gapless.sessions s WHERE (s.member, s.stream, s.session) = (member, stream, session);
      IF repeated IS NOT NULL THEN
        DELETE FROM gapless.sessions s WHERE (s.member, s.stream, s.session) = (member, stream, session) AND num_nonnulls(s.leaves_at) = 1;
        UPDATE gapless.sessions s SET digest = digest WHERE (s.member, s.stream, s.session) = (member, stream, session) AND s.digest <> digest;
      END IF;
      INSERT INTO gapless.sessions VALUES (member, stream, session, holder, digest) ON CONFLICT DO NOTHING;
      RETURN action = 'join' OR repeated IS NOT TRUE;
    WHEN 'leave' THEN
      DELETE FROM gapless.sessions s WHERE (s.member, s.stream, s.session) = (member, stream, session);
    WHEN 'evict' THEN
      DELETE FROM gapless.sessions s WHERE (s.member, s.stream, s.session, s.holder) = (member, stream, session, holder);
      DELETE FROM gapless.sessions WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM (SELECT ctid, leaves_at FROM gapless.sessions s WHERE (s.member, s.stream) = (member, stream) LIMIT 64) few
        WHERE leaves_at IS NOT NULL));
    WHEN 'drop' THEN
      UPDATE gapless.sessions s SET leaves_at = coalesce(s.leaves_at, clock_timestamp() + grace)
      WHERE (s.member, s.stream, s.session, s.holder) = (member, stream, session, holder);
  END CASE;
  RETURN false;
END $$;


CREATE FUNCTION gapless.channel() RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
  PERFORM set_config('lock_timeout', '2s', true);
  IF gapless.may_notify() THEN
    PERFORM gapless.broadcast('{"join 0 0 "}');
  END IF;
  RETURN (SELECT channel FROM gapless.meta);
END $$;


CREATE FUNCTION gapless.check_data(data text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
  quoted CONSTANT text := '"(?:[^"\\]|\\.)*"';
  brackets text;
BEGIN
  IF data IS NULL THEN
    RAISE null_value_not_allowed USING MESSAGE = 'gapless: data is NULL; give a JSON value, such as ''null'' or ''{}''';
  END IF;
  IF octet_length(data) <= 4194304 THEN
    PERFORM data::json;
    IF data ~ '[ \t\r\n]' THEN
      data := regexp_replace(data, '(' || quoted || ')|[ \t\r\n]+', '\1', 'g');
    END IF;
  END IF;
  IF octet_length(data) > 1048576 THEN
    RAISE program_limit_exceeded USING MESSAGE = format(
      'gapless: data is %s bytes, over the limit of 1048576; split it, or publish a reference to it', octet_length(data));
  END IF;
  IF octet_length(data) - octet_length(replace(replace(data, '[', ''), '{', '')) > 128 THEN
    brackets := regexp_replace(data, quoted || '|[^][{}"]+', '', 'g');
    IF 128 < (SELECT max(depth) FROM (
      SELECT sum(CASE WHEN c IN ('[', '{') THEN 1 ELSE -1 END) OVER (ORDER BY n) AS depth
      FROM string_to_table(brackets, NULL) WITH ORDINALITY chars(c, n)) depths)
    THEN
      RAISE invalid_parameter_value USING MESSAGE = 'gapless: data is nested too deeply; flatten it to at most 128 levels';
    END IF;
  END IF;
  RETURN data;
END $$;


CREATE FUNCTION gapless.check_erase(id bigint, stream text, sender text) RETURNS void
    LANGUAGE plpgsql STABLE
    AS $$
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


CREATE FUNCTION gapless.check_grant(subject text, pattern text, rights text[]) RETURNS void
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
  problem CONSTANT text := CASE
    WHEN NOT gapless.is_pattern(pattern)
      THEN format('bad pattern %s; use a stream name, ''*'', or a prefix that ends in ''.*'', as in chat.*', coalesce(to_json(left(pattern, 64))::text, 'NULL'))
    WHEN pattern COLLATE "C" ~ '[^.][{]sub[}]|[{]sub[}][^.]'
      THEN format('bad pattern %s; {sub} must be a whole segment, as in user.{sub}.*', to_json(left(pattern, 64)))
    WHEN (cardinality(rights) > 0 AND rights COLLATE "C" <@ gapless.all_rights()) IS NOT TRUE
      THEN format('bad rights %s; list one or more of %s', coalesce(to_json(left(rights::text, 64))::text, 'NULL'), array_to_string(gapless.all_rights(), ', '))
  END;
BEGIN
  IF problem IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'gapless: ' || problem;
  END IF;
  PERFORM gapless.check_text('subject', subject COLLATE "C"), gapless.require_finished('stored grants');
END $$;


CREATE FUNCTION gapless.check_rule(pattern text, max_age interval, max_events bigint, keep_last boolean) RETURNS void
    LANGUAGE plpgsql STABLE
    AS $_$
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
END $_$;


CREATE FUNCTION gapless.check_text(what text, value text) RETURNS void
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
  IF octet_length(value) NOT BETWEEN 1 AND 255 OR value ~ '[\u0001-\u001f\u007f-\u009f]' THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'gapless: bad %s %s; use 1 to 255 bytes with no control character', what, to_json(left(value, 64)));
  END IF;
END $$;


CREATE FUNCTION gapless.close_inquiry(asked bigint) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    AS $$
BEGIN
  PERFORM set_config('synchronous_commit', 'off', true);
  DELETE FROM gapless.inquiries WHERE id = asked OR expires_at NOT BETWEEN clock_timestamp() AND clock_timestamp() + interval '1 min';
  DELETE FROM gapless.inquiry_answers WHERE NOT EXISTS (SELECT FROM gapless.inquiries WHERE id = inquiry);
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE gapless.named_consumers (
    id bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    patterns text[] NOT NULL COLLATE pg_catalog."C",
    names text[] NOT NULL COLLATE pg_catalog."C",
    prefixes text[] NOT NULL COLLATE pg_catalog."C",
    partitions integer NOT NULL,
    lost bigint
);


CREATE FUNCTION gapless.consumer_backlog(entry gapless.named_consumers, OUT waiting bigint, OUT oldest_ts bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
  most CONSTANT int := 10000;
  places CONSTANT bigint[] := ARRAY(SELECT (gapless.position_of(entry.id, n)).id FROM generate_series(0, entry.partitions - 1) n);
  lowest CONSTANT bigint := greatest((SELECT min(place) FROM unnest(places) place), (SELECT id FROM gapless.floor WHERE one));
  unfolded_after CONSTANT bigint := greatest(gapless.reached('fold'), lowest);
  oldest bigint;
  run record;
  behind record;
BEGIN
  waiting := 0;
  FOR behind IN
    SELECT stream, place FROM (
      SELECT stream, max(last_id) AS last_id, places[gapless.partition_of(stream, entry.partitions) + 1] AS place FROM (
        SELECT stream, last_id FROM gapless.catalog WHERE stream = ANY (entry.names)
        UNION ALL
        SELECT c.* FROM unnest(entry.prefixes) prefix, LATERAL (
          SELECT stream, last_id FROM gapless.catalog WHERE stream >= prefix AND stream < gapless.prefix_end(prefix) OFFSET 0) c
        UNION ALL
        (SELECT stream, id FROM gapless.log WHERE id > unfolded_after ORDER BY id LIMIT 10 * most)
      ) seen WHERE last_id > lowest AND gapless.matches(stream, entry.names, entry.prefixes) GROUP BY stream
    ) streams WHERE last_id > place ORDER BY last_id LIMIT most
  LOOP
    SELECT count(*) AS events, min(id) AS first INTO run FROM (
      SELECT id FROM gapless.log WHERE ts > 0 AND stream = behind.stream AND notice IS NULL
        AND id + 0 > greatest(behind.place, (SELECT max(through) FROM gapless.erased_streams e WHERE e.stream = behind.stream))
      ORDER BY id + 0 LIMIT greatest(1, most - waiting)) front;
    waiting := least(most, waiting + run.events);
    oldest := least(oldest, run.first);
  END LOOP;
  oldest_ts := gapless.ts_at(oldest);
END $$;


CREATE FUNCTION gapless.consumer_figures(wanted bigint, OUT workers bigint, OUT waiting bigint, OUT oldest_waiting_seconds double precision, OUT parked bigint, OUT blocked jsonb) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  entry CONSTANT gapless.named_consumers := (SELECT c FROM gapless.named_consumers c WHERE id = wanted);
  live CONSTANT bigint[] := gapless.lease_holders('0');
BEGIN
  SELECT count(*) INTO workers FROM gapless.workers WHERE consumer = wanted AND node = ANY (live);
  SELECT b.waiting, greatest(0, round((gapless.micros(clock_timestamp()) - b.oldest_ts) / 1e6, 3))
  INTO waiting, oldest_waiting_seconds FROM gapless.consumer_backlog(entry) b;
  SELECT count(*) INTO parked FROM gapless.parked_events WHERE consumer = entry.name;
  -- Reading pg_locks pauses the server's lock manager, so it is left for a consumer that is held up.
  IF oldest_waiting_seconds >= 1 THEN
    SELECT jsonb_agg(jsonb_build_object('partition', n, 'seconds', seconds, 'pid', pid) ORDER BY n) INTO blocked FROM (
      SELECT n, pid, gapless.second_key(clock_timestamp()) - objid::bigint AS seconds
      FROM pg_locks JOIN generate_series(0, entry.partitions - 1) n ON classid::bigint = gapless.partition_key(wanted, n)
      WHERE locktype = 'advisory' AND objsubid = 2 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    ) held WHERE seconds >= 2;
  END IF;
  blocked := coalesce(blocked, '[]');
END $$;


CREATE FUNCTION gapless.consumer_names(after text) RETURNS text[]
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    AS $$SELECT ARRAY(SELECT name FROM gapless.named_consumers WHERE name > after ORDER BY name)$$;


CREATE FUNCTION gapless.consumer_start(names text[], prefixes text[], start text, OUT id bigint, OUT code text, OUT problem text) RETURNS record
    LANGUAGE plpgsql
    AS $_$
DECLARE
  bounds gapless.bounds;
  claimed bigint;
BEGIN
  PERFORM FROM gapless.floor WHERE one FOR UPDATE;
  SELECT * INTO STRICT bounds FROM gapless.bounds;
  IF start IN ('now', 'earliest') THEN
    id := CASE start WHEN 'now' THEN bounds.head_id ELSE bounds.floor_id END;
    RETURN;
  ELSIF (start COLLATE "C" ~ '^[0-9]{1,18}(-[0-9]{1,18})?$') IS NOT TRUE THEN
    code := 'bad_request';
    problem := format('a consumer cannot start at %s; give now, earliest, or a cursor', coalesce(to_json(left(start, 64))::text, 'NULL'));
    RETURN;
  END IF;
  id := split_part(start, '-', 1);
  claimed := nullif(split_part(start, '-', 2), '');
  IF id < bounds.floor_id OR (gapless.loss_after(names, prefixes, id, false)).through IS NOT NULL THEN
    code := 'cursor_expired';
    problem := format('cursor %s is too old: events after it have been removed; start at earliest, or at a later cursor', start);
  ELSIF id > bounds.head_id OR claimed <> gapless.cursor_ts(id, claimed) THEN
    code := 'cursor_invalid';
    problem := format('cursor %s is from another or a restored database; start at now, earliest, or a cursor of this one', start);
  END IF;
END $_$;


CREATE FUNCTION gapless.consumers_batch(own_node bigint, steps json, workers json, takes json) RETURNS json
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  positions CONSTANT bigint[] := ARRAY(SELECT gapless.save_partition(step) FROM json_populate_recordset(NULL::gapless.partition_step, steps) step);
  consumers bigint[];
  ids bigint[];
  live bigint[];
BEGIN
  IF workers IS NOT NULL THEN
    SELECT coalesce(array_agg(consumer), '{}'), coalesce(array_agg(worker), '{}'), gapless.lease_holders('0') INTO consumers, ids, live
    FROM json_to_recordset(workers) listed(consumer bigint, worker bigint);
    DELETE FROM gapless.workers w WHERE node = own_node AND worker <> ALL (ids);
    DELETE FROM gapless.workers WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM gapless.workers w WHERE consumer = ANY (consumers) AND node <> own_node AND gapless.node_is_gone(node, live) FOR UPDATE SKIP LOCKED));
    INSERT INTO gapless.workers (consumer, worker, node) SELECT consumer, worker, own_node FROM unnest(consumers, ids) listed(consumer, worker)
    WHERE EXISTS (SELECT FROM gapless.named_consumers c WHERE c.id = listed.consumer) ON CONFLICT DO NOTHING;
  END IF;
  RETURN json_build_object('positions', positions, 'taken', ARRAY(
    SELECT gapless.take_partitions(consumer, worker, known, most) FROM json_to_recordset(takes) take(consumer bigint, worker bigint, known int[], most int)));
END $$;


CREATE TABLE gapless.erasures (
    ticket uuid NOT NULL,
    stream text COLLATE pg_catalog."C",
    sender text,
    through bigint NOT NULL,
    scanned bigint DEFAULT 0 NOT NULL,
    erased bigint NOT NULL,
    done_at timestamp with time zone
)
WITH (vacuum_truncate='false');


CREATE FUNCTION gapless.continue_erasure(job gapless.erasures, max_rows integer) RETURNS gapless.erasures
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.continue_erasures(max_rows integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.count_events(through bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '10s'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION gapless.count_unnoticed_erase() RETURNS void
    LANGUAGE sql
    AS $$ SELECT gapless.set_reached('unnoticed', gapless.reached('unnoticed') + 1) $$;


CREATE FUNCTION gapless.cursor() RETURNS text
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$ SELECT concat_ws('-', head_id, nullif(head_ts, 0)) FROM gapless.bounds $$;


CREATE FUNCTION gapless.cursor_ts(place bigint, claimed bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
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


CREATE PROCEDURE gapless.delete_consumer(IN name text, INOUT existed boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_write();
  existed := gapless.remake_consumer(name, NULL);
  COMMIT;
END $$;


CREATE FUNCTION gapless.delete_rows(ids bigint[], keep_positions boolean, keep_keys boolean) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.describe_consumers(wanted text[], OUT consumers json, OUT covered integer) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION gapless.digest(sender text, data text, final boolean) RETURNS bytea
    LANGUAGE sql STABLE
    RETURN sha256(convert_to(((COALESCE(sender, ''::text) || CASE WHEN final THEN '	final
'::text ELSE '
'::text END) || data), 'UTF8'::name));


CREATE FUNCTION gapless.disallow(subject text, pattern text, rights text[] DEFAULT NULL::text[]) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET standard_conforming_strings TO 'on'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
#variable_conflict use_variable
DECLARE
  holder CONSTANT text COLLATE "C" := coalesce(subject, '');
  name CONSTANT text COLLATE "C" := pattern;
  taken CONSTANT text[] := coalesce(rights, gapless.all_rights());
  remaining text[];
BEGIN
  PERFORM gapless.check_grant(subject, pattern, taken);
  LOOP
    SELECT gapless.rights_of(g.rights, taken) INTO remaining FROM gapless.stored_grants g
    WHERE g.subject = holder AND g.pattern = name AND g.rights && taken COLLATE "default" FOR UPDATE;
    EXIT WHEN FOUND;
    -- The transaction that held the row may have deleted it and made another, which only a new snapshot sees.
    IF NOT EXISTS (SELECT FROM gapless.stored_grants g WHERE g.subject = holder AND g.pattern = name AND g.rights && taken COLLATE "default") THEN
      RETURN false;
    END IF;
  END LOOP;
  IF cardinality(remaining) = 0 THEN
    DELETE FROM gapless.stored_grants g WHERE g.subject = holder AND g.pattern = name;
  ELSE
    UPDATE gapless.stored_grants g SET rights = remaining WHERE g.subject = holder AND g.pattern = name;
  END IF;
  PERFORM gapless.announce_grant(holder, pattern, remaining);
  RETURN true;
END $$;


CREATE PROCEDURE gapless.drain(IN max_rows integer, IN max_bytes integer, INOUT taken bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$BEGIN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
          'gapless: v0.1.0 cannot use this database, since `gapless migrate finish` was run; upgrade gapless to v0.2.0 or later';
      END$$;


CREATE PROCEDURE gapless.drain_next(IN max_rows integer, IN max_bytes integer, INOUT server bigint, INOUT seen pg_snapshot, INOUT after_seq bigint, INOUT through_seq bigint, INOUT waited interval DEFAULT NULL::interval, INOUT taken bigint DEFAULT 0, INOUT prev_id bigint DEFAULT 0, INOUT head_id bigint DEFAULT 0, INOUT settled bigint DEFAULT NULL::bigint, INOUT events json DEFAULT NULL::json)
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.drain_rows(max_rows integer, max_bytes integer) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  seqs bigint[];
BEGIN
  SELECT array_agg(seq) INTO seqs FROM (
    SELECT seq, sum(size) OVER (ORDER BY seq) - size AS bytes_before
    FROM (SELECT seq, octet_length(data) AS size FROM gapless.outbox ORDER BY seq LIMIT max_rows) sized
  ) front WHERE bytes_before < max_bytes;
  IF seqs IS NULL THEN
    RETURN 0;
  END IF;
  RETURN (SELECT taken FROM gapless.outbox_move(seqs));
END $$;


CREATE TABLE gapless.catalog (
    stream text NOT NULL COLLATE pg_catalog."C",
    events bigint NOT NULL,
    bytes bigint NOT NULL,
    newest bigint,
    newest_ts bigint,
    first_id bigint NOT NULL,
    last_id bigint NOT NULL,
    due_at timestamp with time zone
)
WITH (fillfactor='70', vacuum_truncate='false');


CREATE TABLE gapless.rules (
    pattern text NOT NULL COLLATE pg_catalog."C",
    max_age interval,
    max_events bigint,
    keep_last boolean NOT NULL,
    ruled_since bigint
);


CREATE FUNCTION gapless.due_rows(entry gapless.catalog, rule gapless.rules, settled bigint, max_rows integer, OUT ids bigint[], OUT due_at timestamp with time zone) RETURNS record
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.endangered_consumers() RETURNS json
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  shortest CONSTANT interval := (SELECT min(keep) FROM gapless.node_retention WHERE node = ANY (gapless.lease_holders('0')));
BEGIN
  RETURN to_json(ARRAY(
    SELECT json_build_object('name', name, 'expired', true) FROM gapless.named_consumers WHERE lost IS NOT NULL ORDER BY name
  ) || ARRAY(
    SELECT json_build_object('name', c.name, 'stream', t.stream, 'rule', t.rule, 'share', t.share)
    FROM gapless.named_consumers c, gapless.retention_threat(c, shortest) t WHERE c.lost IS NULL AND t.share >= 0.5 ORDER BY t.share DESC, c.name));
END $$;


CREATE FUNCTION gapless.ended_in(snapshot pg_snapshot) RETURNS int8multirange
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
  IF snapshot IS NULL THEN
    RETURN '{}';
  ELSIF pg_snapshot_xmin(snapshot) = pg_snapshot_xmax(snapshot) THEN
    RETURN int8multirange(int8range(0, pg_snapshot_xmax(snapshot)::text::bigint));
  END IF;
  RETURN int8multirange(int8range(0, pg_snapshot_xmax(snapshot)::text::bigint)) - coalesce(
    (SELECT range_agg(int8range(running::text::bigint, running::text::bigint, '[]')) FROM pg_snapshot_xip(snapshot) running), '{}');
END $$;


CREATE FUNCTION gapless.ended_since(snapshot pg_snapshot, OUT first xid8, OUT beyond xid8) RETURNS SETOF record
    LANGUAGE sql STABLE ROWS 1
    AS $$
  SELECT lower(ids)::text::xid8, upper(ids)::text::xid8
  FROM unnest(gapless.ended_in(pg_current_snapshot()) - gapless.ended_in(snapshot)) ids
$$;


CREATE FUNCTION gapless.erase(id bigint DEFAULT NULL::bigint, stream text DEFAULT NULL::text, sender text DEFAULT NULL::text) RETURNS void
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$SELECT gapless.queue_erase(id, stream, sender, NULL)$$;


CREATE FUNCTION gapless.erase_ids(ids bigint[]) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.erase_presence(ticket uuid, wanted_stream text, wanted_sender text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
  events_stream CONSTANT text := '$presence.' || wanted_stream;
BEGIN
  IF wanted_sender IS NOT NULL THEN
    DECLARE
      streams text[];
      names text[];
    BEGIN
      WITH ended AS (DELETE FROM gapless.sessions WHERE member = wanted_sender AND coalesce(stream = wanted_stream, true) RETURNING stream, member)
      SELECT array_agg(stream), array_agg(member) INTO streams, names FROM ended;
      PERFORM gapless.settle_members(streams, names, NULL);
    END;
  END IF;
  IF EXISTS (SELECT FROM gapless.newest_event(events_stream)) OR EXISTS (SELECT FROM gapless.losses WHERE stream = events_stream) THEN
    PERFORM gapless.begin_erasure(gapless.presence_ticket(ticket), NULL, events_stream, wanted_sender);
  ELSIF wanted_stream IS NOT NULL AND EXISTS (SELECT FROM gapless.holders) THEN
    PERFORM gapless.count_unnoticed_erase(); -- a trim may have taken them
  END IF;
END $_$;


CREATE FUNCTION gapless.erase_progress(wanted uuid, OUT in_log boolean, OUT done boolean, OUT erased bigint) RETURNS record
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    AS $$
  SELECT count(*) > 0, bool_and(done_at IS NOT NULL) IS TRUE, coalesce(sum(erased), 0)::bigint
  FROM gapless.erasures WHERE ticket IN (wanted, gapless.presence_ticket(wanted))
$$;


CREATE FUNCTION gapless.escape(subject text) RETURNS text
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    RETURN (SELECT COALESCE(string_agg(CASE WHEN (((byte.byte >= 48) AND (byte.byte <= 57)) OR ((byte.byte >= 65) AND (byte.byte <= 90)) OR ((byte.byte >= 97) AND (byte.byte <= 122)) OR (byte.byte = ANY (ARRAY[45, 95]))) THEN chr(byte.byte) ELSE ('%'::text || upper(lpad(to_hex(byte.byte), 2, '0'::text))) END, ''::text ORDER BY n.n), ''::text) AS "coalesce" FROM convert_to(escape.subject, 'UTF8'::name) bytes(bytes), LATERAL generate_series(0, (length(bytes.bytes) - 1)) n(n), LATERAL get_byte(bytes.bytes, n.n) byte(byte));


CREATE FUNCTION gapless.expire_consumers(ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_hashjoin TO 'on'
    SET enable_nestloop TO 'off'
    SET jit TO 'off'
    AS $_$
DECLARE
  overtaken record;
BEGIN
  IF NOT EXISTS (SELECT FROM gapless.named_consumers WHERE lost IS NULL) THEN
    RETURN;
  END IF;
  FOR overtaken IN
    WITH going AS MATERIALIZED (
      -- The hash has 24 bits, so this is all of it.
      SELECT stream, string_to_array(stream, '.') AS segments, gapless.partition_of(stream, 1 << 24) AS hash, max(id) AS through
      FROM gapless.events WHERE id = ANY (ids) GROUP BY stream
    ), covering AS MATERIALIZED (
      SELECT stream AS pattern, hash, through FROM going
      UNION ALL SELECT '*', hash, through FROM going WHERE NOT stream ^@ '$'
      UNION ALL SELECT array_to_string(segments[:generate_series(1, cardinality(segments) - 1)], '.') || '.*', hash, through FROM going
    ), wanted AS MATERIALIZED (
      SELECT id, partitions, unnest(patterns) AS pattern FROM gapless.named_consumers WHERE lost IS NULL
    ), highest AS MATERIALIZED (
      SELECT pattern, partitions, hash % partitions AS partition, max(through) AS through
      FROM covering JOIN (SELECT DISTINCT pattern, partitions FROM wanted) kinds USING (pattern) GROUP BY 1, 2, 3
    )
    SELECT id, max(through) AS missed FROM (
      SELECT id, partition, max(through) AS through FROM wanted JOIN highest USING (pattern, partitions) GROUP BY 1, 2 OFFSET 0
    ) each_partition WHERE through > (gapless.position_of(id, partition)).id GROUP BY id
  LOOP
    UPDATE gapless.named_consumers SET lost = overtaken.missed WHERE id = overtaken.id;
  END LOOP;
END $_$;


CREATE FUNCTION gapless.expire_rows(ids bigint[], streams text[], throughs bigint[], rules text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.final_event(wanted text) RETURNS bigint
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
  RETURN coalesce((SELECT id FROM gapless.ended WHERE stream = wanted), 0);
END $$;


CREATE FUNCTION gapless.finals_used() RETURNS boolean
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
  RETURN gapless.reached('final') > 0;
END $$;


CREATE FUNCTION gapless.find(names text[], prefixes text[], lo bigint, hi bigint, backward boolean, max_rows integer, OUT ids bigint[], OUT reached bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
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


CREATE FUNCTION gapless.find_by_catalog(names text[], prefixes text[], lo bigint, hi bigint, backward boolean, max_rows integer, OUT ids bigint[], OUT reached bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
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


CREATE FUNCTION gapless.find_by_merge(names text[], lo bigint, hi bigint, backward boolean, max_rows integer, OUT ids bigint[], OUT reached bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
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


CREATE FUNCTION gapless.find_by_scan(names text[], prefixes text[], lo bigint, hi bigint, backward boolean, max_rows integer, span integer, OUT ids bigint[], OUT reached bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  IF backward THEN
    reached := greatest(lo, hi - span) + 1;
    ids := ARRAY(SELECT id FROM gapless.log WHERE id >= reached AND id <= hi
                 AND (stream = ANY (names) OR stream ^@ ANY (prefixes)) ORDER BY id DESC LIMIT max_rows);
  ELSE
    reached := least(hi, lo + span);
    ids := ARRAY(SELECT id FROM gapless.log WHERE id > lo AND id <= reached
                 AND (stream = ANY (names) OR stream ^@ ANY (prefixes)) ORDER BY id LIMIT max_rows);
  END IF;
  reached := coalesce(ids[max_rows], reached);
END $$;


CREATE FUNCTION gapless.find_by_stream(names text[], lo bigint, hi bigint, backward boolean, max_rows integer, OUT ids bigint[], OUT reached bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
  longest_run CONSTANT int := least(max_rows, greatest(8, 8192 / greatest(1, cardinality(names))));
  -- Twice its share of the page is usually enough of each stream.
  run_length int := least(longest_run, 2 + 2 * max_rows / greatest(1, cardinality(names)));
BEGIN
  LOOP
    -- Negated ids turn the backward order into the forward one.
    WITH runs AS MATERIALIZED (
      SELECT CASE WHEN backward
        THEN ARRAY(SELECT -id FROM gapless.log WHERE ts > 0 AND stream = name AND id + 0 > lo AND id + 0 <= hi
                   ORDER BY id + 0 DESC LIMIT run_length)
        ELSE ARRAY(SELECT id FROM gapless.log WHERE ts > 0 AND stream = name AND id + 0 > lo AND id + 0 <= hi
                   ORDER BY id + 0 LIMIT run_length)
        END AS run
      FROM unnest(names) name
    ), horizon AS (
      SELECT coalesce(min(run[run_length]), CASE WHEN backward THEN -(lo + 1) ELSE hi END) AS edge FROM runs
    )
    SELECT ARRAY(SELECT abs(place) FROM runs, unnest(run) place WHERE place <= edge ORDER BY place LIMIT max_rows), abs(edge)
    INTO ids, reached FROM horizon;
    EXIT WHEN run_length = longest_run OR cardinality(ids) = max_rows OR reached = CASE WHEN backward THEN lo + 1 ELSE hi END;
    run_length := longest_run;
  END LOOP;
  reached := coalesce(ids[max_rows], reached);
END $$;


CREATE FUNCTION gapless.find_candidates(prefixes text[], lo bigint, hi bigint, max_rows integer, OUT ids bigint[], OUT reached bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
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


CREATE FUNCTION gapless.find_candidates_by_id(prefixes text[], lo bigint, hi bigint, max_rows integer, span integer, OUT ids bigint[], OUT reached bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_sort TO 'off'
    AS $$
BEGIN
  ids := ARRAY(
    SELECT id FROM (SELECT * FROM gapless.latest_candidates WHERE id > lo AND id <= hi ORDER BY id LIMIT span) front
    WHERE stream ^@ ANY (prefixes) LIMIT max_rows);
  reached := coalesce(ids[max_rows], (SELECT id FROM gapless.latest_candidates WHERE id > lo AND id <= hi ORDER BY id OFFSET span - 1 LIMIT 1), hi);
END $$;


CREATE FUNCTION gapless.find_consumer(wanted text, patterns text[], names text[], prefixes text[], partitions integer, start text) RETURNS json
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$
DECLARE
  most CONSTANT int := 1000;
  entry gapless.named_consumers;
  place record;
BEGIN
  PERFORM gapless.require_finished('consumers');
  SELECT * INTO entry FROM gapless.named_consumers WHERE name = wanted;
  IF NOT FOUND THEN
    SELECT * INTO place FROM gapless.consumer_start(names, prefixes, start);
    SELECT * INTO entry FROM gapless.named_consumers WHERE name = wanted;
  END IF;
  IF entry.id IS NULL THEN
    IF place.code IS NOT NULL THEN
      RETURN json_build_object('code', place.code, 'message', place.problem);
    ELSIF (SELECT count(*) FROM gapless.named_consumers) >= most THEN
      RETURN json_build_object('code', 'too_many', 'message',
        format('the database has its limit of %s consumers; remove one with `gapless consumers delete`', most));
    END IF;
    INSERT INTO gapless.named_consumers VALUES (gapless.random_id(), wanted, patterns, names, prefixes, partitions) RETURNING * INTO entry;
    PERFORM gapless.add_partitions(entry.id, partitions, place.id);
  END IF;
  RETURN json_build_object('id', entry.id, 'patterns', entry.patterns, 'partitions', entry.partitions, 'lost', entry.lost);
END $$;


CREATE FUNCTION gapless.find_latest(names text[], prefixes text[], lo bigint, hi bigint, max_rows integer, OUT ids bigint[], OUT reached bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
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


CREATE FUNCTION gapless.fold_log(max_rows integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.free_erased_keys(streams text[], keys text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  UPDATE gapless.log SET key = NULL WHERE id = ANY (ARRAY(
    SELECT held.id FROM unnest(streams, keys) given(stream, key),
    LATERAL (SELECT id FROM gapless.log l WHERE l.key = given.key AND l.stream = given.stream LIMIT 1) held
    WHERE held.id <= (SELECT max(through) FROM gapless.erased_streams e WHERE e.stream = given.stream)));
END $$;


CREATE FUNCTION gapless.is_ahead(deadline bigint) RETURNS boolean
    LANGUAGE sql
    RETURN COALESCE((width_bucket(((deadline)::double precision - (date_part('epoch'::text, clock_timestamp()) * (1000000)::double precision)), (0)::double precision, (gapless.awake_span())::double precision, 1) = 1), false);


CREATE FUNCTION gapless.is_foreign(place bigint, claimed bigint) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  RETURN place > (SELECT id FROM gapless.floor WHERE one) AND gapless.cursor_ts(place, claimed) IS DISTINCT FROM claimed;
END $$;


CREATE FUNCTION gapless.is_stream_name(name text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN COALESCE((((octet_length(name) >= 1) AND (octet_length(name) <= 255)) AND ((name COLLATE "C") !~ '^\$|[\u0001-\u0020\u007f-\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000*,]'::text)), false);


CREATE FUNCTION gapless.is_pattern(pattern text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN ((NOT (pattern IS DISTINCT FROM '*'::text)) OR gapless.is_stream_name(CASE WHEN ("right"(pattern, 2) = '.*'::text) THEN "left"(pattern, '-1'::integer) ELSE pattern END));


CREATE FUNCTION gapless.is_plain_data(data text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN ((octet_length(data) > 4096) OR ((data COLLATE "C") ~ '[ \t\r\n]'::text)) THEN false WHEN ((octet_length(data) <= 256) OR ((octet_length(data) - octet_length(replace(replace((data COLLATE "C"), '['::text, ''::text), '{'::text, ''::text))) <= 128)) THEN ((data)::json IS NOT NULL) ELSE NULL::boolean END;


CREATE FUNCTION gapless.is_prefix(rule text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN ("right"(rule, 1) = ANY (ARRAY['*'::text, ''::text]));


CREATE FUNCTION gapless.judge_rows(prev_id bigint, ts bigint, streams text[], keys text[], senders text[], datas text[], finals boolean[], expects bigint[], group_ends integer[], suspects integer[], ended text[]) RETURNS gapless.verdict[]
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.micros(moment timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE
    RETURN ((EXTRACT(epoch FROM moment) * (1000000)::numeric))::bigint;


CREATE FUNCTION gapless.key_cutoff() RETURNS bigint
    LANGUAGE sql STABLE
    RETURN gapless.micros((now() - '01:00:00'::interval));


CREATE FUNCTION gapless.key_hash(key text) RETURNS bytea
    LANGUAGE sql STABLE
    RETURN substr(sha256(convert_to(key, 'UTF8'::name)), 1, 16);


CREATE FUNCTION gapless.key_owner(wanted_stream text, wanted_key text) RETURNS TABLE(id bigint, ts bigint, digest bytea)
    LANGUAGE sql STABLE
    AS $$
  SELECT l.id, l.ts, gapless.digest(l.sender, l.data, l.final) FROM gapless.log l WHERE l.key = wanted_key AND l.stream = wanted_stream
  UNION ALL
  SELECT r.id, r.ts, r.digest FROM gapless.removed_keys r
  WHERE (SELECT max(newest.ts) FROM gapless.removed_keys newest WHERE newest.ts > gapless.key_cutoff()) IS NOT NULL
    AND r.stream = wanted_stream AND r.key_hash = gapless.key_hash(wanted_key)
    AND r.ts + 0 > gapless.key_cutoff() AND r.id > (SELECT floor.id FROM gapless.floor WHERE one)
  LIMIT 1
$$;


CREATE FUNCTION gapless.last_before(cutoff bigint, lo bigint, hi bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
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


CREATE FUNCTION gapless.latest_call(wanted bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  RETURN (SELECT (SELECT seq FROM gapless.holder_calls WHERE holder = wanted ORDER BY seq DESC LIMIT 1)
          FROM gapless.holders WHERE holder = wanted AND node IS NOT NULL);
END $$;


CREATE FUNCTION gapless.lease_holders(beyond interval) RETURNS bigint[]
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '1ms'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  moment CONSTANT timestamptz := clock_timestamp() + beyond;
BEGIN
  RETURN ARRAY(SELECT node FROM gapless.leases WHERE expires_at > moment);
EXCEPTION WHEN lock_not_available THEN
  RETURN NULL;
END $$;


CREATE FUNCTION gapless.list_streams(names text[], prefixes text[], after text, max_rows integer) RETURNS json
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $_$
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
END $_$;


CREATE FUNCTION gapless.load_grants(subjects text[], max_rows integer, OUT head_id bigint, OUT loaded integer, OUT grants json) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
  IF pg_is_in_recovery() THEN
    RAISE read_only_sql_transaction USING MESSAGE = 'this server is a standby; connect to the primary';
  END IF;
  SELECT b.head_id INTO STRICT head_id FROM gapless.bounds b;
  -- The scan stops at the limit, and then the subject that it had reached is read whole.
  SELECT CASE WHEN count(*) = max_rows THEN max(n) ELSE cardinality(subjects) END INTO loaded FROM (
    SELECT n FROM unnest(subjects) WITH ORDINALITY wanted(name, n), LATERAL (SELECT FROM gapless.stored_grants WHERE subject = name OFFSET 0) held
    LIMIT max_rows) counted;
  SELECT coalesce(json_agg(g), '[]') INTO grants FROM gapless.stored_grants g WHERE subject = ANY (subjects[:loaded]);
END $$;


CREATE FUNCTION gapless.lock_head(OUT head_id bigint, OUT head_ts bigint, OUT next_ts bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
BEGIN
  PERFORM FROM gapless.append_lock WHERE one FOR UPDATE;
  SELECT b.head_id, b.head_ts INTO STRICT head_id, head_ts FROM gapless.bounds b;
  next_ts := gapless.micros(clock_timestamp());
  IF next_ts <= head_ts THEN
    -- Random, so that a restored log is unlikely to repeat a lost position.
    next_ts := head_ts + 1 + floor(random() * 1000)::bigint;
  END IF;
END $$;


CREATE FUNCTION gapless.loss_after(names text[], prefixes text[], lo bigint, latest boolean, OUT through bigint, OUT rule text) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $_$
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
END $_$;


CREATE FUNCTION gapless.matches(stream text, names text[], prefixes text[]) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN ((stream = ANY (names)) OR (stream ^@ ANY (CASE WHEN (stream ^@ '$'::text) THEN array_remove(prefixes, ''::text) ELSE prefixes END)));


CREATE FUNCTION gapless.may_notify() RETURNS boolean
    LANGUAGE sql
    RETURN (pg_notification_queue_usage() < (0.5)::double precision);


CREATE FUNCTION gapless.merge_losses(max_rows integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.minute_of(ts bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN (ts / 60000000);


CREATE FUNCTION gapless.newest_event(wanted text) RETURNS TABLE(id bigint)
    LANGUAGE sql STABLE
    AS $$
  SELECT l.id FROM gapless.log l
  WHERE l.ts > 0 AND l.stream = wanted AND l.notice IS NULL
    AND l.id + 0 > coalesce((SELECT max(through) FROM gapless.erased_streams e WHERE e.stream = wanted), 0)
  ORDER BY l.id + 0 DESC LIMIT 1
$$;


CREATE FUNCTION gapless.node_is_gone(wanted bigint, live bigint[]) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  IF live IS NULL OR wanted = ANY (live) THEN
    RETURN false;
  END IF;
  RETURN NOT EXISTS (SELECT FROM gapless.leases WHERE node = wanted);
END $$;


CREATE FUNCTION gapless.note_node(noted bigint, called text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    AS $$
BEGIN
  PERFORM gapless.close_inquiry(NULL);
  DELETE FROM gapless.node_names WHERE node = noted OR noted_at < clock_timestamp() - interval '15 min';
  INSERT INTO gapless.node_names (node, name, noted_at) SELECT noted, called, clock_timestamp() WHERE called IS NOT NULL;
END $$;


CREATE FUNCTION gapless.note_retention(own_node bigint, own_keep interval) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    AS $$
BEGIN
  -- A note that a crash loses is made again, so it waits for no disk and no standby.
  PERFORM set_config('synchronous_commit', 'off', true);
  DELETE FROM gapless.node_retention WHERE node = ANY (ARRAY(
    SELECT node FROM gapless.node_retention WHERE node = own_node OR noted_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED));
  INSERT INTO gapless.node_retention VALUES (own_node, own_keep, now()) ON CONFLICT DO NOTHING;
END $$;


CREATE FUNCTION gapless.number_at(numbers bytea, n integer) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN ((('x'::text || encode(substr(numbers, ((8 * n) - 7), 8), 'hex'::text)))::bit(64))::bigint;


CREATE FUNCTION gapless.objects_version() RETURNS bigint
    LANGUAGE sql
    RETURN 26;


CREATE PROCEDURE gapless.open_consumer(IN name text, IN patterns text[], IN names text[], IN prefixes text[], IN partitions integer, IN start text, INOUT answer text DEFAULT NULL::text)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_write();
  answer := gapless.find_consumer(name, patterns, names, prefixes, partitions, start);
  COMMIT;
END $$;


CREATE FUNCTION gapless.open_inquiry(asked bigint, wanted text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    AS $$
BEGIN
  PERFORM gapless.require_finished('the list of connections');
  PERFORM set_config('synchronous_commit', 'off', true);
  IF (SELECT count(*) FROM gapless.inquiries WHERE expires_at > statement_timestamp()) >= 16 THEN
    RAISE 'the nodes have 16 inquiries to answer already; run this again in a few seconds';
  END IF;
  INSERT INTO gapless.inquiries (expires_at, id, filter) VALUES (clock_timestamp() + interval '10 s', asked, wanted);
  IF gapless.may_notify() THEN
    PERFORM gapless.broadcast('{"inquiry 0 0 "}');
  END IF;
END $$;


CREATE FUNCTION gapless.outbox_adopt() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$
BEGIN
  IF gapless.outbox_missed(NULL, 0, 0) THEN
    PERFORM gapless.lock_head();
    UPDATE gapless.outbox SET xid = '0' WHERE NOT pg_visible_in_snapshot(xid, (SELECT pg_current_snapshot()));
  END IF;
END $$;


CREATE FUNCTION gapless.outbox_erase(seqs bigint[], OUT taken bigint, OUT prev_id bigint, OUT head_id bigint) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION gapless.outbox_missed(seen pg_snapshot, after_seq bigint, through_seq bigint) RETURNS boolean
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET jit TO 'off'
    AS $$
DECLARE
  present CONSTANT pg_snapshot := pg_current_snapshot();
BEGIN
  RETURN EXISTS (
    SELECT FROM gapless.outbox
    WHERE NOT pg_visible_in_snapshot(xid, present) OR (pg_visible_in_snapshot(xid, seen) AND seq NOT BETWEEN after_seq + 1 AND through_seq));
END $$;


CREATE FUNCTION gapless.outbox_move(seqs bigint[], OUT taken bigint, OUT prev_id bigint, OUT head_id bigint, OUT events json) RETURNS record
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.outbox_next(max_rows integer, max_bytes integer, INOUT seen pg_snapshot, INOUT after_seq bigint, INOUT through_seq bigint, OUT seqs bigint[], OUT since timestamp with time zone) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  sizes int[];
  earlier CONSTANT pg_snapshot := seen;
BEGIN
  IF after_seq >= through_seq THEN
    seen := pg_current_snapshot();
    SELECT array_agg(seq ORDER BY seq), array_agg(size ORDER BY seq), min(published_at), coalesce(max(seq), 0)
    INTO seqs, sizes, since, through_seq
    FROM (
      SELECT committed.* FROM gapless.ended_since(earlier), LATERAL (
        SELECT seq, octet_length(data) AS size, published_at FROM gapless.outbox WHERE xid >= first AND xid < beyond ORDER BY xid
      ) committed LIMIT max_rows + 1
    ) candidates;
    after_seq := through_seq;
    IF cardinality(seqs) > max_rows THEN
      SELECT min(seq) - 1, max(seq) INTO after_seq, through_seq
      FROM gapless.ended_since(earlier), LATERAL (SELECT seq FROM gapless.outbox WHERE xid >= first AND xid < beyond ORDER BY xid) committed;
    END IF;
  END IF;
  IF after_seq < through_seq THEN
    SELECT array_agg(seq), array_agg(size), min(published_at) INTO seqs, sizes, since
    FROM (
      SELECT seq, octet_length(data) AS size, published_at FROM gapless.outbox
      WHERE seq > after_seq AND seq <= through_seq AND pg_visible_in_snapshot(xid, seen) ORDER BY seq LIMIT max_rows
    ) backlog;
  END IF;
  IF seqs IS NULL THEN
    after_seq := through_seq;
  ELSE
    seqs := seqs[:coalesce(gapless.rows_within(sizes, max_bytes), max_rows)];
    after_seq := seqs[cardinality(seqs)];
  END IF;
END $$;


CREATE FUNCTION gapless.outbox_since() RETURNS timestamp with time zone
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '2s'
    AS $$
BEGIN
  RETURN (SELECT published_at FROM gapless.outbox ORDER BY seq LIMIT 1);
END $$;


CREATE FUNCTION gapless.outbox_take(seqs bigint[], OUT through_seq bigint, OUT taken bigint, OUT prev_id bigint, OUT head_id bigint, OUT events json) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION gapless.page(names text[], prefixes text[], after_id bigint, before_id bigint, backward boolean, max_rows integer, max_bytes integer, OUT head_id bigint, OUT head_ts bigint, OUT floor_id bigint, OUT floor_ts bigint, OUT after_ts bigint, OUT next_id bigint, OUT next_ts bigint, OUT more boolean, OUT ids bigint[], OUT tss bigint[], OUT streams text, OUT senders text, OUT datas text) RETURNS record
    LANGUAGE plpgsql
    AS $$BEGIN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
          'gapless: v0.1.0 cannot use this database, since `gapless migrate finish` was run; upgrade gapless to v0.2.0 or later';
      END$$;


CREATE FUNCTION gapless.partition_key(consumer bigint, partition integer) RETURNS integer
    LANGUAGE sql IMMUTABLE
    RETURN (((consumer + partition) % (2147483647)::bigint))::integer;


CREATE FUNCTION gapless.partition_of(stream text, partitions integer) RETURNS integer
    LANGUAGE sql STABLE STRICT PARALLEL SAFE
    RETURN (((('x'::text || encode(substr(sha256(convert_to(stream, 'UTF8'::name)), 1, 3), 'hex'::text)))::bit(24))::integer % partitions);


CREATE FUNCTION gapless.prefix_end(prefix text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN (prefix = ''::text) THEN repeat(chr(1114111), 64) ELSE ("left"(prefix, '-1'::integer) || '/'::text) END;


CREATE FUNCTION gapless.stem(pattern text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN rtrim(pattern, '*'::text);


CREATE FUNCTION gapless.pattern_end(pattern text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN gapless.is_prefix(pattern) THEN gapless.prefix_end(gapless.stem(pattern)) ELSE (pattern || ' '::text) END;


CREATE FUNCTION gapless.position_before(since bigint, OUT id bigint, OUT ts bigint) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE TABLE gapless.partition_positions (
    consumer bigint NOT NULL,
    partition integer NOT NULL,
    seq bigint NOT NULL,
    id bigint NOT NULL,
    doubt_through bigint DEFAULT 0 NOT NULL,
    tried bigint DEFAULT 0 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    alone boolean DEFAULT false NOT NULL
)
WITH (vacuum_truncate='false');


CREATE FUNCTION gapless.position_of(wanted bigint, number integer) RETURNS gapless.partition_positions
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  RETURN (SELECT p FROM gapless.partition_positions p WHERE consumer = wanted AND partition = number ORDER BY seq DESC LIMIT 1);
END $$;


CREATE FUNCTION gapless.presence_batch(node bigint, holder bigint, seq bigint, grace interval, actions text[], streams text[], names text[], sessions text[], datas text[], OUT held boolean, OUT appended boolean) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
#variable_conflict use_variable
DECLARE
  latest bigint;
BEGIN
  PERFORM gapless.require_finished('presence');
  PERFORM FROM gapless.presence_lock WHERE one FOR UPDATE;
  IF seq = 1 AND NOT EXISTS (SELECT FROM gapless.holders h WHERE h.holder = holder) THEN
    UPDATE gapless.holders h SET node = NULL WHERE h.node = node;
    INSERT INTO gapless.holders VALUES (holder, node);
    latest := 0;
  ELSE
    latest := gapless.latest_call(holder);
  END IF;
  held := coalesce(latest >= seq - 1, false);
  appended := false;
  IF latest = seq - 1 THEN
    DELETE FROM gapless.holder_calls c WHERE c.holder = holder AND c.seq = latest;
    INSERT INTO gapless.holder_calls VALUES (holder, seq);
    appended := gapless.settle_members(streams, names, ARRAY(
      SELECT CASE WHEN gapless.change_session(holder, grace, given.action, given.stream, given.name, given.session, given.data) THEN given.data END
      FROM unnest(actions, streams, names, sessions, datas) given(action, stream, name, session, data)));
  END IF;
END $$;


CREATE FUNCTION gapless.presence_due(own_node bigint, own_holder bigint, margin interval, due_after timestamp with time zone, OUT server bigint, OUT moment timestamp with time zone, OUT leased boolean, OUT latest_call bigint, OUT dead bigint[], OUT next_leave timestamp with time zone) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '100ms'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  live CONSTANT bigint[] := gapless.lease_holders('0');
BEGIN
  server := gapless.server_start();
  moment := statement_timestamp();
  leased := coalesce(own_node = ANY (gapless.lease_holders(margin)), false);
  latest_call := coalesce(gapless.latest_call(own_holder), 0);
  dead := ARRAY(SELECT holder FROM gapless.holders WHERE node IS NULL OR node <> ALL (live));
  next_leave := (SELECT leaves_at FROM gapless.sessions WHERE leaves_at >= due_after ORDER BY leaves_at LIMIT 1);
END $$;


CREATE FUNCTION gapless.presence_sweep(dead bigint[], grace interval, due_after timestamp with time zone, due_through timestamp with time zone, OUT more boolean, OUT appended boolean) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  most_dropped CONSTANT int := 2000;
  most_ended CONSTANT int := 256;
  dropped int := 0;
  streams text[];
  names text[];
BEGIN
  PERFORM FROM gapless.presence_lock WHERE one FOR UPDATE;
  UPDATE gapless.holders SET node = NULL WHERE holder = dead[1] AND (node IS NULL OR node <> ALL (gapless.lease_holders('0')));
  IF FOUND THEN
    UPDATE gapless.sessions SET leaves_at = clock_timestamp() + grace
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM gapless.sessions WHERE holder = dead[1] AND leaves_at IS NULL ORDER BY holder LIMIT most_dropped));
    GET DIAGNOSTICS dropped = ROW_COUNT;
    IF dropped < most_dropped THEN
      DELETE FROM gapless.holder_calls WHERE holder = dead[1];
      DELETE FROM gapless.holders WHERE holder = dead[1];
    END IF;
  END IF;

  WITH ended AS (
    DELETE FROM gapless.sessions WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM gapless.sessions WHERE leaves_at >= due_after AND leaves_at <= due_through ORDER BY leaves_at LIMIT most_ended))
    RETURNING stream, member
  )
  SELECT array_agg(stream), array_agg(member) INTO streams, names FROM ended;
  more := (dropped = most_dropped OR cardinality(streams) = most_ended) IS TRUE;
  appended := gapless.settle_members(streams, names, NULL);
END $$;


CREATE FUNCTION gapless.presence_ticket(ticket uuid) RETURNS uuid
    LANGUAGE sql IMMUTABLE
    RETURN (encode(substr(sha256(uuid_send(ticket)), 1, 16), 'hex'::text))::uuid;


CREATE FUNCTION gapless.preview_erase(id bigint, stream text, sender text) RETURNS bigint
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $_$
#variable_conflict use_variable
BEGIN
  PERFORM gapless.check_erase(id, stream, sender);
  RETURN (SELECT count(*) FROM gapless.events e
          WHERE (id IS NULL OR e.id = id) AND (sender IS NULL OR e.sender = sender)
            AND (stream IS NULL OR e.stream IN (stream, CASE WHEN id IS NULL THEN '$presence.' || stream END)));
END $_$;


CREATE FUNCTION gapless.preview_retention(pattern text, max_age interval, max_events bigint, keep_last boolean, OUT events bigint, OUT streams bigint) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION gapless.publish(stream text, data json, key text DEFAULT NULL::text, sender text DEFAULT NULL::text, wake boolean DEFAULT true) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET standard_conforming_strings TO 'on'
    AS $$BEGIN wake := gapless.queue_publish(stream, data::text, key, sender, wake, false); END$$;


CREATE FUNCTION gapless.publish(stream text, data jsonb, key text DEFAULT NULL::text, sender text DEFAULT NULL::text, wake boolean DEFAULT true) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET standard_conforming_strings TO 'on'
    AS $$BEGIN wake := gapless.queue_publish(stream, data::text, key, sender, wake, false); END$$;


CREATE FUNCTION gapless.publish(stream text, data text, key text DEFAULT NULL::text, sender text DEFAULT NULL::text, wake boolean DEFAULT true) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET standard_conforming_strings TO 'on'
    AS $$BEGIN wake := gapless.queue_publish(stream, data, key, sender, wake, false); END$$;


CREATE FUNCTION gapless.publish(stream character varying, data json, key text DEFAULT NULL::text, sender text DEFAULT NULL::text, wake boolean DEFAULT true, final boolean DEFAULT false) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET standard_conforming_strings TO 'on'
    AS $$BEGIN wake := gapless.queue_publish(stream, data::text, key, sender, wake, final); END$$;


CREATE FUNCTION gapless.publish(stream character varying, data jsonb, key text DEFAULT NULL::text, sender text DEFAULT NULL::text, wake boolean DEFAULT true, final boolean DEFAULT false) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET standard_conforming_strings TO 'on'
    AS $$BEGIN wake := gapless.queue_publish(stream, data::text, key, sender, wake, final); END$$;


CREATE FUNCTION gapless.publish(stream character varying, data text, key text DEFAULT NULL::text, sender text DEFAULT NULL::text, wake boolean DEFAULT true, final boolean DEFAULT false) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET standard_conforming_strings TO 'on'
    AS $$BEGIN wake := gapless.queue_publish(stream, data, key, sender, wake, final); END$$;


CREATE FUNCTION gapless.queue_erase(id bigint, stream text, sender text, ticket uuid) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
  PERFORM gapless.check_erase(id, stream, sender);
  INSERT INTO gapless.outbox (erase, stream, key, data) VALUES (true, '', ticket, json_build_object('id', id, 'stream', stream, 'sender', sender));
  IF gapless.may_notify() THEN
    PERFORM pg_notify('gapless', '');
  END IF;
END $$;


CREATE FUNCTION gapless.queue_publish(stream text, data text, key text, sender text, wake boolean, final boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $_$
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
END $_$;


CREATE FUNCTION gapless.raise_floor(through bigint, keep interval, max_rows integer, OUT removed bigint, OUT floor_id bigint, OUT more boolean) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION gapless.random_id() RETURNS bigint
    LANGUAGE sql
    RETURN ((('x'::text || "left"(encode(sha256(uuid_send(gen_random_uuid())), 'hex'::text), 15)))::bit(60))::bigint;


CREATE FUNCTION gapless.reached(name text) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  RETURN coalesce((SELECT reached FROM gapless.progress WHERE task = name ORDER BY reached DESC LIMIT 1), 0);
END $$;


CREATE FUNCTION gapless.read_inquiry(asked bigint, heard bigint[], OUT nodes bigint[], OUT answers text[], OUT missing json) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET jit TO 'off'
    AS $$
DECLARE
  leased CONSTANT bigint[] := ARRAY(SELECT node FROM gapless.leases WHERE expires_at > statement_timestamp());
BEGIN
  SELECT array_agg(node), array_agg(answer) INTO nodes, answers FROM gapless.inquiry_answers
  WHERE inquiry = asked AND node <> ALL (coalesce(heard, '{}'));
  SELECT json_agg(json_build_object('name', coalesce(name, node::text), 'has_lease', node = ANY (leased)) ORDER BY name) INTO missing
  FROM unnest(leased) holder(node) FULL JOIN gapless.node_names known USING (node)
  WHERE node <> ALL (coalesce(heard || nodes, '{}')) AND (node = ANY (leased)
    OR noted_at > statement_timestamp() - interval '15 min'
    AND NOT EXISTS (SELECT FROM gapless.node_names later WHERE later.name = known.name AND later.noted_at > known.noted_at));
END $$;


CREATE FUNCTION gapless.read_page(names text[], prefixes text[], after_id bigint, claimed_ts bigint, before_id bigint, backward boolean, max_rows integer, max_bytes integer, latest boolean DEFAULT false, OUT head_id bigint, OUT head_ts bigint, OUT floor_id bigint, OUT floor_ts bigint, OUT after_ts bigint, OUT removed_id bigint, OUT lost_id bigint, OUT lost_ts bigint, OUT lost_rule text, OUT next_id bigint, OUT next_ts bigint, OUT more boolean, OUT notices bigint[], OUT finals bigint[], OUT erased bigint[], OUT ids bytea, OUT tss bytea, OUT lengths bytea, OUT streams text, OUT senders text, OUT datas text) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $_$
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
END $_$;


CREATE FUNCTION gapless.read_parked(wanted text, names text[], prefixes text[], after bigint, max_events integer) RETURNS json
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION gapless.read_roster(wanted text, after text, max_rows integer, max_bytes integer, OUT head_id bigint, OUT head_ts bigint, OUT total bigint, OUT more boolean, OUT names text[], OUT datas text[], OUT sinces bigint[]) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
  IF pg_is_in_recovery() THEN
    RAISE read_only_sql_transaction USING MESSAGE = 'this server is a standby; connect to the primary';
  END IF;
  SELECT b.head_id, b.head_ts INTO STRICT head_id, head_ts FROM gapless.bounds b;
  SELECT count(*) INTO total FROM gapless.members WHERE stream = wanted;
  SELECT array_agg(member) FILTER (WHERE fits), array_agg(data) FILTER (WHERE fits), array_agg(since) FILTER (WHERE fits), bool_and(fits) IS FALSE
  INTO names, datas, sinces, more FROM (
    -- The size is an upper bound of a member's JSON.
    SELECT *, row_number() OVER so_far <= max_rows AND sum(octet_length(data) + 2 * octet_length(member) + 64) OVER so_far <= max_bytes AS fits
    FROM (SELECT * FROM gapless.members WHERE stream = wanted AND member > after ORDER BY member LIMIT max_rows + 1) front
    WINDOW so_far AS (ORDER BY member ROWS UNBOUNDED PRECEDING)
  ) sized;
END $$;


CREATE FUNCTION gapless.reap_leases(term interval, INOUT reaped_through timestamp with time zone, OUT gone bigint[]) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  moment CONSTANT timestamptz := clock_timestamp();
BEGIN
  PERFORM set_config('synchronous_commit', 'off', true);
  DELETE FROM gapless.leases WHERE expires_at > moment + 2 * term;
  WITH ended AS (
    DELETE FROM gapless.leases WHERE expires_at > coalesce(reaped_through, '-infinity') AND expires_at <= moment RETURNING node
  )
  SELECT array_agg(node) INTO gone FROM ended WHERE node <> ALL (gapless.lease_holders('0'));
  reaped_through := moment;
END $$;


CREATE FUNCTION gapless.record_positions(ids bigint[], tss bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.refuse_write() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
  RAISE feature_not_supported USING MESSAGE =
    'gapless: events is read-only; add events with gapless.publish(), and remove them with `gapless trim` or --retention';
END $$;


CREATE FUNCTION gapless.remake_consumer(wanted text, start text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$
DECLARE
  entry gapless.named_consumers;
  place record;
BEGIN
  LOOP
    SELECT * INTO entry FROM gapless.named_consumers WHERE name = wanted;
    IF NOT FOUND THEN
      RETURN false;
    END IF;
    BEGIN
      PERFORM FROM gapless.partitions WHERE consumer = entry.id ORDER BY partition FOR UPDATE;
    EXCEPTION WHEN lock_not_available THEN
      RAISE lock_not_available USING MESSAGE = format(
        'gapless: an open transaction holds a partition of consumer %s; end the one that `gapless consumers` shows, and try again', to_json(wanted));
    END;
    EXIT WHEN EXISTS (SELECT FROM gapless.named_consumers WHERE id = entry.id); -- or another reset came first
  END LOOP;
  SELECT * INTO place FROM gapless.consumer_start(entry.names, entry.prefixes, coalesce(start, 'earliest'));
  IF place.code IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'gapless: ' || place.problem;
  END IF;
  DELETE FROM gapless.partitions WHERE consumer = entry.id;
  DELETE FROM gapless.partition_positions WHERE consumer = entry.id;
  DELETE FROM gapless.workers WHERE ctid = ANY (ARRAY(SELECT ctid FROM gapless.workers WHERE consumer = entry.id FOR UPDATE SKIP LOCKED));
  DELETE FROM gapless.parked_events WHERE consumer = wanted AND (start IS NULL OR id > place.id);
  IF start IS NULL THEN
    DELETE FROM gapless.named_consumers WHERE id = entry.id;
  ELSE
    UPDATE gapless.named_consumers SET id = gapless.random_id(), lost = NULL WHERE id = entry.id RETURNING * INTO entry;
    PERFORM gapless.add_partitions(entry.id, entry.partitions, place.id);
  END IF;
  RETURN true;
END $$;


CREATE FUNCTION gapless.renew_lease(holder bigint, term interval) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  moment CONSTANT timestamptz := clock_timestamp();
  held boolean;
BEGIN
  -- A renewal that a crash loses is made again, so it waits for no disk and no standby.
  PERFORM set_config('synchronous_commit', 'off', true);
  DELETE FROM gapless.leases WHERE expires_at > moment AND node = holder;
  held := FOUND;
  IF term > '0' THEN
    INSERT INTO gapless.leases (expires_at, node) VALUES (moment + term, holder);
  END IF;
  RETURN held;
END $$;


CREATE FUNCTION gapless.replace_position(place gapless.partition_positions) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  DELETE FROM gapless.partition_positions WHERE (consumer, partition, seq) = (place.consumer, place.partition, place.seq);
  place.seq := place.seq + 1;
  INSERT INTO gapless.partition_positions VALUES (place.*);
END $$;


CREATE PROCEDURE gapless.request_erase(IN id bigint, IN stream text, IN sender text, INOUT ticket uuid DEFAULT NULL::uuid)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_write();
  ticket := gen_random_uuid();
  PERFORM gapless.queue_erase(id, stream, sender, ticket);
  COMMIT;
END $$;


CREATE FUNCTION gapless.require_finished(feature text) RETURNS void
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  IF gapless.upgrade_finished() IS NOT TRUE THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format(
      'gapless: %s cannot be used while nodes of v0.1.0 may be running; upgrade every node, and run `gapless migrate finish`', feature);
  END IF;
END $$;


CREATE PROCEDURE gapless.reset_consumer(IN name text, IN start text, INOUT existed boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_write();
  existed := gapless.remake_consumer(name, coalesce(start, ''));
  COMMIT;
END $$;


CREATE FUNCTION gapless.retention_threat(entry gapless.named_consumers, keep interval, OUT stream text, OUT rule text, OUT share double precision) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $_$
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
END $_$;


CREATE FUNCTION gapless.revocations_after(INOUT server bigint, INOUT seen pg_snapshot, OUT subjects text[], OUT throughs bigint[], OUT stamps bigint[], OUT digests bytea[], OUT token_subjects text[], OUT expiries bigint[], OUT clock bigint) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
  IF gapless.watermark_fits(server, seen) THEN
    SELECT array_agg(subject), array_agg(through), array_agg(revoked_at) INTO subjects, throughs, stamps FROM gapless.ended_since(seen),
    LATERAL (SELECT * FROM gapless.revocations WHERE changed_by >= first AND changed_by < beyond ORDER BY changed_by) changed;
    SELECT array_agg(digest), array_agg(subject), array_agg(expires) INTO digests, token_subjects, expiries FROM gapless.ended_since(seen),
    LATERAL (SELECT * FROM gapless.revoked_tokens WHERE changed_by >= first AND changed_by < beyond ORDER BY changed_by) changed;
  ELSE
    SELECT array_agg(subject), array_agg(through), array_agg(revoked_at) INTO subjects, throughs, stamps FROM gapless.revocations;
    SELECT array_agg(digest), array_agg(subject), array_agg(expires) INTO digests, token_subjects, expiries FROM gapless.revoked_tokens;
  END IF;
  server := gapless.server_start();
  seen := pg_current_snapshot();
  clock := gapless.micros(clock_timestamp());
END $$;


CREATE FUNCTION gapless.revocations_since(INOUT mark bigint, OUT subjects text[], OUT throughs bigint[]) RETURNS record
    LANGUAGE plpgsql
    AS $$BEGIN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
          'gapless: v0.1.0 cannot use this database, since `gapless migrate finish` was run; upgrade gapless to v0.2.0 or later';
      END$$;


CREATE FUNCTION gapless.revoke(subject text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
  PERFORM gapless.check_text('subject', coalesce(subject, '') COLLATE "C");
  INSERT INTO gapless.revocations AS existing (subject, through) VALUES (subject, floor(extract(epoch FROM clock_timestamp())))
  ON CONFLICT ON CONSTRAINT revocations_pkey
  DO UPDATE SET through = greatest(existing.through, excluded.through), changed_by = excluded.changed_by;
  IF gapless.may_notify() THEN
    PERFORM pg_notify('gapless', 'revoke');
  END IF;
END $$;


CREATE FUNCTION gapless.revoke_tokens(digests bytea[], subjects text[], expiries bigint[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  day_ago CONSTANT bigint := extract(epoch FROM clock_timestamp() - interval '1 day');
BEGIN
  -- The node reads no revocations meanwhile, so it must not wait for a standby.
  PERFORM set_config('synchronous_commit', 'local', true);
  DELETE FROM gapless.revoked_tokens WHERE digest = ANY (ARRAY(
    SELECT digest FROM gapless.revoked_tokens WHERE expires < day_ago LIMIT 10000 FOR UPDATE SKIP LOCKED));
  INSERT INTO gapless.revoked_tokens (digest, subject, expires)
  SELECT * FROM unnest(digests, subjects, expiries) AS token (digest, subject, expires)
  WHERE EXISTS (SELECT FROM gapless.revocations r WHERE r.subject = token.subject COLLATE "C")
  ORDER BY digest ON CONFLICT DO NOTHING;
  IF FOUND AND gapless.may_notify() THEN
    PERFORM pg_notify('gapless', 'revoke');
  END IF;
END $$;


CREATE FUNCTION gapless.rights_of(kept text[], dropped text[]) RETURNS text[]
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
  RETURN ARRAY(SELECT name FROM unnest(gapless.all_rights()) name WHERE name = ANY (kept) AND name <> ALL (dropped));
END $$;


CREATE FUNCTION gapless.rows_within(sizes integer[], bytes integer) RETURNS integer
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
  FOR n IN 1 .. cardinality(sizes) LOOP
    bytes := bytes - sizes[n];
    IF bytes < 0 THEN
      RETURN greatest(1, n - 1);
    END IF;
  END LOOP;
  RETURN NULL;
END $$;


CREATE FUNCTION gapless.rule_for(name text) RETURNS gapless.rules
    LANGUAGE plpgsql STABLE
    AS $_$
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
END $_$;


CREATE FUNCTION gapless.save_partition(step gapless.partition_step) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
  place gapless.partition_positions := gapless.position_of(step.consumer, step.partition);
  stored gapless.partition_positions;
BEGIN
  IF NOT step.whole AND place.id >= step.id THEN
    RETURN place.id; -- the handler has used gapless.ack
  END IF;
  PERFORM FROM gapless.partitions WHERE (consumer, partition, token, server) = (step.consumer, step.partition, step.token, gapless.server_start())
  FOR NO KEY UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    RETURN coalesce((SELECT -1 FROM gapless.partitions
      WHERE (consumer, partition, token, server) = (step.consumer, step.partition, step.token, gapless.server_start())), -2);
  END IF;
  stored := gapless.position_of(step.consumer, step.partition);
  place := stored;
  IF step.id > place.id THEN
    IF gapless.is_foreign(step.id, step.ts) THEN
      RETURN -2;
    END IF;
    place.id := step.id;
  END IF;
  IF step.whole THEN
    SELECT step.doubt_through, step.tried, step.attempts, step.alone INTO place.doubt_through, place.tried, place.attempts, place.alone;
  END IF;
  IF step.error IS NOT NULL AND step.tried > place.id THEN
    IF gapless.is_foreign(step.tried, step.tried_ts) THEN
      RETURN -2;
    END IF;
    INSERT INTO gapless.parked_events (consumer, id, attempts, error)
    SELECT c.name, e.id, step.attempts, step.error FROM gapless.named_consumers c, gapless.events e WHERE c.id = step.consumer AND e.id = step.tried
    ON CONFLICT DO NOTHING;
    place.id := step.tried;
  END IF;
  IF place <> stored THEN
    PERFORM gapless.replace_position(place);
  END IF;
  IF step.release THEN
    UPDATE gapless.partitions SET worker = NULL, token = NULL, server = NULL WHERE (consumer, partition) = (step.consumer, step.partition);
  END IF;
  RETURN place.id;
END $$;


CREATE FUNCTION gapless.schedule_retention(streams text[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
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
END $_$;


CREATE FUNCTION gapless.schema_version(OUT version bigint, OUT oldest_version bigint, OUT oldest_release text) RETURNS record
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
  SELECT (SELECT max(version_id) FROM gapless.migrations), meta.oldest_version, meta.oldest_release FROM gapless.meta
$$;


CREATE FUNCTION gapless.second_key(moment timestamp with time zone) RETURNS integer
    LANGUAGE sql STABLE
    RETURN (((gapless.micros(moment) / 1000000) % (2147483647)::bigint))::integer;


CREATE FUNCTION gapless.server_start() RETURNS bigint
    LANGUAGE sql STABLE
    RETURN (gapless.micros(pg_postmaster_start_time()) + COALESCE(gapless.micros((pg_stat_get_archiver()).stats_reset), (0)::bigint));


CREATE FUNCTION gapless.set_reached(name text, id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
  earlier CONSTANT bigint := gapless.reached(name);
BEGIN
  DELETE FROM gapless.progress WHERE task = name AND reached = earlier;
  INSERT INTO gapless.progress VALUES (name, id);
END $$;


CREATE FUNCTION gapless.set_retention(pattern text, max_age interval DEFAULT NULL::interval, max_events bigint DEFAULT NULL::bigint, keep_last boolean DEFAULT false) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


CREATE FUNCTION gapless.settle_members(streams text[], names text[], datas text[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $_$
DECLARE
  types text[];
  head record;
BEGIN
  SELECT array_agg(type), array_agg(stream), array_agg(member), array_agg(data) INTO types, streams, names, datas FROM (
    SELECT given.stream, given.member, CASE WHEN remaining.present THEN coalesce(given.data, old.data) ELSE old.data END AS data, CASE
      WHEN remaining.present IS NULL THEN CASE WHEN old.data IS NOT NULL THEN 'leave' END
      WHEN old.data IS NULL THEN 'join'
      WHEN given.data <> old.data THEN 'update'
    END AS type
    FROM (
      SELECT DISTINCT ON (stream, member) * FROM unnest(streams, names, datas) WITH ORDINALITY listed(stream, member, data, n)
      ORDER BY stream, member, data IS NULL, n DESC
    ) given
    LEFT JOIN LATERAL (SELECT data FROM gapless.members m WHERE m.stream = given.stream AND m.member = given.member LIMIT 1) old ON true
    LEFT JOIN LATERAL (SELECT true FROM gapless.sessions s WHERE s.member = given.member AND s.stream = given.stream LIMIT 1) remaining(present) ON true
    ORDER BY given.n
  ) changes WHERE type IS NOT NULL;
  IF types IS NULL THEN
    RETURN false;
  END IF;

  SELECT * INTO head FROM gapless.lock_head();
  WITH changes AS (
    SELECT * FROM unnest(types, streams, names, datas) WITH ORDINALITY listed(type, stream, member, data, n)
  ), stayed AS (
    INSERT INTO gapless.members SELECT stream, member, data, head.next_ts FROM changes WHERE type <> 'leave'
    ON CONFLICT (stream, member) DO UPDATE SET data = excluded.data
  ), gone AS (
    DELETE FROM gapless.members WHERE ctid = ANY (ARRAY(
      SELECT (SELECT ctid FROM gapless.members m WHERE m.stream = c.stream AND m.member = c.member) FROM changes c WHERE type = 'leave'))
  )
  INSERT INTO gapless.log (id, ts, stream, sender, data)
  SELECT head.head_id + n, head.next_ts, '$presence.' || stream, member, format('{"type":"%s","member":%s,"data":%s}', type, to_json(member), data)
  FROM changes;
  RETURN true;
END $_$;


CREATE FUNCTION gapless.settled_deadline(known bigint) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


CREATE FUNCTION gapless.stamp_revocation() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
  NEW.revoked_at := least(gapless.micros(clock_timestamp()), (NEW.through + 1.0) * 1000000);
  RETURN NEW;
END $$;


CREATE FUNCTION gapless.status(OUT head_id bigint, OUT head_ts bigint, OUT floor_id bigint, OUT floor_ts bigint, OUT bytes bigint, OUT outbox bigint, OUT outbox_age interval, OUT rejected bigint) RETURNS record
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    SET lock_timeout TO '10s'
    AS $$
  SELECT head_id, head_ts, floor_id, floor_ts,
    (SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class WHERE relnamespace = 'gapless'::regnamespace AND relkind = 'r'),
    (SELECT count(*) FROM gapless.outbox),
    greatest(clock_timestamp() - gapless.outbox_since(), '0'),
    (SELECT count(*) FROM gapless.rejected)
  FROM gapless.bounds
$$;


CREATE FUNCTION gapless.stay_awake() RETURNS void
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.store_hopefully(prev_id bigint, ts bigint, streams text[], keys text[], senders text[], datas text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET lock_timeout TO '2ms'
    AS $$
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


CREATE FUNCTION gapless.store_rows(prev_id bigint, ts bigint, streams text[], keys text[], senders text[], datas text[], finals boolean[], expects bigint[], group_ends integer[], repeats integer[], look_up boolean) RETURNS gapless.verdict[]
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.streams_under(prefixes text[], most integer) RETURNS text[]
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  RETURN ARRAY(
    WITH RECURSIVE walk(prefix, name) AS (
      SELECT prefix, (SELECT stream FROM gapless.log WHERE ts > 0 AND stream >= prefix ORDER BY stream LIMIT 1)
      FROM unnest(prefixes) prefix
      UNION ALL
      SELECT prefix, (SELECT stream FROM gapless.log WHERE ts > 0 AND stream > name ORDER BY stream LIMIT 1)
      FROM walk WHERE name ^@ prefix
    )
    SELECT name FROM walk WHERE name ^@ prefix LIMIT most);
END $$;


CREATE FUNCTION gapless.survey_consumers(own_node bigint, wanted text[]) RETURNS text
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  live CONSTANT bigint[] := gapless.lease_holders('0');
  started CONSTANT bigint := gapless.server_start();
BEGIN
  IF pg_is_in_recovery() THEN
    RAISE read_only_sql_transaction USING MESSAGE = 'this server is a standby; connect to the primary';
  END IF;
  RETURN json_build_object('own', ARRAY(SELECT worker FROM gapless.workers WHERE node = own_node), 'consumers', (
    SELECT json_object_agg(c.name, json_build_object('id', c.id, 'lost', c.lost, 'workers', w.ids, 'gone', w.gone, 'holders', p.holders, 'tokens', p.tokens))
    FROM gapless.named_consumers c, LATERAL (
      SELECT array_agg(worker ORDER BY joined_at, worker) AS ids, bool_or(node <> own_node AND gapless.node_is_gone(node, live)) AS gone
      FROM gapless.workers WHERE consumer = c.id
    ) w, LATERAL (
      SELECT array_agg(CASE WHEN server = started THEN worker ELSE 0 END ORDER BY partition) AS holders,
             array_agg(CASE WHEN server = started THEN token ELSE 0 END ORDER BY partition) AS tokens
      FROM gapless.partitions WHERE consumer = c.id
    ) p WHERE c.name = ANY (wanted)));
END $$;


CREATE PROCEDURE gapless.sweep_presence(IN dead bigint[], IN grace interval, IN due_after timestamp with time zone, IN due_through timestamp with time zone, INOUT more boolean DEFAULT NULL::boolean, INOUT appended boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_write();
  SELECT * INTO more, appended FROM gapless.presence_sweep(dead, grace, due_after, due_through);
  COMMIT;
END $$;


CREATE FUNCTION gapless.sweep_unruled(keep interval, settled bigint, max_rows integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.take_partitions(wanted bigint, taker bigint, known integer[], most integer) RETURNS SETOF json
    LANGUAGE plpgsql
    AS $$
DECLARE
  free gapless.partitions;
  place gapless.partition_positions;
  active CONSTANT bigint[] := ARRAY(SELECT worker FROM gapless.workers WHERE consumer = wanted);
BEGIN
  FOR free IN
    SELECT * FROM gapless.partitions
    WHERE consumer = wanted AND taker = ANY (active) AND partition <> ALL (known)
      AND (worker IS NULL OR worker = taker OR worker <> ALL (active) OR server <> gapless.server_start())
    ORDER BY worker IS DISTINCT FROM taker, partition LIMIT most FOR NO KEY UPDATE SKIP LOCKED
  LOOP
    -- Its holder may have joined since the list was read.
    CONTINUE WHEN free.worker <> taker AND free.server = gapless.server_start()
      AND EXISTS (SELECT FROM gapless.workers WHERE consumer = wanted AND worker = free.worker);
    place := gapless.position_of(wanted, free.partition);
    IF free.worker IS NOT NULL THEN
      SELECT head_id INTO place.doubt_through FROM gapless.bounds;
    END IF;
    UPDATE gapless.partitions SET worker = taker, token = gapless.random_id(), server = gapless.server_start()
    WHERE consumer = wanted AND partition = free.partition RETURNING token INTO free.token;
    RETURN NEXT (to_jsonb(place) || jsonb_build_object('worker', taker, 'token', free.token))::json;
  END LOOP;
END $$;


CREATE FUNCTION gapless.thin_positions(max_rows integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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


CREATE FUNCTION gapless.tidy(max_rows integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
  deleted int;
  more boolean := gapless.merge_losses(max_rows);
BEGIN
  more := gapless.thin_positions(max_rows) OR more;
  DELETE FROM gapless.positions WHERE id = ANY (ARRAY(
    SELECT id FROM gapless.positions WHERE id <= (SELECT id FROM gapless.floor WHERE one) ORDER BY id LIMIT max_rows));
  GET DIAGNOSTICS deleted = ROW_COUNT;
  more := more OR deleted = max_rows;
  DELETE FROM gapless.removed_keys WHERE ctid = ANY (ARRAY(SELECT ctid FROM gapless.removed_keys WHERE ts <= gapless.key_cutoff() ORDER BY ts LIMIT max_rows));
  GET DIAGNOSTICS deleted = ROW_COUNT;
  more := more OR deleted = max_rows;
  DELETE FROM gapless.erasures WHERE ticket = ANY (ARRAY(
    SELECT ticket FROM gapless.erasures WHERE done_at < now() - interval '10 minutes' ORDER BY done_at LIMIT max_rows));
  GET DIAGNOSTICS deleted = ROW_COUNT;
  RETURN more OR deleted = max_rows;
END $$;


CREATE PROCEDURE gapless."trim"(IN through bigint, IN keep interval, IN max_rows integer, INOUT removed bigint DEFAULT NULL::bigint, INOUT floor_id bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$BEGIN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
          'gapless: v0.1.0 cannot use this database, since `gapless migrate finish` was run; upgrade gapless to v0.2.0 or later';
      END$$;


CREATE PROCEDURE gapless.trim_log(IN through bigint, IN max_rows integer, INOUT removed bigint DEFAULT NULL::bigint, INOUT floor_id bigint DEFAULT NULL::bigint, INOUT more boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_removal();
  SELECT * INTO removed, floor_id, more FROM gapless.raise_floor(through, NULL, max_rows);
  COMMIT;
END $$;


CREATE FUNCTION gapless.trim_rows(through bigint, keep interval, max_rows integer, OUT removed bigint, OUT floor_id bigint) RETURNS record
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$SELECT removed, floor_id FROM gapless.raise_floor(through, keep, max_rows)$$;


CREATE PROCEDURE gapless.try_append(IN streams text[], IN keys text[], IN senders text[], IN datas text[], INOUT worked boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_write();
  PERFORM gapless.try_rows(streams, keys, senders, datas);
  COMMIT;
  worked := true;
END $$;


CREATE FUNCTION gapless.try_rows(streams text[], keys text[], senders text[], datas text[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION gapless.ts_at(place bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  RETURN coalesce(
    (SELECT ts FROM gapless.log WHERE id = place),
    (SELECT ts FROM gapless.floor WHERE one AND id = place),
    (SELECT ts FROM gapless.positions WHERE id >= place ORDER BY id LIMIT 1));
END $$;


CREATE FUNCTION gapless.unannounced_lock() RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN ('0110011101100001011100000110110001100101011100110111001101110111'::"bit")::bigint;


CREATE FUNCTION gapless.unanswered_inquiries(asked_of bigint) RETURNS json
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '1ms'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  moment CONSTANT timestamptz := clock_timestamp();
BEGIN
  RETURN (SELECT json_object_agg(id, filter::json) FROM gapless.inquiries
    WHERE expires_at > moment AND NOT EXISTS (SELECT FROM gapless.inquiry_answers WHERE inquiry = id AND node = asked_of));
EXCEPTION WHEN lock_not_available THEN
  RETURN NULL;
END $$;


CREATE FUNCTION gapless.unnoticed_erases() RETURNS bigint
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
  RETURN gapless.reached('unnoticed');
END $$;


CREATE FUNCTION gapless.unset_retention(pattern text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


CREATE FUNCTION gapless.upgrade_finished() RETURNS boolean
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
  RETURN (SELECT oldest_version > 7 FROM gapless.meta WHERE one);
END $$;


CREATE PROCEDURE gapless.upkeep(IN task text, IN keep interval, IN settled bigint, INOUT due_after timestamp with time zone, INOUT more boolean DEFAULT NULL::boolean, INOUT busy boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
  CALL gapless.begin_removal();
  SELECT * INTO due_after, more, busy FROM gapless.upkeep_step(task, keep, settled, due_after);
  COMMIT;
END $$;


CREATE FUNCTION gapless.upkeep_due(keep interval, due_after timestamp with time zone, OUT tasks text[], OUT head_id bigint) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '2s'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  floor_id bigint;
  unruled_after bigint;
BEGIN
  SELECT b.head_id, b.floor_id INTO STRICT head_id, floor_id FROM gapless.bounds b;
  unruled_after := greatest(floor_id, CASE WHEN EXISTS (SELECT FROM gapless.rules) THEN gapless.reached('sweep') END);
  tasks := array_remove(ARRAY[
    CASE WHEN head_id > greatest(floor_id, gapless.reached('fold')) THEN 'fold' END,
    CASE WHEN EXISTS (SELECT FROM gapless.erasures WHERE done_at IS NULL) THEN 'erase' END,
    CASE WHEN EXISTS (SELECT FROM gapless.rule_changes) THEN 'reschedule' END,
    CASE WHEN (SELECT min(due_at) FROM gapless.catalog WHERE due_at >= due_after) <= now() THEN 'rules' END,
    CASE WHEN keep IS NOT NULL AND gapless.ts_at(unruled_after + 1) < gapless.micros(now() - keep) THEN 'retention' END
  ], NULL);
END $$;


CREATE FUNCTION gapless.upkeep_step(task text, keep interval, settled bigint, INOUT due_after timestamp with time zone, OUT more boolean, OUT busy boolean) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
  PERFORM FROM gapless.floor WHERE one FOR UPDATE SKIP LOCKED;
  busy := NOT FOUND;
  settled := least(settled, gapless.reached('fold'));
  CASE
    WHEN busy THEN more := false;
    WHEN task = 'fold' THEN more := gapless.fold_log(10000);
    WHEN task = 'erase' THEN more := gapless.continue_erasures(500);
    WHEN task = 'reschedule' THEN more := gapless.apply_rule_change(2000);
    WHEN task = 'rules' THEN SELECT * INTO due_after, more FROM gapless.apply_rules(due_after, settled, 2000);
    WHEN task = 'tidy' THEN more := gapless.tidy(2000);
    -- Raising the floor would expire the readers of streams that a rule keeps.
    WHEN task = 'retention' AND EXISTS (SELECT FROM gapless.rules) THEN more := gapless.sweep_unruled(keep, settled, 2000);
    WHEN task = 'retention' AND keep IS NOT NULL THEN more := (gapless.raise_floor(NULL, keep, 5000)).more;
  END CASE;
END $$;


CREATE FUNCTION gapless.watermark_fits(server bigint, seen pg_snapshot) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN COALESCE(((server = gapless.server_start()) AND (pg_snapshot_xmax(seen) <= pg_snapshot_xmax(pg_current_snapshot()))), false);


CREATE TABLE gapless.append_lock (
    one boolean DEFAULT true NOT NULL,
    CONSTRAINT append_lock_one_check CHECK (one)
);


CREATE SEQUENCE gapless.awake_until
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


CREATE TABLE gapless.floor (
    one boolean DEFAULT true NOT NULL,
    id bigint NOT NULL,
    ts bigint NOT NULL,
    CONSTRAINT floor_one_check CHECK (one)
);


CREATE TABLE gapless.log (
    id bigint NOT NULL,
    ts bigint NOT NULL,
    stream text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    sender text,
    data text NOT NULL,
    notice boolean,
    final boolean
)
WITH (autovacuum_vacuum_scale_factor='0.05', vacuum_truncate='false');


CREATE TABLE gapless.positions (
    id bigint NOT NULL,
    ts bigint NOT NULL
)
WITH (vacuum_truncate='false');


CREATE VIEW gapless.bounds AS
 SELECT COALESCE(newest.id, removed.id, floor.id) AS head_id,
    COALESCE(newest.ts, removed.ts, floor.ts) AS head_ts,
    floor.id AS floor_id,
    floor.ts AS floor_ts
   FROM ((gapless.floor
     LEFT JOIN LATERAL ( SELECT positions.id,
            positions.ts
           FROM gapless.positions
          WHERE (positions.id > floor.id)
          ORDER BY positions.id DESC
         LIMIT 1) removed ON (true))
     LEFT JOIN LATERAL ( SELECT log.id,
            log.ts
           FROM gapless.log
          WHERE (log.id > COALESCE(removed.id, floor.id))
          ORDER BY log.id DESC
         LIMIT 1) newest ON (true))
  WHERE floor.one;


CREATE VIEW gapless.consumers AS
 SELECT c.name,
    f.workers,
    f.waiting,
    f.oldest_waiting_seconds,
    f.parked,
    c.patterns,
    c.partitions,
    (c.lost IS NOT NULL) AS expired,
    f.blocked
   FROM (gapless.named_consumers c
     LEFT JOIN LATERAL gapless.consumer_figures(c.id) f(workers, waiting, oldest_waiting_seconds, parked, blocked) ON (true));


COMMENT ON VIEW gapless.consumers IS 'The named consumers. waiting stops at 10,000. blocked lists the partitions that an open transaction holds up.';


CREATE TABLE gapless.ended (
    stream text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL
)
WITH (vacuum_truncate='false');


CREATE VIEW gapless.erased_streams AS
 SELECT erasures.stream,
    erasures.through
   FROM gapless.erasures
  WHERE ((erasures.done_at IS NULL) AND (erasures.sender IS NULL));


CREATE VIEW gapless.events AS
 SELECT log.id,
    log.ts,
    log.stream,
    log.data,
    log.key,
    log.sender
   FROM gapless.log
  WHERE ((log.ts > 0) AND (log.notice IS NULL) AND (log.stream <> '$access'::text) AND (NOT (EXISTS ( SELECT
           FROM gapless.erased_streams e
          WHERE ((e.stream = log.stream) AND (e.through >= log.id))))));


COMMENT ON VIEW gapless.events IS 'Every event that is kept. ts is microseconds since the Unix epoch.';


CREATE TABLE gapless.progress (
    task text NOT NULL COLLATE pg_catalog."C",
    reached bigint NOT NULL
)
WITH (vacuum_truncate='false');


CREATE VIEW gapless.folded AS
 SELECT COALESCE(( SELECT progress.reached
           FROM gapless.progress
          WHERE (progress.task = 'fold'::text)
          ORDER BY progress.reached DESC
         LIMIT 1), (0)::bigint) AS through;


CREATE VIEW gapless.folded_streams AS
 SELECT catalog.stream,
    catalog.events,
    catalog.bytes,
    catalog.newest,
    catalog.newest_ts
   FROM gapless.catalog
  WHERE ((catalog.events > 0) AND (catalog.stream <> '$access'::text) AND (NOT (EXISTS ( SELECT
           FROM gapless.erased_streams e
          WHERE (e.stream = catalog.stream)))))
UNION ALL
 SELECT erased.stream,
    since.events,
    since.sum AS bytes,
    since.max AS newest,
    since.max_1 AS newest_ts
   FROM ( SELECT erased_streams.stream,
            max(erased_streams.through) AS through
           FROM gapless.erased_streams
          GROUP BY erased_streams.stream) erased,
    LATERAL ( SELECT count(*) AS events,
            sum(octet_length(log.data)) AS sum,
            max(log.id) AS max,
            max(log.ts) AS max
           FROM gapless.log
          WHERE ((log.ts > 0) AND (log.stream = erased.stream) AND ((log.id + 0) > erased.through) AND ((log.id + 0) <= ( SELECT folded.through
                   FROM gapless.folded)) AND (log.notice IS NULL))) since(events, sum, max, max_1)
  WHERE (since.events > 0);


CREATE TABLE gapless.stored_grants (
    subject text NOT NULL COLLATE pg_catalog."C",
    pattern text NOT NULL COLLATE pg_catalog."C",
    rights text[] NOT NULL
)
WITH (vacuum_truncate='false');


CREATE VIEW gapless.grants AS
 SELECT branches.subject,
    branches.pattern,
    branches.rights
   FROM ( SELECT stored_grants.subject,
            stored_grants.pattern,
            stored_grants.rights,
            (stored_grants.subject <> ''::text) AS shown
           FROM gapless.stored_grants
        UNION ALL
         SELECT NULL::text,
            stored_grants.pattern,
            stored_grants.rights,
            (stored_grants.subject = ''::text)
           FROM gapless.stored_grants) branches
  WHERE branches.shown;


COMMENT ON VIEW gapless.grants IS 'The stored grants. A null subject is every subject. Change them with gapless.allow() and gapless.disallow().';


CREATE TABLE gapless.holder_calls (
    holder bigint NOT NULL,
    seq bigint NOT NULL
)
WITH (vacuum_truncate='false');


CREATE TABLE gapless.holders (
    holder bigint NOT NULL,
    node bigint
)
WITH (vacuum_truncate='false');


CREATE TABLE gapless.inquiries (
    expires_at timestamp with time zone NOT NULL,
    id bigint NOT NULL,
    filter text NOT NULL
)
WITH (vacuum_truncate='false');


CREATE TABLE gapless.inquiry_answers (
    inquiry bigint NOT NULL,
    node bigint NOT NULL,
    answer text NOT NULL
)
WITH (vacuum_truncate='false');


CREATE TABLE gapless.notices (
    id bigint NOT NULL,
    stream text NOT NULL COLLATE pg_catalog."C"
)
WITH (vacuum_truncate='false');


CREATE VIEW gapless.latest_candidates AS
 SELECT catalog.newest AS id,
    catalog.stream
   FROM gapless.catalog
UNION ALL
 SELECT notices.id,
    notices.stream
   FROM gapless.notices;


CREATE TABLE gapless.leases (
    expires_at timestamp with time zone NOT NULL,
    node bigint NOT NULL
)
WITH (vacuum_truncate='false');


CREATE TABLE gapless.losses (
    stream text NOT NULL COLLATE pg_catalog."C",
    through bigint NOT NULL,
    unreplaced bigint NOT NULL,
    rule text NOT NULL COLLATE pg_catalog."C",
    emptied_at timestamp with time zone
)
WITH (fillfactor='70', vacuum_truncate='false');


CREATE TABLE gapless.members (
    stream text NOT NULL COLLATE pg_catalog."C",
    member text NOT NULL COLLATE pg_catalog."C",
    data text NOT NULL,
    since bigint NOT NULL
)
WITH (fillfactor='70', vacuum_truncate='false');


CREATE TABLE gapless.meta (
    one boolean DEFAULT true NOT NULL,
    oldest_release text NOT NULL,
    oldest_version bigint NOT NULL,
    channel text DEFAULT ('gapless_'::text || replace((gen_random_uuid())::text, '-'::text, ''::text)) NOT NULL,
    CONSTRAINT meta_one_check CHECK (one)
);


CREATE TABLE gapless.migrations (
    id integer NOT NULL,
    version_id bigint NOT NULL,
    is_applied boolean NOT NULL,
    tstamp timestamp without time zone DEFAULT now() NOT NULL
);


ALTER TABLE gapless.migrations ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME gapless.migrations_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE VIEW gapless.named_roles AS
 SELECT true AS relay,
    true AS app
  WHERE false;


COMMENT ON VIEW gapless.named_roles IS 'Has no rows. Its column privileges record the roles given to "gapless migrate up".';


CREATE TABLE gapless.node_names (
    node bigint NOT NULL,
    name text NOT NULL,
    noted_at timestamp with time zone NOT NULL
)
WITH (vacuum_truncate='false');


CREATE TABLE gapless.node_retention (
    node bigint NOT NULL,
    keep interval NOT NULL,
    noted_at timestamp with time zone NOT NULL
)
WITH (vacuum_truncate='false');


CREATE TABLE gapless.outbox (
    seq bigint NOT NULL,
    published_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    stream text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    sender text,
    data text NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    erase boolean,
    final boolean
)
WITH (vacuum_truncate='false');


ALTER TABLE gapless.outbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gapless.outbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE gapless.parked_events (
    consumer text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL,
    attempts integer NOT NULL,
    error text NOT NULL,
    parked_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
)
WITH (vacuum_truncate='false');


CREATE VIEW gapless.parked AS
 SELECT p.consumer,
    e.id,
    e.ts,
    e.stream,
    e.data,
    e.sender,
    p.attempts,
    p.error,
    p.parked_at
   FROM (gapless.parked_events p
     JOIN gapless.events e ON ((e.id = p.id)));


COMMENT ON VIEW gapless.parked IS 'The events that a consumer has given up on. A row goes with its event.';


CREATE TABLE gapless.partitions (
    consumer bigint NOT NULL,
    partition integer NOT NULL,
    worker bigint,
    token bigint,
    server bigint
)
WITH (fillfactor='50', vacuum_truncate='false');


CREATE VIEW gapless.presence AS
 SELECT members.stream,
    members.member,
    members.data,
    members.since
   FROM gapless.members;


COMMENT ON VIEW gapless.presence IS 'Who is present on each stream. since is the ts of their join, in microseconds since the Unix epoch.';


CREATE TABLE gapless.presence_lock (
    one boolean DEFAULT true NOT NULL,
    CONSTRAINT presence_lock_one_check CHECK (one)
);


CREATE TABLE gapless.receipts (
    writer bigint NOT NULL,
    seq bigint NOT NULL,
    prev_id bigint NOT NULL,
    prev_ts bigint NOT NULL,
    ts bigint NOT NULL,
    verdicts jsonb
)
WITH (vacuum_truncate='false');


CREATE TABLE gapless.rejected (
    seq bigint NOT NULL,
    published_at timestamp with time zone NOT NULL,
    stream text NOT NULL,
    key text,
    sender text,
    data text NOT NULL,
    reason text DEFAULT 'key_conflict'::text NOT NULL
);


COMMENT ON TABLE gapless.rejected IS 'SQL publishes that were not stored, for the reason key_conflict or stream_ended.';


CREATE TABLE gapless.removed_keys (
    stream text NOT NULL COLLATE pg_catalog."C",
    key_hash bytea NOT NULL,
    id bigint NOT NULL,
    ts bigint NOT NULL,
    digest bytea NOT NULL
)
WITH (vacuum_truncate='false');


CREATE VIEW gapless.retention AS
 SELECT rules.pattern,
    rules.max_age,
    rules.max_events,
    rules.keep_last
   FROM gapless.rules;


COMMENT ON VIEW gapless.retention IS 'The retention rules. Change them with gapless.set_retention() and gapless.unset_retention().';


CREATE TABLE gapless.revocations (
    subject text NOT NULL COLLATE pg_catalog."C",
    through bigint NOT NULL,
    changed_by xid8 DEFAULT pg_current_xact_id() NOT NULL,
    revoked_at bigint DEFAULT 0 NOT NULL
);


CREATE TABLE gapless.revoked_tokens (
    digest bytea NOT NULL,
    subject text NOT NULL COLLATE pg_catalog."C",
    expires bigint NOT NULL,
    changed_by xid8 DEFAULT pg_current_xact_id() NOT NULL,
    CONSTRAINT revoked_tokens_digest_check CHECK ((octet_length(digest) = 32))
)
WITH (vacuum_truncate='false');


CREATE TABLE gapless.rule_changes (
    ticket uuid DEFAULT gen_random_uuid() NOT NULL,
    pattern text NOT NULL COLLATE pg_catalog."C",
    after text COLLATE pg_catalog."C"
);


CREATE TABLE gapless.rule_losses (
    rule text NOT NULL COLLATE pg_catalog."C",
    through bigint NOT NULL,
    unreplaced bigint NOT NULL,
    merged bigint DEFAULT 0 NOT NULL
);


CREATE TABLE gapless.sessions (
    member text NOT NULL COLLATE pg_catalog."C",
    stream text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    holder bigint NOT NULL,
    digest bytea NOT NULL,
    leaves_at timestamp with time zone
)
WITH (vacuum_truncate='false');


CREATE VIEW gapless.streams AS
 SELECT parts.stream,
    (sum(parts.events))::bigint AS events,
    (sum(parts.bytes))::bigint AS bytes,
    max(parts.newest) AS newest,
    max(parts.newest_ts) AS newest_ts
   FROM ( SELECT folded_streams.stream,
            folded_streams.events,
            folded_streams.bytes,
            folded_streams.newest,
            folded_streams.newest_ts
           FROM gapless.folded_streams
        UNION ALL
         SELECT events.stream,
            1,
            octet_length(events.data) AS octet_length,
            events.id,
            events.ts
           FROM gapless.events
          WHERE ((events.id > ( SELECT folded.through
                   FROM gapless.folded)) AND (events.id <= ( SELECT bounds.head_id
                   FROM gapless.bounds)))) parts
  GROUP BY parts.stream;


COMMENT ON VIEW gapless.streams IS 'Each stream that holds events: how many, the bytes of their data, and the id and ts of the newest.';


CREATE TABLE gapless.workers (
    consumer bigint NOT NULL,
    worker bigint NOT NULL,
    node bigint NOT NULL,
    joined_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
)
WITH (vacuum_truncate='false');


INSERT INTO gapless.append_lock (one) VALUES (true);


INSERT INTO gapless.catalog (stream, events, bytes, newest, newest_ts, first_id, last_id, due_at) VALUES ('chat.général', 1, 61, 4, 1798686126878409, 4, 4, NULL);
INSERT INTO gapless.catalog (stream, events, bytes, newest, newest_ts, first_id, last_id, due_at) VALUES ('job.a', 3, 17, 13, 1798686127357149, 11, 13, NULL);
INSERT INTO gapless.catalog (stream, events, bytes, newest, newest_ts, first_id, last_id, due_at) VALUES ('orders.eu', 2, 18, 6, 1798686127242546, 3, 6, NULL);
INSERT INTO gapless.catalog (stream, events, bytes, newest, newest_ts, first_id, last_id, due_at) VALUES ('orders.us', 1, 4, 5, 1798686126878409, 5, 5, NULL);
INSERT INTO gapless.catalog (stream, events, bytes, newest, newest_ts, first_id, last_id, due_at) VALUES ('secret', 0, 0, NULL, NULL, 9, 9, NULL);
INSERT INTO gapless.catalog (stream, events, bytes, newest, newest_ts, first_id, last_id, due_at) VALUES ('$access', 1, 58, 7, 1798686127284342, 7, 7, '2027-01-01 03:02:07.284342+00');
INSERT INTO gapless.catalog (stream, events, bytes, newest, newest_ts, first_id, last_id, due_at) VALUES ('row.1', 1, 1, 10, 1798686127330384, 10, 10, NULL);


INSERT INTO gapless.ended (stream, id) VALUES ('job.a', 13);


INSERT INTO gapless.erasures (ticket, stream, sender, through, scanned, erased, done_at) VALUES ('564d0af8-db3c-456f-8739-512348e011d2', NULL, NULL, 8, 0, 1, '2026-12-31 03:02:07.322661+00');


INSERT INTO gapless.floor (one, id, ts) VALUES (true, 2, 1798686126878409);


INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (3, 1798686126878409, 'orders.eu', 'order-7', 'alice', '{"id":7}', NULL, NULL);
INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (4, 1798686126878409, 'chat.général', NULL, 'alice', '{"b":1.0,"a":12345678901234567890,"b":"\u0000\ud83d ''é'' \\"}', NULL, NULL);
INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (5, 1798686126878409, 'orders.us', NULL, 'alice', 'null', NULL, NULL);
INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (6, 1798686127242546, 'orders.eu', NULL, NULL, '"from SQL"', NULL, NULL);
INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (7, 1798686127284342, '$access', NULL, NULL, '{"subject":"bob","pattern":"job.*","rights":["subscribe"]}', NULL, NULL);
INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (9, 1798686127321859, 'secret', NULL, NULL, '{"ids":[8]}', true, NULL);
INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (10, 1798686127330384, 'row.1', NULL, 'alice', '1', NULL, NULL);
INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (11, 1798686127330384, 'job.a', NULL, 'alice', '"done"', NULL, NULL);
INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (12, 1798686127330384, 'job.a', NULL, 'alice', '"bad"', NULL, NULL);
INSERT INTO gapless.log (id, ts, stream, key, sender, data, notice, final) VALUES (13, 1798686127357149, 'job.a', NULL, 'alice', '"last"', NULL, true);


INSERT INTO gapless.meta (one, oldest_release, oldest_version, channel) VALUES (true, 'v0.2.0', 26, 'gapless_8813ff24f6f342a9b3fb2e136172fd0f');


INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (1, 0, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (2, 1, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (3, 2, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (4, 3, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (5, 4, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (6, 5, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (7, 6, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (8, 7, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (9, 8, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (10, 9, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (11, 10, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (12, 11, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (13, 12, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (14, 13, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (15, 14, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (16, 15, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (17, 16, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (18, 17, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (19, 18, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (20, 19, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (21, 20, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (22, 21, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (23, 22, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (24, 23, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (25, 24, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (26, 25, true, '2026-12-31 03:02:01.070091');
INSERT INTO gapless.migrations (id, version_id, is_applied, tstamp) VALUES (27, 26, true, '2026-12-31 03:02:01.070091');


INSERT INTO gapless.named_consumers (id, name, patterns, names, prefixes, partitions, lost) VALUES (600138049443456299, 'mailer', '{job.*}', '{}', '{job.}', 1, NULL);


INSERT INTO gapless.notices (id, stream) VALUES (9, 'secret');


INSERT INTO gapless.outbox (seq, published_at, stream, key, sender, data, xid, erase, final) OVERRIDING SYSTEM VALUE VALUES (5, '2026-12-31 03:02:12.453499+00', 'orders.eu', NULL, NULL, '"waiting"', '857', NULL, NULL);


INSERT INTO gapless.parked_events (consumer, id, attempts, error, parked_at) VALUES ('mailer', 12, 1, 'no such address', '2026-12-31 03:02:07.352538+00');


INSERT INTO gapless.partition_positions (consumer, partition, seq, id, doubt_through, tried, attempts, alone) VALUES (600138049443456299, 0, 1, 12, 0, 12, 1, false);


INSERT INTO gapless.partitions (consumer, partition, worker, token, server) VALUES (600138049443456299, 0, NULL, NULL, NULL);


INSERT INTO gapless.positions (id, ts) VALUES (8, 1798686127302846);


INSERT INTO gapless.presence_lock (one) VALUES (true);


INSERT INTO gapless.progress (task, reached) VALUES ('final', 1);
INSERT INTO gapless.progress (task, reached) VALUES ('fold', 13);


INSERT INTO gapless.receipts (writer, seq, prev_id, prev_ts, ts, verdicts) VALUES (5011805032144752745, 4, 12, 1798686127330384, 1798686127357149, NULL);


INSERT INTO gapless.rejected (seq, published_at, stream, key, sender, data, reason) VALUES (1, '2026-12-31 03:02:07.211567+00', 'orders.eu', 'order-7', NULL, '"conflicting"', 'key_conflict');


INSERT INTO gapless.revocations (subject, through, changed_by, revoked_at) VALUES ('mallory', 1798686127, '820', 1798686127187119);


INSERT INTO gapless.rules (pattern, max_age, max_events, keep_last, ruled_since) VALUES ('row.*', NULL, 1, false, 0);


INSERT INTO gapless.stored_grants (subject, pattern, rights) VALUES ('bob', 'job.*', '{subscribe}');


SELECT pg_catalog.setval('gapless.awake_until', 1, false);


SELECT pg_catalog.setval('gapless.migrations_id_seq', 27, true);


SELECT pg_catalog.setval('gapless.outbox_seq_seq', 5, true);


ALTER TABLE ONLY gapless.append_lock
    ADD CONSTRAINT append_lock_pkey PRIMARY KEY (one);


ALTER TABLE ONLY gapless.catalog
    ADD CONSTRAINT catalog_pkey PRIMARY KEY (stream);


ALTER TABLE ONLY gapless.ended
    ADD CONSTRAINT ended_pkey PRIMARY KEY (stream);


ALTER TABLE ONLY gapless.erasures
    ADD CONSTRAINT erasures_pkey PRIMARY KEY (ticket);


ALTER TABLE ONLY gapless.floor
    ADD CONSTRAINT floor_pkey PRIMARY KEY (one);


ALTER TABLE ONLY gapless.holder_calls
    ADD CONSTRAINT holder_calls_pkey PRIMARY KEY (holder, seq);


ALTER TABLE ONLY gapless.holders
    ADD CONSTRAINT holders_pkey PRIMARY KEY (holder);


ALTER TABLE ONLY gapless.inquiries
    ADD CONSTRAINT inquiries_pkey PRIMARY KEY (expires_at, id);


ALTER TABLE ONLY gapless.inquiry_answers
    ADD CONSTRAINT inquiry_answers_pkey PRIMARY KEY (inquiry, node);


ALTER TABLE ONLY gapless.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (expires_at, node);


ALTER TABLE ONLY gapless.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (id);


ALTER TABLE ONLY gapless.losses
    ADD CONSTRAINT losses_pkey PRIMARY KEY (stream);


ALTER TABLE ONLY gapless.members
    ADD CONSTRAINT members_pkey PRIMARY KEY (stream, member);


ALTER TABLE ONLY gapless.meta
    ADD CONSTRAINT meta_pkey PRIMARY KEY (one);


ALTER TABLE ONLY gapless.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (id);


ALTER TABLE ONLY gapless.named_consumers
    ADD CONSTRAINT named_consumers_name_key UNIQUE (name);


ALTER TABLE ONLY gapless.named_consumers
    ADD CONSTRAINT named_consumers_pkey PRIMARY KEY (id);


ALTER TABLE ONLY gapless.node_names
    ADD CONSTRAINT node_names_pkey PRIMARY KEY (node);


ALTER TABLE ONLY gapless.node_retention
    ADD CONSTRAINT node_retention_pkey PRIMARY KEY (node);


ALTER TABLE ONLY gapless.notices
    ADD CONSTRAINT notices_pkey PRIMARY KEY (id);


ALTER TABLE ONLY gapless.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (seq);


ALTER TABLE ONLY gapless.parked_events
    ADD CONSTRAINT parked_events_pkey PRIMARY KEY (consumer, id);


ALTER TABLE ONLY gapless.partition_positions
    ADD CONSTRAINT partition_positions_pkey PRIMARY KEY (consumer, partition, seq);


ALTER TABLE ONLY gapless.partitions
    ADD CONSTRAINT partitions_pkey PRIMARY KEY (consumer, partition);


ALTER TABLE ONLY gapless.positions
    ADD CONSTRAINT positions_pkey PRIMARY KEY (id);


ALTER TABLE ONLY gapless.presence_lock
    ADD CONSTRAINT presence_lock_pkey PRIMARY KEY (one);


ALTER TABLE ONLY gapless.progress
    ADD CONSTRAINT progress_pkey PRIMARY KEY (task, reached);


ALTER TABLE ONLY gapless.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (writer, seq);


ALTER TABLE ONLY gapless.rejected
    ADD CONSTRAINT rejected_pkey PRIMARY KEY (seq);


ALTER TABLE ONLY gapless.removed_keys
    ADD CONSTRAINT removed_keys_pkey PRIMARY KEY (stream, key_hash);


ALTER TABLE ONLY gapless.revocations
    ADD CONSTRAINT revocations_pkey PRIMARY KEY (subject);


ALTER TABLE ONLY gapless.revoked_tokens
    ADD CONSTRAINT revoked_tokens_pkey PRIMARY KEY (digest);


ALTER TABLE ONLY gapless.rule_changes
    ADD CONSTRAINT rule_changes_pkey PRIMARY KEY (ticket);


ALTER TABLE ONLY gapless.rule_losses
    ADD CONSTRAINT rule_losses_pkey PRIMARY KEY (rule);


ALTER TABLE ONLY gapless.rules
    ADD CONSTRAINT rules_pkey PRIMARY KEY (pattern);


ALTER TABLE ONLY gapless.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (member, stream, session, holder);


ALTER TABLE ONLY gapless.stored_grants
    ADD CONSTRAINT stored_grants_pkey PRIMARY KEY (subject, pattern);


ALTER TABLE ONLY gapless.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (consumer, worker);


CREATE INDEX catalog_due_at_idx ON gapless.catalog USING btree (due_at) WHERE (due_at IS NOT NULL);


CREATE INDEX catalog_newest_idx ON gapless.catalog USING btree (newest) WHERE (newest IS NOT NULL);


CREATE INDEX erasures_done_at_idx ON gapless.erasures USING btree (done_at) WHERE (done_at IS NOT NULL);


CREATE INDEX erasures_stream_idx ON gapless.erasures USING btree (stream) WHERE ((done_at IS NULL) AND (sender IS NULL));


CREATE INDEX erasures_through_idx ON gapless.erasures USING btree (through) WHERE (done_at IS NULL);


CREATE UNIQUE INDEX log_by_key ON gapless.log USING btree (key, stream) WHERE (key IS NOT NULL);


CREATE INDEX log_by_stream ON gapless.log USING btree (stream, ((id + 0))) INCLUDE (id) WHERE (ts > 0);


CREATE INDEX losses_emptied_at_idx ON gapless.losses USING btree (emptied_at) WHERE (emptied_at IS NOT NULL);


CREATE INDEX notices_stream_expr_idx ON gapless.notices USING btree (stream, ((id + 0)));


CREATE INDEX outbox_by_xid ON gapless.outbox USING btree (xid);


CREATE INDEX parked_events_id_idx ON gapless.parked_events USING btree (id);


CREATE INDEX removed_keys_ts_idx ON gapless.removed_keys USING btree (ts);


CREATE INDEX revocations_changed_by_idx ON gapless.revocations USING btree (changed_by);


CREATE INDEX revoked_tokens_changed_by_idx ON gapless.revoked_tokens USING btree (changed_by);


CREATE INDEX revoked_tokens_expires_idx ON gapless.revoked_tokens USING btree (expires);


CREATE INDEX sessions_holder_idx ON gapless.sessions USING btree (holder) WHERE (leaves_at IS NULL);


CREATE INDEX sessions_leaves_at_idx ON gapless.sessions USING btree (leaves_at) WHERE (leaves_at IS NOT NULL);


CREATE INDEX workers_node_idx ON gapless.workers USING btree (node);


CREATE TRIGGER read_only INSTEAD OF INSERT OR DELETE OR UPDATE ON gapless.events FOR EACH ROW EXECUTE FUNCTION gapless.refuse_write();


CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON gapless.revocations FOR EACH ROW EXECUTE FUNCTION gapless.stamp_revocation();


REVOKE ALL ON FUNCTION gapless.ack(receipt text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.add_partitions(consumer bigint, partitions integer, start bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.all_rights() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.allow(subject text, pattern text, rights text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.announce_grant(subject text, pattern text, rights text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.answer_inquiry(asked bigint, answerer bigint, given text) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.append(IN writer bigint, IN seq bigint, IN streams text[], IN keys text[], IN senders text[], IN datas text[], INOUT prev_id bigint, INOUT prev_ts bigint, INOUT ts bigint, INOUT taken_rows bigint[], INOUT taken_ids bigint[], INOUT taken_tss bigint[], INOUT taken_digests bytea[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.append_batch(writer bigint, seq bigint, streams text[], keys text[], senders text[], datas text[], finals boolean[], expects bigint[], group_ends integer[], repeats integer[], hopeful boolean, OUT prev_id bigint, OUT prev_ts bigint, OUT ts bigint, OUT verdicts jsonb) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.append_events(IN writer bigint, IN seq bigint, IN streams text[], IN keys text[], IN senders text[], IN datas text[], IN finals boolean[], IN expects bigint[], IN group_ends integer[], IN repeats integer[], IN hopeful boolean, INOUT prev_id bigint, INOUT prev_ts bigint, INOUT ts bigint, INOUT verdicts jsonb, INOUT server bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.append_notices(streams text[], datas text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.append_rows(writer bigint, seq bigint, streams text[], keys text[], senders text[], datas text[], OUT prev_id bigint, OUT prev_ts bigint, OUT ts bigint, OUT taken_rows bigint[], OUT taken_ids bigint[], OUT taken_tss bigint[], OUT taken_digests bytea[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.apply_rule_change(max_streams integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.apply_rules(INOUT due_after timestamp with time zone, settled bigint, max_rows integer, OUT more boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.awake_span() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.begin_erasure(ticket uuid, wanted_id bigint, wanted_stream text, wanted_sender text) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.begin_removal() FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.begin_write() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.broadcast(payloads text[]) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.change_consumers(IN node bigint, IN steps text, IN workers text, IN takes text, INOUT answer text) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.change_presence(IN node bigint, IN holder bigint, IN seq bigint, IN grace interval, IN actions text[], IN streams text[], IN names text[], IN sessions text[], IN datas text[], INOUT held boolean, INOUT appended boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.change_session(holder bigint, grace interval, action text, stream text, member text, session text, data text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.channel() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.check_data(data text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.check_erase(id bigint, stream text, sender text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.check_grant(subject text, pattern text, rights text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.check_rule(pattern text, max_age interval, max_events bigint, keep_last boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.check_text(what text, value text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.close_inquiry(asked bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.consumer_backlog(entry gapless.named_consumers, OUT waiting bigint, OUT oldest_ts bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.consumer_figures(wanted bigint, OUT workers bigint, OUT waiting bigint, OUT oldest_waiting_seconds double precision, OUT parked bigint, OUT blocked jsonb) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.consumer_names(after text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.consumer_start(names text[], prefixes text[], start text, OUT id bigint, OUT code text, OUT problem text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.consumers_batch(own_node bigint, steps json, workers json, takes json) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.continue_erasure(job gapless.erasures, max_rows integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.continue_erasures(max_rows integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.count_events(through bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.count_unnoticed_erase() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.cursor() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.cursor_ts(place bigint, claimed bigint) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.delete_consumer(IN name text, INOUT existed boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.delete_rows(ids bigint[], keep_positions boolean, keep_keys boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.describe_consumers(wanted text[], OUT consumers json, OUT covered integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.digest(sender text, data text, final boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.disallow(subject text, pattern text, rights text[]) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.drain(IN max_rows integer, IN max_bytes integer, INOUT taken bigint) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.drain_next(IN max_rows integer, IN max_bytes integer, INOUT server bigint, INOUT seen pg_snapshot, INOUT after_seq bigint, INOUT through_seq bigint, INOUT waited interval, INOUT taken bigint, INOUT prev_id bigint, INOUT head_id bigint, INOUT settled bigint, INOUT events json) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.drain_rows(max_rows integer, max_bytes integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.due_rows(entry gapless.catalog, rule gapless.rules, settled bigint, max_rows integer, OUT ids bigint[], OUT due_at timestamp with time zone) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.endangered_consumers() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.ended_in(snapshot pg_snapshot) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.ended_since(snapshot pg_snapshot, OUT first xid8, OUT beyond xid8) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.erase(id bigint, stream text, sender text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.erase_ids(ids bigint[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.erase_presence(ticket uuid, wanted_stream text, wanted_sender text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.erase_progress(wanted uuid, OUT in_log boolean, OUT done boolean, OUT erased bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.escape(subject text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.expire_consumers(ids bigint[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.expire_rows(ids bigint[], streams text[], throughs bigint[], rules text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.final_event(wanted text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.finals_used() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.find(names text[], prefixes text[], lo bigint, hi bigint, backward boolean, max_rows integer, OUT ids bigint[], OUT reached bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.find_by_catalog(names text[], prefixes text[], lo bigint, hi bigint, backward boolean, max_rows integer, OUT ids bigint[], OUT reached bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.find_by_merge(names text[], lo bigint, hi bigint, backward boolean, max_rows integer, OUT ids bigint[], OUT reached bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.find_by_scan(names text[], prefixes text[], lo bigint, hi bigint, backward boolean, max_rows integer, span integer, OUT ids bigint[], OUT reached bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.find_by_stream(names text[], lo bigint, hi bigint, backward boolean, max_rows integer, OUT ids bigint[], OUT reached bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.find_candidates(prefixes text[], lo bigint, hi bigint, max_rows integer, OUT ids bigint[], OUT reached bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.find_candidates_by_id(prefixes text[], lo bigint, hi bigint, max_rows integer, span integer, OUT ids bigint[], OUT reached bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.find_consumer(wanted text, patterns text[], names text[], prefixes text[], partitions integer, start text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.find_latest(names text[], prefixes text[], lo bigint, hi bigint, max_rows integer, OUT ids bigint[], OUT reached bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.fold_log(max_rows integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.free_erased_keys(streams text[], keys text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.is_ahead(deadline bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.is_foreign(place bigint, claimed bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.is_stream_name(name text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.is_pattern(pattern text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.is_plain_data(data text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.is_prefix(rule text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.judge_rows(prev_id bigint, ts bigint, streams text[], keys text[], senders text[], datas text[], finals boolean[], expects bigint[], group_ends integer[], suspects integer[], ended text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.micros(moment timestamp with time zone) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.key_cutoff() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.key_hash(key text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.key_owner(wanted_stream text, wanted_key text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.last_before(cutoff bigint, lo bigint, hi bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.latest_call(wanted bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.lease_holders(beyond interval) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.list_streams(names text[], prefixes text[], after text, max_rows integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.load_grants(subjects text[], max_rows integer, OUT head_id bigint, OUT loaded integer, OUT grants json) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.lock_head(OUT head_id bigint, OUT head_ts bigint, OUT next_ts bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.loss_after(names text[], prefixes text[], lo bigint, latest boolean, OUT through bigint, OUT rule text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.matches(stream text, names text[], prefixes text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.may_notify() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.merge_losses(max_rows integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.minute_of(ts bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.newest_event(wanted text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.node_is_gone(wanted bigint, live bigint[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.note_node(noted bigint, called text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.note_retention(own_node bigint, own_keep interval) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.number_at(numbers bytea, n integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.objects_version() FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.open_consumer(IN name text, IN patterns text[], IN names text[], IN prefixes text[], IN partitions integer, IN start text, INOUT answer text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.open_inquiry(asked bigint, wanted text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.outbox_adopt() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.outbox_erase(seqs bigint[], OUT taken bigint, OUT prev_id bigint, OUT head_id bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.outbox_missed(seen pg_snapshot, after_seq bigint, through_seq bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.outbox_move(seqs bigint[], OUT taken bigint, OUT prev_id bigint, OUT head_id bigint, OUT events json) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.outbox_next(max_rows integer, max_bytes integer, INOUT seen pg_snapshot, INOUT after_seq bigint, INOUT through_seq bigint, OUT seqs bigint[], OUT since timestamp with time zone) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.outbox_since() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.outbox_take(seqs bigint[], OUT through_seq bigint, OUT taken bigint, OUT prev_id bigint, OUT head_id bigint, OUT events json) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.page(names text[], prefixes text[], after_id bigint, before_id bigint, backward boolean, max_rows integer, max_bytes integer, OUT head_id bigint, OUT head_ts bigint, OUT floor_id bigint, OUT floor_ts bigint, OUT after_ts bigint, OUT next_id bigint, OUT next_ts bigint, OUT more boolean, OUT ids bigint[], OUT tss bigint[], OUT streams text, OUT senders text, OUT datas text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.partition_key(consumer bigint, partition integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.partition_of(stream text, partitions integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.prefix_end(prefix text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.stem(pattern text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.pattern_end(pattern text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.position_before(since bigint, OUT id bigint, OUT ts bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.position_of(wanted bigint, number integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.presence_batch(node bigint, holder bigint, seq bigint, grace interval, actions text[], streams text[], names text[], sessions text[], datas text[], OUT held boolean, OUT appended boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.presence_due(own_node bigint, own_holder bigint, margin interval, due_after timestamp with time zone, OUT server bigint, OUT moment timestamp with time zone, OUT leased boolean, OUT latest_call bigint, OUT dead bigint[], OUT next_leave timestamp with time zone) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.presence_sweep(dead bigint[], grace interval, due_after timestamp with time zone, due_through timestamp with time zone, OUT more boolean, OUT appended boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.presence_ticket(ticket uuid) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.preview_erase(id bigint, stream text, sender text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.preview_retention(pattern text, max_age interval, max_events bigint, keep_last boolean, OUT events bigint, OUT streams bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.publish(stream text, data json, key text, sender text, wake boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.publish(stream text, data jsonb, key text, sender text, wake boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.publish(stream text, data text, key text, sender text, wake boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.publish(stream character varying, data json, key text, sender text, wake boolean, final boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.publish(stream character varying, data jsonb, key text, sender text, wake boolean, final boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.publish(stream character varying, data text, key text, sender text, wake boolean, final boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.queue_erase(id bigint, stream text, sender text, ticket uuid) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.queue_publish(stream text, data text, key text, sender text, wake boolean, final boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.raise_floor(through bigint, keep interval, max_rows integer, OUT removed bigint, OUT floor_id bigint, OUT more boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.random_id() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.reached(name text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.read_inquiry(asked bigint, heard bigint[], OUT nodes bigint[], OUT answers text[], OUT missing json) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.read_page(names text[], prefixes text[], after_id bigint, claimed_ts bigint, before_id bigint, backward boolean, max_rows integer, max_bytes integer, latest boolean, OUT head_id bigint, OUT head_ts bigint, OUT floor_id bigint, OUT floor_ts bigint, OUT after_ts bigint, OUT removed_id bigint, OUT lost_id bigint, OUT lost_ts bigint, OUT lost_rule text, OUT next_id bigint, OUT next_ts bigint, OUT more boolean, OUT notices bigint[], OUT finals bigint[], OUT erased bigint[], OUT ids bytea, OUT tss bytea, OUT lengths bytea, OUT streams text, OUT senders text, OUT datas text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.read_parked(wanted text, names text[], prefixes text[], after bigint, max_events integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.read_roster(wanted text, after text, max_rows integer, max_bytes integer, OUT head_id bigint, OUT head_ts bigint, OUT total bigint, OUT more boolean, OUT names text[], OUT datas text[], OUT sinces bigint[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.reap_leases(term interval, INOUT reaped_through timestamp with time zone, OUT gone bigint[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.record_positions(ids bigint[], tss bigint[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.refuse_write() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.remake_consumer(wanted text, start text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.renew_lease(holder bigint, term interval) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.replace_position(place gapless.partition_positions) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.request_erase(IN id bigint, IN stream text, IN sender text, INOUT ticket uuid) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.require_finished(feature text) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.reset_consumer(IN name text, IN start text, INOUT existed boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.retention_threat(entry gapless.named_consumers, keep interval, OUT stream text, OUT rule text, OUT share double precision) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.revocations_after(INOUT server bigint, INOUT seen pg_snapshot, OUT subjects text[], OUT throughs bigint[], OUT stamps bigint[], OUT digests bytea[], OUT token_subjects text[], OUT expiries bigint[], OUT clock bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.revocations_since(INOUT mark bigint, OUT subjects text[], OUT throughs bigint[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.revoke(subject text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.revoke_tokens(digests bytea[], subjects text[], expiries bigint[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.rights_of(kept text[], dropped text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.rows_within(sizes integer[], bytes integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.rule_for(name text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.save_partition(step gapless.partition_step) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.schedule_retention(streams text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.schema_version(OUT version bigint, OUT oldest_version bigint, OUT oldest_release text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.second_key(moment timestamp with time zone) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.server_start() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.set_reached(name text, id bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.set_retention(pattern text, max_age interval, max_events bigint, keep_last boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.settle_members(streams text[], names text[], datas text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.settled_deadline(known bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.stamp_revocation() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.status(OUT head_id bigint, OUT head_ts bigint, OUT floor_id bigint, OUT floor_ts bigint, OUT bytes bigint, OUT outbox bigint, OUT outbox_age interval, OUT rejected bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.stay_awake() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.store_hopefully(prev_id bigint, ts bigint, streams text[], keys text[], senders text[], datas text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.store_rows(prev_id bigint, ts bigint, streams text[], keys text[], senders text[], datas text[], finals boolean[], expects bigint[], group_ends integer[], repeats integer[], look_up boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.streams_under(prefixes text[], most integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.survey_consumers(own_node bigint, wanted text[]) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.sweep_presence(IN dead bigint[], IN grace interval, IN due_after timestamp with time zone, IN due_through timestamp with time zone, INOUT more boolean, INOUT appended boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.sweep_unruled(keep interval, settled bigint, max_rows integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.take_partitions(wanted bigint, taker bigint, known integer[], most integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.thin_positions(max_rows integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.tidy(max_rows integer) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless."trim"(IN through bigint, IN keep interval, IN max_rows integer, INOUT removed bigint, INOUT floor_id bigint) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.trim_log(IN through bigint, IN max_rows integer, INOUT removed bigint, INOUT floor_id bigint, INOUT more boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.trim_rows(through bigint, keep interval, max_rows integer, OUT removed bigint, OUT floor_id bigint) FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.try_append(IN streams text[], IN keys text[], IN senders text[], IN datas text[], INOUT worked boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.try_rows(streams text[], keys text[], senders text[], datas text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.ts_at(place bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.unannounced_lock() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.unanswered_inquiries(asked_of bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.unnoticed_erases() FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.unset_retention(pattern text) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.upgrade_finished() FROM PUBLIC;


REVOKE ALL ON PROCEDURE gapless.upkeep(IN task text, IN keep interval, IN settled bigint, INOUT due_after timestamp with time zone, INOUT more boolean, INOUT busy boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.upkeep_due(keep interval, due_after timestamp with time zone, OUT tasks text[], OUT head_id bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.upkeep_step(task text, keep interval, settled bigint, INOUT due_after timestamp with time zone, OUT more boolean, OUT busy boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION gapless.watermark_fits(server bigint, seen pg_snapshot) FROM PUBLIC;


