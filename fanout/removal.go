package fanout

import (
	"maps"
	"math"
	"slices"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/protocol"
)

// DeliverPage is [Hub.Deliver] for a log with holes. The page has all that follows the
// head, up to its Next. If it is marked Skipped, retention has overtaken this node, and
// each live subscription goes back to the log, which judges whether it lost anything.
func (h *Hub) DeliverPage(page protocol.Page) {
	if page.Skipped {
		h.skipTo(page.Next)
		return
	}
	encoded, erased := encodePage(&page), erasure.Set(nil).With(page.Erased)
	if len(erased) > 0 {
		encoded = slices.DeleteFunc(encoded, func(e *Event) bool { return e.erasedBy(erased) })
	}
	h.mu.Lock()
	if len(erased) > 0 {
		h.eraseLocked(page.Erased, erased)
	}
	for _, e := range encoded {
		h.routeLocked(e)
		h.ring.push(e, h.config.ringBytes)
	}
	if page.Next.ID > h.ring.head.ID {
		h.ring.head = page.Next
	}
	h.trimRingLocked()
	h.wakePendingLocked()
	h.unparkLocked()
	h.mu.Unlock()
	h.shed()
}

// NoteRemoved says that retention has removed events up to this id, above the floor.
// A read from before it then goes to the log.
func (h *Hub) NoteRemoved(through int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.removed = max(h.removed, through)
	h.trimRingLocked()
}

// DropRemoved sheds each connection that holds an event which may have left the log. An
// erase cannot name such an event in a notice. The client gets the rest from the log again.
func (h *Hub) DropRemoved() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for c := range h.conns {
		if c.holdsUpTo(max(h.floor.ID, h.removed)) {
			c.shed()
		}
	}
}

// holdsUpTo reports whether a durable event with at most this id waits to be sent.
func (c *Conn) holdsUpTo(id int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.page != nil && len(c.page.events) > 0 && c.page.events[0].Cursor.ID <= id {
		return true
	}
	if c.ahead != nil && c.ahead.after.ID < id || c.takenAhead != nil && c.takenAhead.after.ID < id {
		return true
	}
	if s := c.shared; s != nil && len(s.events) > 0 && s.events[0].Cursor.ID <= id {
		return true
	}
	for _, en := range c.queue.entries[c.queue.first:] {
		if en.event != nil && !en.event.ephemeral() {
			return en.event.Cursor.ID <= id // they are queued in order
		}
	}
	return false
}

// WatchErasures is for the relay, which reads history past the hub. Other programs cannot name its type.
func (h *Hub) WatchErasures() erasure.Watch { return h.erasures.Watch() }

// eraseLocked drops what the notices cover from the ring, and from every queue and page.
// They are listed first, so a page that is being read is either found here, or finds them there.
func (h *Hub) eraseLocked(notices []protocol.Erasure, erased erasure.Set) {
	h.erasures.Add(slices.Clone(notices))
	h.ring.purge(lowestCovered(notices), func(e *Event) bool { return e.erasedBy(erased) })
	readers := maps.Clone(h.unswept)
	for stream := range erased {
		for sub := range h.index.matches(stream) {
			readers[sub.conn] = struct{}{}
		}
	}
	for c := range readers {
		c.erase(erased)
	}
	maps.DeleteFunc(h.sharing, func(c *Conn, _ struct{}) bool { return !c.eraseShared(erased) })
}

func lowestCovered(notices []protocol.Erasure) int64 {
	lowest := int64(math.MaxInt64)
	for _, notice := range notices {
		if len(notice.IDs) == 0 || notice.Through > 0 {
			return 1
		}
		lowest = min(lowest, notice.IDs[0])
	}
	return lowest
}

func (c *Conn) erase(erased erasure.Set) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue.purge(func(en entry) bool { return en.event != nil && en.event.erasedBy(erased) })
	if c.page != nil {
		c.page.purge(erased)
	}
	c.dropAheadLocked()
	c.updateBudgetLocked()
}

// skipTo moves the head past a span of which the hub has not seen everything.
func (h *Hub) skipTo(head protocol.Cursor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dropUnsentLocked()
	last := h.ring.head
	h.eachLiveLocked(func(sub *subscription) { sub.dropDurable(0, last) })
	h.ring = emptyRing(head)
	h.trimRingLocked()
	h.unparkLocked()
}

// dropUnsentLocked is for when the hub may have missed notices. Any event that it
// holds may then be erased, so each must be read again.
func (h *Hub) dropUnsentLocked() {
	h.erasures.AddMissed()
	for c := range h.conns {
		c.shed()
	}
}

func (p *page) purge(erased erasure.Set) { p.drop(func(e *Event) bool { return e.erasedBy(erased) }) }

// applyErasuresLocked catches up with the erases that came while the page was being
// filled. It must be set as [Conn.page] under the same hold of the lock.
func (p *page) applyErasuresLocked() {
	erased, complete := p.erasures.Advance()
	p.erasures = erasure.Watch{} // or a stalled client's page would keep every later notice
	if !complete {
		p.emptyLocked()
	} else if len(erased) > 0 {
		p.purge(erased)
	}
}

// emptyLocked takes the page back to its start, so that what it held is read again.
func (p *page) emptyLocked() {
	*p = page{sub: p.sub, maxBytes: p.maxBytes, start: p.start, reached: p.start, quota: p.sub.quota, patterns: p.patterns, revision: p.revision}
}

// owesSkipped reports whether the client is to be told that matches up to a position may be gone.
func (s *subscription) owesSkipped(through protocol.Cursor) bool {
	return through.ID > s.skippedTold && (s.removal || s.skipRemoved)
}

func (s *subscription) skippedFrame(through protocol.Cursor) *protocol.Frame {
	s.skippedTold = through.ID
	return &protocol.Frame{Type: protocol.TypeSkipped, Sub: s.id, ID: through.ID, TS: through.TS}
}
