package consumer

import (
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// Describe returns the consumers that the connection works for, their patterns, and how long its oldest
// unacknowledged job has waited, from no earlier than its worker's start. logTime is by the clock that dates the events.
func (c *Conn) Describe(logTime time.Time) (names []string, patterns []protocol.Patterns, behind time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.workers {
		names, patterns = append(names, w.Name), append(patterns, w.Patterns)
		for p := range w.heldLocked() {
			if ts, waiting := p.oldestLocked(); waiting {
				behind = max(behind, min(logTime.Sub(time.UnixMicro(ts)), time.Since(w.startedAt)))
			}
		}
	}
	return names, patterns, behind
}

func (p *partition) oldestLocked() (ts int64, waiting bool) {
	if len(p.sent) > 0 {
		return p.sent[0].cursor.TS, true
	} else if len(p.queue) > 0 {
		return p.queue[0].Cursor.TS, true
	}
	return 0, false
}
