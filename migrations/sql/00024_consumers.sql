-- Named consumers.
--
-- A consumer's streams are hashed into partitions. Each has a row with its holder's token,
-- which whoever moves its position locks first. An application may keep that lock for as long
-- as its transaction lasts, so a node only ever tries it, and comes back later.
--
-- Removal decides whether it has overtaken a consumer, from the very events that it deletes.
-- So a position may lie below the floor, and an idle one never has to be moved out of the way.
-- The order of locks is partitions, floor, named_consumers.

-- +goose Up

CREATE TABLE gapless.named_consumers (
  -- A reset gives it a new id, which ends every worker and receipt of the old one.
  id bigint PRIMARY KEY,
  name text COLLATE "C" NOT NULL UNIQUE,
  patterns text[] COLLATE "C" NOT NULL,
  -- The patterns again, as read_page takes them.
  names text[] COLLATE "C" NOT NULL,
  prefixes text[] COLLATE "C" NOT NULL,
  partitions int NOT NULL,
  -- An event that was removed before it was handled. The consumer has then expired.
  lost bigint
);

CREATE TABLE gapless.workers (
  consumer bigint,
  worker bigint,
  node bigint NOT NULL,
  joined_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (consumer, worker)
) WITH (vacuum_truncate = false);
CREATE INDEX ON gapless.workers (node);

-- A token holds only on the server that gave it out, and until that restarts. A failover or a crash
-- may lose the latest acknowledgements with their effects, and the next one would pass over them.
CREATE TABLE gapless.partitions (
  consumer bigint,
  partition int,
  worker bigint,
  token bigint,
  server bigint,
  PRIMARY KEY (consumer, partition)
) WITH (fillfactor = 50, vacuum_truncate = false);

-- Where each partition is. A change inserts the next seq and deletes the one before, so a look from
-- the top never meets what an old snapshot keeps, and two changes from the same row cannot both commit.
CREATE TABLE gapless.partition_positions (
  consumer bigint,
  partition int,
  seq bigint,
  -- All of the partition's events up to this id are done.
  id bigint NOT NULL,
  -- A holder that vanished may have had events up to this id in hand.
  doubt_through bigint NOT NULL DEFAULT 0,
  -- The event whose attempts are counted, and whether the latest ran with no other suspect beside it.
  tried bigint NOT NULL DEFAULT 0,
  attempts int NOT NULL DEFAULT 0,
  alone boolean NOT NULL DEFAULT false,
  PRIMARY KEY (consumer, partition, seq)
) WITH (vacuum_truncate = false);

CREATE TABLE gapless.parked_events (
  consumer text COLLATE "C",
  id bigint,
  attempts int NOT NULL,
  error text NOT NULL,
  parked_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (consumer, id)
) WITH (vacuum_truncate = false);
CREATE INDEX ON gapless.parked_events (id);

CREATE VIEW gapless.parked AS
SELECT p.consumer, e.id, e.ts, e.stream, e.data, e.sender, p.attempts, p.error, p.parked_at
FROM gapless.parked_events p JOIN gapless.events e ON e.id = p.id;
COMMENT ON VIEW gapless.parked IS 'The events that a consumer has given up on. A row goes with its event.';

-- partition_of agrees with protocol.PartitionOf.
CREATE FUNCTION gapless.partition_of(stream text, partitions int) RETURNS int LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN ('x' || encode(substr(sha256(convert_to(stream, 'UTF8')), 1, 3), 'hex'))::bit(24)::int % partitions;

CREATE FUNCTION gapless.matches(stream text, names text[], prefixes text[]) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN stream = ANY (names) OR stream ^@ ANY (CASE WHEN stream ^@ '$' THEN array_remove(prefixes, '') ELSE prefixes END);

-- random_id returns 60 random bits. A session can seed random(), and so repeat it.
CREATE FUNCTION gapless.random_id() RETURNS bigint LANGUAGE sql
RETURN ('x' || left(encode(sha256(uuid_send(gen_random_uuid())), 'hex'), 15))::bit(60)::bigint;

