//go:build slow && unix

package slow

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	roomStream = "room"
	roomEvents = protocol.PresencePrefix + roomStream
	// leaveWithin is how long the members of a dead node may stay, as the manual says.
	leaveWithin = 30 * time.Second
)

// These use the default grace, and mostly wait. So they all run at once, in one of the places of -parallel.
func TestPresence(t *testing.T) {
	t.Parallel()
	runTogether(t, map[string]func(*testing.T){
		"a stopped database":     func(t *testing.T) { testOutage(t, stopDatabase) },
		"a frozen database":      func(t *testing.T) { testOutage(t, freezeDatabase) },
		"a database cut off":     func(t *testing.T) { testOutage(t, cutOffDatabase) },
		"watchers amid churn":    testWatchersAmidChurn,
		"the cost of a big room": testCostOfABigRoom,
	})
}

// A room is one stream's presence, on a Postgres of its own.
type room struct {
	t      *testing.T
	server *pgtest.Server
	admin  *pgx.Conn
}

func newRoom(t *testing.T) *room {
	server := privateServer(t)
	return &room{t: t, server: server, admin: harness.Connect(t, server.URL())}
}

func (r *room) startNode(flags ...string) *harness.Relay {
	return harness.StartRelay(r.t, r.server.URL(), flags...)
}

// names returns a prefix with each number below count, in order.
func names(prefix string, count int) []string {
	list := make([]string, count)
	for i := range list {
		list[i] = fmt.Sprintf("%s-%04d", prefix, i)
	}
	return list
}

func (r *room) enter(address string, options *clientsdk.PresenceOptions) (*clientsdk.Presence, error) {
	ctx := harness.Context(r.t)
	client, err := clientsdk.Dial(ctx, address, nil)
	if err != nil {
		return nil, err
	}
	r.t.Cleanup(func() { _ = client.Close() })
	return client.Presence(ctx, roomStream, options)
}

// admit has each member join with a Go client of its own, which joins again after a reconnect.
func (r *room) admit(address string, members []string) {
	var joining sync.WaitGroup
	for some := range slices.Chunk(members, 50) {
		joining.Go(func() {
			for _, member := range some {
				if _, err := r.enter(address, &clientsdk.PresenceOptions{Member: member, Data: member, NoRoster: true}); err != nil {
					r.t.Errorf("%s could not join: %v", member, err)
					return
				}
			}
		})
	}
	if joining.Wait(); r.t.Failed() {
		r.t.FailNow()
	}
}

func joinFrame(member, data string) protocol.Frame {
	return protocol.Frame{Type: protocol.TypeJoin, Ref: 1, Stream: roomStream, Session: "tab", Member: member, Data: json.RawMessage(data)}
}

// joinBare joins on a connection that nothing brings back.
func (r *room) joinBare(node *harness.Relay, member string) *harness.Client {
	r.t.Helper()
	client := node.Client()
	client.Send(joinFrame(member, "1"))
	client.Expect(protocol.TypeOK)
	return client
}

func (r *room) head() int64 {
	return harness.SelectOne[int64](r.t, r.admin, `SELECT head_id FROM gapless.bounds`)
}

// awaitCalm waits until no leave is yet to come: each session is connected, by a node that has its lease.
func (r *room) awaitCalm() {
	r.t.Helper()
	harness.AwaitSQL(r.t, r.admin, `NOT EXISTS (SELECT FROM gapless.sessions LEFT JOIN gapless.holders USING (holder)
		WHERE leaves_at IS NOT NULL OR (node = ANY (gapless.lease_holders('0'))) IS NOT TRUE)`)
}

func (r *room) awaitLeave(member string) {
	r.t.Helper()
	harness.AwaitSQL(r.t, r.admin, `NOT EXISTS (SELECT FROM gapless.presence WHERE member = '`+member+`')`)
}

// wantEvents checks all that follow an id. Each is a type and a member, and their order does not matter.
func (r *room) wantEvents(after int64, want ...string) {
	r.t.Helper()
	got := harness.Query[string](r.t, r.server.URL(),
		`SELECT (data::json->>'type') || ' ' || sender FROM gapless.events WHERE stream = $1 AND id > $2`, roomEvents, after)
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		r.t.Errorf("got %d events, want %d:\n got %.400s\nwant %.400s", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *room) wantMembers(want ...string) {
	r.t.Helper()
	got := harness.Query[string](r.t, r.server.URL(), `SELECT member FROM gapless.presence ORDER BY member`)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		r.t.Errorf("got %d members, want %d: %.400s", len(got), len(want), fmt.Sprint(got))
	}
}

func (r *room) wantLeftInTime(since time.Time) {
	r.t.Helper()
	last := harness.SelectOne[int64](r.t, r.admin, `SELECT max(ts) FROM gapless.events WHERE data::json->>'type' = 'leave'`)
	took := time.UnixMicro(last).Sub(since)
	if r.t.Logf("the last member left after %v", took.Round(time.Millisecond)); took > leaveWithin {
		r.t.Errorf("want it to leave within %v", leaveWithin)
	}
}

