package fanout

import (
	"slices"
	"sort"

	"github.com/gapless-relay/gapless/protocol"
)

// A ring holds all that the log has between two positions, the later of which is the
// head, so that most replays need no query. Erases leave holes in it. Retention never
// does, since only the log can say whom such a hole expires: the ring starts after it.
//
// A replay scans many events, and must not keep the hub's lock meanwhile. A true
// circular buffer would overwrite what it is reading. So this is a slice that grows
// at its end and is cut at its start. An element is never overwritten, and a copy
// of the struct is a snapshot that can be read without the lock.
type ring struct {
	// The ring has what comes after base, up to head. base has no TS if it lies on a hole.
	base, head protocol.Cursor
	events     []*Event
	bytes      int
	// stale counts the bytes of evicted events that the slice's array still holds.
	stale int
}

func emptyRing(head protocol.Cursor) ring { return ring{base: head, head: head} }

// has reports whether the ring can continue from the position.
func (r *ring) has(id int64) bool { return r.base.ID <= id && id <= r.head.ID }

// at returns a position with its ts, unless it is outside the ring or on a hole.
func (r *ring) at(id int64) (position protocol.Cursor, known bool) {
	if id == r.head.ID {
		return r.head, true
	} else if id == r.base.ID {
		return r.base, id == 0 || r.base.TS != 0
	} else if rest := r.after(id - 1); len(rest) > 0 && rest[0].Cursor.ID == id {
		return rest[0].Cursor, true
	}
	return position, false
}

func (r *ring) after(id int64) []*Event { return eventsAfter(r.events, id) }

func eventsAfter(events []*Event, id int64) []*Event {
	return events[sort.Search(len(events), func(i int) bool { return events[i].Cursor.ID > id }):]
}

func (r *ring) push(e *Event, maxBytes int) {
	r.events, r.head = append(r.events, e), e.Cursor
	r.bytes += e.cost()
	for r.bytes > maxBytes {
		r.evict()
	}
	r.compact()
}

func (r *ring) prepend(base protocol.Cursor, events []*Event) {
	r.base, r.events, r.stale = base, slices.Concat(events, r.events), 0
	for _, e := range events {
		r.bytes += e.cost()
	}
}

// forget drops what comes up to a position, but does not move the head.
func (r *ring) forget(through protocol.Cursor) {
	if through.ID >= r.head.ID {
		*r = emptyRing(r.head)
		return
	}
	for len(r.events) > 0 && r.events[0].Cursor.ID <= through.ID {
		r.evict()
	}
	if r.base.ID < through.ID {
		r.base = through
	}
	r.compact()
}

// purge drops the events that unwanted picks. None of them has an id below lowest.
func (r *ring) purge(lowest int64, unwanted func(*Event) bool) {
	candidates := r.after(lowest - 1)
	first := slices.IndexFunc(candidates, unwanted)
	if first < 0 {
		return
	}
	kept := append(make([]*Event, 0, len(r.events)), r.events[:len(r.events)-len(candidates)+first]...)
	for _, e := range candidates[first:] {
		if unwanted(e) {
			r.bytes -= e.cost()
		} else {
			kept = append(kept, e)
		}
	}
	r.events, r.stale = kept, 0
}

func (r *ring) evict() {
	size := r.events[0].cost()
	r.base, r.events = r.events[0].Cursor, r.events[1:]
	r.bytes, r.stale = r.bytes-size, r.stale+size
}

func (r *ring) compact() {
	if r.stale > r.bytes/4 {
		r.events, r.stale = slices.Clone(r.events), 0
	}
}
