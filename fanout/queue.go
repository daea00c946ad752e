package fanout

import "slices"

// An entry is an event, or a mark that keeps a subscription's place in line for
// something that it has to say. Marks take no room and are never refused: a
// subscription has at most one of each kind waiting.
type entry struct {
	sub   *subscription
	event *Event
	mark  mark
}

type mark uint8

const (
	noMark mark = iota
	markOpened
	markPaused
	markEphemeralLoss
	markCheckpoint
	markEnded
)

// A queue is one connection's send buffer.
type queue struct {
	entries []entry
	first   int
	// Ephemeral events are counted apart, so that they cannot crowd out durable ones.
	durableBytes, ephemeralBytes int
	// freed is owed to the hub's budget.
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
	q.count(en, 1)
}

func (q *queue) front() entry { return q.entries[q.first] }

func (q *queue) pop() {
	q.count(q.entries[q.first], -1)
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
			q.count(en, -1)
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

func (q *queue) count(en entry, sign int) {
	en.sub.queued += sign
	switch {
	case en.event == nil:
		return
	case en.event.ephemeral():
		q.ephemeralBytes += sign * en.event.size()
	default:
		q.durableBytes += sign * en.event.size()
	}
	if sign < 0 {
		q.freed += en.event.release()
	}
}
