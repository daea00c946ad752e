-- How "gapless connections" asks every node for its connections, and what it calls each node.

-- +goose Up

-- node_names has a row for each node that has not stopped in order. A node writes its own every five minutes.
CREATE TABLE gapless.node_names (
  node bigint PRIMARY KEY,
  name text NOT NULL,
  noted_at timestamptz NOT NULL
) WITH (vacuum_truncate = false);

-- The key leads with the time, so a node's poll never meets the inquiries that are over.
CREATE TABLE gapless.inquiries (
  expires_at timestamptz,
  id bigint,
  filter text NOT NULL,
  PRIMARY KEY (expires_at, id)
) WITH (vacuum_truncate = false);

CREATE TABLE gapless.inquiry_answers (
  inquiry bigint,
  node bigint,
  answer text NOT NULL,
  PRIMARY KEY (inquiry, node)
) WITH (vacuum_truncate = false);

-- open_inquiry asks the nodes. Like all writes here, it waits for no disk and no standby.
CREATE FUNCTION gapless.open_inquiry(asked bigint, wanted text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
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

-- unanswered_inquiries returns the filters of those that wait for a node, by id, or null. It is
-- part of the node's poll, which must not wait for a lock.
CREATE FUNCTION gapless.unanswered_inquiries(asked_of bigint) RETURNS json
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  moment CONSTANT timestamptz := clock_timestamp();
BEGIN
  RETURN (SELECT json_object_agg(id, filter::json) FROM gapless.inquiries
    WHERE expires_at > moment AND NOT EXISTS (SELECT FROM gapless.inquiry_answers WHERE inquiry = id AND node = asked_of));
EXCEPTION WHEN lock_not_available THEN
  RETURN NULL;
END $$;

CREATE FUNCTION gapless.answer_inquiry(asked bigint, answerer bigint, given text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
BEGIN
  PERFORM set_config('synchronous_commit', 'off', true);
  INSERT INTO gapless.inquiry_answers (inquiry, node, answer)
  SELECT id, answerer, given FROM gapless.inquiries WHERE expires_at > statement_timestamp() AND id = asked
  ON CONFLICT DO NOTHING;
END $$;

-- read_inquiry returns the answers of the nodes that the caller has not heard, and the nodes that
-- have given none. Of those, one with no lease is left out once another has taken its name.
CREATE FUNCTION gapless.read_inquiry(asked bigint, heard bigint[], OUT nodes bigint[], OUT answers text[], OUT missing json)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off AS $$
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

-- close_inquiry removes an inquiry with its answers, and whatever an interrupted command has left.
CREATE FUNCTION gapless.close_inquiry(asked bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
BEGIN
  PERFORM set_config('synchronous_commit', 'off', true);
  DELETE FROM gapless.inquiries WHERE id = asked OR expires_at NOT BETWEEN clock_timestamp() AND clock_timestamp() + interval '1 min';
  DELETE FROM gapless.inquiry_answers WHERE NOT EXISTS (SELECT FROM gapless.inquiries WHERE id = inquiry);
END $$;

-- note_node records a node's name, or with null forgets it. It also removes old names and inquiries.
CREATE FUNCTION gapless.note_node(noted bigint, called text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
BEGIN
  PERFORM gapless.close_inquiry(NULL);
  DELETE FROM gapless.node_names WHERE node = noted OR noted_at < clock_timestamp() - interval '15 min';
  INSERT INTO gapless.node_names (node, name, noted_at) SELECT noted, called, clock_timestamp() WHERE called IS NOT NULL;
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.note_node, gapless.close_inquiry, gapless.read_inquiry, gapless.answer_inquiry,
  gapless.unanswered_inquiries, gapless.open_inquiry;
DROP TABLE gapless.inquiry_answers, gapless.inquiries, gapless.node_names;
