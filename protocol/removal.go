package protocol

import (
	"slices"
	"strconv"
)

// FeatureRemoval is listed by a relay whose log can forget, and by a client that
// understands ERASED, SKIPPED and PROGRESS.
const FeatureRemoval = "removal"

// An Erasure is the notice that an erase leaves in a stream. It has a place of its
// own in the log, and either IDs or Through.
type Erasure struct {
	ID     int64  `json:"id"`
	TS     int64  `json:"ts"`
	Stream string `json:"stream"`
	// IDs lists the events that were erased, in order.
	IDs []int64 `json:"ids,omitempty"`
	// Through says that all of the stream's events up to this id were erased.
	Through int64 `json:"through,omitempty"`
}

// Cursor returns the notice's own position.
func (e Erasure) Cursor() Cursor { return Cursor{ID: e.ID, TS: e.TS} }

// Covers reports whether the notice is of this event.
func (e Erasure) Covers(stream string, id int64) bool {
	if stream != e.Stream || id <= 0 {
		return false
	}
	_, listed := slices.BinarySearch(e.IDs, id)
	return listed || id <= e.Through
}

// Size is enough bytes for the notice as JSON, unless its stream's name needs many escapes.
func (e Erasure) Size() int {
	const namesAndNumbers, idBytes = 104, 20
	return len(e.Stream) + len(e.IDs)*idBytes + namesAndNumbers
}

// AppendJSON appends the notice as a JSON object.
func (e Erasure) AppendJSON(dst []byte) []byte {
	return append(e.appendFields(append(dst, '{')), '}')
}

func (e Erasure) appendFields(dst []byte) []byte {
	dst = strconv.AppendInt(append(dst, `"id":`...), e.ID, 10)
	dst = appendInt(dst, "ts", e.TS)
	dst = appendText(dst, "stream", e.Stream)
	if len(e.IDs) > 0 {
		dst = append(appendName(dst, "ids"), '[')
		for i, id := range e.IDs {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = strconv.AppendInt(dst, id, 10)
		}
		dst = append(dst, ']')
	}
	return appendOptionalInt(dst, "through", e.Through)
}
