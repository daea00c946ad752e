package torture

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// presenceGrace is short, so that many a lost connection outlasts it.
	presenceGrace = 2 * time.Second
	guestCount    = 12
	hallPattern   = "hall.*"
)

var halls = []string{"hall.0", "hall.1"}

// In the presenceWorkload, members with up to three tabs come, change and go, while watchers keep rosters.
type presenceWorkload struct{}

func (presenceWorkload) rules() []*rule { return nil }

func (presenceWorkload) writers(r *round) []job { return []job{r.eraseHall} }

// eraseHall takes the presence events of one hall now and then, so that its watchers must reload.
func (r *round) eraseHall(ctx context.Context, dice *rand.Rand) {
	for sleep(r.load, between(dice, 5*time.Second, 20*time.Second)) {
		r.eraseStream(ctx, halls[1])
	}
}

// readers include the tabs, since those that stay must outlast the load.
func (presenceWorkload) readers(r *round) []job {
	jobs := r.rosterJobs()
	for i := range guestCount {
		// Each round has new members, and those of the one before must leave.
		s := seat{halls[i%len(halls)], fmt.Sprint("guest-", r.h.Base.ID, "-", i)}
		for range 1 + i%3 {
			t := &tab{seat: s}
			r.with(func(h *history) { h.Presence.Tabs = append(h.Presence.Tabs, t) })
			jobs = append(jobs, func(ctx context.Context, dice *rand.Rand) { (&guest{round: r, tab: t, dice: dice}).roam(ctx) })
		}
	}
	return jobs
}

func (presenceWorkload) caughtUp(h *history) bool { return checkConverged(h) == nil }

func (presenceWorkload) tally(h *history) map[string]int64 {
	counts := map[string]int64{
		"presence joins checked": 0, "presence updates checked": 0, "presence leaves checked": 0,
		"rosters checked at their cursor": int64(len(h.Presence.Readings)),
	}
	for _, m := range h.Presence.Moves {
		counts["presence "+m.Type+"s checked"]++
	}
	return counts
}

// A guest is a tab at work.
type guest struct {
	*round
	*tab
	dice *rand.Rand
	// session is empty while it is away, and data while its next JOIN is to have new data.
	session, data string
}

// roam visits one node after another while the load lasts. A session that it then has, it keeps until ctx ends.
func (g *guest) roam(ctx context.Context) {
	for sleep(ctx, retryPause) {
		if g.session == "" && sleep(g.load, between(g.dice, 0, 4*presenceGrace)) {
			g.session, g.data = strconv.FormatUint(g.dice.Uint64(), 36), ""
		}
		if g.session == "" {
			g.with(func(*history) { g.Settled = true })
			return
		}
		g.visit(ctx, g.dice.IntN(nodeCount))
	}
}

// visit joins on one connection, which ends with no closing handshake.
func (g *guest) visit(ctx context.Context, node int) {
	claims := harness.Claims(g.Member)
	claims["gapless"] = map[string]any{"presence": []string{g.Hall}}
	s, err := g.dial(ctx, g.front(node), harness.Sign(g.t, claims))
	if err != nil {
		return
	}
	defer s.close()
	for g.join(ctx, s) {
		if !sleep(g.load, between(g.dice, 50*time.Millisecond, 1500*time.Millisecond)) {
			g.with(func(*history) { g.Settled, g.Stays = true, true })
			for err == nil {
				_, err = s.read(ctx)
			}
			return
		}
		switch g.dice.IntN(10) {
		case 0, 1: // it leaves
			g.ask(ctx, s, protocol.Frame{Type: protocol.TypeLeave})
			g.session = ""
			return
		case 2: // it is cut for good
			g.session = ""
			return
		case 3: // it is cut, and may be back within the grace
			s.close()
			sleep(g.load, between(g.dice, 0, 2*presenceGrace))
			return
		case 4, 5: // it moves
			return
		}
		g.data = ""
	}
}

func (g *guest) join(ctx context.Context, s *socket) (confirmed bool) {
	j := &joinRequest{Fresh: g.data == "", Sent: g.now()}
	if j.Fresh {
		g.data = strconv.FormatInt(g.serials.Add(1), 10)
	}
	j.Data = g.data
	g.with(func(*history) { g.Joins = append(g.Joins, j) })
	if confirmed = g.ask(ctx, s, protocol.Frame{Type: protocol.TypeJoin, Data: []byte(j.Data)}); confirmed {
		g.with(func(*history) { j.Confirmed = g.now() })
	}
	return confirmed
}

// ask reports whether a request was confirmed. It soon gives up, so that some take effect after the tab has moved on.
func (g *guest) ask(ctx context.Context, s *socket, f protocol.Frame) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	f.Ref, f.Stream, f.Session = 1, g.Hall, g.session
	answer, err := s.ask(ctx, f)
	if err == nil && answer.Type != protocol.TypeOK && answer.Code != protocol.CodeUnavailable {
		g.t.Errorf("%s got %s for %s", g.Member, harness.Show(&answer), harness.Show(&f))
	}
	return err == nil && answer.Type == protocol.TypeOK
}
