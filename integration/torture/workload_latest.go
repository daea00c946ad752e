package torture

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

const (
	rowPattern = "row.*"
	rowCount   = 64
	// rowAge is less than a mirror's longest absence, so that it comes back to find events removed.
	rowAge = 2 * time.Second
	// mirrorReplayBytes makes a replay take several steps, between which the log moves on.
	mirrorReplayBytes = 2 << 10
)

// In the latestWorkload, streams are updated all the time under keep_last, and mirrors keep the newest event of each.
type latestWorkload struct{}

func (latestWorkload) rules() []*rule {
	return []*rule{{Pattern: rowPattern, MaxAge: rowAge, KeepLast: true}}
}

func (latestWorkload) writers(r *round) (jobs []job) {
	for _, p := range []*publisher{
		{name: "rows-socket", rate: 60, keys: true, shape: drawUpdate, via: &socketTransport{round: r}},
		{name: "rows-http", rate: 40, keys: true, atomic: true, shape: drawUpdate, via: &httpTransport{round: r}},
		{name: "rows-sql", rate: 30, keys: true, atomic: true, shape: drawUpdate, via: &sqlTransport{round: r}},
	} {
		jobs = append(jobs, func(ctx context.Context, dice *rand.Rand) { r.publishAll(ctx, p, dice) })
	}
	return jobs
}

// drawUpdate favours the low numbers. The high ones rest for so long that only keep_last keeps their event.
func drawUpdate(dice *rand.Rand) (stream string, pad int) {
	if dice.IntN(30) == 0 {
		pad = heavyPad
	}
	return fmt.Sprint("row.", dice.IntN(1+dice.IntN(rowCount))), pad
}

func (latestWorkload) readers(r *round) (jobs []job) {
	for _, s := range slices.Repeat([]subscriber{
		{Name: "mirror", Patterns: []string{rowPattern}, Syncs: true},
		{Name: "mirror-slow", Patterns: []string{rowPattern}, Syncs: true, Slow: true},
		{Name: "mirror-bare", Patterns: []string{rowPattern}},
		{Name: "mirror-bare-slow", Patterns: []string{rowPattern}, Slow: true},
		{Name: "mirror-named", Patterns: []string{"row.0", "row.1", "row.30", "row.60"}, Syncs: true},
	}, 2) {
		r.with(func(h *history) { h.Mirrors = append(h.Mirrors, &s) })
		jobs = append(jobs, func(ctx context.Context, dice *rand.Rand) {
			(&mirror{round: r, subscriber: &s, dice: dice}).roam(ctx)
		})
	}
	return jobs
}

func (latestWorkload) caughtUp(h *history) bool {
	return !slices.ContainsFunc(h.Mirrors, h.shortOfGoal)
}

func (latestWorkload) tally(h *history) map[string]int64 {
	var synced, resumed int64
	for _, s := range h.Mirrors {
		for _, w := range s.Watches {
			for _, n := range w.Notes {
				if n.Synced {
					synced++
				}
			}
			first := slices.IndexFunc(w.Notes, func(n note) bool { return n.Synced })
			if w.After != nil && first >= 0 && h.lostAfter(s, w.After.ID, w.Notes[0].At) {
				resumed++
			}
		}
	}
	return map[string]int64{
		"latest readers' states checked at SYNCED":    synced,
		"latest readers' resumes past removed events": resumed,
	}
}

// A mirror is a latest reader at work. It only records: the checker works out what it holds.
type mirror struct {
	*round
	*subscriber
	dice *rand.Rand
	// cursor is where it resumes. With none, it starts again and holds nothing.
	cursor *protocol.Cursor
}

// roam visits one node after another. Between two, it may stay away, or forget all that it holds.
func (m *mirror) roam(ctx context.Context) {
	for ctx.Err() == nil {
		if err := m.visit(ctx, m.dice.IntN(nodeCount)); err != nil {
			sleep(ctx, retryPause)
		}
		switch n := m.dice.IntN(12); {
		case m.load.Err() != nil:
		case n == 0:
			m.cursor = nil
		case n == 1:
			sleep(ctx, between(m.dice, rowAge, 4*rowAge))
		}
	}
}

// visit makes one subscription. While the load lasts it cuts that short, often in the middle of its replay.
func (m *mirror) visit(ctx context.Context, node int) error {
	features := []string{protocol.FeatureRemoval, protocol.FeatureState}
	if m.Syncs {
		features = append(features, protocol.FeatureSync)
	}
	s, err := m.dial(ctx, m.front(node), m.token(m.Name, time.Hour, m.Patterns...), features...)
	if err != nil {
		return err
	}
	defer s.close()
	cut := time.AfterFunc(between(m.dice, 100*time.Millisecond, 2*rowAge), func() {
		if m.load.Err() == nil {
			s.close()
		}
	})
	defer cut.Stop()
	w := m.watch(m.subscriber, watch{After: m.cursor, Node: &node})
	err = s.send(ctx, protocol.Frame{
		Type: protocol.TypeSubscribe, Sub: 1, Streams: m.Patterns, After: m.cursor, Latest: true, MaxBytes: mirrorReplayBytes,
	})
	for frames := 1 + m.dice.IntN(8<<m.dice.IntN(6)); err == nil && (frames > 0 || m.load.Err() != nil); frames-- {
		var f protocol.Frame
		if f, err = s.read(ctx); err != nil {
			break
		}
		switch n := m.noteFrame(w, f, 0); {
		case n.durable() || n.Kind == gotPosition:
			m.cursor = &protocol.Cursor{ID: n.ID, TS: n.TS}
		case n.pauses():
			err = s.send(ctx, protocol.Frame{Type: protocol.TypeSync, Sub: 1, After: m.cursor, MaxBytes: mirrorReplayBytes})
		case n.Kind == gotClosed:
			if err = n.Code; n.Code == protocol.CodeCursorExpired {
				m.cursor = nil
			}
		}
		if m.Slow && m.dice.IntN(50) == 0 {
			sleep(m.load, between(m.dice, rowAge/8, rowAge))
		}
	}
	return err
}
