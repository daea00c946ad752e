-- The chat's own tables. Messages are not among them: they are the events of the stream chat.ROOM.
CREATE SCHEMA IF NOT EXISTS chat;

CREATE TABLE IF NOT EXISTS chat.users (name text PRIMARY KEY);
CREATE TABLE IF NOT EXISTS chat.sessions (
  id text PRIMARY KEY DEFAULT gen_random_uuid(),
  name text NOT NULL REFERENCES chat.users ON DELETE CASCADE
);
-- The id goes into stream names, which an erase cannot reach, so it says nothing about the room.
CREATE TABLE IF NOT EXISTS chat.rooms (id text PRIMARY KEY DEFAULT gen_random_uuid(), name text NOT NULL);
CREATE TABLE IF NOT EXISTS chat.members (
  room text REFERENCES chat.rooms,
  name text REFERENCES chat.users ON DELETE CASCADE,
  PRIMARY KEY (room, name)
);

-- Keeps the rights in step with the table, and publishes the room's whole state to info.ROOM. That is also
-- what puts a new room in its maker's list, since a stream with no event has no latest one.
CREATE OR REPLACE FUNCTION chat.members_changed() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  changed chat.rooms;
  names text[];
BEGIN
  -- The lock keeps a room's events in the order of its changes.
  SELECT * INTO changed FROM chat.rooms WHERE id = coalesce(NEW.room, OLD.room) FOR NO KEY UPDATE;
  IF TG_OP = 'INSERT' THEN
    PERFORM gapless.allow(NEW.name, 'info.' || changed.id, '{subscribe}');
    PERFORM gapless.allow(NEW.name, 'chat.' || changed.id, '{subscribe,publish,presence}');
  ELSE
    PERFORM gapless.disallow(OLD.name, 'info.' || changed.id), gapless.disallow(OLD.name, 'chat.' || changed.id);
  END IF;
  names := ARRAY(SELECT name FROM chat.members WHERE room = changed.id ORDER BY name);
  IF names <> '{}' THEN
    PERFORM gapless.publish('info.' || changed.id, json_build_object('name', changed.name, 'members', names));
  ELSE
    DELETE FROM chat.rooms WHERE id = changed.id;
    PERFORM gapless.erase(stream => 'info.' || changed.id), gapless.erase(stream => 'chat.' || changed.id);
  END IF;
  RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER members_changed AFTER INSERT OR DELETE ON chat.members
FOR EACH ROW EXECUTE FUNCTION chat.members_changed();

-- Older states name people who have left, so only the newest is kept.
SELECT gapless.set_retention('info.*', max_events => 1);

CREATE OR REPLACE FUNCTION chat.delete_account(who text) RETURNS void LANGUAGE sql AS $$
  DELETE FROM chat.users WHERE name = who; -- with their sessions, and by the trigger their rights
  SELECT gapless.revoke(who);              -- their open connections
  SELECT gapless.erase(sender => who);     -- their messages, joins and leaves
$$;
