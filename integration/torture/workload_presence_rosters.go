package torture

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

// A watcher keeps a hall's roster with the Go client.
type watcher struct {
	name, hall string
	// A slow one naps amid the changes, and a restless one keeps starting again.
	slow, restless bool
	presence       atomic.Pointer[clientsdk.Presence]
}

func (r *round) rosterJobs() (jobs []job) {
	var watchers []*watcher
	for _, hall := range halls {
		watchers = append(watchers, &watcher{name: "watcher", hall: hall},
			&watcher{name: "watcher-slow", hall: hall, slow: true}, &watcher{name: "watcher-restless", hall: hall, restless: true})
	}
	for _, w := range watchers {
		jobs = append(jobs, func(ctx context.Context, dice *rand.Rand) {
			for sleep(ctx, retryPause) {
				r.keepRoster(ctx, w, dice)
			}
		})
	}
	return append(jobs, r.sampleRosters, func(ctx context.Context, _ *rand.Rand) { r.awaitConvergence(ctx, watchers) })
}

func (r *round) keepRoster(ctx context.Context, w *watcher, dice *rand.Rand) {
	client, err := r.dialSDK(ctx, func() string { return r.token(w.name, time.Hour, w.hall) })
	if err != nil {
		return
	}
	defer client.Close()
	naps := split(dice)
	p, err := client.Presence(ctx, w.hall, &clientsdk.PresenceOptions{OnChange: func(clientsdk.MemberChange) {
		if w.slow && naps.IntN(10) == 0 {
			sleep(r.load, between(naps, time.Second, 5*time.Second))
		}
	}})
	if err == nil {
		w.presence.Store(p)
		if w.restless && sleep(r.load, between(dice, time.Second, longestVisit)) {
			return
		}
		select {
		case <-p.Done():
			err = p.Err()
		case <-ctx.Done():
		}
	}
	if ctx.Err() == nil {
		r.t.Errorf("%s of %s gave up its roster: %v", w.name, w.hall, err)
	}
}

func (r *round) sampleRosters(ctx context.Context, dice *rand.Rand) {
	for sleep(r.load, 300*time.Millisecond) {
		r.askMembers(ctx, dice.IntN(nodeCount))
	}
}

// askMembers records a node's roster of each hall, and returns those that it got.
func (r *round) askMembers(ctx context.Context, node int) (readings []reading) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	s, err := r.dial(ctx, r.front(node), r.token("counter", time.Hour, hallPattern))
	if err != nil {
		return nil
	}
	defer s.close()
	for _, hall := range halls {
		answer, err := s.ask(ctx, protocol.Frame{Type: protocol.TypeMembers, Ref: 1, Stream: hall})
		if err == nil && answer.Type == protocol.TypeRoster {
			readings = append(readings, reading{fmt.Sprint("node ", node), hall, answer.Roster.Cursor.ID, rosterOf(answer.Roster.Members)})
		}
	}
	r.with(func(h *history) { h.Presence.Readings = append(h.Presence.Readings, readings...) })
	return readings
}

func rosterOf(members []protocol.Member) roster {
	all := roster{}
	for _, m := range members {
		all[m.Member] = string(m.Data)
	}
	return all
}

// awaitConvergence takes one census after another, from when the faults have ended and the tabs have settled.
func (r *round) awaitConvergence(ctx context.Context, watchers []*watcher) {
	for converged := false; !converged && sleep(ctx, 250*time.Millisecond); {
		var due bool
		r.with(func(h *history) {
			due = h.Goal > 0 && !slices.ContainsFunc(h.Presence.Tabs, func(t *tab) bool { return !t.Settled })
		})
		if !due {
			continue
		}
		if c, whole := r.takeCensus(ctx, watchers); whole && ctx.Err() == nil {
			r.with(func(h *history) {
				h.Presence.Census = c
				converged = checkConverged(h) == nil
			})
		}
	}
}

func (r *round) takeCensus(ctx context.Context, watchers []*watcher) (c *census, whole bool) {
	c, err := r.readPresenceView(ctx)
	if err != nil {
		return nil, false
	}
	for node := range nodeCount {
		c.Readings = append(c.Readings, r.askMembers(ctx, node)...)
	}
	for _, w := range watchers {
		if p := w.presence.Load(); p != nil {
			c.Readings = append(c.Readings, reading{Source: w.name, Hall: w.hall, Roster: rosterOf(p.Members())})
		}
	}
	return c, len(c.Readings) == (1+nodeCount)*len(halls)+len(watchers)
}

func (r *round) readPresenceView(ctx context.Context) (*census, error) {
	conn, err := connect(ctx, r.observer.url)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close(ctx) }()
	c, queries := new(census), new(pgx.Batch)
	queries.Queue(`SELECT count(*) FROM gapless.sessions LEFT JOIN gapless.holders USING (holder)
		WHERE leaves_at IS NOT NULL OR (node = ANY (gapless.lease_holders('0'))) IS NOT TRUE`).QueryRow(func(row pgx.Row) error { return row.Scan(&c.Doomed) })
	for _, hall := range halls {
		queries.Queue(`SELECT json_object_agg(member, data) FROM gapless.presence WHERE stream = $1`, hall).QueryRow(func(row pgx.Row) error {
			view := reading{Source: "the view", Hall: hall}
			err := row.Scan(&view.Roster)
			c.Readings = append(c.Readings, view)
			return err
		})
	}
	return c, conn.SendBatch(ctx, queries).Close()
}
