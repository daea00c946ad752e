package fanout

import "slices"

// An entry holds either an event or a control frame.
type entry struct {
	sub     *subscription
	event   *Event
	control controlFrame
}

// A controlFrame holds the place in the queue of a frame that is not an event.
//
// Such a frame must follow the events that were queued before it, and is often
// due exactly when the queue is full. So it does not count against the queue's
// limit and is never refused. A subscription has at most one of each kind waiting,
// which bounds them. The frame itself is made when the writer reaches it, by
// [subscription.handleControl], so that its cursor and counts are up to date.
type controlFrame uint8

const (
	noControl controlFrame = iota
	controlSubscribed
	controlFirstReset
	controlOverflow
	controlEphemeralLoss
	controlCheckpoint
	controlClosed
)

// A queue is one connection's send buffer. It is guarded by the connection's mu.
type queue struct {
	entries []entry
	first   int
	// Ephemeral events are counted apart, so that they cannot crowd out durable ones.
	durableBytes, ephemeralBytes int
	// freed counts the bytes that have yet to be given back to the budget.
	freed int
	// examined counts the entries that purges have looked at, so that tests can bound it.
	examined int
}

func (q *queue) len() int { return len(q.entries) - q.first }

func (q *queue) fits(e *Event, limit int) bool {
	if !e.ephemeral() {
		return q.durableBytes == 0 || q.durableBytes+e.size() <= limit
	}
	used := q.durableBytes + q.ephemeralBytes
	return used == 0 || used+e.size() <= limit && q.ephemeralBytes+e.size() <= limit/4
}

func (q *queue) push(en entry) {
	if len(q.entries) == cap(q.entries) && q.first > len(q.entries)/2 {
		q.entries, q.first = slices.Delete(q.entries, 0, q.first), 0
	}
	q.entries = append(q.entries, en)
	q.countAdded(en)
}

func (q *queue) front() entry { return q.entries[q.first] }

func (q *queue) pop() {
	q.countRemoved(q.entries[q.first])
	q.entries[q.first] = entry{}
	q.first++
	q.resetIfEmpty()
}

// purge drops the entries that unwanted picks, in one pass.
func (q *queue) purge(unwanted func(entry) bool) {
	q.examined += q.len()
	kept := slices.DeleteFunc(q.entries[q.first:], func(en entry) bool {
		drop := unwanted(en)
		if drop {
			q.countRemoved(en)
		}
		return drop
	})
	q.entries = q.entries[:q.first+len(kept)]
	if len(kept) < cap(q.entries)/4 {
		// The budget no longer counts the rest of the array.
		q.entries, q.first = append([]entry(nil), kept...), 0
	}
	q.resetIfEmpty()
}

func (q *queue) resetIfEmpty() {
	if q.len() > 0 {
		return
	}
	q.entries, q.first = q.entries[:0], 0
	if cap(q.entries) > 1024 {
		q.entries = nil // a past burst should not cost a quiet connection
	}
}

func (q *queue) countAdded(en entry) {
	en.sub.queued++
	if en.event != nil {
		q.addBytes(en.event, en.event.size())
	}
}

func (q *queue) countRemoved(en entry) {
	en.sub.queued--
	if en.event != nil {
		q.addBytes(en.event, -en.event.size())
		q.freed += en.event.release()
	}
}

func (q *queue) addBytes(e *Event, bytes int) {
	if e.ephemeral() {
		q.ephemeralBytes += bytes
	} else {
		q.durableBytes += bytes
	}
}
