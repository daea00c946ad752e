package torture

import (
	"fmt"
	"slices"
	"sort"

	"github.com/gapless-relay/gapless/protocol"
)

// checkGranted: the log announces the changes that were committed and no others, each before
// its transaction's event. The other checkers of access can then take the log for the truth.
func checkGranted(h *history) error {
	announcements, reads, unexplained := h.Access.Announcements, map[grant]bool{}, map[grant]announcement{}
	for g, standing := range h.Access.Standing {
		reads[g] = standing
	}
	for _, r := range h.Log {
		if len(announcements) > 0 && announcements[0].ID == r.ID {
			a := announcements[0]
			if earlier, ok := unexplained[a.grant]; ok {
				return breach("the log announces a change that nobody committed", earlier)
			}
			announcements, reads[a.grant], unexplained[a.grant] = announcements[1:], a.reads(), a
		} else if p := h.Publishes[r.Serial]; p != nil && p.Change != nil {
			if reads[p.Change.grant] != p.Change.Allows {
				return breach("an event is not preceded by its transaction's change", r, *p.Change)
			}
			delete(unexplained, p.Change.grant)
		}
	}
	for _, a := range unexplained {
		return breach("the log announces a change that nobody committed", a)
	}
	return nil
}

// A visit is a member's watch, with what it takes to judge it.
type visit struct {
	*history
	*member
	*watch
	rights rights
	// known is an id that its node had shown to some client before the watch was asked for.
	known int64
}

// eachVisit stops at the first breach, and names its member.
func (h *history) eachVisit(check func(visit) error) error {
	lines, shown := h.timelines(), h.shownByNode()
	for _, m := range h.Access.Members {
		for _, w := range m.Watches {
			v, proofs := visit{history: h, member: m, watch: w, rights: rights{m, lines}}, shown[*w.Node]
			if i := sort.Search(len(proofs), func(i int) bool { return proofs[i].At >= w.Asked }); i > 0 {
				v.known = proofs[i-1].ID
			}
			if err := check(v); err != nil {
				return fmt.Errorf("%s %v as %q, from %v on node %d, which had shown %d: %w", m.Name, m.Patterns, m.Subject, w.After, *w.Node, v.known, err)
			}
		}
	}
	return nil
}

// reads is [rights.between] for this visit, whose node cannot go back on what it knew.
func (v visit) reads(name string, id int64, until moment) (sometimes, always bool) {
	return v.rights.between(name, max(id, v.known), until)
}

func (v visit) turns(name string, id int64) map[grant][]turn {
	return v.rights.turnsAround(name, max(id, v.known))
}

// checkNoLeak: an event that follows a disallow reached its subject only if that was allowed
// again by then. Nor did an earlier one, from a node that knew of the disallow when it was asked.
func checkNoLeak(h *history) error {
	return h.eachVisit(func(v visit) error {
		for _, n := range v.Notes {
			if !n.durable() {
				continue
			}
			if sometimes, _ := v.reads(n.Stream, n.ID, n.At); !sometimes || !v.matches(n.Stream) {
				return breach("it was sent an event that it may not read", n, v.turns(n.Stream, n.ID))
			}
		}
		return nil
	})
}

// checkNoLoss: a member got, once and in order, each match under a grant that stood from
// the event until its cursor passed it. One without allowed got every match until it was closed.
func checkNoLoss(h *history) error {
	if err := h.eachVisit(visit.checkSequence); err != nil {
		return err
	}
	for _, m := range h.Access.Members {
		if h.memberIsBehind(m) {
			last, _ := m.latest()
			return breach(m.Name+" never caught up", last, h.Goal)
		}
	}
	return nil
}

// memberIsBehind leaves out those without allowed, who may end the round locked out.
func (h *history) memberIsBehind(m *member) bool {
	last, _ := m.latest()
	return m.Allowed && last.ID < h.Goal
}

func (v visit) checkSequence() error {
	at := positionNote(*v.After)
	for _, n := range v.Notes {
		var err error
		switch {
		case n.durable() || n.Kind == gotPosition:
			err, at = v.checkStep(at, n), n
		case n.Kind == gotClosed && n.Code != protocol.CodeForbidden:
			err = v.checkReason(&v.subscriber, v.watch, at, n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v visit) checkStep(at, n note) error {
	through := n.ID
	if n.durable() {
		if through--; v.at(n.ID).event != n.event {
			return breach("it was sent what the log does not hold", n, v.at(n.ID))
		}
	}
	if through < at.ID {
		return breach("it was sent an event again, or its position went back", at, n)
	}
	for _, r := range v.Log[countThrough(v.Log, at.ID):countThrough(v.Log, through)] {
		if r.Notice || !v.matches(r.Stream) || v.erasedBy(r.event, n.At) {
			continue
		}
		if _, always := v.reads(r.Stream, r.ID, n.At); always || !v.Allowed {
			return breach("it was never sent an event", at, r, n, v.turns(r.Stream, r.ID))
		}
	}
	return nil
}

// checkForbidden: forbidden came only to a request without allowed, whose subject can have
// lacked a part of its right. Such a subscription did not stay live without that right.
func checkForbidden(h *history) error {
	return h.eachVisit(func(v visit) error {
		var lastEvent int64
		for _, n := range v.Notes {
			lacks := func(pattern string) bool { _, always := v.reads(pattern, lastEvent, n.At); return !always }
			lost := func(pattern string) bool { sometimes, _ := v.reads(pattern, n.ID, n.At); return !sometimes }
			switch {
			case n.durable():
				lastEvent = n.ID
			case n.Code == protocol.CodeForbidden && (v.Allowed || !slices.ContainsFunc(v.Patterns, lacks)):
				return breach("it was forbidden what it may read", n, v.turns(v.Patterns[0], lastEvent))
			case n.Synced && !v.Allowed && slices.ContainsFunc(v.Patterns, lost):
				return breach("it stayed open without its right", n, v.turns(v.Patterns[0], n.ID))
			}
		}
		return nil
	})
}
