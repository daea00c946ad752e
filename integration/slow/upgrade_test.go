//go:build slow

package slow

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	releasedEvents = 1_000_000
	releasedBatch  = 4000
)

func TestAMillionEventsSurviveAnUpgradeUnderLoadAndItsFinish(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t)
	server.Set("fsync", "off")
	databaseURL := server.URL()
	harness.MustRunRelease(t, "migrate", "up", "--database-url", databaseURL)
	fillAsTheRelease(t, databaseURL)
	before := fingerprint(t, databaseURL)

	released, load := harness.StartReleaseRelay(t, databaseURL), harness.NewLoadAfter(t, releasedEvents)
	var cursors []string
	for _, after := range []int{0, releasedBatch - 1, releasedEvents / 2, releasedEvents - 2} {
		cursors = append(cursors, firstPage(t, released, fmt.Sprint(after)).Next)
	}
	load.AddGoClient(released.Addr)
	load.AddSocket(released)
	load.AddSQL(databaseURL)
	load.Advance()
	wantCommand(t, databaseURL, "migrate up", 0, "gapless migrate finish")
	load.Advance()
	current := harness.StartRelay(t, databaseURL)
	load.AddGoClient(current.Addr)
	load.AddSocket(current)
	wantFeaturesRefused(t, current)
	load.Finish(databaseURL)

	follower := harness.Start(t, harness.ReleaseCommand(t, "sub", "later", "--count", "2", "--url", released.Addr+","+current.Addr))
	follower.WaitForOutput("following")
	wantCommand(t, databaseURL, "migrate finish", 0, "Finished the upgrade")
	wantCommand(t, databaseURL, "migrate finish", 0, "Nothing to finish")
	harness.Eventually(t, "the running node to list the feature", func() bool { return listsRemoval(current) })

	if after := fingerprint(t, databaseURL); after != before {
		t.Errorf("the release's events were %s, and are now %s", before, after)
	}
	for _, cursor := range cursors {
		parsed, _ := protocol.ParseCursor(cursor)
		if got := firstPage(t, current, cursor); len(got.Events) != 1 || got.Events[0].ID != parsed.ID+1 {
			t.Errorf("after %s came %+v", cursor, got)
		}
	}
	for _, n := range []int{1, releasedEvents / 2, releasedEvents} {
		answer := current.Post(fmt.Sprintf(`{"stream":"old.%d","key":"key-%d","data":%[2]d}`, n%1000, n))
		if !strings.Contains(answer.Body, fmt.Sprintf(`"id":%d,`, n)) || !strings.Contains(answer.Body, `"duplicate":true`) {
			t.Errorf("a resend of event %d got %+v", n, answer)
		}
	}
	harness.Eventually(t, "the catalog to fill", func() bool {
		return strings.Contains(harness.Do(t, http.MethodGet, current.URL()+"/v1/streams?stream=old.0", "").Body, `"events":1000,`)
	})

	harness.Eventually(t, "the released node to be unready", func() bool { return !released.Ready() })
	if answer := released.Post(`{"stream":"later","data":0}`); answer.Status != http.StatusServiceUnavailable {
		t.Errorf("a publish to the released node got %+v", answer)
	}
	released.WaitForOutput("gapless migrate finish")
	released.Stop()

	// The released follower moves to the new node.
	harness.MustRunRelease(t, "pub", "later", "1", "--url", current.Addr)
	follower.WaitForOutput(`"data":1`)
	harness.MustRunRelease(t, "pub", "later", "2", "--url", current.Addr)
	if got := follower.Wait(); got.Code != 0 || !strings.Contains(got.Stdout, `"data":2`) {
		t.Errorf("the released sub ended with %+v", got)
	}
	wantCommand(t, databaseURL, "erase --id 1007", 0, "Erased 1 events")
	wantCommand(t, databaseURL, "retention set old.*", 0, "for ever")
	history := harness.MustRunRelease(t, "history", "old.7", "--url", current.Addr).Stdout
	if lines := strings.Count(history, "\n"); lines != 999 || strings.Contains(history, `"id":1007,`) {
		t.Errorf("the released history printed %d lines, want all 999 that were not erased", lines)
	}
}

