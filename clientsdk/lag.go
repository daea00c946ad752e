package clientsdk

import (
	"slices"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// reportedPatterns is how many of a subscription's patterns a report names.
const reportedPatterns = 4

// askForLagReports leaves them to the writer, so that they cannot pile up behind a blocked write.
func (c *Client) askForLagReports(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conn.lagReportsDue = true
	conn.queued.Notify()
}

// queueLagReportsLocked tells the relay of each subscription whose application does not keep up,
// which the relay cannot see for itself. While one repairs, even an event that has just come is late.
func (c *Client) queueLagReportsLocked(conn *connection) {
	for s := range c.subscriptions {
		if s.inbox.events == 0 {
			continue
		}
		oldest := &s.inbox.items[slices.IndexFunc(s.inbox.items, func(i item) bool { return i.isEvent() })]
		if age := time.Since(s.createdAt); s.state != Live || age-oldest.arrived >= lagTolerance {
			conn.sendLocked(&protocol.Frame{
				Type: protocol.TypeBehind, Streams: s.patterns[:min(len(s.patterns), reportedPatterns)], TS: oldest.event.TS, Since: new(age.Microseconds()),
			})
		}
	}
}
