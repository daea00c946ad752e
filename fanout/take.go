package fanout

import "github.com/gapless-relay/gapless/protocol"

const (
	// takeBytes bounds one Take, so that it fits 64 KiB with a message's header.
	takeBytes = 64<<10 - 16
	// markBytes and closedBytes are upper bounds of the frames that are not events.
	markBytes   = 192
	closedBytes = 1024
)

// A Delivery is one frame for the client: an event, or else SUBSCRIBED, SYNCED,
// SYNC_REQUIRED or CLOSED.
type Delivery struct {
	Sub   int64
	Event *Event
	Frame *protocol.Frame
}

// Take appends what is ready to dst: frames of at most 64 KiB in all, or one
// frame. It never blocks, and only one goroutine may call it. With an error, the
// connection ends after these last deliveries.
func (c *Conn) Take(dst []Delivery) ([]Delivery, error) {
	t := tray{deliveries: dst, room: takeBytes}
	for again := true; again; {
		c.nextPage()
		c.mu.Lock()
		again = c.fill(&t)
		c.settleBudget()
		ended, err := c.ended, c.err
		c.ended = nil
		c.mu.Unlock()
		if len(ended) > 0 {
			c.remove(ended...)
		}
		if err != nil {
			return t.deliveries, err
		}
	}
	if t.full {
		c.wake()
		c.hub.shed() // the rest of a new page stays behind
	}
	return t.deliveries, nil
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

// fill reports whether another page could follow at once.
func (c *Conn) fill(t *tray) bool {
	// The page and the queue take turns to go first, so that neither starves the
	// other. But a page that has joined is older than its subscription's queue.
	c.pageFirst = !c.pageFirst
	if c.page != nil && (c.pageFirst || c.page.outcome == joined) {
		c.fillFromPage(t)
	}
	c.fillFromQueue(t)
	if c.page != nil {
		c.fillFromPage(t)
	}
	return !t.full && c.stopRead == nil && len(c.turns) > 0
}

func (c *Conn) fillFromPage(t *tray) {
	p := c.page
	for len(p.events) > 0 && t.reserve(p.events[0].size()) {
		t.addEvent(p.sub, p.events[0])
		p.bytes -= p.events[0].size()
		p.events[0], p.events = nil, p.events[1:]
	}
	if len(p.events) == 0 && t.reserve(markBytes) {
		c.page = nil
		t.addFrame(p.finish())
	}
}

func (c *Conn) fillFromQueue(t *tray) {
	for c.queue.len() > 0 && c.err == nil {
		en := c.queue.front()
		if !t.reserve(en.size()) {
			return
		}
		c.queue.pop()
		if en.event != nil {
			t.addEvent(en.sub, en.event)
		} else {
			t.addFrame(en.sub.reach(en.mark))
		}
	}
}

func (en entry) size() int {
	switch en.mark {
	case noMark:
		return en.event.size()
	case markEnded:
		return closedBytes
	}
	return markBytes
}

// A tray collects one Take. Once something has not fit, nothing else may pass it.
type tray struct {
	deliveries []Delivery
	room       int
	full       bool
}

func (t *tray) reserve(bytes int) bool {
	if t.full || bytes > t.room && t.room < takeBytes {
		t.full = true
		return false
	}
	t.room -= bytes
	return true
}

func (t *tray) addEvent(sub *subscription, e *Event) {
	if !e.ephemeral() {
		sub.sent = e.Cursor
	}
	t.deliveries = append(t.deliveries, Delivery{Sub: sub.id, Event: e})
}

func (t *tray) addFrame(f *protocol.Frame) {
	if f != nil {
		t.deliveries = append(t.deliveries, Delivery{Sub: f.Sub, Frame: f})
	}
}
