package clientsdk

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// This file is a subscription's state machine.
//
// All subscriptions share one socket, so the reader cannot wait for a slow
// application: that would also hold up the other subscriptions, and every answer.
// A subscription whose inbox is full unsubscribes instead, and subscribes again
// when the inbox is half empty. A gap that the relay reports, and a reconnect,
// resume from the same position, Subscription.received. Every matching durable event
// up to it has been put in the inbox exactly once, and any repeat is dropped.

// A phase is where a subscription stands with the relay.
type phase int

const (
	unsubscribed phase = iota // the relay does not know of it: a SUBSCRIBE is due
	subscribing               // SUBSCRIBE was sent
	replaying                 // from SUBSCRIBED or SYNC until SYNCED
	live
	paused // a SYNC is due
)

// degradedAfter is how many failed repairs in a row make a subscription Degraded.
const degradedAfter = 3

// untilLive is the end of a first replay that is still going on.
const untilLive = math.MaxInt64

// sendDueRequestLocked sends the SUBSCRIBE or SYNC that is due, unless there is
// no connection, a backoff, or an inbox that is more than half full.
func (s *Subscription) sendDueRequestLocked() {
	c := s.client
	due := s.phase == unsubscribed || s.phase == paused
	if !due || s.state == Closed || c.conn == nil || s.retryTimer != nil || s.overHalfFullLocked() {
		return
	}
	if s.start.allowed && !c.conn.offers(protocol.FeatureAccess) {
		s.endLocked(unsupported(protocol.FeatureAccess))
		return
	}
	if (s.start.latest || s.start.since != nil && !s.started) && !c.conn.offers(protocol.FeatureState) {
		s.endLocked(unsupported(protocol.FeatureState))
		return
	}
	removal := c.conn.offers(protocol.FeatureRemoval)
	if s.start.skipRemoved && !removal {
		s.endLocked(unsupported(protocol.FeatureRemoval))
		return
	}
	f := protocol.Frame{Type: protocol.TypeSync, After: new(s.received)}
	if s.phase == paused {
		s.phase = replaying
	} else {
		s.id, s.phase = c.nextRefLocked(), subscribing
		c.conn.routes[s.id] = s
		f.Type, f.Streams, f.Latest, f.Allowed = protocol.TypeSubscribe, s.patterns, s.start.latest, s.start.allowed
	}
	if !s.started {
		s.start.setPosition(&f)
	}
	// Without a cursor, the relay sees for itself that the start asks for what is kept.
	f.SkipRemoved = s.start.skipRemoved || removal && f.After != nil && s.maySkipLocked()
	if c.conn.offers(protocol.FeatureSync) {
		// A quarter leaves slack for an event costing more here than on the wire.
		f.MaxBytes = int64(max(c.options.BufferBytes/4, 1))
	}
	f.Sub, s.requestedAfter, s.lastActivity = s.id, s.received.ID, time.Now()
	c.conn.sendLocked(&f)
}

func (s *Subscription) maySkipLocked() bool {
	return s.start.skipRemoved || s.firstReplayEnd == untilLive
}

func (s *Subscription) overHalfFullLocked() bool {
	return max(s.inbox.bytes, s.inbox.accessBytes) > s.client.options.BufferBytes/2
}

func (s *Subscription) handleLocked(f *protocol.Frame) {
	switch {
	case f.Type == protocol.TypeClosed:
		s.handleClosedLocked(errorIn(f))
	case s.phase == subscribing:
		if f.Type == protocol.TypeSubscribed {
			s.handleSubscribedLocked(f.Cursor())
		}
	case f.Type == protocol.TypeEvent:
		s.handleEventLocked(f.Event())
	case f.Type == protocol.TypeErased:
		s.handleErasedLocked(f.Erasure())
	case f.Type == protocol.TypeSkipped:
		s.handleSkippedLocked(f.Cursor())
	case f.Type == protocol.TypeAccess:
		s.handleAccessLocked(f.Access())
	case f.Type == protocol.TypeProgress && s.phase != paused:
		s.skipToLocked(f.Cursor())
	case f.Type == protocol.TypeSynced:
		s.handleSyncedLocked(f.Cursor())
	case f.Type == protocol.TypeSyncRequired:
		s.handleSyncRequiredLocked(f.Reason, *f.After)
	}
}

