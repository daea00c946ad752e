package fanout

import (
	"context"
	"errors"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	spanBytes = 256 << 10
	// spanScan bounds the events of the ring that are looked at for one span.
	spanScan = 16384
)

// A Span has all the matching events between two positions, and no notices. It is for the
// relay's consumers, whose partitions each read from a position of their own.
type Span struct {
	After   int64
	Reached protocol.Cursor
	Events  []*Event
	// Skipped is set if retention or a trim may have removed matches from it.
	Skipped bool
	// Erasures must be applied before the events are sent.
	Erasures erasure.Watch
}

// Recent returns the ids after which the ring starts, and at which it ends.
func (h *Hub) Recent() (base, head int64) {
	recent, _ := h.snapshot()
	return recent.base.ID, recent.head.ID
}

// ReadRecent returns the span that follows an id, unless the ring does not have it.
func (h *Hub) ReadRecent(patterns protocol.Patterns, after int64) (span Span, found bool) {
	span = Span{After: after, Erasures: h.erasures.Watch()}
	recent, _ := h.snapshot()
	if !recent.has(after) {
		return Span{}, false
	}
	bytes := 0
	for i, e := range recent.after(after) {
		if !e.notice && patterns.Match(e.stream) {
			span.Events, bytes = append(span.Events, e), bytes+e.size()
		}
		if bytes >= spanBytes || i == spanScan {
			span.Reached = e.Cursor
			return span, true
		}
	}
	span.Reached = recent.head
	return span, true
}

// ReadLog reads the span that follows an id from the log. It stops at the hub's head, up to which the node knows all rights.
func (h *Hub) ReadLog(ctx context.Context, patterns protocol.Patterns, after int64) (Span, error) {
	span := Span{After: after, Erasures: h.erasures.Watch()}
	recent, _ := h.snapshot()
	query := protocol.Query{
		Patterns: patterns, After: &protocol.Cursor{ID: after}, Before: new(recent.head.ID + 1),
		Limit: protocol.MaxPageEvents, MaxBytes: spanBytes, SkipRemoved: true,
	}
	page, err := h.log.Page(ctx, query)
	if errors.Is(err, protocol.CodeCursorExpired) {
		query.After, span.Skipped = nil, true // from the floor
		page, err = h.log.Page(ctx, query)
	}
	span.Events, span.Reached, span.Skipped = encodeAll(page.Events), page.Next, span.Skipped || page.Skipped
	return span, err
}

// Stream returns the name of the event's stream.
func (e *Event) Stream() string { return e.stream }
