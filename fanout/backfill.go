package fanout

import (
	"context"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// backfillEvents is the furthest that the ring is extended back for one cursor.
const backfillEvents = 16384

// backfillTimeout bounds the wait for another client's backfill. While the database
// is unreachable each one lasts until its read times out, and those must not add up.
const backfillTimeout = 3 * time.Second

var everything, _ = protocol.ParsePatterns("*")

// backfill extends the ring back to a position, if that is near and there is room.
//
// After a restart the ring is empty, and every client resumes from a little before
// it. Each would need one query to check its cursor and another to replay. If the
// first of them loads those events into the ring, the others need no query at all.
func (h *Hub) backfill(ctx context.Context, id int64) {
	if _, wanted := h.wantsBackfill(id); !wanted {
		return
	}
	select {
	case h.backfillLock <- struct{}{}:
		defer func() { <-h.backfillLock }()
	case <-time.After(backfillTimeout):
		return
	case <-ctx.Done():
		return
	}
	for {
		base, wanted := h.wantsBackfill(id)
		if !wanted {
			return
		}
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
	recent, floor := h.snapshot()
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
	h.ring.trim(h.floor)
	h.updateRingBudgetLocked()
	return len(events) > 0
}
