-- Stored grants.
--
-- A grant changes in the application's own transaction, which also publishes the
-- change to the reserved stream $access. So the change gets an id, and a node applies
-- it between the same two events as every other node does. The lock on the grant's row
-- keeps its changes in order, and each says what the rights now are, so one that
-- a node has already loaded from the table does no harm.

-- +goose Up

CREATE TABLE gapless.stored_grants (
  -- Empty for a grant to every subject.
  subject text COLLATE "C",
  pattern text COLLATE "C",
  rights text[] NOT NULL,
  PRIMARY KEY (subject, pattern)
) WITH (vacuum_truncate = false);

-- Two branches with no WHERE of their own, so that a query for one subject, or in the order of subjects, can use the key.
CREATE VIEW gapless.grants AS SELECT subject, pattern, rights FROM (
  SELECT subject, pattern, rights, subject <> '' AS shown FROM gapless.stored_grants
  UNION ALL SELECT NULL, pattern, rights, subject = '' FROM gapless.stored_grants
) branches WHERE shown;
COMMENT ON VIEW gapless.grants IS 'The stored grants. A null subject is every subject. Change them with gapless.allow() and gapless.disallow().';

CREATE FUNCTION gapless.escape(subject text) RETURNS text LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN (
  SELECT coalesce(string_agg(
    CASE WHEN byte BETWEEN 48 AND 57 OR byte BETWEEN 65 AND 90 OR byte BETWEEN 97 AND 122 OR byte IN (45, 95) THEN chr(byte)
    ELSE '%' || upper(lpad(to_hex(byte), 2, '0')) END, '' ORDER BY n), '')
  FROM convert_to(subject, 'UTF8') bytes, generate_series(0, length(bytes) - 1) n, get_byte(bytes, n) byte);

CREATE FUNCTION gapless.all_rights() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{subscribe,publish,ephemeral,end,erase,presence,consume}'::text[];

-- rights_of returns the rights that are in one list and not in the other, each once and in a fixed order.
CREATE FUNCTION gapless.rights_of(kept text[], dropped text[]) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN ARRAY(SELECT name FROM unnest(gapless.all_rights()) name WHERE name = ANY (kept) AND name <> ALL (dropped));
END $$;

CREATE FUNCTION gapless.check_grant(subject text, pattern text, rights text[]) RETURNS void LANGUAGE plpgsql STABLE AS $$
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

CREATE FUNCTION gapless.announce_grant(subject text, pattern text, rights text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO gapless.outbox (stream, data) VALUES ('$access', row_to_json(ROW(subject, pattern, rights)::gapless.stored_grants));
  IF gapless.may_notify() THEN
    PERFORM pg_notify('gapless', '');
  END IF;
END $$;

-- allow adds rights to the subject's grant for the pattern. A null subject is every subject.
CREATE FUNCTION gapless.allow(subject text, pattern text, rights text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

-- disallow takes the rights, or else all, from that exact grant. It returns whether it had any of them.
CREATE FUNCTION gapless.disallow(subject text, pattern text, rights text[] DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

-- load_grants returns all the grants of the first subjects, as a JSON array in the form
-- of $access, and how many subjects that is: it stops once it has max_rows. They
-- include every change up to head_id, and maybe some that are still in the outbox.
CREATE FUNCTION gapless.load_grants(subjects text[], max_rows int, OUT head_id bigint, OUT loaded int, OUT grants json)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.load_grants, gapless.disallow, gapless.allow, gapless.announce_grant, gapless.check_grant, gapless.rights_of,
  gapless.all_rights, gapless.escape;
DROP VIEW gapless.grants;
DROP TABLE gapless.stored_grants;
