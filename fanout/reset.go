package fanout

import (
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// A revision counts the changes of a subscription's patterns.
//
// A page is filled under the patterns of its start, and stops at the head of that time.
// Reading it again after each change could starve the replay. A gain needs no new read,
// since the events that it promises lie beyond the page, and a loss only filters it.
// So such a page has the gains of its start and the losses of its end, and its reset says just that.
type revision struct{ gains, losses int }

// untold is the revision of a client that is owed a reset whatever the patterns are.
var untold = revision{gains: -1}

// reset returns the ACCESS that gives the whole set, as it holds after a position.
func reset(patterns protocol.Patterns, after protocol.Cursor) *Event {
	return encodeAccess(protocol.AccessChange{ID: after.ID, TS: after.TS, Added: slices.Collect(patterns.All()), Reset: true})
}

// resetSize is an upper bound of the frame of the subscription's reset.
func (s *subscription) resetSize() int {
	bytes := controlBytes
	for pattern := range s.patterns.All() {
		bytes += 2*len(pattern) + len(`"",`)
	}
	return bytes
}

// handleFirstReset is called when the writer reaches the reset that follows SUBSCRIBED.
// The replay starts only now, so that no page can overtake it.
func (s *subscription) handleFirstReset() *Event {
	if s.state == opening {
		s.startReplay(s.quota.maxBytes)
	}
	s.told = s.revision
	return reset(s.patterns, s.cursor)
}

// applyLossesLocked catches up with the rights that were lost while the page was being
// filled, and starts it with a reset if one is owed. It must be set as [Conn.page] under
// the same hold of the lock.
func (p *page) applyLossesLocked() {
	if sub := p.sub; p.revision.losses != sub.revision.losses {
		p.patterns, p.revision.losses = p.patterns.Intersect(sub.patterns), sub.revision.losses
		p.drop(func(e *Event) bool { return !sub.takes(e) })
	}
	p.insertResetLocked(0, p.start)
}

// applyGainsLocked makes the rest of the page follow the subscription's present patterns.
func (p *page) applyGainsLocked() {
	p.patterns, p.revision = p.sub.patterns, p.sub.revision
	p.insertResetLocked(len(p.events), p.reached)
}

// insertResetLocked spends none of the quota, or a large reset could leave no repair room for an event.
func (p *page) insertResetLocked(index int, after protocol.Cursor) {
	if sub := p.sub; sub.access && sub.told != p.revision {
		e := reset(p.patterns, after)
		p.events, p.bytes, sub.told = slices.Insert(p.events, index, e), p.bytes+e.size(), p.revision
	}
}
