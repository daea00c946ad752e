//go:build interop

package interop

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

// An alertCase changes some series of a healthy node. That must fire its alert and no other, or none if it names none.
type alertCase struct {
	name, alert string
	changes     timeline
}

var alertCases = []alertCase{
	{"a healthy node", "", nil},
	{"a failing scrape", "GaplessDown", timeline{`up{job="gapless"}`: "1x10 0x9"}},
	{"no scrape at all", "GaplessDown", timeline{`up{job="gapless"}`: "_x21"}},
	{"a restart", "", timeline{`up{job="gapless"}`: "1x19 0"}},
	{"a database that is down", "GaplessDatabaseUnreachable", timeline{
		"gapless_database_up": "0x20", "gapless_database_writable": "0x20", "gapless_notifications_up": "0x20",
		"gapless_broadcast_failures_total": "0+30x20",
	}},
	{"a full disk", "GaplessDatabaseUnwritable", timeline{"gapless_database_writable": "0x20"}},
	{"a pooler that swallows notifications", "GaplessNotificationsLost", timeline{"gapless_notifications_up": "0x20"}},
	{"broadcasts that keep failing", "GaplessBroadcastsFailing", timeline{"gapless_broadcast_failures_total": "0+30x20"}},
	{"one failed broadcast", "", timeline{"gapless_broadcast_failures_total": "0x16 1x3"}},
	{"a stuck listener", "GaplessNotificationQueueFilling", timeline{"gapless_notification_queue_usage": "0+0.01x20"}},
	{"a burst of notifications", "", timeline{"gapless_notification_queue_usage": "0.01x20"}},
	{"commits of a second", "GaplessSlowCommits", commitsIn("1", "2.5", "5", "10", "+Inf")},
	{"commits of half a second or less", "", commitsIn("0.5", "1", "2.5", "5", "10", "+Inf")},
	{"a node that stays behind", "GaplessNodeBehind", timeline{"gapless_tail_lag_events": "0+5000x20"}},
	{"a burst of events", "", timeline{"gapless_tail_lag_events": "0x19 50000"}},
	{"an outbox that does not drain", "GaplessOutboxStuck", timeline{"gapless_outbox_age_seconds": "0+60x20"}},
	{"two uses that fill the memory budget together", "GaplessMemoryShort", timeline{
		"gapless_memory_budget_bytes": "1e9x20", `gapless_memory_bytes{use="queues"}`: "4e8x20", `gapless_memory_bytes{use="answers"}`: "4e8x20",
	}},
	{"half of the memory budget", "", timeline{"gapless_memory_budget_bytes": "1e9x20", `gapless_memory_bytes{use="queues"}`: "5e8x20"}},
	{"many paused subscriptions", "GaplessSubscribersPaused", timeline{"gapless_paused_subscriptions": "50x20", "gapless_subscriptions": "100x20"}},
	{"a few slow subscribers", "", timeline{
		"gapless_paused_subscriptions": "50x20", "gapless_subscriptions": "1000x20",
		`gapless_dropped_frames_total{reason="backpressure"}`: "0+1000x20", "gapless_repairs_total": "0+100x20",
	}},
	{"a stuck application", "GaplessSubscriberBehind", timeline{"gapless_behind_seconds": "0+60x20", "gapless_behind_connections": "1x20"}},
	{"stalled sockets, which are closed in time", "", timeline{"gapless_behind_seconds": "150x20", "gapless_behind_connections": "40x20"}},
	{"a long replay that ends", "", timeline{"gapless_behind_seconds": "0x11 0+60x8"}},
	{"too many connections", "GaplessAtLimit", timeline{`gapless_refusals_total{reason="connections"}`: "0+5x20"}},
	{"too many HTTP bodies", "GaplessAtLimit", timeline{`gapless_refusals_total{reason="http_budget"}`: "0+5x20"}},
	{"no memory for a connection", "GaplessAtLimit", timeline{`gapless_refusals_total{reason="memory"}`: "0+5x20"}},
	{"bad tokens", "", timeline{`gapless_refusals_total{reason="token"}`: "0+5x20"}},
	{"a rewind", "GaplessLogRewound", timeline{"gapless_rewinds_total": "0x10 1x9"}},
	{"a rewind long ago", "", timeline{"gapless_rewinds_total": "1x20"}},
	{"a clock that was a year ahead", "GaplessLogAheadOfClock", timeline{"gapless_log_ahead_seconds": "31536000-60x20"}},
	{"a clock that was set back a little", "", timeline{"gapless_log_ahead_seconds": "30x20"}},
	{"a key set that has become empty", "GaplessNoSigningKeys", timeline{"gapless_jwks_keys": "2x10 0x9"}},
	{"a node that has yet to fetch its keys", "", timeline{"gapless_jwks_keys": "_x20 0"}},
	{"a consumer with no workers", "GaplessConsumerBehind", timeline{"gapless_consumer_oldest_waiting_seconds": "0+60x20"}},
	{"a consumer that works off a burst", "", timeline{"gapless_consumer_oldest_waiting_seconds": "0x17 400x2", "gapless_consumer_waiting_events": "10000x20"}},
	{"a consumer that retention overtook", "GaplessConsumerExpired", timeline{"gapless_consumers_expired": "0x18 1x1"}},
	{"a newly parked event", "GaplessEventsParked", timeline{"gapless_consumer_parked_events": "3x15 4x4"}},
	{"events that were parked before a restart", "", timeline{"gapless_consumer_parked_events": "3x4 0 3x14"}},
}

