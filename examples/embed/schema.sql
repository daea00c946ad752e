-- The application's own tables. The relay makes its schema itself.

-- Your login adds a row, and puts its id in the cookie "session".
CREATE TABLE sessions (
  id text PRIMARY KEY DEFAULT gen_random_uuid() CHECK (length(id) >= 32),
  user_id bigint NOT NULL,
  expires timestamptz NOT NULL DEFAULT now() + interval '1 day'
);

-- Who has this session, and which streams they may use. The columns are fields of relay.Identity.
CREATE FUNCTION identity_of(session text)
RETURNS TABLE (subject text, subscribe text[], publish text[], expires_at timestamptz) LANGUAGE sql STABLE AS $$
  SELECT user_id::text, ARRAY['chat', 'orders.' || user_id], ARRAY['chat'], expires
  FROM sessions WHERE id = session AND expires > now()
$$;

CREATE TABLE orders (user_id bigint, item text, PRIMARY KEY (user_id, item));
