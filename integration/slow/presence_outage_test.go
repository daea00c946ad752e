//go:build slow && unix

package slow

import (
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// An outage takes the database from the nodes, which reach it by the link, until it is mended.
type outage func(r *room, link *harness.Proxy) (mend func())

func stopDatabase(r *room, _ *harness.Proxy) func() {
	r.server.Stop()
	return func() {
		r.server.Start()
		r.admin = harness.Connect(r.t, r.server.URL())
	}
}

// freezeDatabase suspends each process of the server. No connection fails, and what was sent runs late.
func freezeDatabase(r *room, _ *harness.Proxy) func() {
	var frozen []int
	thaw := sync.OnceFunc(func() {
		for _, pid := range frozen {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	})
	r.t.Cleanup(thaw)
	// The postmaster is first, so that no backend starts after the list is read.
	for _, sql := range []string{
		`SELECT ARRAY[split_part(pg_read_file('postmaster.pid'), E'\n', 1)::int]`,
		`SELECT array_agg(pid) FROM pg_stat_activity`,
	} {
		for _, pid := range harness.SelectOne[[]int](r.t, r.admin, sql) {
			if syscall.Kill(pid, syscall.SIGSTOP) == nil { // else it has just ended
				frozen = append(frozen, pid)
			}
		}
	}
	return thaw
}

func cutOffDatabase(_ *room, link *harness.Proxy) func() {
	link.OnLink((*harness.Link).BlackHole)
	link.BlackHole()
	return func() {
		link.OnLink(nil)
		link.Heal()
	}
}

func testOutage(t *testing.T, begin outage) {
	r := newRoom(t)
	link, proxied := harness.ProxyDatabase(t, r.server.URL())
	first, second := harness.StartRelay(t, proxied), harness.StartRelay(t, proxied)
	balancer, members := harness.NewProxy(t, first.Addr), names("member", 60)
	r.admit(first.Addr, members[:20])
	r.admit(second.Addr, members[20:40])
	r.admit(balancer.Addr, members[40:])
	// The nodes have been well for long enough to end a session, as they would have been in earnest.
	r.joinBare(first, "early").Cut()
	r.awaitLeave("early")
	returner := r.joinBare(first, "returner")
	before := r.head()
	returner.Cut()
	harness.AwaitSQL(t, r.admin, `EXISTS (SELECT FROM gapless.sessions WHERE leaves_at IS NOT NULL)`)

	mend := begin(r, link)
	time.Sleep(30 * time.Second)
	balancer.Redirect(second.Addr)
	balancer.Cut()
	time.Sleep(30 * time.Second)
	if first.Ready() || second.Ready() {
		t.Error("a node is ready, so there was no outage")
	}
	mend()

	// Its grace began before the outage, and has not run since.
	returner = second.Client()
	harness.Eventually(t, "a JOIN to work", func() bool { return returner.Request(joinFrame("returner", "1")).Type == protocol.TypeOK })
	returner.Conn.CloseRead(t.Context())
	harness.Eventually(t, "the other node to be ready", first.Ready)
	r.joinBare(first, "witness").Cut()
	r.awaitLeave("witness")
	r.awaitCalm()

	r.wantEvents(before, "join witness", "leave witness")
	r.wantMembers(append(members, "returner")...)
}
