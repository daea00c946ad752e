package torture

import (
	"math"
	"slices"
	"sort"
	"time"
)

// ruleOutlasts is how long a step that has read a rule may wait for locks before it deletes.
const ruleOutlasts = 20 * time.Second

// checkRetained: each row that left the table was trimmed, erased on request, or due
// by a rule. Nothing that was due when the load ended stayed for good.
func checkRetained(h *history) error {
	streams := h.byStream()
	for _, r := range h.Log {
		if n, erased := h.noticeOf(r.event); erased && !slices.ContainsFunc(h.Erases, func(e *erase) bool { return e.explains(n, r.event) }) {
			return breach("an event was erased, and nobody asked for that", r, n)
		}
		d := h.Deletions[r.ID]
		if !h.lostBy(r.event, math.MaxInt64) || r.ID <= h.floorBy(d.At) {
			continue
		}
		followers := countThrough(streams[r.Stream], d.Head) - countThrough(streams[r.Stream], r.ID)
		if !slices.ContainsFunc(h.Rules, func(rule *rule) bool { return rule.removes(r, d, followers) }) {
			return breach("an event was removed that no rule made due", r, d)
		}
	}
	if h.Overdue > 0 {
		return breach("events that are due were never removed", h.Overdue)
	}
	return nil
}

func (e *erase) explains(n notice, covered event) bool {
	wholeStream := e.ID == 0 && e.Sender == ""
	return e.Sent <= n.At && e.matches(covered) && wholeStream == (n.Through > 0)
}

// removes reports whether the rule can have made a row due, which so many events of its stream had followed.
func (u *rule) removes(r row, d deletion, followers int) bool {
	switch {
	case !matchesPattern(u.Pattern, r.Stream) || slices.Contains(keptStreams, r.Stream):
		return false
	case d.At < u.Sent || u.Replaced > 0 && d.At > u.Replaced+ruleOutlasts:
		return false
	case u.MaxEvents > 0 && followers >= u.MaxEvents:
		return true
	}
	// The deletion's time is read after the rule's cutoff, from the same clock as ts.
	return u.MaxAge > 0 && d.At-r.Stored >= u.MaxAge && (!u.KeepLast || r.Notice || followers > 0)
}

// checkErased: a confirmed erase took all that it covers, and no node served an erased event late.
//
// A deadline would not be sound for a node that may be frozen or cut off, nor for a
// client that is slow to empty its socket. So an event is late if its node wrote it
// after showing some client that it had reached the notice.
func checkErased(h *history) error {
	for _, e := range h.Erases {
		for _, r := range h.Log {
			if !e.Confirmed || r.Seen > e.Sent {
				break
			}
			if _, deleted := h.Deletions[r.ID]; !deleted && !r.Notice && e.matches(r.event) {
				return breach("an erase was confirmed, and its event is still stored", e, r)
			}
		}
	}
	shown := h.shownByNode()
	return h.eachWatch(func(_ *subscriber, w *watch) error {
		for _, n := range w.Notes {
			if w.Node == nil || !n.durable() || n.Notice {
				continue
			}
			erasure, erased := h.noticeOf(n.event)
			proofs := shown[*w.Node]
			i := sort.Search(len(proofs), func(i int) bool { return proofs[i].ID >= erasure.ID })
			if erased && i < len(proofs) && proofs[i].At < n.WrittenAfter {
				return breach("it was served an event that its node knew to be erased", erasure, proofs[i], n)
			}
		}
		return nil
	})
}

// shownByNode returns, for each node, the notes by which it first showed that it had reached a higher id.
func (h *history) shownByNode() map[int][]note {
	all := map[int][]note{}
	_ = h.eachWatch(func(_ *subscriber, w *watch) error {
		for _, n := range w.Notes {
			// A page comes from the database, which may be ahead of its node.
			if w.Node != nil && !w.Page && (n.durable() || n.Kind == gotPosition) {
				all[*w.Node] = append(all[*w.Node], n)
			}
		}
		return nil
	})
	firsts := map[int][]note{}
	for node, notes := range all {
		sort.Slice(notes, func(i, j int) bool { return notes[i].At < notes[j].At })
		var highest int64
		for _, n := range notes {
			if n.ID > highest {
				firsts[node], highest = append(firsts[node], n), n.ID
			}
		}
	}
	return firsts
}
