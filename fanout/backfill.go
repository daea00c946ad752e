package fanout

import (
	"context"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// backfillEvents is how far behind the ring a cursor may be for the ring to go and fetch it.
const backfillEvents = 16384

// backfillWait is how long a client waits for its turn. While the database is
// silent every turn lasts a whole timeout, and those must not add up.
const backfillWait = 3 * time.Second

var everything, _ = protocol.ParsePatterns("*")

// backfill extends the ring back to a position, if that is near and there is room.
// After a restart the ring is empty and every client is a little behind it: this
// way they share one read, where each would need two.
func (h *Hub) backfill(ctx context.Context, id int64) {
	if _, wanted := h.wantsBackfill(id); !wanted {
		return
	}
	select {
	case h.backfilling <- struct{}{}:
		defer func() { <-h.backfilling }()
	case <-time.After(backfillWait):
		return
	case <-ctx.Done():
		return
	}
	for base, wanted := h.wantsBackfill(id); wanted; base, wanted = h.wantsBackfill(id) {
		page, err := h.log.Page(ctx, protocol.Query{
			Patterns: everything, Before: new(base.ID + 1), Reverse: true, Limit: protocol.MaxPageEvents, MaxBytes: pageBytes,
		})
		if err != nil || len(page.Events) == 0 {
			return
		}
		slices.Reverse(page.Events)
		if !h.prepend(encodeAll(page.Events)) {
			return
		}
	}
}

func (h *Hub) wantsBackfill(id int64) (base protocol.Cursor, wanted bool) {
	recent, floor := h.view()
	base = recent.base
	return base, floor.ID <= id && id < base.ID && base.ID-id <= backfillEvents && recent.bytes+pageBytes <= h.config.ringBytes/2
}

// prepend takes events that end at the ring's base, and reports whether the ring grew.
func (h *Hub) prepend(events []*Event) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if events[len(events)-1].Cursor != h.ring.base {
		return false // the ring has moved on, or the log was rewound
	}
	// The ring needs the position before its first event.
	base := h.floor
	if events[0].Cursor.ID != base.ID+1 {
		base, events = events[0].Cursor, events[1:]
	}
	h.ring.prepend(base, events)
	h.ring.cut(h.floor)
	h.countRingLocked()
	return len(events) > 0
}
