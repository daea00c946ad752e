package protocol

import (
	"encoding/json"
	"strconv"
)

// An Event is one published value.
type Event struct {
	// ID is the event's place in the log, or negative for an ephemeral event.
	ID int64 `json:"id"`
	// TS is microseconds since the Unix epoch. It never decreases along the log.
	TS     int64           `json:"ts"`
	Stream string          `json:"stream"`
	Data   json.RawMessage `json:"data"`
	// From is the subject of the publisher's token, if there was one.
	From string `json:"from,omitempty"`
	// Final marks the last event of its stream.
	Final bool `json:"final,omitempty"`
}

// Ephemeral reports whether the event was never stored. Such an event has no
// position in the log.
func (e Event) Ephemeral() bool { return e.ID < 0 }

// Cursor returns the position of a durable event.
func (e Event) Cursor() Cursor { return Cursor{ID: e.ID, TS: e.TS} }

// Size is enough bytes for the event as JSON, unless its names need many escapes.
func (e Event) Size() int {
	const namesAndNumbers = 84
	size := len(e.Data) + len(e.Stream) + len(e.From) + namesAndNumbers
	if e.Final {
		size += len(`,"final":true`)
	}
	return size
}

// AppendJSON appends the event as a JSON object. Unlike encoding/json, it
// leaves Data exactly as it is.
func (e Event) AppendJSON(dst []byte) []byte {
	dst = append(dst, '{')
	return append(e.appendFields(dst), '}')
}

func (e Event) appendFields(dst []byte) []byte {
	dst = strconv.AppendInt(append(dst, `"id":`...), e.ID, 10)
	dst = appendInt(dst, "ts", e.TS)
	dst = appendText(dst, "stream", e.Stream)
	dst = append(appendName(dst, "data"), e.Data...)
	return appendFlag(appendOptionalText(dst, "from", e.From), "final", e.Final)
}

// A Query asks for one page of history. Its bounds are exclusive.
type Query struct {
	Patterns Patterns
	// After is the lower bound. Nil takes whatever is kept.
	After *Cursor
	// Before is the upper bound. Nil reads up to the head.
	Before *int64
	// Reverse reads from the newest event back.
	Reverse bool
	// Limit bounds the page. Zero means 100. A client may ask for up to [MaxPageEvents], and a replay for twice that.
	Limit int
	// MaxBytes bounds a page of more than one event. Zero means 256 KiB.
	MaxBytes int
	// SkipRemoved reads on where retention has removed a match after the cursor, which
	// is otherwise [CodeCursorExpired]. Reverse implies it, and so does a nil After.
	SkipRemoved bool
	// Since, if After is nil, puts the lower bound just before the first event at or after
	// this time, in microseconds since the Unix epoch. It then counts as After does.
	Since *int64
	// Latest leaves out each event that a newer one of its stream has replaced, even one beyond
	// Before. The removal of a replaced event does not expire it. It does not go with Reverse.
	Latest bool
}

// A Page is a piece of history. It may be short or empty although More is set.
type Page struct {
	Events []Event
	More   bool
	// Next is where to go on: as After, or its ID as Before when in reverse.
	Next Cursor
	// Erased has the notices of erases within the page, in the order of Events.
	Erased []Erasure
	// Skipped is set if retention may have removed matches that the read would have had.
	Skipped bool
	// SkippedThrough is then a position up to which they may be gone. It is not sent with a page.
	SkippedThrough Cursor
	// ReplacedThrough is set for [Query.Latest]. The events that replaced those which the
	// page leaves out have ids up to this one. It is not sent with a page.
	ReplacedThrough int64
	// Head is the log's head when the page was read. It is not sent with a page.
	Head Cursor
}

// AppendJSON appends the page as GET /v1/events gives it, with Next as a text cursor.
func (p *Page) AppendJSON(dst []byte) []byte {
	dst = p.appendFields(append(dst, '{'))
	return append(appendText(dst, "next", p.Next.String()), '}')
}

// appendFields leaves out Next, which a frame writes as two numbers.
func (p *Page) appendFields(dst []byte) []byte {
	dst = append(dst, `"events":[`...)
	for i, event := range p.Events {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = event.AppendJSON(dst)
	}
	dst = append(dst, ']')
	if len(p.Erased) > 0 {
		dst = append(appendName(dst, "erased"), '[')
		for i, notice := range p.Erased {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = notice.AppendJSON(dst)
		}
		dst = append(dst, ']')
	}
	dst = appendFlag(dst, "skipped", p.Skipped)
	return strconv.AppendBool(appendName(dst, "more"), p.More)
}
