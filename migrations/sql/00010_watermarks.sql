-- Finding new rows without walking over old ones.
--
-- While any snapshot is open, deleted rows stay in their indexes, and so do rows
-- that are not yet committed. A look at the front of the outbox would walk them
-- all. So each row records its transaction, and each node keeps a watermark: the
-- snapshot of its last look. What is new is then the work of the transactions
-- that have ended since, which the index finds directly. A sequence number could
-- not serve, since it would skip a late commit; nor could the snapshot's xmin
-- alone, since any open writer holds that back.
--
-- Transaction ids mean nothing on another server, so a watermark also names the
-- server's start. One that does not fit counts as none, which reads everything.

-- +goose Up

-- Rows that are already waiting count as committed long ago.
ALTER TABLE gapless.outbox ADD COLUMN xid xid8 NOT NULL DEFAULT '0';
ALTER TABLE gapless.outbox ALTER COLUMN xid SET DEFAULT pg_current_xact_id();
CREATE INDEX outbox_by_xid ON gapless.outbox (xid);

-- ended_in returns the ids of the transactions that had ended in a snapshot.
-- +goose StatementBegin
CREATE FUNCTION gapless.ended_in(snapshot pg_snapshot) RETURNS int8multirange LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  IF snapshot IS NULL THEN
    RETURN '{}';
  ELSIF pg_snapshot_xmin(snapshot) = pg_snapshot_xmax(snapshot) THEN
    RETURN int8multirange(int8range(0, pg_snapshot_xmax(snapshot)::text::bigint));
  END IF;
  RETURN int8multirange(int8range(0, pg_snapshot_xmax(snapshot)::text::bigint)) - coalesce(
    (SELECT range_agg(int8range(running::text::bigint, running::text::bigint, '[]')) FROM pg_snapshot_xip(snapshot) running), '{}');
END $$;
-- +goose StatementEnd

-- ended_since lists the transactions that have ended since a snapshot, as ranges of ids.
-- +goose StatementBegin
CREATE FUNCTION gapless.ended_since(snapshot pg_snapshot, OUT first xid8, OUT beyond xid8) RETURNS SETOF record
LANGUAGE sql STABLE ROWS 1 AS $$
  SELECT lower(ids)::text::xid8, upper(ids)::text::xid8
  FROM unnest(gapless.ended_in(pg_current_snapshot()) - gapless.ended_in(snapshot)) ids
$$;
-- +goose StatementEnd

-- server_start changes whenever transaction ids may be given out again. After a backend
-- has crashed the postmaster lives on, but recovery starts the statistics anew.
CREATE FUNCTION gapless.server_start() RETURNS bigint LANGUAGE sql STABLE
RETURN gapless.micros(pg_postmaster_start_time()) + coalesce(gapless.micros((pg_stat_get_archiver()).stats_reset), 0);

-- watermark_fits reports whether a snapshot can be an earlier one of this server.
CREATE FUNCTION gapless.watermark_fits(server bigint, seen pg_snapshot) RETURNS boolean LANGUAGE sql STABLE
RETURN coalesce(server = gapless.server_start() AND pg_snapshot_xmax(seen) <= pg_snapshot_xmax(pg_current_snapshot()), false);

-- outbox_next returns the next rows to drain, in order, and the watermark that
-- holds once they are gone. The watermark says that every row committed in seen
-- is drained, except those with a seq in (after_seq, through_seq]. Such a backlog
-- is finished before any later commit is looked at, which keeps the order.
-- +goose StatementBegin
CREATE FUNCTION gapless.outbox_next(
  max_rows int, max_bytes int, INOUT seen pg_snapshot, INOUT after_seq bigint, INOUT through_seq bigint,
  OUT seqs bigint[], OUT since timestamptz)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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
-- +goose StatementEnd

-- outbox_missed reports whether a row waits that a node with this watermark would
-- not find, as after a copy from another server. It reads the whole table.
-- +goose StatementBegin
CREATE FUNCTION gapless.outbox_missed(seen pg_snapshot, after_seq bigint, through_seq bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
  present CONSTANT pg_snapshot := pg_current_snapshot();
BEGIN
  RETURN EXISTS (
    SELECT FROM gapless.outbox
    WHERE NOT pg_visible_in_snapshot(xid, present) OR (pg_visible_in_snapshot(xid, seen) AND seq NOT BETWEEN after_seq + 1 AND through_seq));
END $$;
-- +goose StatementEnd

-- outbox_adopt fixes rows that were copied from another server. They can be seen,
-- though by their ids their transactions have not ended.
-- +goose StatementBegin
CREATE FUNCTION gapless.outbox_adopt() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
  IF gapless.outbox_missed(NULL, 0, 0) THEN
    PERFORM gapless.lock_head();
    UPDATE gapless.outbox SET xid = '0' WHERE NOT pg_visible_in_snapshot(xid, (SELECT pg_current_snapshot()));
  END IF;
END $$;
-- +goose StatementEnd

-- drain_rows serves nodes of v0.1.0, which keep no watermark.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION gapless.drain_rows(max_rows int, max_bytes int) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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
-- +goose StatementEnd

-- revocations_after returns the revocations that are newer than a watermark, and the next watermark.
-- +goose StatementBegin
CREATE FUNCTION gapless.revocations_after(INOUT server bigint, INOUT seen pg_snapshot, OUT subjects text[], OUT throughs bigint[])
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
  IF gapless.watermark_fits(server, seen) THEN
    SELECT array_agg(subject), array_agg(through) INTO subjects, throughs FROM gapless.ended_since(seen),
    LATERAL (SELECT * FROM gapless.revocations WHERE changed_by >= first AND changed_by < beyond ORDER BY changed_by) changed;
  ELSE
    SELECT array_agg(subject), array_agg(through) INTO subjects, throughs FROM gapless.revocations;
  END IF;
  server := gapless.server_start();
  seen := pg_current_snapshot();
END $$;
-- +goose StatementEnd

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP ROUTINE gapless.revocations_after, gapless.outbox_adopt, gapless.outbox_missed,
  gapless.outbox_next, gapless.watermark_fits, gapless.server_start, gapless.ended_since, gapless.ended_in;
