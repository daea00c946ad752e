package fanout

import "github.com/gapless-relay/gapless/protocol"

const (
	// takeBytes bounds one Take, so that it fits 64 KiB with a message's header.
	takeBytes = 64<<10 - 16
	// controlBytes and closedBytes are upper bounds of the frames that are not events.
	controlBytes = 192
	closedBytes  = 1024
)

// A Delivery is one frame for the client: an event, a notice or ACCESS, or else SUBSCRIBED,
// SYNCED, SYNC_REQUIRED, SKIPPED, PROGRESS or CLOSED. A consumer's job has both an Event and a Frame.
type Delivery struct {
	Sub   int64
	Event *Event
	Frame *protocol.Frame
}

// Take appends what is ready to dst: frames of at most 64 KiB in all, or one
// frame. It never blocks, and only one goroutine may call it. With an error, the
// connection ends after these last deliveries.
func (c *Conn) Take(dst []Delivery) ([]Delivery, error) {
	b := batch{deliveries: dst, room: takeBytes}
	for again := true; again; {
		c.nextPage()
		c.mu.Lock()
		again = c.fillLocked(&b)
		c.updateBudgetLocked()
		ended, err := c.ended, c.err
		c.ended = nil
		c.mu.Unlock()
		if len(ended) > 0 {
			c.remove(ended...)
		}
		if err != nil {
			return b.deliveries, err
		}
	}
	if b.full {
		c.ready.Notify()
		c.hub.shed() // the rest of a new page stays behind
	}
	return b.deliveries, nil
}

// NextSize returns the size of the largest event that the next [Conn.Take] may
// start with, as far as that is known, so that a writer can make room for it first.
func (c *Conn) NextSize() (bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queue.len() > 0 {
		bytes = c.queue.front().size()
	}
	if c.page != nil && len(c.page.events) > 0 {
		bytes = max(bytes, c.page.events[0].size())
	}
	return bytes
}

// fillLocked reports whether another page could follow at once.
func (c *Conn) fillLocked(b *batch) bool {
	// The page and the queue take turns to go first, so that neither starves the
	// other. But a page that went live is older than its subscription's queued events.
	c.pageFirst = !c.pageFirst
	if c.page != nil && (c.pageFirst || c.page.outcome == wentLive) {
		c.fillFromPageLocked(b)
	}
	c.fillFromQueueLocked(b)
	if c.page != nil {
		c.fillFromPageLocked(b)
	}
	return !b.full && c.cancelRead == nil && len(c.replayQueue) > 0
}

func (c *Conn) fillFromPageLocked(b *batch) {
	p := c.page
	if p.sub.owesSkipped(p.skipped) && b.reserve(controlBytes) {
		b.addFrame(p.sub.skippedFrame(p.skipped))
	}
	for len(p.events) > 0 && b.reserve(p.events[0].size()) {
		b.addEvent(p.sub, p.events[0])
		p.bytes -= p.events[0].size()
		p.events[0] = nil
		p.events = p.events[1:]
	}
	if len(p.events) == 0 && b.reserve(controlBytes) {
		c.page = nil
		b.addFrame(p.finishLocked())
	}
}

func (c *Conn) fillFromQueueLocked(b *batch) {
	for c.queue.len() > 0 && c.err == nil {
		en := c.queue.front()
		if !b.reserve(en.size()) {
			return
		}
		c.queue.pop()
		if en.event != nil {
			b.addEvent(en.sub, en.event)
		} else if en.control == controlFirstReset {
			b.addEvent(en.sub, en.sub.handleFirstReset())
		} else {
			b.addFrame(en.sub.handleControl(en.control))
		}
	}
}

func (en entry) size() int {
	switch en.control {
	case noControl:
		return en.event.size()
	case controlFirstReset:
		return en.sub.resetSize()
	case controlClosed:
		return closedBytes
	}
	return controlBytes
}

// A batch collects the deliveries of one Take. Once a frame has not fit, it accepts
// no other, since a smaller one would overtake that frame.
type batch struct {
	deliveries []Delivery
	room       int
	full       bool
}

func (b *batch) reserve(bytes int) bool {
	empty := b.room == takeBytes // an empty batch takes a frame of any size
	if b.full || bytes > b.room && !empty {
		b.full = true
		return false
	}
	b.room -= bytes
	return true
}

func (b *batch) addEvent(sub *subscription, e *Event) {
	if !e.ephemeral() && !e.access {
		sub.sent = e.Cursor
	}
	b.deliveries = append(b.deliveries, Delivery{Sub: sub.id, Event: e})
}

func (b *batch) addFrame(f *protocol.Frame) {
	if f != nil {
		b.deliveries = append(b.deliveries, Delivery{Sub: f.Sub, Frame: f})
	}
}
