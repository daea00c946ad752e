-- Presence.
--
-- A member is present on a stream while it has a row in gapless.sessions. No row has
-- a timer of its own. It belongs to a holder, which is one registration of a node, and
-- lasts for as long as that node's lease. So members who do nothing cost nothing.
--
-- Changes take turns on a lock of their own, and take the append lock only to write
-- their events. The order of locks is floor, presence, append.

-- +goose Up

CREATE TABLE gapless.presence_lock (one boolean PRIMARY KEY DEFAULT true CHECK (one));
INSERT INTO gapless.presence_lock DEFAULT VALUES;

CREATE TABLE gapless.members (
  stream text COLLATE "C",
  member text COLLATE "C",
  data text NOT NULL,
  since bigint NOT NULL,
  PRIMARY KEY (stream, member)
) WITH (fillfactor = 70, vacuum_truncate = false);

CREATE VIEW gapless.presence AS SELECT stream, member, data, since FROM gapless.members;
COMMENT ON VIEW gapless.presence IS 'Who is present on each stream. since is the ts of their join, in microseconds since the Unix epoch.';

-- A session has a row for each holder that it has joined through. So what a slow node
-- says of an old connection cannot displace the live one on another node.
CREATE TABLE gapless.sessions (
  member text COLLATE "C",
  stream text COLLATE "C",
  session text COLLATE "C",
  holder bigint,
  -- Of the data that the session last sent.
  digest bytea NOT NULL,
  -- Null while it is connected, and then the end of its grace.
  leaves_at timestamptz,
  PRIMARY KEY (member, stream, session, holder)
) WITH (vacuum_truncate = false);
CREATE INDEX ON gapless.sessions (holder) WHERE leaves_at IS NULL;
CREATE INDEX ON gapless.sessions (leaves_at) WHERE leaves_at IS NOT NULL;

-- node is null once the holder is fenced. Its row goes when all its sessions are in their grace.
CREATE TABLE gapless.holders (holder bigint PRIMARY KEY, node bigint) WITH (vacuum_truncate = false);

-- The number of each holder's latest call. A call inserts its row and deletes the one
-- before, so a look from the top never meets what an old snapshot keeps.
CREATE TABLE gapless.holder_calls (holder bigint, seq bigint, PRIMARY KEY (holder, seq)) WITH (vacuum_truncate = false);

-- latest_call returns the number of a holder's latest call, or null if it is fenced or unknown.
CREATE FUNCTION gapless.latest_call(wanted bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT (SELECT seq FROM gapless.holder_calls WHERE holder = wanted ORDER BY seq DESC LIMIT 1)
          FROM gapless.holders WHERE holder = wanted AND node IS NOT NULL);
END $$;

-- settle_members follows changes to the sessions of these members. It brings gapless.members up to
-- date, appends at most one event for each, and returns whether there was any. A member's last data that is not null wins.
CREATE FUNCTION gapless.settle_members(streams text[], names text[], datas text[]) RETURNS boolean LANGUAGE plpgsql AS $$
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
END $$;

-- change_session carries out one action of a holder, and returns whether its data becomes the member's.
--
--   join    The session is connected, with this data.
--   resume  The same, from a new connection. Data that the session had already sent does not win again.
--   leave   The session ends, on every node.
--   evict   Its connection has lost the right. The member's sessions that are in their grace end too.
--   drop    Its connection has ended, and its grace begins.
CREATE FUNCTION gapless.change_session(holder bigint, grace interval, action text, stream text, member text, session text, data text)
RETURNS boolean LANGUAGE plpgsql AS $$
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

-- presence_batch applies a holder's call number seq, which has at most one action for each session.
-- Call 1 registers it, and fences the node's earlier holders. A call that is repeated does nothing.
-- held is false if the holder is fenced, or if a failover has lost one of its calls.
CREATE FUNCTION gapless.presence_batch(
  node bigint, holder bigint, seq bigint, grace interval, actions text[], streams text[], names text[], sessions text[], datas text[],
  OUT held boolean, OUT appended boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

CREATE PROCEDURE gapless.change_presence(
  node bigint, holder bigint, seq bigint, grace interval, actions text[], streams text[], names text[], sessions text[], datas text[],
  INOUT held boolean DEFAULT NULL, INOUT appended boolean DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_write();
  SELECT * INTO held, appended FROM gapless.presence_batch(node, holder, seq, grace, actions, streams, names, sessions, datas);
  COMMIT;
END $$;

-- presence_due is what each node polls, with or without members. It writes nothing. leased says that the
-- node's own lease lasts beyond the margin, and next_leave is the first end of a grace from due_after on.
CREATE FUNCTION gapless.presence_due(
  own_node bigint, own_holder bigint, margin interval, due_after timestamptz,
  OUT server bigint, OUT moment timestamptz, OUT leased boolean, OUT latest_call bigint, OUT dead bigint[], OUT next_leave timestamptz)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

-- presence_sweep fences the first of the dead holders, unless its node is back, and starts the grace of
-- its sessions. It also ends the sessions whose grace was over by due_through, if that is not null.
-- It soon gives up on a lock, since whatever holds that also keeps sessions from coming back.
CREATE FUNCTION gapless.presence_sweep(
  dead bigint[], grace interval, due_after timestamptz, due_through timestamptz, OUT more boolean, OUT appended boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

CREATE PROCEDURE gapless.sweep_presence(
  dead bigint[], grace interval, due_after timestamptz, due_through timestamptz, INOUT more boolean DEFAULT NULL, INOUT appended boolean DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_write();
  SELECT * INTO more, appended FROM gapless.presence_sweep(dead, grace, due_after, due_through);
  COMMIT;
END $$;

-- read_roster returns a page of a stream's members, their count, and the head, all from one snapshot.
CREATE FUNCTION gapless.read_roster(
  wanted text, after text, max_rows int, max_bytes int,
  OUT head_id bigint, OUT head_ts bigint, OUT total bigint, OUT more boolean, OUT names text[], OUT datas text[], OUT sinces bigint[])
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

-- erase_presence is the part of an erase of a stream or a sender that concerns presence. A sender's sessions
-- end first, so that their leaves are erased too. The caller holds the presence lock for that.
CREATE FUNCTION gapless.erase_presence(ticket uuid, wanted_stream text, wanted_sender text) RETURNS void LANGUAGE plpgsql AS $$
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
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP ROUTINE gapless.erase_presence, gapless.read_roster, gapless.sweep_presence, gapless.presence_sweep, gapless.presence_due,
  gapless.change_presence, gapless.presence_batch, gapless.change_session, gapless.settle_members, gapless.latest_call;
DROP VIEW gapless.presence;
DROP TABLE gapless.holder_calls, gapless.holders, gapless.sessions, gapless.members, gapless.presence_lock;
