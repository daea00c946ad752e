package fanout

import (
	"slices"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A Standing says how a connection keeps up.
type Standing struct {
	// Behind is how long the oldest event that the writer has yet to take has been waiting.
	// It counts from no earlier than the start of that event's subscription.
	Behind time.Duration
	// Live, Replaying and Paused count the subscriptions. A paused one has a gap, and is not yet replaying it.
	Live, Replaying, Paused int
}

// Standing works out how the connection keeps up, given the time by the clock that dates the events.
// Delivering an event records nothing for it, so it costs only when it is called.
func (c *Conn) Standing(logTime time.Time) (s Standing) {
	waits := func(sub *subscription, ts int64) {
		s.Behind = max(s.Behind, min(logTime.Sub(time.UnixMicro(ts)), time.Since(sub.startedAt)))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, en := range c.queue.entries[c.queue.first:] {
		if en.event != nil && !en.event.access {
			waits(en.sub, en.event.Cursor.TS)
			break
		}
	}
	var paged *subscription
	if p := c.page; p != nil {
		if i := slices.IndexFunc(p.events, func(e *Event) bool { return !e.access }); i >= 0 {
			paged = p.sub
			waits(paged, p.events[i].Cursor.TS)
		}
	}
	for _, sub := range c.subs {
		switch sub.state {
		case opening, replaying:
			s.Replaying++
		case pausing, paused:
			s.Paused++
		default:
			s.Live++
			continue
		}
		if sub != paged {
			// Its next event has not been read, but is no older than either of these.
			waits(sub, max(sub.cursor.TS, sub.gapTS))
		}
	}
	return s
}

// Patterns returns what each subscription has asked for.
func (c *Conn) Patterns() (asked []protocol.Patterns) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sub := range c.subs {
		asked = append(asked, sub.asked)
	}
	return asked
}
