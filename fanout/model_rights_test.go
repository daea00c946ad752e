package fanout

import (
	"math"
	"slices"

	"pgregory.net/rapid"

	"github.com/gapless-relay/gapless/protocol"
)

// grants are Rights that a test changes.
type grants []string

func (g *grants) Readable(asked protocol.Patterns) protocol.Patterns {
	return patterns(*g...).Intersect(asked)
}

func (g *grants) CanRead(asked protocol.Patterns) error {
	if patterns(*g...).Covers(asked) {
		return nil
	}
	return protocol.CodeForbidden.Errorf("no")
}

// toggle allows a pattern, or takes it away if it was allowed.
func (g *grants) toggle(pattern string) {
	if i := slices.Index(*g, pattern); i >= 0 {
		*g = slices.Delete(slices.Clone(*g), i, i+1)
	} else {
		*g = append(slices.Clone(*g), pattern)
	}
}

// change toggles a stored grant as the relay does: at a row of its own, once the hub has all before it.
func (r *rig) change(c *client, g *grants, pattern string) int64 {
	r.feed()
	row := r.commit("$access", 10)
	g.toggle(pattern)
	c.Review(patterns(pattern), new(row[0].Cursor()))
	r.hub.Deliver(row)
	return row[0].ID
}

// endGrace runs the sweep that is waiting, if there is one.
func (c *client) endGrace() {
	if c.sweep != nil {
		c.runSweep(c.sweep)
	}
}

// An era is a span of the log in which the rights did not change.
type era struct {
	grants   grants
	from, to int64
	// swept is set once the grace after it has ended.
	swept bool
}

func (m *model) beginEra(id int64) {
	m.eras[len(m.eras)-1].to = id
	m.eras = append(m.eras, era{grants: m.grants, from: id, to: math.MaxInt64})
}

// drawChange returns a change of a stored grant, to be carried out later.
func (m *model) drawChange(t *rapid.T) func() {
	pattern := somePattern.Draw(t, "grant")
	return func() { m.beginEra(m.change(m.client, &m.grants, pattern)) }
}

func (m *model) swapToken(t *rapid.T) {
	changed := somePatterns.Draw(t, "grants")
	for _, pattern := range changed {
		m.grants.toggle(pattern)
	}
	m.client.Review(patterns(changed...), nil)
	m.beginEra(m.fed())
	m.excuseUnreadable()
}

func (m *model) endGrace(*rapid.T) {
	m.client.endGrace()
	m.excuseUnreadable()
	for i := range len(m.eras) - 1 {
		m.eras[i].swept = true
	}
}

// excuseUnreadable lets the subscriptions with Allowed go without what a sweep may have dropped.
func (m *model) excuseUnreadable() {
	for _, v := range m.views {
		for _, e := range m.log.events[:m.fed()] {
			v.excused[e.ID] = v.excused[e.ID] || v.Allowed && !naiveMatch(m.grants, e.Stream)
		}
	}
}

// checkAuthorized wants a right that held at some time since the event, and whose grace is not over.
func (m *model) checkAuthorized(v *view, e *Event) {
	if v.Rights != nil && !slices.ContainsFunc(m.eras, func(era era) bool {
		return !era.swept && e.Cursor.ID <= era.to && naiveMatch(era.grants, e.stream)
	}) {
		m.t.Fatalf("got %d of %q, which none of %+v allows", e.Cursor.ID, e.stream, m.eras)
	}
}

// lostARight reports whether a subscription without Allowed has had to be refused.
func (m *model) lostARight(v *view) bool {
	return v.Rights != nil && !v.Allowed && slices.ContainsFunc(m.eras[v.firstEra:], func(era era) bool { return era.grants.CanRead(v.Patterns) != nil })
}

func (v *view) wasTold(g grants) bool {
	return slices.Equal(slices.Sorted(slices.Values(v.patterns)), slices.Sorted(g.Readable(v.Patterns).All()))
}

func (m *model) receiveAccess(v *view, e *Event) {
	change := decodeAccess(e)
	equal(m.t, "ACCESS that was not asked for", v.Allowed, true)
	equal(m.t, "paused", v.paused, false)
	equal(m.t, "a reset is due", v.resetDue && !change.Reset, false)
	if change.ID < v.position || change.ID >= m.nextMatch(v) {
		m.t.Fatalf("told of a change at %d, at %d, where the next match is %d", change.ID, v.position, m.nextMatch(v))
	}
	if change.Reset {
		v.patterns = nil
	}
	before := len(v.patterns)
	v.patterns = append(slices.DeleteFunc(v.patterns, func(p string) bool { return slices.Contains(change.Removed, p) }), change.Added...)
	equal(m.t, "patterns, of which none covers another", patterns(v.patterns...).Len(), before-len(change.Removed)+len(change.Added))
	if !change.Reset && !slices.ContainsFunc(m.eras, func(era era) bool { return era.from == change.ID && v.wasTold(era.grants) }) {
		m.t.Fatalf("after %s it takes %q, which is not what %+v allow there", e.JSON, v.patterns, m.eras)
	}
	v.toldAt, v.resetDue, v.everTold = change.ID, false, true
}
