package store

import (
	"cmp"
	"sync"
	"time"
)

// aheadLimit is how far the log may be ahead of the database's clock before that is logged.
const aheadLimit = time.Minute

// Health is what a node knows of its database.
type Health struct {
	// Reachable is set while the log can be read.
	Reachable bool
	// Listening is set while notifications are known to arrive. Without them,
	// other nodes' durable events wait for a poll, and their ephemeral ones are lost.
	Listening bool
	// Writable is unset from when a write has failed until one works. The log may
	// be readable meanwhile: with a full disk, or without its synchronous standby.
	Writable bool
	// Cause says why Reachable or Writable is unset, in words that are fit for
	// a client. It is empty if the cause is not known.
	Cause string
	// Lag is how many events the node had yet to read, at the latest poll.
	Lag int64
	// OutboxAge is how long the first SQL publish in line had waited, at the latest look.
	OutboxAge time.Duration
	// LogAhead is by how much the newest event's time is past the database's clock.
	LogAhead time.Duration
	// Rewinds counts the times that the log was found to have lost events.
	Rewinds int64
	// BroadcastFailures counts the notifications for other nodes that could not be
	// sent. BroadcastFailing is set if the latest was one.
	BroadcastFailures int64
	BroadcastFailing  bool
	// QueueUsage is the share of the server's notification queue that is in use.
	QueueUsage float64
	// Peers counts the other nodes that hold a lease.
	Peers int
	// Upgraded is set once no node of v0.1.0 can use the database, so that the features which it lacks may be used.
	Upgraded bool
}

type health struct {
	mu sync.Mutex
	// Guarded by mu.
	read, append, drain, broadcast outcome
	// figures holds the fields that are measured, and not derived from the above.
	figures Health
}

// An outcome is how the latest attempt at some work ended.
type outcome struct {
	err   error
	since time.Time // when the present run of failures began
}

// Health returns what the latest poll and probe showed.
func (s *Store) Health() Health {
	s.health.mu.Lock()
	h := s.health.figures
	readErr, writeErr := s.health.read.err, cmp.Or(s.health.append.err, s.health.drain.err)
	h.BroadcastFailing = s.health.broadcast.err != nil
	s.health.mu.Unlock()

	h.Reachable, h.Writable, h.Cause = readErr == nil, writeErr == nil, causeOf(cmp.Or(readErr, writeErr))
	h.Listening, h.Peers = s.peers.figures()
	return h
}

// record sets one of the health's outcomes, and returns what it was.
func (h *health) record(o *outcome, began time.Time, err error) (previous outcome) {
	h.mu.Lock()
	defer h.mu.Unlock()
	previous = *o
	if o.err == nil {
		o.since = began
	}
	o.err = err
	return previous
}

func (h *health) measure(update func(figures *Health)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	update(&h.figures)
}

// noteRead records the outcome of a poll that began at the given time.
func (s *Store) noteRead(began time.Time, err error) {
	if previous := s.health.record(&s.health.read, began, err); err != nil && previous.err == nil {
		s.log.Error("the database is unreachable; retrying", "error", err)
	} else if err == nil && previous.err != nil {
		s.log.Info("the database is back", "unreachable_for", time.Since(previous.since).Round(time.Millisecond))
	}
}

// noteWrite records the outcome of an append or a drain.
func (s *Store) noteWrite(o *outcome, err error) {
	if previous := s.health.record(o, time.Now(), err); err == nil && previous.err != nil {
		s.log.Info("the database commits again")
	}
}

func (s *Store) noteBroadcast(err error) {
	if err != nil {
		s.health.measure(func(figures *Health) { figures.BroadcastFailures++ })
	}
	if err != nil && !s.Health().Reachable {
		return // the outage is already in the log, and in the health
	}
	if previous := s.health.record(&s.health.broadcast, time.Now(), err); err != nil && previous.err == nil {
		s.log.Warn("notifications cannot be sent: other nodes wait for a poll, and miss this node's ephemeral events", "error", err)
	} else if err == nil && previous.err != nil {
		s.log.Info("notifications can be sent again")
	}
}

func (s *Store) noteLogAhead(ahead time.Duration) {
	var previous time.Duration
	s.health.measure(func(figures *Health) { previous, figures.LogAhead = figures.LogAhead, ahead })
	if ahead > aheadLimit && previous <= aheadLimit {
		s.log.Error("the newest event is dated after the database's clock, and so is each new one, so they expire late. "+
			"Correct that clock if it is wrong now, and until it catches up remove old events with `gapless trim --through`",
			"ahead", ahead.Round(time.Second))
	}
}
