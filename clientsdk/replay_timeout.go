package clientsdk

import (
	"fmt"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

func (s *Subscription) awaitsRelayLocked() bool {
	return s.phase == subscribing || s.phase == replaying
}

// noteActivityLocked records that a frame came for the subscription.
func (s *Subscription) noteActivityLocked(now time.Time) {
	s.lastActivity = now
	if s.awaitsRelayLocked() {
		s.client.conn.lastReplayActivity = now
	}
}

// checkTimeoutLocked subscribes again if a relay that is otherwise alive ignores this
// subscription. A connection's replays take turns, so the short timeout runs only
// while all are silent. A retry restarts it, so they do not all retry at once.
func (s *Subscription) checkTimeoutLocked(now time.Time) {
	conn, silence := s.client.conn, now.Sub(s.lastActivity)
	overdue := silence >= replayTimeout(s.failedRepairs)
	if conn.offers(protocol.FeatureRemoval) {
		overdue = silence >= turnTimeout || min(silence, now.Sub(conn.lastReplayActivity)) >= progressTimeout(s.failedRepairs)
	}
	if overdue && s.awaitsRelayLocked() {
		conn.lastReplayActivity = now
		s.resubscribeLocked(fmt.Errorf("the relay has sent nothing for this subscription in %v", silence.Round(time.Second)))
	}
}
