-- What "gapless migrate finish" runs. A node of v0.1.0 checks the schema only when it
-- starts, and would take a hole in the log for a rewind. So from now on it may not start,
-- and the routines by which a running one reads, appends and trims refuse it.

UPDATE gapless.meta SET oldest_release = 'v0.2.0', oldest_version = 26 WHERE oldest_version < 26;

DO $$
DECLARE
  routine record;
BEGIN
  FOR routine IN
    SELECT proname, prokind, pg_get_function_arguments(oid) AS arguments FROM pg_proc
    WHERE pronamespace = 'gapless'::regnamespace AND proname IN ('page', 'append', 'drain', 'trim', 'revocations_since') AND NOT proretset
  LOOP
    EXECUTE format('CREATE OR REPLACE %s gapless.%I(%s) LANGUAGE plpgsql AS %L',
      CASE routine.prokind WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END, routine.proname, routine.arguments,
      $body$BEGIN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
          'gapless: v0.1.0 cannot use this database, since `gapless migrate finish` was run; upgrade gapless to v0.2.0 or later';
      END$body$);
  END LOOP;
END $$;
