package torture

import (
	"maps"
	"slices"
	"strings"
)

// accessStream is where the log says each change of a grant. Its rows take ids, and no reader is sent one.
const accessStream = "$access"

// A grant names a stored one. An empty Subject is every subject.
type grant struct{ Subject, Pattern string }

// covers reports whether the grant is one by which a member could read a stream, or all of a pattern.
func (g grant) covers(m *member, name string) bool {
	return (g.Subject == "" || g.Subject == m.Subject) && matchesPattern(strings.ReplaceAll(g.Pattern, "{sub}", m.Escaped), name)
}

// A change gives or takes some rights of a grant, of which subscribe is always one.
type change struct {
	grant
	Allows bool
	// Rights are those given or taken. To take none is to take all.
	Rights []string
}

// An announcement is a row of the accessStream: what a grant's rights now are.
type announcement struct {
	grant
	ID     int64
	Rights []string
}

func (a announcement) reads() bool { return slices.Contains(a.Rights, "subscribe") }

// An account is a subject, with its name as {sub} spells it, and the patterns in its token.
type account struct {
	Subject, Escaped string
	Claimed          []string
}

// A member is a reader whose rights change under it.
type member struct {
	subscriber
	account
	// Allowed is set if it asks for what it may read, and Told if it lists the feature access.
	Allowed, Told bool
}

// An accessRecord is the part of a history that is about stored grants.
type accessRecord struct {
	// Standing has the grants that let their subjects read when the round began.
	Standing      map[grant]bool
	Announcements []announcement
	Members       []*member
}

// next returns the record with which the next round begins.
func (r *accessRecord) next() accessRecord {
	standing := map[grant]bool{}
	maps.Copy(standing, r.Standing)
	for _, a := range r.Announcements {
		standing[a.grant] = a.reads()
	}
	return accessRecord{Standing: standing}
}

// A turn is a grant's state from an id on.
type turn struct {
	ID    int64
	Reads bool
	// Sent is when its transaction was sent. A node that loads the table may know of it before it has an id.
	Sent moment
}

// timelines returns each grant's turns in order. The first is its state when the round began.
func (h *history) timelines() map[grant][]turn {
	lines := map[grant][]turn{}
	for g, reads := range h.Access.Standing {
		lines[g] = []turn{{Reads: reads}}
	}
	for _, a := range h.Access.Announcements {
		if lines[a.grant] == nil {
			lines[a.grant] = []turn{{}}
		}
		next := turn{ID: a.ID, Reads: a.reads()}
		for _, r := range h.after(a.ID) {
			if p := h.Publishes[r.Serial]; p != nil && p.Change != nil && p.Change.grant == a.grant {
				next.Sent = p.Sent
				break
			}
		}
		lines[a.grant] = append(lines[a.grant], next)
	}
	return lines
}

// A rights tells what one member could read.
//
// No client can see at which instant a node judged it. But that was no earlier than some
// id, such as that of the event in question, and no later than the moment when the client
// saw the outcome. Each grant may have been in any of the states that it had between those two.
type rights struct {
	member *member
	lines  map[grant][]turn
}

// between reports whether the member could read a stream or pattern at some time, and at all times, from an id until a moment.
func (r rights) between(name string, id int64, until moment) (sometimes, always bool) {
	if slices.ContainsFunc(r.member.Claimed, func(pattern string) bool { return matchesPattern(pattern, name) }) {
		return true, true
	}
	for g, turns := range r.lines {
		if !g.covers(r.member, name) {
			continue
		}
		var on, off bool
		for _, t := range turns {
			if t.ID <= id {
				on, off = t.Reads, !t.Reads
			} else if t.Sent <= until {
				on, off = on || t.Reads, off || !t.Reads
			}
		}
		sometimes, always = sometimes || on, always || !off
	}
	return sometimes, always
}

// turnsAround returns the last turn up to an id, and the next, of each grant that covers a name. A breach shows them.
func (r rights) turnsAround(name string, id int64) map[grant][]turn {
	around := map[grant][]turn{}
	for g, turns := range r.lines {
		if g.covers(r.member, name) {
			last := len(turns) - 1
			for turns[last].ID > id {
				last--
			}
			around[g] = turns[last:min(last+2, len(turns))]
		}
	}
	return around
}
