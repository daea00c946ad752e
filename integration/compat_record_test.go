//go:build release

package integration

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

var releaseToRecord = flag.String("record", "", "record this `version` in "+releasesDir)

// TestRecord is "make record". With no version to record, it checks that the released ones are refused.
func TestRecord(t *testing.T) {
	if *releaseToRecord != "" {
		recordRelease(t, *releaseToRecord)
		return
	}
	for _, r := range recordedReleases(t) {
		if err := checkRecordable(t, r.name()); err == nil || !strings.Contains(err.Error(), "final") {
			t.Errorf("recording %s again got %v, want a refusal", r.name(), err)
		}
	}
	if err := checkRecordable(t, "v999.0.0"); err != nil {
		t.Errorf("a new version was refused: %v", err)
	}
}

func checkRecordable(t *testing.T, version string) error {
	if !regexp.MustCompile(`^v\d+\.\d+\.\d+$`).MatchString(version) {
		return fmt.Errorf("%q is not a version; write it as v1.2.3", version)
	}
	// The first release may have no tag, so deleting its folder must not be enough.
	_, err := os.Stat(filepath.Join(releasesDir, version, "migrations.sha256"))
	if err == nil || version == "v0.1.0" || mustRunTool(t, ".", "git", "tag", "--list", version) != "" {
		return fmt.Errorf("%s is recorded or tagged already, and that is final; record the next version", version)
	}
	return nil
}

func recordRelease(t *testing.T, version string) {
	if err := checkRecordable(t, version); err != nil {
		t.Fatal(err)
	}
	r, releases := release(filepath.Join(releasesDir, version)), recordedReleases(t)
	template := r
	if _, err := os.Stat(r.path("wire.txt")); err != nil {
		template = releases[len(releases)-1]
	}
	r.write(t, "wire.txt", converse(t, template.read(t, "wire.txt"), func(string) {}))
	recordData(t, r)
	recordGoAPI(t, r, "..")
	mustRunTool(t, ".", "node", declarationsScript, "record", r.path("typescript"))
	// Last, since it marks the recording as whole. One that failed can be run again.
	r.write(t, "migrations.sha256", migrationSums(t))
}

// Each dump holds these. The first two are trimmed, and the cursor file is at the third.
const dumpedEvents = `[
	{"stream":"old","data":1},
	{"stream":"old","data":2},
	{"stream":"orders.eu","key":"order-7","data":{"id":7}},
	{"stream":"chat.général","data":{"b":1.0,"a":12345678901234567890,"b":"\u0000\ud83d 'é' \\"}},
	{"stream":"orders.us","data":null}]`

// dumpedState follows them, and leaves what [stateOfDumps] asks for. Nothing in it may expire with time.
const dumpedState = dumpsToken + `
sql > SELECT gapless.set_retention('row.*', max_events => 1)
sql > SELECT gapless.allow('bob', 'job.*', '{subscribe}')
sql > SELECT gapless.cursor() LIKE '7-%' AS announced
sql ~ [{"announced":true}]
ws:a > {"type":"HELLO","token":"$all","features":["consumers"]}
ws:a < {"type":"WELCOME"}
ws:a > {"type":"PUBLISH","ref":1,"stream":"secret","data":1}
ws:a < {"type":"OK","id":8}
ws:a > {"type":"ERASE","ref":2,"stream":"secret","id":8}
ws:a < {"type":"OK"}
http:a > POST /v1/events | Authorization: Bearer $all | [{"stream":"row.1","data":1},{"stream":"job.a","data":"done"},{"stream":"job.a","data":"bad"}]
http:a < {"body":[{"id":10},{"id":11},{"id":12}]}
ws:a > {"type":"CONSUME","sub":1,"name":"mailer","streams":["job.*"],"from":"earliest","partitions":1,"max_attempts":1}
ws:a < {"type":"CONSUMING"}
ws:a < {"type":"ASSIGNED","receipt":"first-receipt"}
ws:a < {"type":"JOB","id":11}
ws:a < {"type":"JOB","id":12}
ws:a > {"type":"NACK","sub":1,"partition":0,"receipt":"first-receipt","id":12,"message":"no such address"}
ws:a < {"type":"ASSIGNED"}
ws:a > {"type":"STOP","ref":3,"sub":1}
ws:a < {"type":"OK"}
ws:a > {"type":"PUBLISH","ref":4,"stream":"job.a","data":"last","final":true}
ws:a < {"type":"OK","id":13}`

func recordData(t *testing.T, r release) {
	relay, token := harness.NewRelay(t, "--jwt-secret", harness.Secret), harness.Token(t, "alice", "*")
	if answer := relay.Post(dumpedEvents, harness.Bearer(token)); answer.Status != http.StatusOK {
		t.Fatalf("a publish got %+v", answer)
	}
	harness.MustRun(t, "trim", "--through", "2", "--database-url", relay.DatabaseURL)
	harness.MustRun(t, "revoke", "mallory", "--database-url", relay.DatabaseURL)
	publishInSQL := func(arguments string) {
		harness.Query[string](t, relay.DatabaseURL, "SELECT gapless.publish("+arguments+")::text")
	}
	publishInSQL(`'orders.eu', '"conflicting"', key => 'order-7'`)
	publishInSQL(`'orders.eu', '"from SQL"'`)
	converseWith(t, relay, dumpedState, func(difference string) { t.Fatalf("dumpedState:%s", difference) })
	scratch := release(t.TempDir())
	harness.MustRun(t, "sub", "*", "--after", "2", "--count", "1", "--cursor-file", scratch.path("cursor"), "--url", relay.Addr, "--token", token)
	r.write(t, "cursor", scratch.read(t, "cursor"))
	r.write(t, "events.jsonl", harness.MustRun(t, "sub", "*", "--after", "2", "--count", "8", "--url", relay.Addr, "--token", token).Stdout)
	relay.Stop()
	publishInSQL(`'orders.eu', '"waiting"'`)

	dump := harness.Start(t, exec.Command("pg_dump", "--schema", "gapless", "--column-inserts", "--no-owner", relay.DatabaseURL)).Wait()
	if dump.Code != 0 {
		t.Fatalf("pg_dump exited with %d; it must be as new as the tests' Postgres", dump.Code)
	}
	// Comments, psql's own commands, and a setting that Postgres 15 lacks.
	r.write(t, "dump.sql", regexp.MustCompile(`(?m)^(--.*|\\.*|SET transaction_timeout .*)\n+`).ReplaceAllString(dump.Stdout, ""))
}