// commitsIn counts a commit a second in these buckets of the histogram.
func commitsIn(buckets ...string) timeline {
	commits := timeline{}
	for _, bound := range buckets {
		commits[`gapless_commit_seconds_bucket{le="`+bound+`"}`] = "0+60x20"
	}
	return commits
}

func TestEachAlertFiresForItsCauseAlone(t *testing.T) {
	t.Parallel()
	jwks := harness.NewJWKS(t)
	jwks.Rotate()
	relay := harness.NewRelay(t, "--jwks-url", jwks.URL)
	relay.WaitForMetric("gapless_jwks_keys", 1)
	relay.WaitForMetric("gapless_notifications_up", 1)
	healthy := scrape(t, relay)
	for _, c := range alertCases {
		t.Run(c.name, func(t *testing.T) { wantFiring(t, healthy.with(t, c.changes), ".+", strings.Fields(c.alert)...) })
	}
}

func TestEachAlertHasACaseAndARowInTheManual(t *testing.T) {
	t.Parallel()
	var file struct {
		Groups []struct{ Rules []struct{ Alert string } }
	}
	if err := yaml.Unmarshal([]byte(harness.ReadFile(t, alertsFile)), &file); err != nil || len(file.Groups) == 0 {
		t.Fatalf("%s has no rules that can be read: %v", alertsFile, err)
	}
	manual := harness.ReadFile(t, "../../docs/operations.md")
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			if !slices.ContainsFunc(alertCases, func(c alertCase) bool { return c.alert == rule.Alert }) {
				t.Errorf("nothing shows that %s can fire; add a case to alertCases", rule.Alert)
			}
			if !strings.Contains(manual, "\n| `"+rule.Alert+"` |") {
				t.Errorf("operations.md has no row for %s", rule.Alert)
			}
		}
	}
}

func TestRewindUnderANodeWithNoClientRaisesAnAlert(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t)
	harness.MustRun(t, "migrate", "up", "--database-url", server.URL())
	restore := server.Backup()
	relay := harness.StartRelay(t, server.URL())
	if answer := relay.Post(`{"stream":"a","data":"lost"}`); answer.Status != http.StatusOK {
		t.Fatalf("a publish got %+v", answer)
	}
	before := scrape(t, relay)
	restore()
	relay.WaitForOutput("the log was rewound")
	relay.WaitForMetric("gapless_rewinds_total", 1)

	const alert = "GaplessLogRewound"
	wantFiring(t, before, alert)
	wantFiring(t, before.then(scrape(t, relay)), alert, alert)
}
