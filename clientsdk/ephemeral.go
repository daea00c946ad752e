package clientsdk

import (
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// An ephemeralDeadline ends an ephemeral publish's wait for room in the queue,
// if there is no connection meanwhile. The zero value never does.
type ephemeralDeadline struct {
	began time.Time
	check <-chan time.Time
}

// renew sets the next check, or fails if the time is up.
func (d *ephemeralDeadline) renew(c *Client) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	left := c.ephemeralWaitLeft(d.began)
	if left <= 0 {
		return staleEphemeral()
	}
	d.check = time.After(left)
	return nil
}

// ephemeralWaitLeft counts only the time without a connection.
func (c *Client) ephemeralWaitLeft(began time.Time) time.Duration {
	if c.link != nil {
		return ephemeralWait
	}
	return ephemeralWait - min(time.Since(began), time.Since(c.lostAt))
}

// expireLater fails a queued ephemeral publish unless a connection comes in time.
func (c *Client) expireLater(r *request) {
	time.AfterFunc(c.ephemeralWaitLeft(r.began), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.requests[r.ref] != nil && c.ephemeralWaitLeft(r.began) <= 0 {
			c.settle(r, staleEphemeral())
		}
	})
}

// detachEphemeral fails those that the lost connection may have carried, and
// lets the others wait a little for the next.
func (c *Client) detachEphemeral() {
	for _, r := range c.requests {
		if r.ephemeral && r.sent {
			c.settle(r, protocol.CodeUnavailable.Errorf(
				"the connection was lost, so the ephemeral event may not have been delivered; publish again if it still matters"))
		} else if r.ephemeral {
			c.expireLater(r)
		}
	}
}

func staleEphemeral() error {
	return protocol.CodeUnavailable.Errorf(
		"there was no connection for %v, so the ephemeral event was not sent; publish again if it still matters", ephemeralWait)
}
