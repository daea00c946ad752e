package fanout

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// An Event is encoded once, and shared by everyone who gets it. Do not change it.
// The notice of an erase travels as one too, and so does a change of access.
type Event struct {
	// Cursor has a negative ID for an ephemeral event, and is then no position.
	Cursor protocol.Cursor
	// JSON is the event as one object on one line.
	JSON []byte

	stream string
	// refs counts the queues that have the event. The hub adds them all at once,
	// after routing, which spares it an atomic addition for each subscriber. A writer
	// may take the event before that, so the count can be negative for a moment.
	refs                  atomic.Int32
	notice, final, access bool
}

const (
	// frameBytes covers what a transport puts around an event's JSON.
	frameBytes = 48
	// slotBytes is the size of an entry in a queue, with its part of the spare capacity.
	slotBytes = 32
	// eventOverhead is the memory that an event takes beside its texts.
	eventOverhead = 128
)

func encodeAll(events []protocol.Event) []*Event {
	encoded := make([]*Event, len(events))
	var stream string
	for i, e := range events {
		if e.Stream != stream {
			stream = strings.Clone(e.Stream)
		}
		// Each event has its own allocations. Otherwise one that stays in a slow
		// client's queue would keep its whole page from being collected.
		json := make([]byte, 0, e.Size())
		encoded[i] = &Event{Cursor: e.Cursor(), JSON: e.AppendJSON(json), stream: stream, final: e.Final}
	}
	return encoded
}

// encodePage returns the page's events and notices in the order of the log. The events must already be in that order.
func encodePage(page *protocol.Page) []*Event {
	encoded := encodeAll(page.Events)
	for _, n := range page.Erased {
		json := slices.Clone(n.AppendJSON(nil)) // with no spare capacity, which the budget would not count
		encoded = append(encoded, &Event{Cursor: n.Cursor(), JSON: json, stream: strings.Clone(n.Stream), notice: true})
	}
	if len(page.Erased) > 0 {
		slices.SortFunc(encoded, func(a, b *Event) int { return cmp.Compare(a.Cursor.ID, b.Cursor.ID) })
	}
	return encoded
}

func encodeAccess(change protocol.AccessChange) *Event {
	return &Event{Cursor: protocol.Cursor{ID: change.ID, TS: change.TS}, JSON: slices.Clone(change.AppendJSON(nil)), access: true}
}

// IsAccess reports whether the JSON is a [protocol.AccessChange], whose position is no cursor.
// Only a [Request] with Allowed and Access gets those.
func (e *Event) IsAccess() bool { return e.access }

// IsNotice reports whether the JSON is a [protocol.Erasure]. Only a [Request] with Removal gets those.
func (e *Event) IsNotice() bool { return e.notice }

// IsFinal reports whether the event ends its stream.
func (e *Event) IsFinal() bool { return e.final }

func (e *Event) erasedBy(erased erasure.Set) bool { return erased.Covers(e.stream, e.Cursor.ID) }

func (e *Event) ephemeral() bool { return e.Cursor.ID < 0 }

// size is an upper bound of the event's frame.
func (e *Event) size() int { return len(e.JSON) + frameBytes }

// cost is the memory that the event takes.
func (e *Event) cost() int { return len(e.JSON) + len(e.stream) + eventOverhead }

// retain charges the budget for an event that was just put in some queues.
func (h *Hub) retain(e *Event, queues int) {
	bytes := queues * slotBytes
	if queues > 0 && e.refs.Add(int32(queues)) > 0 {
		bytes += e.cost()
	}
	h.budget.Add(memory.Queues, bytes)
}

// release drops one queue's reference, and returns the bytes of the budget that this frees.
func (e *Event) release() int {
	if e.refs.Add(-1) == 0 {
		return slotBytes + e.cost()
	}
	return slotBytes
}
