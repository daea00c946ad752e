package fanout

import "github.com/gapless-relay/gapless/protocol"

// newestIDs has the id of each stream's newest event. It is made for each page that needs
// it, since one that the hub kept up to date would slow every publish.
type newestIDs map[string]int64

func newestAmong(events []*Event, patterns protocol.Patterns) newestIDs {
	newest := newestIDs{}
	for _, e := range events {
		if !e.notice && patterns.Match(e.stream) {
			newest[e.stream] = e.Cursor.ID
		}
	}
	return newest
}

// replaces reports whether the event's stream has a newer one. Nothing replaces a notice.
func (n newestIDs) replaces(e *Event) bool { return !e.notice && n[e.stream] > e.Cursor.ID }

// park sets a replay aside until the head has reached its replacedThrough.
//
// The log may be ahead of the hub, and leave an event out of a page for a newer one that
// the hub has yet to get. If the replay went live before that one, the client would be
// told SYNCED while it held neither. A parked replay holds no page, so the connection's
// other subscriptions go on.
func (h *Hub) park(sub *subscription) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.continueReplayLocked(sub) {
		h.parked[sub] = struct{}{}
	}
}

// unparkLocked must follow any advance of the head.
func (h *Hub) unparkLocked() {
	for sub := range h.parked {
		if h.continueReplayLocked(sub) {
			delete(h.parked, sub)
		}
	}
}

// continueReplayLocked puts the subscription back in its replay queue, if it may go on.
// It reports whether the wait is over.
func (h *Hub) continueReplayLocked(sub *subscription) bool {
	c := sub.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if sub.state != replaying {
		return true
	} else if h.ring.head.ID < sub.replacedThrough {
		return false
	}
	c.replayQueue = append(c.replayQueue, sub)
	c.ready.Notify()
	return true
}
