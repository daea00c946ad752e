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
	left := c.ephemeralTimeLeftLocked(d.began)
	if left <= 0 {
		return ephemeralTimeoutError()
	}
	d.check = time.After(left)
	return nil
}

// ephemeralTimeLeftLocked counts only the time without a connection.
func (c *Client) ephemeralTimeLeftLocked(began time.Time) time.Duration {
	if c.conn != nil {
		return ephemeralTimeout
	}
	return ephemeralTimeout - min(time.Since(began), time.Since(c.lostAt))
}

// expireLaterLocked fails a queued ephemeral publish unless a connection comes in time.
func (c *Client) expireLaterLocked(r *request) {
	time.AfterFunc(c.ephemeralTimeLeftLocked(r.began), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.requests[r.ref] != nil && c.ephemeralTimeLeftLocked(r.began) <= 0 {
			c.finishLocked(r, ephemeralTimeoutError())
		}
	})
}

// detachEphemeralLocked fails those that the lost connection may have carried, and
// lets the others wait a little for the next.
func (c *Client) detachEphemeralLocked() {
	for _, r := range c.requests {
		if r.ephemeral && r.sent {
			c.finishLocked(r, protocol.CodeUnavailable.Errorf(
				"the connection was lost, so the ephemeral event may not have been delivered; publish again if it still matters"))
		} else if r.ephemeral {
			c.expireLaterLocked(r)
		}
	}
}

func ephemeralTimeoutError() error {
	return protocol.CodeUnavailable.Errorf(
		"there was no connection for %v, so the ephemeral event was not sent; publish again if it still matters", ephemeralTimeout)
}
