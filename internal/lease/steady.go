package lease

import "time"

const (
	// PollInterval is the longest that a user of [Steadiness] may wait between its polls.
	PollInterval = 2 * time.Second
	// Margin is how much of its own lease a node must have left for a poll to count. With less, renewals are failing.
	Margin = Term / 2

	slowPoll   = 2 * time.Second
	longestGap = PollInterval + 3*time.Second
)

// Steadiness measures for how long a node has been in good contact with the database.
//
// A deadline in the database passes during an outage too, when nobody can meet it. So a
// node acts on another's missed deadline only once it has itself been able to write for as
// long as that deadline allowed. It cannot learn this from errors alone, since a frozen
// database or a frozen node gives none. It takes an unbroken run of quick polls.
//
// The zero value is not steady. It is not safe for concurrent use.
type Steadiness struct {
	// since is when the first poll of the run was answered, and lastPoll when the latest began.
	since, lastPoll time.Time
}

// Observe records a poll that has just been answered, and that showed the node's lease to last beyond [Margin].
func (s *Steadiness) Observe(began time.Time) {
	now := time.Now()
	if now.Sub(began) > slowPoll {
		s.Reset() // what it says may be stale, too
		return
	}
	if now.Sub(s.lastPoll) > longestGap {
		s.since = now
	}
	s.lastPoll = began
}

// Reset ends the run. It follows any other poll, and any write that failed.
func (s *Steadiness) Reset() { *s = Steadiness{} }

// For returns the length of the present run, or 0 if there is none.
func (s *Steadiness) For() time.Duration {
	if time.Since(s.lastPoll) > longestGap {
		return 0
	}
	return time.Since(s.since)
}
