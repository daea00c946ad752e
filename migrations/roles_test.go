package migrations

import (
	"slices"
	"testing"
)

func TestEveryListedGrantExists(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	for _, kind := range []roleKind{relayKind, appKind} {
		for _, routine := range kind.routines {
			d.expect(`SELECT DISTINCT proname FROM pg_proc WHERE pronamespace = 'gapless'::regnamespace AND proname = '`+routine+`'`, routine)
		}
		for table := range kind.tables {
			d.expect(`to_regclass('gapless.`+table+`')`, "gapless."+table)
		}
	}
}

func TestANamedRoleGetsItsRightsAtEachUpUntilItsRecordIsRevoked(t *testing.T) {
	d := newDatabase(t)
	name, relay := d.newRole()
	d.up(Roles{Relay: name})
	d.exec("REVOKE ALL ON FUNCTION gapless.status FROM " + name) // as if a migration had just added it
	d.exec("GRANT SELECT ON ALL TABLES IN SCHEMA gapless TO " + name)
	for range 2 {
		d.up(Roles{})
		relay.exec("SELECT gapless.status()")
		expectError(t, relay.try("TABLE gapless.events"), "permission denied")
	}
	relay.up(Roles{}) // which has nothing to change

	d.exec("REVOKE ALL ON gapless.named_roles FROM " + name)
	_, err := Up(t.Context(), relay.url, Roles{})
	expectError(t, err, "only its owner")
	d.up(Roles{})
	expectError(t, relay.try("SELECT gapless.status()"), "permission denied")
}

func TestRightsGivenByHandOrPassedOnAreRevokedAndDescribed(t *testing.T) {
	d := newDatabase(t)
	appName, app := d.newRole()
	otherName, other := d.newRole()
	d.up(Roles{App: appName})
	d.exec("GRANT SELECT ON gapless.events TO " + appName + " WITH GRANT OPTION")
	app.exec("GRANT SELECT ON gapless.events TO " + otherName)
	d.exec("GRANT USAGE ON SCHEMA gapless TO " + otherName + "; GRANT SELECT (data) ON gapless.log TO " + otherName)

	want := []string{appName + ": SELECT WITH GRANT OPTION on events", otherName + ": SELECT on events, log.data; USAGE on the schema"}
	slices.Sort(want)
	if got := d.up(Roles{}).Revoked; !slices.Equal(got, want) {
		t.Errorf("revoked %q, want %q", got, want)
	}
	app.exec("TABLE gapless.events")
	expectError(t, other.try("TABLE gapless.events"), "permission denied")
	if left := d.up(Roles{}).Revoked; len(left) > 0 {
		t.Errorf("these rights were left: %q", left)
	}
}

func TestUpTakesNothingFromALaterReleasesRoles(t *testing.T) {
	d := newDatabase(t)
	name, relay := d.newRole()
	d.up(Roles{Relay: name})
	d.exec(`INSERT INTO gapless.migrations (version_id, is_applied) VALUES (1000, true);
		CREATE FUNCTION gapless.later() RETURNS int RETURN 1`)
	d.up(Roles{})
	relay.exec("SELECT gapless.later()")
}

func TestASchemaThatBelongsToAnotherRoleKeepsItsOwnGrants(t *testing.T) {
	d := newDatabase(t)
	_, owner := d.newRole()
	appName, app := d.newRole()
	d.exec("CREATE SCHEMA gapless; GRANT USAGE, CREATE ON SCHEMA gapless TO PUBLIC")
	owner.up(Roles{App: appName})
	if revoked := d.up(Roles{}).Revoked; len(revoked) > 0 {
		t.Errorf("revoked %q", revoked)
	}
	app.exec("SELECT gapless.publish('a', '1')")
}
