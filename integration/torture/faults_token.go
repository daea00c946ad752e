package torture

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/url"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// tokenFaults bring witnesses, who try to keep reading what they have lost access to.
var tokenFaults = []fault{
	{"narrow a token", (*round).narrow},
	{"expire a token", func(r *round, ctx context.Context, dice *rand.Rand) {
		r.void(ctx, r.drawNode(dice), r.token("expiring", time.Second, "b.*"), func() bool { return true })
	}},
	{"revoke a token", func(r *round, ctx context.Context, dice *rand.Rand) {
		// The subject's own subscriber is thrown out too, and has to resume.
		names := []string{scriptRoles[dice.IntN(len(scriptRoles))].Name}
		for _, role := range roles {
			names = append(names, role.Name)
		}
		subject := names[dice.IntN(len(names))]
		r.void(ctx, r.drawNode(dice), r.token(subject, time.Hour, "b.*"), func() bool {
			return execOnce(ctx, r.observer.url, `SELECT gapless.revoke($1)`, subject) == nil
		})
	}},
}

func (r *round) witness(name string, syncs bool) *watch {
	return r.watch(r.enrol(subscriber{Name: name, Patterns: []string{"b.*"}, Syncs: syncs, Witness: true}), watch{})
}

// narrow swaps the token under subscriptions that are live, paused and replaying.
// Then it asks again for what they had, in every way that there is.
func (r *round) narrow(ctx context.Context, dice *rand.Rand) {
	const live, paused, replaying, late, swap, history = 1, 2, 3, 4, 5, 6
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	s, err := r.dial(ctx, r.drawNode(dice).relay.Addr, r.token("narrowing", time.Hour, "*"), protocol.FeatureSync)
	if err != nil {
		return
	}
	defer s.close()
	watches := map[int64]*watch{}
	for _, id := range []int64{live, paused, replaying, late, history} {
		watches[id] = r.witness("narrowing", true)
	}
	lost, last := []string{"b.*"}, new(int64(protocol.MaxPageEvents))
	err = s.send(ctx, protocol.Frame{Type: protocol.TypeSubscribe, Sub: live, Streams: lost},
		protocol.Frame{Type: protocol.TypeSubscribe, Sub: paused, Streams: lost, Last: last, MaxBytes: 1})
	for bound := new(protocol.Cursor); err == nil; {
		var f protocol.Frame
		if f, err = s.read(ctx); watches[f.Sub] != nil && r.noteFrame(watches[f.Sub], f, 0).pauses() && f.Sub == paused {
			bound = f.After
			err = s.send(ctx, protocol.Frame{Type: protocol.TypeSubscribe, Sub: replaying, Streams: lost, From: protocol.FromEarliest},
				protocol.Frame{Type: protocol.TypeAuth, Ref: swap, Token: r.token("narrowing", time.Hour, "a.*")})
		}
		switch {
		case f.Type == protocol.TypeOK:
			for _, w := range watches {
				r.note(w, note{Kind: narrowed})
			}
			r.summary.accessLost.Add(1)
			r.note(watches[paused], note{Kind: sentSync})
			err = s.send(ctx, protocol.Frame{Type: protocol.TypeSync, Sub: paused, After: bound},
				protocol.Frame{Type: protocol.TypeSubscribe, Sub: late, Streams: lost, Last: last},
				protocol.Frame{Type: protocol.TypeHistory, Ref: history, Streams: lost, Limit: 1})
		case f.Ref == history:
			if f.Page != nil && len(f.Page.Events) > 0 {
				r.note(watches[history], note{Kind: gotEvent, event: digest(f.Page.Events[0])})
			}
			time.AfterFunc(500*time.Millisecond, cancel) // time for a leak to show
		}
	}
}

// void has a WebSocket and an SSE stream follow under a token, calls spoil until
// it reports that the token is on its way out, and waits for both to be ended.
func (r *round) void(ctx context.Context, n *node, token string, spoil func() bool) {
	ctx, cancel := context.WithCancel(ctx)
	watches := []*watch{r.witness("void-socket", false), r.witness("void-sse", false)}
	var reading sync.WaitGroup
	reading.Go(func() { r.readSocket(ctx, n, token, watches[0]) })
	reading.Go(func() {
		r.readSSE(ctx, n.relay.Addr, token, url.Values{"stream": {"b.*"}}, "", func(n note) { r.note(watches[1], n) })
	})
	noteAll := func(k kind) {
		for _, w := range watches {
			r.note(w, note{Kind: k})
		}
	}
	defer reading.Wait()
	defer cancel()
	if !sleep(ctx, 500*time.Millisecond) || !await(ctx, spoil) {
		return
	}
	if !r.awaitRefusal(ctx, n, token) {
		noteAll(outlived)
		return
	}
	noteAll(barred)
	r.summary.accessLost.Add(1)
	giveUp := time.AfterFunc(patience, func() {
		noteAll(outlived)
		cancel()
	})
	defer giveUp.Stop()
	reading.Wait()
}

// awaitRefusal stands in for a deadline, which would not be sound for a node that may
// be frozen or cut off. One that has refused a token twice, some time apart, knows
// that it is void and has run its timers.
func (r *round) awaitRefusal(ctx context.Context, n *node, token string) bool {
	refuses := func() bool {
		s, err := r.dial(ctx, n.relay.Addr, token)
		if err == nil {
			s.close()
		}
		return errors.Is(err, protocol.CodeUnauthorized)
	}
	return await(ctx, refuses) && sleep(ctx, 500*time.Millisecond) && await(ctx, refuses)
}

func (r *round) readSocket(ctx context.Context, n *node, token string, w *watch) {
	s, err := r.dial(ctx, n.relay.Addr, token)
	if err != nil {
		return
	}
	defer s.close()
	for err = s.send(ctx, protocol.Frame{Type: protocol.TypeSubscribe, Sub: 1, Streams: []string{"b.*"}}); err == nil; {
		var f protocol.Frame
		f, err = s.read(ctx)
		r.noteFrame(w, f, 0)
	}
}
