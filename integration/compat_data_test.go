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

func wantDataToOpen(t *testing.T, r release) {
	databaseURL := pgtest.NewDatabase(t)
	if _, err := harness.Connect(t, databaseURL).Exec(harness.Context(t), r.read(t, "dump.sql")); err != nil {
		t.Fatalf("load the dump: %v", err)
	}
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL)
	relay, token := harness.StartRelay(t, databaseURL, "--jwt-secret", harness.Secret), harness.Token(t, "alice", "*")

	want := strings.Split(r.read(t, "events.jsonl")+`{"id":7,"stream":"orders.eu","data":"waiting"}`, "\n")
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
	if (comparer{}).differs("", json.RawMessage(`[{"id":3,"duplicate":true},{"id":8}]`), json.RawMessage(answer.Body)) {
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
}
