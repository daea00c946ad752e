//go:build interop

package interop

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

const notificationsGauge = "gapless_notifications_up"

// pooledDatabase returns the URLs of a database that was migrated through
// PgBouncer.
func pooledDatabase(t *testing.T) (pooled, direct string) {
	t.Helper()
	direct = pgtest.NewDatabase(t)
	pooled = startPooler(t, direct)
	harness.MustRun(t, "migrate", "up", "--database-url", pooled)
	return pooled, direct
}

// startPooler returns the URL of a PgBouncer in transaction mode, which logs in as the
// given URL does. The pool is so small that clients take turns.
func startPooler(t *testing.T, direct string) string {
	t.Helper()
	target, err := pgx.ParseConfig(direct)
	if err != nil {
		t.Fatal(err)
	}
	address := harness.FreeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	config := fmt.Sprintf(`[databases]
app = host=%s port=%d dbname=%s user=%s password='%s'
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`, target.Host, target.Port, target.Database, target.User, strings.ReplaceAll(target.Password, "'", "''"), host, port)
	if os.Geteuid() == 0 {
		config += "user = nobody\n" // it refuses to run as root
	}
	path := filepath.Join(t.TempDir(), "pgbouncer.ini")
	harness.WriteFile(t, path, config)
	startDaemon(t, address, "pgbouncer", path)
	return "postgres://app@" + address + "/app?sslmode=disable"
}

func wantCompleteUnderLoad(t *testing.T, pooled, direct string, nodes ...*harness.Relay) {
	t.Helper()
	load := harness.NewLoad(t)
	for _, node := range nodes {
		load.AddGoClient(node.Addr)
		load.AddSocket(node)
	}
	load.AddSQL(pooled)
	load.Advance()
	load.Finish(direct)
	for _, node := range nodes {
		if strings.Contains(node.Stderr(), "level=ERROR") {
			t.Error("a node logged an error")
		}
	}
}

func TestPgBouncerWithNotifyURLCarriesEverything(t *testing.T) {
	t.Parallel()
	pooled, direct := pooledDatabase(t)
	near, far := harness.StartRelay(t, pooled, "--notify-url", direct), harness.StartRelay(t, pooled, "--notify-url", direct)
	wantCompleteUnderLoad(t, pooled, direct, near, far)

	subscriber, data := far.Client(), `"`+strings.Repeat("x", 100_000)+`"`
	subscriber.Follow(1, "a")
	near.Client().PublishEphemeral("a", data)
	if got := subscriber.Expect(protocol.TypeEvent); string(got.Data) != data {
		t.Errorf("got %s, want the ephemeral event", harness.Show(got))
	}
	far.WaitForMetric(notificationsGauge, 1)
	if strings.Contains(far.Stderr(), "--notify-url") {
		t.Error("the log asks for --notify-url, which was given")
	}
	if said := harness.MustRun(t, "trim", "--database-url", pooled, "--through", "5").Stdout; !strings.Contains(said, "Removed 5 events") {
		t.Errorf("trim printed %q, want it to remove 5 events", said)
	}
}

func TestPgBouncerWithoutNotifyURLIsCompleteAndSaysWhatToDo(t *testing.T) {
	t.Parallel()
	pooled, direct := pooledDatabase(t)
	near, far := harness.StartRelay(t, pooled), harness.StartRelay(t, pooled)
	wantCompleteUnderLoad(t, pooled, direct, near, far)

	far.WaitForOutput("--notify-url")
	if status, body := harness.Get(t, far.URL()+"/readyz"); status != http.StatusOK || !strings.Contains(body, "degraded") || !strings.Contains(body, "--notify-url") {
		t.Errorf("/readyz answered %d %s, want 200, degraded and the flag's name", status, body)
	}
}

// LISTEN stays behind on the pool's connections, so notifications reach whoever uses them next.
func TestPgBouncerWithoutNotifyURLPilesUpNoNotifications(t *testing.T) {
	t.Parallel()
	pooled, _ := pooledDatabase(t)
	relay := harness.StartRelay(t, pooled)
	for range 6 {
		relay.Restart() // each start listens on another of the pool's connections
	}
	const size, count = 128 << 10, 400
	publisher, data := relay.Client(), `"`+strings.Repeat("x", size)+`"`
	for range count {
		publisher.PublishEphemeral("a", data)
	}
	// The collector's goal is twice the memory that it last found in use.
	inUse := relay.Metric("go_memstats_next_gc_bytes") / 2
	t.Logf("%d bytes are in use after %d were published", inUse, size*count)
	if inUse > size*count/4 {
		t.Error("the relay keeps notifications that nobody will read")
	}
}