func (s *Subscription) handleSubscribedLocked(at Cursor) {
	s.phase = replaying
	if s.started {
		s.addMarkerLocked(true)
		return
	}
	if wanted := s.start.after; wanted != nil && (wanted.ID != at.ID || at.TS == 0) {
		at = *wanted
	}
	s.started, s.received, s.taken, s.requestedAfter = true, at, at, at.ID
	if !s.start.isNow() {
		s.setBehindLocked()
	}
	close(s.startResolved)
}

func (s *Subscription) handleEventLocked(e Event) {
	next := item{event: e}
	if !e.Ephemeral() && !s.isNextLocked(e.ID) || s.overflowsLocked(&next) {
		return
	}
	if !e.Ephemeral() {
		s.advanceLocked(e.Cursor())
	}
	next.event.Data = bytes.Clone(e.Data)
	s.addLocked(next)
}

func (s *Subscription) handleErasedLocked(erasure Erasure) {
	if !s.isNextLocked(erasure.ID) {
		return
	}
	s.inbox.erase(erasure)
	if next := (item{notice: &notice{erasure: &erasure}}); !s.overflowsLocked(&next) {
		s.advanceLocked(erasure.Cursor())
		s.addLocked(next)
	}
}

func (s *Subscription) handleSkippedLocked(through Cursor) {
	if !s.maySkipLocked() {
		// The relay still goes by a SUBSCRIBE from the first replay. Asked afresh, it says why the cursor has expired.
		s.resubscribeLocked(fmt.Errorf("events up to %d were removed", through.ID))
		return
	}
	if next := (item{notice: &notice{skippedThrough: &through}}); through.ID > s.skippedThrough && !s.overflowsLocked(&next) {
		s.skippedThrough = through.ID
		s.addLocked(next)
	}
}

// handleAccessLocked neither checks nor moves the position. If the change does not fit,
// the resume makes up for it with the whole set.
func (s *Subscription) handleAccessLocked(change AccessChange) {
	if next := (item{notice: &notice{access: &change}}); !s.overflowsLocked(&next) {
		s.addLocked(next)
	}
}

func (s *Subscription) isNextLocked(id int64) bool { return s.phase != paused && id > s.received.ID }

// overflowsLocked unsubscribes if the inbox has no room. It subscribes again once the application has made some.
func (s *Subscription) overflowsLocked(next *item) bool {
	if held := *s.inbox.countFor(next); held == 0 || held+next.cost() <= s.client.options.BufferBytes {
		return false
	}
	s.unsubscribeLocked()
	s.setBehindLocked()
	return true
}

func (s *Subscription) handleSyncedLocked(at Cursor) {
	if s.phase == paused {
		return
	}
	s.skipToLocked(at)
	if s.firstReplayEnd == untilLive {
		s.firstReplayEnd = s.received.ID
		s.addMarkerLocked(false) // for a checkpoint
	}
	if s.phase != live {
		s.phase, s.liveAt = live, time.Now()
	}
	s.cancelRetryLocked()
	s.setStateLocked(Live, nil)
}

func (s *Subscription) handleSyncRequiredLocked(reason protocol.Reason, after Cursor) {
	if reason == protocol.ReasonEphemeral {
		s.addMarkerLocked(true)
		return
	}
	if reason != protocol.ReasonBackpressure && reason != protocol.ReasonLimit {
		s.resubscribeLocked(fmt.Errorf("the relay reported a gap for the unknown reason %q", reason)) // right whether it paused or not
		return
	}
	if s.phase == paused || s.retryTimer != nil {
		return
	}
	noProgress := fmt.Errorf("repairs make no progress: the relay keeps reporting a gap after event %d", after.ID)
	if s.phase == replaying && after.ID <= s.requestedAfter {
		// Either an echo of the signal being repaired, or a repair that failed.
		// Keep listening, and ask again only if nothing comes.
		s.backOffLocked(noProgress)
		return
	}
	s.resetBackoffIfStableLocked()
	s.skipToLocked(after)
	s.phase = paused
	if s.repairPending {
		s.backOffLocked(noProgress)
	} else {
		s.repairPending = true
		s.setBehindLocked()
	}
}

