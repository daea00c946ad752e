package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

const dumpsToken = `token:all > {"sub":"alice","iat":1700000000,"exp":4100000000,"gapless":` +
	`{"publish":["*"],"subscribe":["*"],"end":["*"],"erase":["*"],"consume":["*"]}}`

// stateOfDumps is what each dump after v0.1.0 holds beside events: an erase notice, a final
// event, a grant, a consumer with a position and a parked event, and a rule. Each must still act.
const stateOfDumps = dumpsToken + `
http:a > GET /v1/events?stream=secret | Authorization: Bearer $all
http:a < {"body":{"events":[],"erased":[{"id":9,"stream":"secret","ids":[8]}]}}
http:a > POST /v1/events | Authorization: Bearer $all | {"stream":"job.a","data":1}
http:a < {"body":{"code":"stream_ended"}}
token:bob > {"sub":"bob","iat":1700000000,"exp":4100000000,"gapless":{}}
http:a > GET /v1/events?stream=job.* | Authorization: Bearer $bob
http:a < {"body":{"events":[{"id":11},{"id":12},{"id":13,"final":true}]}}
http:a > GET /v1/parked?consumer=mailer | Authorization: Bearer $all
http:a < {"body":{"parked":[{"id":12,"data":"bad","attempts":1,"error":"no such address"}]}}
ws:a > {"type":"HELLO","token":"$all","features":["consumers"]}
ws:a < {"type":"WELCOME"}
ws:a > {"type":"CONSUME","sub":1,"name":"mailer","streams":["job.*"],"from":"earliest"}
ws:a < {"type":"CONSUMING","partitions":1}
ws:a < {"type":"ASSIGNED"}
ws:a < {"type":"JOB","id":13}
http:a > POST /v1/events | Authorization: Bearer $all | {"stream":"row.1","data":2}
http:a < {"status":200}
sql > SELECT data FROM gapless.events WHERE stream = 'row.1'
sql ~ [{"data":"2"}]`

func wantDataToOpen(t *testing.T, r release) {
	databaseURL := pgtest.NewDatabase(t)
	if _, err := harness.Connect(t, databaseURL).Exec(harness.Context(t), r.read(t, "dump.sql")); err != nil {
		t.Fatalf("load the dump: %v", err)
	}
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL)
	relay, token := harness.StartRelay(t, databaseURL, "--jwt-secret", harness.Secret, "--stored-grants"), harness.Token(t, "alice", "*")

	want := strings.Split(strings.TrimSpace(r.read(t, "events.jsonl")), "\n")
	var head struct{ ID int64 }
	if err := json.Unmarshal([]byte(want[len(want)-1]), &head); err != nil {
		t.Fatal(err)
	}
	want = append(want, fmt.Sprintf(`{"id":%d,"stream":"orders.eu","data":"waiting"}`, head.ID+1))
	wantPrinted := func(want []string, start ...string) {
		t.Helper()
		args := append([]string{"sub", "*", "--count", fmt.Sprint(len(want)), "--url", relay.Addr, "--token", token}, start...)
		for i, got := range strings.Split(strings.TrimSpace(harness.MustRun(t, args...).Stdout), "\n") {
			if (comparer{}).differs("", json.RawMessage(want[i]), json.RawMessage(got)) {
				t.Errorf("sub %s printed %s, want %s", start[0], got, want[i])
			}
		}
	}
	wantPrinted(want, "--from", "earliest")
	scratch := release(t.TempDir())
	scratch.write(t, "cursor", r.read(t, "cursor"))
	wantPrinted(want[1:], "--cursor-file", scratch.path("cursor"))

	if answer := relay.Page("stream=*&after=1", harness.Bearer(token)); answer.Refusal().Code != protocol.CodeCursorExpired {
		t.Errorf("a cursor below the floor got %+v", answer)
	}
	answer := relay.Post(`[{"stream":"orders.eu","key":"order-7","data":{"id":7}},{"stream":"new","data":1}]`, harness.Bearer(token))
	if (comparer{}).differs("", fmt.Appendf(nil, `[{"id":3,"duplicate":true},{"id":%d}]`, head.ID+2), json.RawMessage(answer.Body)) {
		t.Errorf("a stored key and a new event got %+v", answer)
	}
	revoked := harness.Claims("mallory", "*")
	revoked["iat"] = 1_700_000_000
	if answer := relay.Page("stream=*", harness.Bearer(harness.Sign(t, revoked))); answer.Refusal().Code != protocol.CodeUnauthorized {
		t.Errorf("a revoked token got %+v", answer)
	}
	if rejected := harness.Query[string](t, databaseURL, "SELECT data FROM gapless.rejected"); len(rejected) != 1 || rejected[0] != `"conflicting"` {
		t.Errorf("gapless.rejected holds %q", rejected)
	}
	if r.name() != "v0.1.0" {
		converseWith(t, relay, stateOfDumps, func(difference string) { t.Errorf("stateOfDumps:%s", difference) })
	}
}
