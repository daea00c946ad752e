-- gapless.publish, which may end a stream.

-- +goose Up

CREATE FUNCTION gapless.queue_publish(stream text, data text, key text, sender text, wake boolean, final boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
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
  INSERT INTO gapless.outbox (stream, key, sender, data, final) VALUES (stream, key, sender, gapless.check_data(data COLLATE "C"), nullif(final, false));
  IF wake IS NOT FALSE AND gapless.may_notify() THEN
    PERFORM pg_notify('gapless', '');
  END IF;
END $$;

CREATE OR REPLACE FUNCTION gapless.publish(
  stream text, data text, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN PERFORM gapless.queue_publish(stream, data, key, sender, wake, false); END';

CREATE OR REPLACE FUNCTION gapless.publish(
  stream text, data json, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN PERFORM gapless.queue_publish(stream, data::text, key, sender, wake, false); END';

CREATE OR REPLACE FUNCTION gapless.publish(
  stream text, data jsonb, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN PERFORM gapless.queue_publish(stream, data::text, key, sender, wake, false); END';

-- An overload that only added an optional argument would make every call without it
-- ambiguous. So these take the stream as varchar, to which Postgres prefers text.
CREATE FUNCTION gapless.publish(
  stream varchar, data text, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true, final boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN PERFORM gapless.queue_publish(stream, data, key, sender, wake, final); END';

CREATE FUNCTION gapless.publish(
  stream varchar, data json, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true, final boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN PERFORM gapless.queue_publish(stream, data::text, key, sender, wake, final); END';

CREATE FUNCTION gapless.publish(
  stream varchar, data jsonb, key text DEFAULT NULL, sender text DEFAULT NULL, wake boolean DEFAULT true, final boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
AS 'BEGIN PERFORM gapless.queue_publish(stream, data::text, key, sender, wake, final); END';

REVOKE ALL ON ALL ROUTINES IN SCHEMA gapless FROM PUBLIC;

-- +goose Down
DROP FUNCTION gapless.publish(varchar, jsonb, text, text, boolean, boolean), gapless.publish(varchar, json, text, text, boolean, boolean),
  gapless.publish(varchar, text, text, text, boolean, boolean), gapless.queue_publish;