func TestAfterTheFinishAReleasedNodeTrimsNothingAndCannotStart(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewUpgradedDatabase(t)
	released, conn := harness.StartReleaseRelay(t, databaseURL, "--retention", "1s"), harness.Connect(t, databaseURL)
	released.Client().Publish("a", "1")
	harness.AwaitSQL(t, conn, "id = 1 FROM gapless.floor")

	wantCommand(t, databaseURL, "migrate finish", 0, "Finished the upgrade")
	harness.StartRelay(t, databaseURL).Client().Publish("a", "2")
	// The event is then two seconds overdue, and the node tries ten times a second.
	harness.AwaitSQL(t, conn, "coalesce(max(ts), 0) < gapless.micros(now() - interval '3 s') FROM gapless.events")
	wantReadyz(t, released, http.StatusServiceUnavailable, "")
	if _, err := conn.Exec(harness.Context(t), "CALL gapless.trim(NULL, '1 ms', 10)"); !strings.Contains(fmt.Sprint(err), "gapless migrate finish") {
		t.Errorf("the release's call to trim gave %v", err)
	}
	for _, line := range []string{"serve --no-auth --listen 127.0.0.1:0", "trim --through 2"} {
		got := harness.Start(t, harness.ReleaseCommand(t, append(strings.Fields(line), "--database-url", databaseURL)...)).Wait()
		if got.Code != 1 || !strings.Contains(got.Stderr, "upgrade gapless to") {
			t.Errorf("the release's %s ended with %+v", line, got)
		}
	}
	if kept := harness.SelectOne[int64](t, conn, "SELECT count(*) FROM gapless.events"); kept != 1 {
		t.Errorf("%d events are kept, want 1", kept)
	}
}

func TestDevFinishesAnUpgradeByItself(t *testing.T) {
	t.Parallel()
	databaseURL, address := pgtest.NewDatabase(t), harness.FreeAddress(t)
	harness.MustRunRelease(t, "migrate", "up", "--database-url", databaseURL)
	harness.Start(t, harness.Command(t, "dev", "--database-url", databaseURL, "--listen", address)).WaitForOutput("Gapless is running")
	if features := harness.Dial(t, address).Hello(protocol.Frame{}).Welcome.Features; !slices.Contains(features, protocol.FeatureRemoval) {
		t.Errorf("dev lists %q", features)
	}
}

// fillAsTheRelease stores event n with the data n and a key, through the release's own routine.
func fillAsTheRelease(t *testing.T, databaseURL string) {
	t.Helper()
	conn := harness.Connect(t, databaseURL)
	for first := 1; first <= releasedEvents; first += releasedBatch {
		harness.ExecSQL(t, conn, `SELECT gapless.append_rows(1, $1::int, array_agg('old.' || n % 1000), array_agg('key-' || n), array_agg(''::text), array_agg(n::text))
			FROM generate_series($1::int, $2::int) n`, first, first+releasedBatch-1)
	}
}

// fingerprint gives the count and a hash of every column of the events that the release stored.
func fingerprint(t *testing.T, databaseURL string) string {
	t.Helper()
	return harness.Query[string](t, databaseURL, `SELECT count(*) || ' ' || sum(hashtextextended((id, ts, stream, data, key, sender)::text, 0))
		FROM gapless.events WHERE id <= $1`, releasedEvents)[0]
}

type page struct {
	Events []struct{ ID int64 }
	Next   string
}

// firstPage reads the one event after a cursor.
func firstPage(t *testing.T, relay *harness.Relay, after string) (p page) {
	t.Helper()
	answer := relay.Page("stream=*&limit=1&after=" + after)
	if err := json.Unmarshal([]byte(answer.Body), &p); err != nil || answer.Status != http.StatusOK {
		t.Fatalf("a page after %s got %+v", after, answer)
	}
	return p
}

func listsRemoval(relay *harness.Relay) bool {
	client := relay.Client()
	defer client.Cut()
	return slices.Contains(client.Welcome.Features, protocol.FeatureRemoval)
}

func wantFeaturesRefused(t *testing.T, relay *harness.Relay) {
	t.Helper()
	const remedy = "gapless migrate finish"
	if listsRemoval(relay) {
		t.Error("the feature is listed before the upgrade is finished")
	}
	for line, code := range map[string]int{"erase --id 1": 1, "retention set old.* --max-events 1": 1, "status": 0, "migrate status": 0} {
		wantCommand(t, relay.DatabaseURL, line, code, remedy)
	}
	for _, request := range []string{"DELETE /v1/events?stream=old.1", "GET /v1/streams?stream=*", "GET /v1/events?stream=*&skip_removed=true"} {
		method, path, _ := strings.Cut(request, " ")
		if answer := harness.Do(t, method, relay.URL()+path, ""); !strings.Contains(answer.Refusal().Message, remedy) {
			t.Errorf("%s got %d %.200s", request, answer.Status, answer.Body)
		}
	}
}

// A released node locks the log and the outbox in one order to poll, and in the other to drain.
func TestAnUpgradeGetsItsLocksWhileReleasedNodesNeverRest(t *testing.T) {
	databaseURL := pgtest.NewDatabase(t)
	harness.MustRunRelease(t, "migrate", "up", "--database-url", databaseURL)
	load := harness.NewLoad(t)
	load.Pause = 0
	for range 2 {
		load.AddSocket(harness.StartReleaseRelay(t, databaseURL))
		load.AddSQL(databaseURL)
	}
	load.Advance()
	wantCommand(t, databaseURL, "migrate up", 0, "Applied")
	load.Finish(databaseURL)
}
