-- The background work of removal, in short transactions, on one node at a time.

-- +goose Up

-- upkeep_due lists the tasks that have work. It writes nothing, so an idle node costs no WAL.
-- keep is the node's own retention, or null.
CREATE FUNCTION gapless.upkeep_due(keep interval, due_after timestamptz, OUT tasks text[], OUT head_id bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

-- tidy deletes the records of removal that have served their time, and returns whether more remain.
CREATE FUNCTION gapless.tidy(max_rows int) RETURNS boolean LANGUAGE plpgsql AS $$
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

-- upkeep_step does a step of a task. It does nothing, and says that it is busy, while another node does one.
-- Retention leaves the ids above settled alone, since other nodes may not have read them yet.
CREATE FUNCTION gapless.upkeep_step(task text, keep interval, settled bigint, INOUT due_after timestamptz, OUT more boolean, OUT busy boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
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

CREATE PROCEDURE gapless.upkeep(
  task text, keep interval, settled bigint, INOUT due_after timestamptz, INOUT more boolean DEFAULT NULL, INOUT busy boolean DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
  CALL gapless.begin_removal();
  SELECT * INTO due_after, more, busy FROM gapless.upkeep_step(task, keep, settled, due_after);
  COMMIT;
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP ROUTINE gapless.upkeep, gapless.upkeep_step, gapless.tidy, gapless.upkeep_due;
