package consumer

import "github.com/gapless-relay/gapless/fanout"

const (
	// messageBytes bounds one Take, so that it fits 64 KiB with a message's header.
	messageBytes = 64<<10 - 16
	// These are upper bounds of what goes around an event's JSON, and of any other frame.
	headerBytes, frameBytes = 96, 1024
)

// A message collects the deliveries of one Take. Once one has not fit, it accepts no other.
type message struct {
	deliveries []fanout.Delivery
	bytes      int
	full       bool
}

func sizeOf(d fanout.Delivery) int {
	if d.Event != nil {
		return len(d.Event.JSON) + headerBytes
	}
	return frameBytes
}

func (m *message) add(d fanout.Delivery) bool {
	m.full = m.full || m.bytes > 0 && m.bytes+sizeOf(d) > messageBytes
	if !m.full {
		m.deliveries, m.bytes = append(m.deliveries, d), m.bytes+sizeOf(d)
	}
	return !m.full
}

func (c *Conn) sendLocked(d fanout.Delivery) {
	if !c.closed {
		c.controls = append(c.controls, d)
		c.chargeLocked(sizeOf(d))
		c.ready.Notify()
	}
}

// Ready receives whenever [Conn.Take] may have something new.
func (c *Conn) Ready() <-chan struct{} { return c.ready }

// Take is as [fanout.Conn.Take]. A job is a delivery with both an event and a frame, which has its partition and attempt.
func (c *Conn) Take(dst []fanout.Delivery) []fanout.Delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := message{deliveries: dst}
	for len(c.controls) > 0 && m.add(c.controls[0]) {
		c.chargeLocked(-sizeOf(c.controls[0]))
		c.controls[0] = fanout.Delivery{}
		c.controls = c.controls[1:]
	}
	for _, w := range c.workers {
		if !m.full {
			w.fillLocked(&m)
		}
	}
	if m.full {
		c.ready.Notify()
	}
	return m.deliveries
}
