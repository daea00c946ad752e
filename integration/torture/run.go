// Package torture records what clients see while relays, Postgres, links and tokens
// are broken and events are removed, and how an application on the same database
// fares. It then judges that record against each promise. Run it with
//
//	make torture SEED=1 TIME=2m
//
// A run is a series of rounds on the same servers. In each, clients work under faults
// for up to a minute. Then the faults end, everyone must catch up, and the history is
// judged and forgotten. So a long run takes no more memory or disk than a short one.
package torture

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	longestRound = time.Minute
	// patience bounds each wait for something that has to happen. It is well
	// over an SDK's longest backoff, and only a failing run uses it up.
	patience = 90 * time.Second
)

// A run is what lasts from round to round.
type run struct {
	t     testing.TB
	dice  *rand.Rand
	db    *database
	nodes []*node
	// application is the SQL publishers' way to the database. No link fault touches the observer's.
	application, observer route
	client                *http.Client
	script                string
	// short is set if it has less than two full rounds.
	short bool

	servers, links, tokens, removals lane
	serials                          atomic.Int64
	summary                          *summary
}

// Run keeps up the load and the faults for this long in all, and fails the test if a promise is broken.
func Run(t testing.TB, seed uint64, length time.Duration) {
	if length < 5*time.Second {
		t.Fatalf("%v leaves no time for faults; give TIME=5s or more", length)
	}
	fmt.Printf("seed %d, %v under faults\n", seed, length)
	r, began := newRun(t, seed), time.Now()
	r.short = length < 2*longestRound
	defer func() {
		fmt.Printf("\nseed %d, after %v:\n%v", seed, time.Since(began).Round(time.Second), r.summary)
		if t.Failed() {
			fmt.Printf("\nFAILED. For the same faults: make torture SEED=%d TIME=%v\n", seed, length)
		}
	}()
	rounds, h := (length+longestRound-1)/longestRound, newHistory(protocol.Cursor{})
	for i := time.Duration(1); i <= rounds && !t.Failed(); i++ {
		round := &round{run: r, recorder: &recorder{began: began, h: h}, length: length / rounds}
		round.play()
		r.summary.add(h)
		fmt.Printf("round %d of %d, at %v: %s\n", i, rounds, time.Since(began).Round(time.Second), r.summary.brief())
		r.report(seed, judge(h))
		round.trim(h.head().ID)
		r.db.exec(`DELETE FROM deleted WHERE id <= $1`, h.head().ID)
		r.db.exec(`DELETE FROM effects`)
		h = h.next()
	}
	if err := r.summary.check(); err != nil {
		t.Error(err)
	}
}

func newRun(t testing.TB, seed uint64) *run {
	r := &run{t: t, dice: rand.New(rand.NewPCG(seed, 0)), client: harness.NarrowClient(), summary: newSummary()}
	r.servers = lane{dice: split(r.dice), faults: serverFaults, rest: 1500 * time.Millisecond}
	r.links = lane{dice: split(r.dice), faults: linkFaults, rest: time.Second}
	r.tokens = lane{dice: split(r.dice), faults: tokenFaults, rest: 2 * time.Second}
	r.removals = lane{dice: split(r.dice), faults: removalFaults, rest: 700 * time.Millisecond}
	r.db = startDatabase(t)
	r.application, r.observer = r.db.newRoute(), r.db.newRoute()
	for i := range nodeCount {
		r.nodes = append(r.nodes, startNode(t, i, r.db.newRoute()))
	}
	r.script = installScript(t, r.nodes[0].relay)
	return r
}

// front returns the address at which clients reach a node. The number wraps around.
func (r *run) front(node int) string { return r.nodes[node%len(r.nodes)].front.Addr }

func (r *run) report(seed uint64, breaches map[string]error) {
	for _, promise := range slices.Sorted(maps.Keys(breaches)) {
		r.t.Errorf("seed %d breaks %s: %v", seed, promise, breaches[promise])
	}
	for _, n := range r.nodes {
		if n.relay.Exited() {
			r.t.Errorf("node %d exited by itself", n.number)
		}
	}
	if faults := r.summary.takeRecent(); r.t.Failed() {
		r.t.Logf("the faults of this round: %s", faults)
	}
}

// A round makes one history.
type round struct {
	*run
	*recorder
	length time.Duration
	// load ends when publishing, faults and naps do.
	load context.Context
}

func (r *round) play() {
	ctx, stop := context.WithCancel(r.t.Context())
	var endLoad context.CancelFunc
	r.load, endLoad = context.WithTimeout(ctx, r.length)
	defer endLoad()
	var watching, working sync.WaitGroup
	finish := func() {
		stop()
		working.Wait()
		watching.Wait()
	}
	defer finish()

	r.startWatching(ctx, &watching)
	publishing, giveUp := context.WithTimeout(ctx, r.length+patience)
	defer giveUp()
	for _, p := range r.publishers() {
		dice := split(r.dice)
		working.Go(func() { r.publishAll(publishing, p, dice) })
	}
	for _, w := range workloads {
		for _, write := range w.writers(r) {
			dice := split(r.dice)
			working.Go(func() { write(publishing, dice) })
		}
	}
	working.Go(func() { r.links.run(ctx, r) })
	working.Go(func() { r.tokens.run(ctx, r) })
	working.Go(func() { r.removals.run(ctx, r) })
	r.servers.run(ctx, r)
	working.Wait()

	conn, err := connect(ctx, r.observer.url)
	r.db.must(err)
	defer func() { _ = conn.Close(ctx) }()
	r.settle(ctx, conn)
	r.inspect(ctx, inspection{Fault: "none"})
	for _, n := range r.nodes {
		r.sample(ctx, n)
	}
	finish()
	r.readTable(conn)
}

func (r *round) startWatching(ctx context.Context, watching *sync.WaitGroup) {
	watching.Go(r.startScript(ctx, r.dice.Uint32()))
	watching.Go(func() { r.tail(ctx) })
	watching.Go(func() { r.runApplication(ctx) })
	for _, role := range roles {
		dice := split(r.dice)
		watching.Go(func() { r.subscribe(ctx, role, dice) })
	}
	for _, w := range workloads {
		for _, read := range w.readers(r) {
			dice := split(r.dice)
			watching.Go(func() { read(ctx, dice) })
		}
	}
	for _, n := range r.nodes {
		watching.Go(func() { r.meter(ctx, n) })
		watching.Go(func() { r.playDead(ctx, n) })
	}
}

// settle has everyone catch up, then recover from a last gap, and then hear an
// ephemeral event. The checkers deal with whoever does not.
func (r *round) settle(ctx context.Context, conn *pgx.Conn) {
	r.settleRemoval(ctx, conn, time.Now())
	catchUp := func() bool {
		r.fixGoal(ctx, conn)
		return await(ctx, func() bool { return r.everyone((*history).caughtUp) && r.workloadsCaughtUp() })
	}
	if !catchUp() {
		return
	}
	if r.burst(ctx); !catchUp() {
		return
	}
	r.with(func(h *history) { h.Probed = true })
	node := 0
	await(ctx, func() bool {
		node++
		r.probe(ctx, node)
		return r.everyone((*history).heardProbe)
	})
}

func (r *round) everyone(done func(*history, *subscriber) bool) (all bool) {
	r.with(func(h *history) {
		all = !slices.ContainsFunc(h.Subscribers, func(s *subscriber) bool { return !s.Witness && !done(h, s) })
	})
	return all
}
