package torture

import (
	"slices"
)

// checkTold: the ACCESS frames of a subscription begin with a reset, and add up to what its
// subject may read, at each event and position. A change comes after the events before its id.
func checkTold(h *history) error {
	return h.eachVisit(func(v visit) error {
		told := toldSet{visit: v}
		for _, n := range v.Notes {
			if err := told.take(n); err != nil {
				return err
			}
		}
		return nil
	})
}

// A toldSet is what a member believes that it may read, as its notes are gone through.
type toldSet struct {
	visit
	patterns []string
	// last is the latest ACCESS, if there was one.
	last note
	// started is set after the first position, which comes before the first ACCESS.
	started bool
}

func (t *toldSet) take(n note) error {
	switch expected := t.Allowed && t.Told; {
	case n.Kind == gotAccess && !expected:
		return breach("it was sent ACCESS, and had not asked for that", n)
	case n.Kind == gotAccess:
		return t.apply(n)
	case !expected || !n.durable() && n.Kind != gotPosition:
		return nil
	case n.Kind == gotPosition && !t.started:
		t.started = true
		return nil
	case t.last.Access == nil:
		return breach("it was not told its set at the start", n)
	case n.durable() && !t.covers(n.Stream):
		return breach("it was sent an event outside the set that it was told", n, t.patterns, t.last)
	case n.durable() && !t.last.Access.Reset && n.ID < t.last.ID:
		return breach("it was told of a change before an earlier event", t.last, n)
	}
	return t.checkTruth(n)
}

func (t *toldSet) apply(n note) error {
	if n.Access.Reset {
		t.patterns = nil
	} else if t.last.Access == nil {
		return breach("it was not told its set at the start", n)
	}
	for _, pattern := range n.Access.Removed {
		i := slices.Index(t.patterns, pattern)
		if i < 0 {
			return breach("ACCESS removes a pattern that is not in the set", n, t.patterns)
		}
		t.patterns = slices.Delete(t.patterns, i, i+1)
	}
	for _, pattern := range n.Access.Added {
		if t.covers(pattern) || slices.ContainsFunc(t.patterns, func(held string) bool { return matchesPattern(pattern, held) }) {
			return breach("ACCESS adds a pattern that overlaps another", n, t.patterns)
		}
		if !t.matches(pattern) {
			return breach("ACCESS adds a pattern outside the subscription", n)
		}
		t.patterns = append(t.patterns, pattern)
	}
	t.last = n
	return t.checkTruth(n)
}

func (t *toldSet) covers(name string) bool {
	return slices.ContainsFunc(t.patterns, func(pattern string) bool { return matchesPattern(pattern, name) })
}

// checkTruth holds the set against the rights, both in its own patterns and in each stream of the workload.
func (t *toldSet) checkTruth(n note) error {
	for _, name := range slices.Concat(t.patterns, privateStreams) {
		sometimes, always := t.reads(name, n.ID, n.At)
		if covered := t.covers(name); covered && !sometimes || !covered && always && t.matches(name) {
			return breach("its ACCESS frames add up to a set that is not true", name, t.patterns, t.last, n, t.turns(name, n.ID))
		}
	}
	return nil
}