CREATE FUNCTION gapless.position_of(wanted bigint, number int) RETURNS gapless.partition_positions LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT p FROM gapless.partition_positions p WHERE consumer = wanted AND partition = number ORDER BY seq DESC LIMIT 1);
END $$;

-- replace_position takes a row from position_of, as the caller has changed it under the partition's lock.
CREATE FUNCTION gapless.replace_position(place gapless.partition_positions) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM gapless.partition_positions WHERE (consumer, partition, seq) = (place.consumer, place.partition, place.seq);
  place.seq := place.seq + 1;
  INSERT INTO gapless.partition_positions VALUES (place.*);
END $$;

-- An acknowledging transaction takes a shared advisory lock, which keeps nobody out. Its keys are the
-- partition and the second at which the transaction began, so any role can read both from pg_locks.
CREATE FUNCTION gapless.partition_key(consumer bigint, partition int) RETURNS int LANGUAGE sql IMMUTABLE
RETURN ((consumer + partition) % 2147483647)::int;
CREATE FUNCTION gapless.second_key(moment timestamptz) RETURNS int LANGUAGE sql STABLE
RETURN (gapless.micros(moment) / 1000000 % 2147483647)::int;

-- A receipt is consumer.partition.token.round.id-ts. Only the node reads the round.
CREATE FUNCTION gapless.ack(receipt text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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
END $$;

-- consumer_start returns the id after which a consumer starts, or else why it cannot. start is 'now', 'earliest'
-- or a cursor. The floor stays locked, so that each removal either comes first or sees the consumer.
CREATE FUNCTION gapless.consumer_start(names text[], prefixes text[], start text, OUT id bigint, OUT code text, OUT problem text)
LANGUAGE plpgsql AS $$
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
END $$;

CREATE FUNCTION gapless.add_partitions(consumer bigint, partitions int, start bigint) RETURNS void LANGUAGE sql AS $$
  INSERT INTO gapless.partitions (consumer, partition) SELECT consumer, generate_series(0, partitions - 1);
  INSERT INTO gapless.partition_positions (consumer, partition, seq, id) SELECT consumer, generate_series(0, partitions - 1), 0, start;
$$;

-- find_consumer returns the consumer of a name as JSON, and makes it if there is none. A refusal has code and message instead.
CREATE FUNCTION gapless.find_consumer(wanted text, patterns text[], names text[], prefixes text[], partitions int, start text) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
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

CREATE PROCEDURE gapless.open_consumer(
  name text, patterns text[], names text[], prefixes text[], partitions int, start text, INOUT answer text DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_write();
  answer := gapless.find_consumer(name, patterns, names, prefixes, partitions, start);
  COMMIT;
END $$;

-- remake_consumer resets a consumer, or with a null start deletes it. It returns whether there was one.
CREATE FUNCTION gapless.remake_consumer(wanted text, start text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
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

-- These two commit by themselves, since they lock the floor. existed is false if there is no such consumer.
CREATE PROCEDURE gapless.reset_consumer(name text, start text, INOUT existed boolean DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_write();
  existed := gapless.remake_consumer(name, coalesce(start, ''));
  COMMIT;
END $$;

CREATE PROCEDURE gapless.delete_consumer(name text, INOUT existed boolean DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_write();
  existed := gapless.remake_consumer(name, NULL);
  COMMIT;
END $$;

-- expire_consumers comes before retention or a trim deletes rows, and marks the consumers that have yet to handle one of them.
-- It runs under the floor's lock. So it joins streams to consumers by pattern, and never tries each against each.
CREATE FUNCTION gapless.expire_consumers(ids bigint[]) RETURNS void LANGUAGE plpgsql
SET enable_hashjoin = on SET enable_nestloop = off SET jit = off AS $$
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
END $$;

-- A step is what a node has to say of a partition that it holds. With only an acknowledgement, whole is false,
-- and the fields after it do not count. error, unless null, parks the event that was tried, whose ts is tried_ts.
CREATE TYPE gapless.partition_step AS (
  consumer bigint, partition int, token bigint, id bigint, ts bigint,
  whole boolean, doubt_through bigint, tried bigint, attempts int, alone boolean, error text, tried_ts bigint, release boolean);

-- is_foreign is true of a cursor from another log, as a node has until it sees a rewind.
CREATE FUNCTION gapless.is_foreign(place bigint, claimed bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN place > (SELECT id FROM gapless.floor WHERE one) AND gapless.cursor_ts(place, claimed) IS DISTINCT FROM claimed;
END $$;

-- save_partition carries out a step, and returns the position. That is -1 if a transaction
-- holds the partition, and -2 if the token is void or the log was rewound. A repeat does no harm.
CREATE FUNCTION gapless.save_partition(step gapless.partition_step) RETURNS bigint LANGUAGE plpgsql AS $$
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

-- take_partitions gives a worker up to so many that are free, and returns their tokens and positions. It
-- first gets those that are its own but not known to it, as after a lost reply.
CREATE FUNCTION gapless.take_partitions(wanted bigint, taker bigint, known int[], most int) RETURNS SETOF json LANGUAGE plpgsql AS $$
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

-- node_is_gone is true once a node has ended its lease, or another has reaped it. Expiry is not enough, since every
-- lease expires in an outage. Only a node that has held its own for a whole term reaps.
CREATE FUNCTION gapless.node_is_gone(wanted bigint, live bigint[]) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF live IS NULL OR wanted = ANY (live) THEN
    RETURN false;
  END IF;
  RETURN NOT EXISTS (SELECT FROM gapless.leases WHERE node = wanted);
END $$;

-- consumers_batch does all of a node's writing. workers, unless null, is the whole list of those that it has.
CREATE FUNCTION gapless.consumers_batch(own_node bigint, steps json, workers json, takes json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

CREATE PROCEDURE gapless.change_consumers(node bigint, steps text, workers text, takes text, INOUT answer text DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_write();
  answer := gapless.consumers_batch(node, steps::json, workers::json, takes::json);
  COMMIT;
END $$;

-- survey_consumers is what a node with workers polls, and writes nothing. It lists the node's own workers, and for each
-- consumer all its workers, oldest first, and each partition's holder and token. 0 stands for none. For a consumer
-- that was reset, id is another, and for one that was deleted it is null.
CREATE FUNCTION gapless.survey_consumers(own_node bigint, wanted text[]) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

-- consumer_backlog counts a consumer's waiting events, up to 10,000, and returns the ts of the oldest. It goes by
-- the catalog's streams, since in the log one stuck partition's events may lie among millions that are done.
CREATE FUNCTION gapless.consumer_backlog(entry gapless.named_consumers, OUT waiting bigint, OUT oldest_ts bigint) LANGUAGE plpgsql STABLE AS $$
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

CREATE FUNCTION gapless.consumer_figures(
  wanted bigint, OUT workers bigint, OUT waiting bigint, OUT oldest_waiting_seconds double precision, OUT parked bigint, OUT blocked jsonb)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

CREATE VIEW gapless.consumers AS
SELECT c.name, f.workers, f.waiting, f.oldest_waiting_seconds, f.parked, c.patterns, c.partitions, c.lost IS NOT NULL AS expired, f.blocked
FROM gapless.named_consumers c LEFT JOIN LATERAL gapless.consumer_figures(c.id) f ON true;
COMMENT ON VIEW gapless.consumers IS 'The named consumers. waiting stops at 10,000. blocked lists the partitions that an open transaction holds up.';

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP VIEW gapless.consumers, gapless.parked;
DROP ROUTINE gapless.consumer_figures, gapless.consumer_backlog, gapless.survey_consumers, gapless.change_consumers, gapless.consumers_batch,
  gapless.node_is_gone, gapless.take_partitions, gapless.save_partition, gapless.is_foreign, gapless.expire_consumers,
  gapless.delete_consumer, gapless.reset_consumer,
  gapless.remake_consumer, gapless.open_consumer, gapless.find_consumer, gapless.add_partitions, gapless.consumer_start, gapless.ack,
  gapless.second_key, gapless.partition_key, gapless.replace_position, gapless.position_of, gapless.random_id, gapless.matches, gapless.partition_of;
DROP TYPE gapless.partition_step;
DROP TABLE gapless.parked_events, gapless.partition_positions, gapless.partitions, gapless.workers, gapless.named_consumers;