func (s *Subscription) handleClosedLocked(err *Error) {
	s.removeRouteLocked()
	if err.Code == protocol.CodeUnavailable {
		s.resubscribeLocked(err)
	} else {
		s.endLocked(err)
	}
}

// advanceLocked moves the received position forward, which is what progress means.
func (s *Subscription) advanceLocked(to Cursor) {
	s.received = to
	s.resetBackoffLocked()
	s.cancelRetryLocked()
	if s.state == Degraded {
		s.setBehindLocked()
	}
}

// skipToLocked notes that every match up to a position has been received.
func (s *Subscription) skipToLocked(position Cursor) {
	if position.ID > s.received.ID {
		s.advanceLocked(position)
		s.addMarkerLocked(false)
	}
}

func (s *Subscription) addMarkerLocked(loss bool) { s.addLocked(item{loss: loss}) }

func (s *Subscription) addLocked(next item) {
	next.position, next.arrived = s.received, s.lastActivity.Sub(s.createdAt)
	s.inbox.add(next)
	s.ready.Notify()
}

func (s *Subscription) resubscribeLocked(cause error) {
	s.unsubscribeLocked()
	s.backOffLocked(cause)
}

// backOffLocked counts a failed repair and delays the next.
func (s *Subscription) backOffLocked(cause error) {
	s.failedRepairs++
	s.cause = cause
	s.setBehindLocked()
	var timer *time.Timer
	timer = time.AfterFunc(repairDelay(s.failedRepairs), func() {
		s.client.mu.Lock()
		defer s.client.updateStateAndUnlock()
		if s.retryTimer == timer {
			s.retryLocked()
		}
	})
	s.retryTimer = timer
}

// retryLocked asks again after a backoff.
func (s *Subscription) retryLocked() {
	s.retryTimer = nil
	if s.phase == replaying && s.overHalfFullLocked() {
		s.unsubscribeLocked() // the relay may not have paused, and waiting for room would skip what it sends
	} else if s.phase == replaying {
		s.phase = paused
	}
	s.sendDueRequestLocked()
}

func (s *Subscription) cancelRetryLocked() {
	if s.retryTimer != nil {
		s.retryTimer.Stop()
		s.retryTimer = nil
	}
}

func (s *Subscription) resetBackoffIfStableLocked() {
	if s.phase == live && time.Since(s.liveAt) >= stableAfter {
		s.resetBackoffLocked()
	}
}

func (s *Subscription) resetBackoffLocked() { s.repairPending, s.failedRepairs = false, 0 }

// setBehindLocked sets the state of a subscription that is not live.
func (s *Subscription) setBehindLocked() {
	switch {
	case s.failedRepairs >= degradedAfter:
		s.setStateLocked(Degraded, s.cause)
	case s.started:
		s.setStateLocked(Repairing, s.cause)
	}
}

func (s *Subscription) setStateLocked(state State, cause error) {
	if state != s.state {
		s.client.stateDirty = true
	}
	s.state, s.cause = state, cause
}

func (s *Subscription) unsubscribeLocked() {
	if conn := s.client.conn; conn != nil && s.phase != unsubscribed {
		conn.sendLocked(&protocol.Frame{Type: protocol.TypeUnsubscribe, Sub: s.id})
	}
	s.removeRouteLocked()
}

// removeRouteLocked ignores whatever else comes under the subscription's current number.
func (s *Subscription) removeRouteLocked() {
	if conn := s.client.conn; conn != nil {
		delete(conn.routes, s.id)
	}
	s.resetBackoffIfStableLocked()
	s.cancelRetryLocked()
	s.phase = unsubscribed
}

func (s *Subscription) disconnectLocked() {
	s.removeRouteLocked()
	s.resetBackoffLocked()
	s.setStateLocked(Connecting, nil)
}

func (s *Subscription) endLocked(err error) {
	if errors.Is(err, ErrClosed) {
		s.inbox = inbox{}
	}
	if s.state == Closed {
		return
	}
	s.unsubscribeLocked()
	s.setStateLocked(Closed, err)
	delete(s.client.subscriptions, s)
	if !s.started {
		close(s.startResolved)
	}
	s.ready.Notify()
}
