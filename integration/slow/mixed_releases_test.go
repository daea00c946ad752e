//go:build slow

package slow

import (
	"regexp"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// A node of v0.1.0 holds no lease, so by the leases a new node beside it is alone.
func TestReleasedAndNewNodesNotifyEachOther(t *testing.T) {
	t.Parallel()
	t.Run("the released one starts first", func(t *testing.T) {
		t.Parallel()
		databaseURL := harness.NewUpgradedDatabase(t)
		released := harness.StartReleaseRelay(t, databaseURL)
		released.WaitForMetric("gapless_notifications_up", 1)
		wantNotificationsBothWays(t, listenToNodes(t, databaseURL), harness.StartRelay(t, databaseURL), released)
	})
	t.Run("the new one starts first", func(t *testing.T) {
		t.Parallel()
		current := harness.StartRelay(t, harness.NewUpgradedDatabase(t))
		notices, publisher := listenToNodes(t, current.DatabaseURL), current.Client()
		harness.Eventually(t, "the lone node to stop broadcasting", func() bool {
			notices.awaitProbes(1)
			publisher.PublishEphemeral("a", "1")
			return !slices.ContainsFunc(notices.takeWaiting(), ephemeralNotice.MatchString)
		})
		released := harness.StartReleaseRelay(t, current.DatabaseURL)
		notices.awaitFromBothNodes(probeNotice)
		wantNotificationsBothWays(t, notices, current, released)
	})
}

// wantNotificationsBothWays checks at once, and again after a silence that outlasts a lease.
// The new node always sends first, so that the other's events cannot remind it of its peer.
func wantNotificationsBothWays(t *testing.T, notices nodeNotices, current, released *harness.Relay) {
	t.Helper()
	// Each of the two nodes probes every 2 s, and a lease lasts for 10.
	for _, probes := range []int{2, 16} {
		notices.takeWaiting()
		notices.awaitProbes(probes)
		harness.WantEphemeralToCross(t, current, released)
		current.Client().Publish("a", "1")
		harness.WantEphemeralToCross(t, released, current)
		released.Client().Publish("a", "1")
		// A poll would deliver those events too, so only the hints themselves show that they were sent.
		notices.awaitFromBothNodes(hintNotice)
	}
}

// These are the notices as v0.1.0 reads them. The group is the sender.
var (
	probeNotice     = regexp.MustCompile(`^probe (-?\d+) \d+ `)
	hintNotice      = regexp.MustCompile(`^hint (-?\d+) \d+ `)
	ephemeralNotice = regexp.MustCompile(`^last (-?\d+) \d+ `)
)

// nodeNotices listens on the channel on which nodes notify each other.
type nodeNotices struct {
	t       *testing.T
	conn    *pgx.Conn
	channel string
}

func listenToNodes(t *testing.T, databaseURL string) nodeNotices {
	// From the table, since a call of gapless.channel() would count as a node that joins.
	channel := harness.Query[string](t, databaseURL, "SELECT channel FROM gapless.meta")[0]
	n := nodeNotices{t, harness.Connect(t, databaseURL), pgx.Identifier{channel}.Sanitize()}
	harness.ExecSQL(t, n.conn, "LISTEN "+n.channel+"; LISTEN marker")
	return n
}

// readUntil passes each payload to done, until it returns true.
func (n nodeNotices) readUntil(what string, done func(payload string) bool) {
	n.t.Helper()
	for ctx := harness.Context(n.t); ; {
		notification, err := n.conn.WaitForNotification(ctx)
		if err != nil {
			n.t.Fatalf("wait for %s: %v", what, err)
		}
		if done(notification.Payload) {
			return
		}
	}
}

// takeWaiting returns all that has been sent, and not yet read.
func (n nodeNotices) takeWaiting() (payloads []string) {
	harness.ExecSQL(n.t, n.conn, "NOTIFY marker")
	n.readUntil("the test's own notification", func(payload string) bool {
		payloads = append(payloads, payload)
		return payload == ""
	})
	return payloads
}

func (n nodeNotices) awaitProbes(count int) {
	n.t.Helper()
	n.readUntil("probes", func(payload string) bool {
		if probeNotice.MatchString(payload) {
			count--
		}
		return count == 0
	})
}

func (n nodeNotices) awaitFromBothNodes(notice *regexp.Regexp) {
	n.t.Helper()
	senders := map[string]bool{}
	n.readUntil(notice.String()+" from both nodes", func(payload string) bool {
		if match := notice.FindStringSubmatch(payload); match != nil {
			senders[match[1]] = true
		}
		return len(senders) == 2
	})
}
