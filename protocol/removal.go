package protocol

import "slices"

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
