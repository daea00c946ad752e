package torture

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// A fault breaks something, and returns once it has mended it.
type fault struct {
	name   string
	inject func(r *round, ctx context.Context, dice *rand.Rand)
}

// A lane injects one fault after another, while other lanes do the same. It deals
// from a shuffled deck, so that even a short run has every kind. The seed fixes
// each lane's faults, their targets and their lengths, but not how lanes overlap.
type lane struct {
	dice   *rand.Rand
	faults []fault
	// rest is the time between faults.
	rest time.Duration
	deck []int
}

func (l *lane) run(ctx context.Context, r *round) {
	for {
		if len(l.deck) == 0 {
			l.deck = l.dice.Perm(len(l.faults))
		}
		if !sleep(r.load, l.rest) {
			return
		}
		next, dice := l.faults[l.deck[0]], split(l.dice)
		l.deck = l.deck[1:]
		r.summary.noteFault(r.now(), next.name)
		next.inject(r, ctx, dice)
	}
}

// split gives a job dice of its own, so that its timing cannot change what others draw.
func split(dice *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(dice.Uint64(), dice.Uint64())) }

func (r *round) drawNode(dice *rand.Rand) *node { return r.nodes[dice.IntN(len(r.nodes))] }

// linger lets a fault last.
func (r *round) linger(dice *rand.Rand, most time.Duration) {
	sleep(r.load, between(dice, 200*time.Millisecond, most))
}

// serverFaults may fail the test, so they run on its goroutine.
var serverFaults = []fault{
	{"kill a relay", func(r *round, ctx context.Context, dice *rand.Rand) {
		n := r.drawNode(dice)
		r.sample(ctx, n)
		n.relay.Kill()
		r.linger(dice, time.Second)
		n.restart()
	}},
	{"restart a relay", func(r *round, ctx context.Context, dice *rand.Rand) {
		n := r.drawNode(dice)
		r.sample(ctx, n)
		if result := n.relay.Stop(); result.Code != 0 {
			r.t.Errorf("node %d exited with %d:\n%s", n.number, result.Code, result.Stderr)
		}
		n.restart()
	}},
	{"freeze a relay", func(r *round, _ context.Context, dice *rand.Rand) {
		n := r.drawNode(dice)
		n.relay.Freeze()
		r.linger(dice, 4*time.Second)
		n.relay.Thaw()
	}},
	{"crash Postgres", func(r *round, _ context.Context, _ *rand.Rand) {
		r.outage(func() {
			r.db.must(r.db.primary.Kill())
			r.db.start(r.db.primary)
			r.db.reopen()
		})
	}},
	{"promote the standby", func(r *round, _ context.Context, dice *rand.Rand) { r.outage(func() { r.promote(dice) }) }},
	{"black-hole the standby's link", func(r *round, _ context.Context, dice *rand.Rand) {
		link := r.db.replication
		link.OnLink((*harness.Link).BlackHole)
		link.BlackHole()
		r.stall(func() { r.linger(dice, 1500*time.Millisecond) })
		link.OnLink(nil)
		link.Heal()
	}},
	{"cut, delay or half-close the standby's link", func(r *round, _ context.Context, dice *rand.Rand) {
		[]damage{cut, delay, halfClose}[dice.IntN(3)](r, r.db.replication.Proxy, dice)
	}},
	{"trim", func(r *round, _ context.Context, dice *rand.Rand) {
		// Close to the head, so that it overtakes some subscribers.
		r.trim(r.head().ID - dice.Int64N(2000))
	}},
	{"lock the log", (*round).lockLog},
	{"lock the log against writes", (*round).lockLogAgainstWrites},
	{"lock another table", (*round).lockOtherTable},
	{"hold a snapshot", (*round).holdSnapshot},
	{"freeze a listener", (*round).freezeListener},
}

func (r *round) stall(during func()) {
	from := r.now()
	during()
	r.with(func(h *history) { h.Stalls = append(h.Stalls, span{from, r.now()}) })
}

// outage records a time in which the harness has Postgres down.
func (r *round) outage(during func()) {
	from := r.now()
	during()
	r.with(func(h *history) { h.Outages = append(h.Outages, span{from, r.now()}) })
}

// promote loses a primary that holds commits which its standby never got. The
// next standby is a copy of the one that is promoted.
func (r *round) promote(dice *rand.Rand) {
	db, lost := r.db, r.db.primary
	db.must(db.standby.Stop())
	heir := db.standby
	r.stall(func() {
		db.primary, db.standby = heir, db.copyOf(heir)
		r.linger(dice, 500*time.Millisecond)
		db.fence()
		db.replication.Redirect(db.nowhere)
		db.discard(lost)
	})
	db.start(heir)
	db.exec("DO $$ BEGIN ASSERT pg_promote(); END $$")
	db.start(db.standby)
	db.reopen()
}

func (r *round) trim(through int64) {
	if through > r.h.Base.ID {
		r.with(func(h *history) { h.Trims = append(h.Trims, trim{through, r.now()}) })
		harness.MustRun(r.t, "trim", "--database-url", r.db.primary.URL(), "--through", strconv.FormatInt(through, 10))
	}
}
