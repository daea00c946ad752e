package fanout

import (
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// A ring holds the newest events, with no hole, so that most replays need no query.
//
// A replay scans many events, and must not keep the hub's lock meanwhile. A true
// circular buffer would overwrite what it is reading. So this is a slice that grows
// at its end and is cut at its start. An element is never overwritten, and a copy
// of the struct is a snapshot that can be read without the lock.
type ring struct {
	base   protocol.Cursor // the position before the first event
	events []*Event
	bytes  int
	// stale counts the bytes of evicted events that the slice's array still holds.
	stale int
}

func (r *ring) head() protocol.Cursor { return r.at(r.base.ID + int64(len(r.events))) }

// has reports whether the ring can continue from the position.
func (r *ring) has(id int64) bool { return r.base.ID <= id && id <= r.base.ID+int64(len(r.events)) }

func (r *ring) at(id int64) protocol.Cursor {
	if id == r.base.ID {
		return r.base
	}
	return r.events[id-r.base.ID-1].Cursor
}

func (r *ring) after(id int64) []*Event { return r.events[id-r.base.ID:] }

func (r *ring) push(e *Event, maxBytes int) {
	r.events = append(r.events, e)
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

func (r *ring) trim(floor protocol.Cursor) {
	if floor.ID >= r.head().ID {
		*r = ring{base: floor}
		return
	}
	for r.base.ID < floor.ID {
		r.evict()
	}
	r.compact()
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
