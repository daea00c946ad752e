//go:build long

package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// A pool keeps the connections that it has opened, so they return to its bound, not to their first count.
	mostDatabaseConnections = 13
	// heapSlack is for those connections, and for maps that have grown.
	heapSlack = 512 << 10

	relayBackends = `FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'gapless'`
)

// A footprint is what a relay holds.
type footprint struct {
	goroutines, heapBytes, databaseConnections int64
	// otherFiles leaves out the database connections.
	otherFiles int64
	// gauges is the sum of those that an idle relay has at zero.
	gauges int64
}

var heapAlloc = regexp.MustCompile(`# HeapAlloc = (\d+)`)

func footprintOf(t *testing.T, relay *harness.Relay) (f footprint) {
	t.Helper()
	for _, name := range []string{"connections", "subscriptions", "paused_subscriptions", "queued_bytes"} {
		gauge := relay.Metric("gapless_" + name)
		f.gauges += max(gauge, -gauge)
	}
	for _, use := range []string{"replays", "requests", "publishes", "answers", "writes"} {
		gauge := relay.Metric(memoryOf(use))
		f.gauges += max(gauge, -gauge)
	}
	_, profile := harness.Get(t, "http://"+relay.AdminAddr+"/debug/pprof/heap?gc=1&debug=1")
	match := heapAlloc.FindStringSubmatch(profile)
	if match == nil {
		t.Fatalf("the heap profile has no HeapAlloc: %.200s", profile)
	}
	f.heapBytes, _ = strconv.ParseInt(match[1], 10, 64)
	f.databaseConnections = harness.Query[int64](t, relay.DatabaseURL, "SELECT count(*) "+relayBackends)[0]
	f.goroutines, f.otherFiles = int64(len(goroutinesOf(t, relay))), relay.Metric("process_open_fds")-f.databaseConnections
	return f
}

// goroutinesOf returns the relay's stacks. It leaves out the reader that pgx starts for a
// connection after a slow write, which stays for as long as that connection is idle.
func goroutinesOf(t *testing.T, relay *harness.Relay) []string {
	_, dump := harness.Get(t, "http://"+relay.AdminAddr+"/debug/pprof/goroutine?debug=2")
	return slices.DeleteFunc(strings.Split(dump, "\n\n"), func(stack string) bool { return strings.Contains(stack, "(*BGReader).bgRead") })
}

func (f footprint) isBackTo(before footprint) bool {
	const racingFiles = 2 // the database connections are counted at another instant
	return f.gauges == 0 && f.goroutines <= before.goroutines && f.heapBytes <= before.heapBytes+heapSlack &&
		f.databaseConnections <= mostDatabaseConnections && f.otherFiles <= before.otherFiles+racingFiles
}

// churn has clients of every kind come, get stuck or refused, and leave in every way.
func churn(t *testing.T, relay *harness.Relay, waves int) {
	t.Helper()
	admin := harness.Connect(t, relay.DatabaseURL)
	for wave := range waves {
		subject := fmt.Sprintf("user-%d-%d", waves, wave)
		token := harness.Token(t, subject, "*")
		stalled, paused, publisher := relay.ClientWith(token), relay.ClientWith(token, protocol.FeatureSync), relay.ClientWith(token)
		stalled.Follow(1, "*")
		paused.Follow(1, subject+".*", subject)
		stream := relay.SSE("stream=*", harness.Bearer(token))
		head := publisher.PublishMany(subject, jsonOfSize(8<<10), 24)
		publisher.PublishEphemeral(subject, "1")
		publisher.Request(protocol.Frame{Type: protocol.TypeAuth, Token: harness.Token(t, subject, subject)})
		relay.Post(`{"stream":"a","data":1}`, harness.Bearer(token))
		relay.Page("stream=*&limit=1", harness.Bearer(token))
		for range 4 {
			replaying := relay.ClientWith(token)
			replaying.Subscribe(protocol.Frame{Sub: 1, Streams: []string{"*"}, From: protocol.FromEarliest})
			replaying.Cut()
		}
		harness.Dial(t, relay.Addr).Cut()
		refused := harness.Dial(t, relay.Addr)
		refused.Send(protocol.Frame{Type: protocol.TypeHello, Token: "not a token"})
		refused.ExpectClose(protocol.CloseUnauthorized)

		if wave%2 == 0 {
			harness.ExecSQL(t, admin, "SELECT gapless.revoke($1)", subject)
			publisher.ExpectClose(protocol.CloseRevoked)
		}
		if wave%10 == 1 {
			harness.ExecSQL(t, admin, "SELECT pg_terminate_backend(pid) "+relayBackends)
		}
		for _, leave := range []func(){stalled.Cut, paused.Cut, publisher.Cut, stream.Cut} {
			leave()
		}
		// Or the ring of recent events would hold them, as it should.
		harness.ExecSQL(t, admin, "CALL gapless.trim_log($1, 1000)", head)
	}
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret, "--send-buffer", "16KiB")
	churn(t, relay, 1) // for what is made on first use
	var before footprint
	harness.Eventually(t, "the first clients to be gone, and the heap to stop shrinking", func() bool {
		previous := before
		time.Sleep(500 * time.Millisecond) // a relay learns of a trim at its next poll
		before = footprintOf(t, relay)
		return previous != footprint{} && previous.gauges == 0 && before.heapBytes > previous.heapBytes-64<<10
	})

	churn(t, relay, 30)
	if relay.Metric("gapless_dropped_frames_total") == 0 {
		t.Error("the churn made no gap")
	}
	deadline := time.Now().Add(harness.Patience)
	after := footprintOf(t, relay)
	for ; !after.isBackTo(before); after = footprintOf(t, relay) {
		if time.Now().After(deadline) {
			t.Fatalf("the relay held %+v before the churn, and still holds %+v:\n%s", before, after, strings.Join(goroutinesOf(t, relay), "\n\n"))
		}
		time.Sleep(100 * time.Millisecond)
	}
	t.Logf("before %+v, after %+v", before, after)
}
