package torture

import (
	"cmp"
	"maps"
	"slices"
)

// checkAlternating: each member's joins and leaves take turns, with updates only between
// a join and its leave. An update changes the data, and a leave has the last.
func checkAlternating(h *history) error {
	present, previous := h.Presence.standing(), map[seat]move{}
	for _, m := range h.Presence.Moves {
		data, here := present[m.seat]
		switch {
		case m.From != m.Member || !slices.Contains([]string{"join", "update", "leave"}, m.Type):
			return breach("a presence event has the wrong sender or type", m)
		case m.Type == "join" && here:
			return breach("a member joined who was present", previous[m.seat], m)
		case m.Type != "join" && !here:
			return breach("a member who was absent updated or left", previous[m.seat], m)
		case m.Type == "update" && m.Data == data:
			return breach("an update changed nothing", previous[m.seat], m)
		case m.Type == "leave" && m.Data != data:
			return breach("a leave does not have the last data", previous[m.seat], m)
		}
		m.apply(present)
		previous[m.seat] = m
	}
	return nil
}

// checkRosters: each answer to MEMBERS is what the presence events up to its cursor add up to.
func checkRosters(h *history) error {
	present, moves := h.Presence.standing(), h.Presence.Moves
	for _, r := range slices.SortedFunc(slices.Values(h.Presence.Readings), func(a, b reading) int { return cmp.Compare(a.At, b.At) }) {
		for ; len(moves) > 0 && moves[0].ID <= r.At; moves = moves[1:] {
			moves[0].apply(present)
		}
		want := roster{}
		for s, data := range present {
			if s.Hall == r.Hall {
				want[s.Member] = data
			}
		}
		if !maps.Equal(r.Roster, want) {
			return breach("a roster is not what the log says at its cursor", r, want)
		}
	}
	return nil
}

// checkConverged: after the faults, the watchers, each node and the view all came to have
// the members who are connected and no others, each with the data of its latest JOIN.
func checkConverged(h *history) error {
	p := &h.Presence
	if len(p.Tabs) == 0 {
		return nil
	} else if p.Census == nil {
		return breach("the rosters could never all be read")
	}
	firsts := map[string]reading{}
	for _, r := range p.Census.Readings {
		if err := p.checkConnected(r); err != nil {
			return err
		}
		if first, ok := firsts[r.Hall]; !ok {
			firsts[r.Hall] = r
		} else if !maps.Equal(first.Roster, r.Roster) {
			return breach("two rosters disagree", first, r)
		}
	}
	if p.Census.Doomed > 0 {
		return breach("sessions that have lost their connection or their node never ended", p.Census.Doomed)
	}
	return nil
}

func (p *presenceRecord) checkConnected(r reading) error {
	connected, joins := map[string]bool{}, map[string][]*joinRequest{}
	for _, t := range p.Tabs {
		if t.Hall == r.Hall {
			connected[t.Member], joins[t.Member] = connected[t.Member] || t.Stays, append(joins[t.Member], t.Joins...)
		}
	}
	for member, stays := range connected {
		if _, listed := r.Roster[member]; stays && !listed {
			return breach("a roster lacks a member who is connected", member, r)
		}
	}
	for member, data := range r.Roster {
		if !connected[member] {
			return breach("a roster has a ghost", member, r)
		}
		if !mayBeLatest(data, joins[member]) {
			return breach("a member's data is not that of its latest JOIN", member, r)
		}
	}
	return nil
}

// mayBeLatest reports whether a JOIN had this data, and was not surely replaced by another.
func mayBeLatest(data string, joins []*joinRequest) bool {
	var replacedBefore moment
	for _, j := range joins {
		if j.Fresh && j.Confirmed > 0 {
			replacedBefore = max(replacedBefore, j.Sent)
		}
	}
	return slices.ContainsFunc(joins, func(j *joinRequest) bool {
		return j.Data == data && (j.Confirmed == 0 || j.Confirmed >= replacedBefore)
	})
}
