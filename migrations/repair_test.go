package migrations

import "testing"

const emptyAllTables = `DO $$ BEGIN
	EXECUTE (SELECT 'TRUNCATE ' || string_agg('gapless.' || tablename, ', ') FROM pg_tables WHERE schemaname = 'gapless');
END $$`

// This fails when a new migration inserts or changes a row, until restoreRows does so too.
func TestARepairedSchemaHasTheRowsOfANewOne(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	d.exec(`CREATE FUNCTION public.contents(name) RETURNS text LANGUAGE plpgsql AS $$ DECLARE rows text; BEGIN
			EXECUTE format('SELECT jsonb_agg(to_jsonb(t) - ''{channel,tstamp}''::text[] ORDER BY t) FROM gapless.%I t', $1) INTO rows;
			RETURN rows;
		END $$;
		CREATE VIEW public.present AS SELECT tablename, public.contents(tablename) FROM pg_tables WHERE schemaname = 'gapless';
		CREATE TABLE public.original AS TABLE public.present;
		ALTER SEQUENCE gapless.migrations_id_seq RESTART;` + emptyAllTables)
	expectError(t, d.usable(), "--schema-only")
	if change := d.up(Roles{}); !change.Repaired || change.From != latest() || len(change.Steps) > 0 {
		t.Errorf("got %+v", change)
	}
	d.expect(`SELECT string_agg(tablename, ' ') FROM (TABLE public.original EXCEPT TABLE public.present) differing`, "")
}

func TestASchemaWithoutRowsIsLeftToTheReleaseThatMadeIt(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	d.exec(emptyAllTables + `; CREATE OR REPLACE FUNCTION gapless.objects_version() RETURNS bigint RETURN 1000`)
	_, err := Up(t.Context(), d.url, Roles{})
	expectError(t, err, "the release that made it")
	_, err = Down(t.Context(), d.url, true)
	expectError(t, err, "the release that made it")
}

func TestDownRemovesASchemaWithoutRows(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	d.exec(emptyAllTables)
	if _, err := Down(t.Context(), d.url, false); err != nil {
		t.Fatal(err)
	}
	d.expect(`to_regnamespace('gapless')`, "")
}
