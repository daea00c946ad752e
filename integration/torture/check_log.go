package torture

import (
	"math"
	"slices"
)

// checkDurable: what was acknowledged is in the log for good, and was not
// acknowledged while no commit could finish.
func checkDurable(h *history) error {
	stored, batches := h.stored(), map[int64]*publish{}
	for _, p := range h.inOrder() {
		// checkEnded judges one that is contested.
		if p.Committed && !p.Contested && stored[p.Serial] == nil {
			return breach("a committed SQL publish never reached the log", p)
		}
		if other := batches[p.Batch]; other != nil && p.Batch != 0 && (stored[other.Serial] == nil) != (stored[p.Serial] == nil) {
			return breach("only a part of a batch was stored", other, p)
		}
		batches[p.Batch] = p
		for _, a := range p.Answers {
			if err := h.checkAnswer(p, a); err != nil {
				return err
			}
		}
	}
	return h.checkTable()
}

func (h *history) checkAnswer(p *publish, a answer) error {
	if p.Ephemeral {
		return nil
	}
	if r := h.at(a.ID); !p.is(r.event) || r.TS != a.TS {
		return breach("an acknowledged event is not where its OK said", p, r)
	}
	for _, s := range h.Stalls {
		if s.From < p.Sent && a.At < s.To {
			return breach("an OK came before the standby could have the commit", p, s)
		}
	}
	return nil
}

func (h *history) checkTable() error {
	if h.Floor > h.floorBy(math.MaxInt64) {
		return breach("the floor is above every trim", h.Floor, h.Trims)
	}
	kept := make(map[int64]event, len(h.Table))
	for _, e := range h.Table {
		kept[e.ID] = e
	}
	for _, r := range h.after(h.Floor) {
		// checkRetained judges what was deleted or erased.
		_, deleted := h.Deletions[r.ID]
		if kept[r.ID] != r.event && !deleted && !r.Notice && r.Stream != accessStream && !h.erasedBy(r.event, math.MaxInt64) {
			return breach("an event that was once visible is not in the final table", r, kept[r.ID])
		}
	}
	return nil
}

// checkOrdered: ids became visible as 1, 2, 3 …, and in the order of each connection.
func checkOrdered(h *history) error {
	before := row{event: event{ID: h.Base.ID, TS: h.Base.TS}}
	lines, seen := map[int64]row{}, map[int64]bool{}
	for _, r := range h.Log {
		if r.ID != before.ID+1 {
			return breach("an id was visible while the one before it was not", before, r)
		}
		if r.TS < before.TS {
			return breach("ts went back", before, r)
		}
		before = r
		p := h.Publishes[r.Serial]
		if p == nil || p.Line == 0 || seen[r.Serial] {
			continue
		}
		if earlier := lines[p.Line]; earlier.Serial > r.Serial {
			return breach("one connection's publishes were stored out of order", earlier, r, p)
		}
		lines[p.Line], seen[r.Serial] = r, true
	}
	return nil
}

// checkOnce: the log holds only what was published, and that once. A key may
// store again only after a trim has removed its event, or its whole stream was erased.
func checkOnce(h *history) error {
	previous := map[int64]row{}
	for _, r := range h.Log {
		if r.Notice || r.reserved() {
			continue
		}
		p := h.Publishes[r.Serial]
		if !p.is(r.event) || p.Ephemeral || p.RolledBack {
			return breach("the log holds an event that nobody asked to store", r, p)
		}
		if first, again := previous[r.Serial]; again && (!p.Keyed || !h.keyFreed(first, r)) {
			return breach("one publish was stored twice", first, r, p)
		}
		previous[r.Serial] = r
	}
	for _, p := range h.inOrder() {
		if p.Refusal != "" {
			return breach("a sound publish, or its repeat, was refused", p)
		}
		for i, a := range p.Answers {
			if a.Duplicate && !p.Keyed || i > 0 && a.ID == p.Answers[i-1].ID && !a.Duplicate {
				return breach(`"duplicate" is wrong in an OK`, p)
			}
		}
	}
	return nil
}

// keyFreed reports whether a row's key was free again when a later row took it.
func (h *history) keyFreed(first, later row) bool {
	return first.ID <= h.floorBy(later.Seen) ||
		slices.ContainsFunc(h.Notices[first.Stream], func(n notice) bool { return n.Through >= first.ID && n.ID < later.ID })
}
