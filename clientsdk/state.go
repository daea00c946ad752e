package clientsdk

import "slices"

// A State says how a client or a subscription is doing.
type State string

// The states of a client and of a subscription.
const (
	// Connecting means that there is no connection, or the start is not yet fixed.
	Connecting State = "connecting"
	// Live means that events arrive as they are published.
	Live State = "live"
	// Repairing means catching up from history.
	Repairing State = "repairing"
	// Degraded means that repairs, a token refresh or a worker's start keep failing, and are being retried.
	Degraded State = "degraded"
	// Closed is final.
	Closed State = "closed"
)

func (s State) String() string { return string(s) }

// State returns the client's state. While connected, it is the worst among its
// subscriptions: Degraded, Repairing, or else Live.
func (c *Client) State() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

// updateStateAndUnlock takes the place of mu.Unlock after a change to a subscription.
// Computing the state only here hides the states that one change passes through.
func (c *Client) updateStateAndUnlock() {
	if c.stateDirty && c.conn != nil {
		if state, cause := c.connectedStateLocked(); state != c.state {
			c.setStateLocked(state, cause)
		}
	}
	c.stateDirty = false
	c.mu.Unlock()
}

func (c *Client) connectedStateLocked() (State, error) {
	if c.conn.refreshErr != nil {
		return Degraded, c.conn.refreshErr
	}
	for w := range c.workers {
		if w.isDegradedLocked() {
			return Degraded, w.cause
		}
	}
	worst := Live
	for s := range c.subscriptions {
		if s.state == Degraded {
			return Degraded, s.cause
		}
		if s.state == Repairing {
			worst = Repairing
		}
	}
	return worst, nil
}

type stateChange struct {
	state State
	cause error
}

// maxPendingStates bounds the changes kept for a slow OnState, which misses the oldest.
const maxPendingStates = 256

func (c *Client) setStateLocked(state State, cause error) {
	c.state = state
	if c.options.OnState == nil {
		return
	}
	if len(c.pendingStates) == maxPendingStates {
		c.pendingStates = slices.Delete(c.pendingStates, 0, 1)
	}
	c.pendingStates = append(c.pendingStates, stateChange{state, cause})
	if !c.reporting {
		c.reporting = true
		go c.reportStates() // Close does not wait for it, so that OnState may call Close.
	}
}

func (c *Client) reportStates() {
	for {
		c.mu.Lock()
		changes := c.pendingStates
		c.pendingStates, c.reporting = nil, len(changes) > 0
		c.mu.Unlock()
		if len(changes) == 0 {
			return
		}
		for _, change := range changes {
			c.options.OnState(change.state, change.cause)
		}
	}
}