func leaves(members ...string) (events []string) {
	for _, member := range members {
		events = append(events, "leave "+member)
	}
	return events
}

func testKilledNode(t *testing.T) {
	r := newRoom(t)
	doomed, first, second := r.startNode(), r.startNode(), r.startNode()
	balancer := harness.NewProxy(t, doomed.Addr)
	movers, lost, bystanders := names("mover", 50), names("lost", 50), names("bystander", 5)
	r.admit(balancer.Addr, movers)
	r.admit(doomed.Addr, append(lost, bystanders[0])) // that one has a second tab
	r.admit(second.Addr, bystanders)
	watcher, err := r.enter(first.Addr, nil)
	if err != nil {
		t.Fatal(err)
	}
	before, killed := r.head(), time.Now()

	balancer.Redirect(first.Addr)
	doomed.Kill()
	r.awaitLeave(lost[0])
	r.awaitCalm()

	r.wantEvents(before, leaves(lost...)...)
	r.wantLeftInTime(killed)
	remaining := slices.Concat(bystanders, movers)
	r.wantMembers(remaining...)
	harness.Eventually(t, "the watcher to have the true roster", func() bool {
		return slices.EqualFunc(watcher.Members(), remaining, func(m clientsdk.Member, name string) bool { return m.Member == name })
	})
}

// freezeWhileRegistering freezes a node that has taken its first JOIN, and loses the call that it made for it.
func (r *room) freezeWhileRegistering(node *harness.Relay, client *harness.Client) {
	const waiting = `FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%gapless.change_presence%'`
	blocker := harness.Connect(r.t, r.server.URL())
	harness.ExecSQL(r.t, blocker, `BEGIN; SELECT FROM gapless.presence_lock FOR UPDATE`)
	client.Send(joinFrame("pending", "2"))
	harness.AwaitSQL(r.t, r.admin, `EXISTS (SELECT `+waiting+`)`)
	node.Freeze()
	harness.AwaitSQL(r.t, r.admin, `(SELECT count(pg_terminate_backend(pid)) = 0 `+waiting+`)`)
	harness.ExecSQL(r.t, blocker, `ROLLBACK`)
}

func testFrozenNode(t *testing.T) {
	const tryAgainLater = 1013
	r := newRoom(t)
	frozen, unused, registering, healthy := r.startNode(), r.startNode(), r.startNode(), r.startNode()
	first, pending := unused.Client(), registering.Client() // their nodes have never had a member
	gone, silent, mover, newcomer := r.joinBare(frozen, "gone"), r.joinBare(frozen, "silent"), r.joinBare(frozen, "mover"), frozen.Client()
	r.freezeWhileRegistering(registering, pending)
	before, froze := r.head(), time.Now()

	frozen.Freeze()
	unused.Freeze()
	// These wait in the node's sockets.
	gone.Send(joinFrame("gone", "2"))
	silent.Send(joinFrame("silent", "2"))
	mover.Send(joinFrame("mover", "2"))
	newcomer.Send(joinFrame("newcomer", "2"))
	first.Send(joinFrame("first", "2"))
	gone.Cut()
	mover.Cut()
	r.joinBare(healthy, "mover").Conn.CloseRead(t.Context())
	r.awaitLeave("gone")
	r.awaitCalm()
	r.wantLeftInTime(froze)

	frozen.Thaw()
	unused.Thaw()
	registering.Thaw()
	for _, client := range []*harness.Client{silent, newcomer, first, pending} {
		for _, frame := range client.ExpectClose(tryAgainLater) {
			if frame.Type == protocol.TypeOK {
				t.Errorf("a JOIN from before the freeze got %s", harness.Show(frame))
			}
		}
	}
	r.admit(frozen.Addr, []string{"later"})
	r.admit(unused.Addr, []string{"last"})
	frozen.WaitForMetric("gapless_connections", 1)
	r.awaitCalm()
	r.wantEvents(before, "leave gone", "leave silent", "join later", "join last")
	r.wantMembers("mover", "later", "last")
}

func testRollingRestart(t *testing.T) {
	r := newRoom(t)
	nodes, members := []*harness.Relay{r.startNode(), r.startNode(), r.startNode()}, names("member", 2000)
	r.admit(strings.Join([]string{nodes[0].Addr, nodes[1].Addr, nodes[2].Addr}, ","), members)
	before := r.head()

	for _, node := range nodes {
		if result := node.Stop(); result.Code != 0 {
			t.Fatalf("a node ended with %+v", result)
		}
		node.Restart()
	}
	// A leave that waits for the grace shows that the new nodes end sessions at all.
	r.joinBare(nodes[0], "witness").Cut()
	r.awaitLeave("witness")
	r.awaitCalm()

	r.wantEvents(before, "join witness", "leave witness")
	r.wantMembers(members...)
}
