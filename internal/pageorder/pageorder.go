// Package pageorder merges a page's events and notices, which come as two lists.
package pageorder

import (
	"iter"

	"github.com/gapless-relay/gapless/protocol"
)

// Entries yields them in the order of the read. Of each pair, one is nil.
func Entries(page protocol.Page, reverse bool) iter.Seq2[*protocol.Event, *protocol.Erasure] {
	return func(yield func(*protocol.Event, *protocol.Erasure) bool) {
		events, notices := page.Events, page.Erased
		for more := true; more && len(events)+len(notices) > 0; {
			if len(notices) == 0 || len(events) > 0 && (events[0].ID < notices[0].ID) != reverse {
				more, events = yield(&events[0], nil), events[1:]
			} else {
				more, notices = yield(nil, &notices[0]), notices[1:]
			}
		}
	}
}
