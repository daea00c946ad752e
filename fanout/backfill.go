package fanout

import (
	"context"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/protocol"
)

// backfillEvents is the furthest that the ring is extended back for one cursor.
const backfillEvents = 16384

// backfillTimeout bounds the wait for another client's backfill. While the database
// is unreachable each one lasts until its read times out, and those must not add up.
const backfillTimeout = 3 * time.Second

// everything is all that a subscription can ask for.
var everything, _ = protocol.ParsePatterns("*", protocol.PresencePrefix+"*")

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
	for grew := true; grew; {
		erasures := h.erasures.Watch()
		base, wanted := h.wantsBackfill(id)
		if !wanted {
			return
		}
		page, err := h.readBack(ctx, base)
		if err != nil {
			return
		}
		grew = h.prepend(base, &page, erasures)
	}
}

func (h *Hub) wantsBackfill(id int64) (base protocol.Cursor, wanted bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	base = h.ring.base
	return base, max(h.floor.ID, h.removed) <= id && id < base.ID && base.ID-id <= backfillEvents && h.ring.bytes+pageBytes <= h.config.ringBytes/2
}

// readBack reads the page that ends at a position, and returns it with its oldest event first.
func (h *Hub) readBack(ctx context.Context, end protocol.Cursor) (protocol.Page, error) {
	page, err := h.log.Page(ctx, protocol.Query{
		Patterns: everything, Before: new(end.ID + 1), Reverse: true, Limit: protocol.MaxPageEvents, MaxBytes: pageBytes,
	})
	if err == nil && (len(page.Events) == 0 || page.Events[0].Cursor() != end) {
		// There is a hole or a notice at the end, or else the log was rewound.
		_, err = h.askLog(ctx, end)
	}
	slices.Reverse(page.Events)
	return page, err
}

// prepend takes a page that was read back from end, and reports whether the ring grew.
func (h *Hub) prepend(end protocol.Cursor, page *protocol.Page, erasures erasure.Watch) bool {
	events := encodePage(page)
	h.mu.Lock()
	defer h.mu.Unlock()
	erased, complete := erasures.Advance()
	if !complete || end != h.ring.base || len(events) == 0 {
		return false
	}
	if page.Skipped {
		h.removed = max(h.removed, page.SkippedThrough.ID) // the log knew sooner
	}
	// The ring needs the position before its first event.
	base := h.floor
	if events[0].Cursor.ID != base.ID+1 {
		base, events = events[0].Cursor, events[1:]
	}
	h.ring.prepend(base, slices.DeleteFunc(events, func(e *Event) bool { return e.erasedBy(erased) }))
	h.trimRingLocked()
	return h.ring.base.ID < end.ID
}
