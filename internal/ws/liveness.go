package ws

import (
	"time"

	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/protocol"
)

const silentIntervals = 6

// watch runs when the watchdog's timer fires. It closes a dead connection, or sets the timer again.
func (c *conn) watch() {
	if cause, dead := c.checkLiveness(); dead {
		c.close(cause, timeoutGrace)
	} else {
		c.scheduleWatchdog()
	}
}

func (c *conn) scheduleWatchdog() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.watchdog.Reset(c.watchInterval())
	}
}

func (c *conn) watchInterval() time.Duration {
	config := &c.server.config
	interval := config.WriteTimeout / 8
	if !c.authenticated.Load() {
		return min(interval, config.HelloTimeout-time.Since(c.opened))
	}
	if heartbeat := time.Duration(c.heartbeat.Load()); heartbeat > 0 {
		return min(interval, heartbeat/2)
	}
	return min(interval, config.PongTimeout/8)
}

func (c *conn) checkLiveness() (cause closeReason, dead bool) {
	config := &c.server.config
	silent, unread := c.socket.reading.read()
	blocked, _ := c.socket.writing.read()
	heartbeat := time.Duration(c.heartbeat.Load())
	switch {
	case blocked >= config.WriteTimeout:
		return closeReason{protocol.CloseTryAgain, metrics.CloseStalled, "you accepted no bytes for too long; connect again and resume from your cursor"}, true
	case !c.authenticated.Load():
		return closeReason{protocol.CloseNoHello, metrics.CloseNoHello, "no HELLO in time; send it first"}, time.Since(c.opened) >= config.HelloTimeout
	case heartbeat > 0:
		if unread >= heartbeat/2 {
			// Its own heartbeats are stuck behind what the relay has yet to read.
			c.replies.sendIfIdle(&protocol.Frame{Type: protocol.TypeHeartbeat})
		}
		return closeReason{protocol.CloseSilent, metrics.CloseSilent, "nothing heard for six heartbeat intervals"}, silent >= silentIntervals*heartbeat
	case silent >= config.PongTimeout/8:
		c.socket.queuePing()
	}
	return closeReason{protocol.CloseSilent, metrics.CloseSilent, "no answer to pings"}, silent >= config.PongTimeout
}
