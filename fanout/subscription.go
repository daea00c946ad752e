package fanout

import (
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A subscription moves through these states. In opening, pausing and ending, it
// waits for the writer to reach its control frame in the queue.
//
//	opening ─► replaying ─── reaches the head ───► live
//	            ▲  ▲  │ max_bytes sent              │ a durable event does not fit
//	       SYNC │  │  ▼                             ▼
//	            └──┼ paused ◄── Signal ───────── pausing
//	               └─────────── Repair ─────────────┘
//
// Shedding can also move a live one on to pausing, or back to replaying if it has
// yet to be sent SYNCED. When retention overtakes the node, every live one goes through pausing.
//
// A failure or a lost right leads from any state to ending, and from there to removed, as
// unsubscribing does at once.
//
// Only a live one is sent the hub's durable events. It stops at its first drop,
// so what the client holds never has a hole, and one cursor describes it.
type state uint8

const (
	opening state = iota
	replaying
	live
	pausing
	paused
	ending
	removed
)

// Overflow says what follows when a durable event is dropped.
type Overflow uint8

const (
	// Signal sends SYNC_REQUIRED, and waits for [Conn.Sync].
	Signal Overflow = iota
	// Repair replays the gap unasked. The client never sees SYNC_REQUIRED.
	Repair
	// Disconnect ends the connection with [ErrOverflow], after what was queued.
	Disconnect
)

// A subscription's methods all need its connection's mu to be held.
type subscription struct {
	// Set by Subscribe.
	id        int64
	conn      *Conn
	asked     protocol.Patterns
	rights    Rights
	overflow  Overflow
	startedAt time.Time
	// These are as in the Request.
	removal, progress, skipRemoved, latest, allowed bool
	// access is set if it is sent ACCESS.
	access bool

	// patterns is asked, or with allowed the part of that which may be read. It changes
	// under conn.reviewMu, the hub's mu and conn.mu, so any of them lets it be read.
	patterns protocol.Patterns

	// Guarded by conn.hub.mu. One with allowed has the map, which the others are spared.
	indexEntries     []*indexEntry
	entriesByPattern map[string]*indexEntry

	// Guarded by conn.mu.
	state state
	cost  int // in the budget
	// cursor is where the next replay goes on from. It means nothing while live.
	cursor protocol.Cursor
	// gapTS is the ts of the first event that its latest gap lacks, which may be long after the cursor's.
	gapTS int64
	// sent is the position up to which the writer has been given every match.
	sent protocol.Cursor
	// synced is the position in the latest SYNCED, which may still be waiting.
	synced        protocol.Cursor
	syncedWaiting bool
	quota         replayQuota
	lostDurable   int64           // since the last signal
	lostEphemeral int64           // likewise
	queued        int             // entries in the queue
	cause         *protocol.Error // why it is ending
	// skipUntilSynced is skipRemoved until the first SYNCED.
	skipUntilSynced bool
	// skippedTold is the id in the latest SKIPPED.
	skippedTold int64
	// progressAt is when the replay began, or last sent PROGRESS.
	progressAt time.Time
	// replacedThrough is the id that the hub must reach before it may go live.
	replacedThrough int64
	// sharedTurns counts the shared reads of this replay. It is set to their limit for one that must read alone.
	sharedTurns int
	// revision is that of patterns, and told that of the latest reset.
	revision, told revision
	// lastSweep is set once it has been refused, and drops all that is left of it.
	lastSweep *sweep
}

// wants reports whether the client understands the event. Unlike the other methods, it needs no lock.
func (s *subscription) wants(e *Event) bool { return !e.notice || s.removal }

// offer reports whether the event, which follows head, was queued.
func (s *subscription) offer(e *Event, head protocol.Cursor) bool {
	if s.state == ending || s.state == removed || !s.wants(e) {
		return false
	}
	if s.state != live && !e.ephemeral() {
		return false // its replay will read the event
	}
	c := s.conn
	switch {
	case c.queue.fits(e, c.hub.config.SendBuffer):
		c.queue.push(entry{sub: s, event: e})
		return true
	case e.ephemeral():
		s.dropEphemeral(1)
	default:
		s.gapTS = e.Cursor.TS
		s.dropDurable(1, head)
	}
	return false
}

// dropDurable opens a gap after a position, or moves the start of one back to it.
func (s *subscription) dropDurable(events int64, after protocol.Cursor) {
	s.conn.hub.counters.droppedDurable.Add(events)
	s.cursor = after
	s.lostDurable += events
	if s.state == live {
		s.setState(pausing)
		s.queueControl(controlOverflow)
	}
}

func (s *subscription) dropEphemeral(events int64) {
	s.conn.hub.counters.droppedEphemeral.Add(events)
	// Nothing may follow the CLOSED of one that is ending.
	if s.overflow == Signal && s.state != ending {
		if s.lostEphemeral == 0 {
			s.queueControl(controlEphemeralLoss)
		}
		s.lostEphemeral += events
	}
}

func (s *subscription) checkpoint(head protocol.Cursor) {
	if !s.syncedWaiting && head.ID > s.synced.ID {
		s.synced, s.syncedWaiting = head, true
		s.queueControl(controlCheckpoint)
	}
}

// end closes the subscription after what is already queued for it.
func (s *subscription) end(cause error) {
	s.cause = protocol.AsError(cause)
	s.setState(ending)
	s.queueControl(controlClosed)
}

// startReplay puts the subscription in its connection's replay queue.
func (s *subscription) startReplay(maxBytes int64) {
	s.quota, s.progressAt = replayQuota{maxBytes: maxBytes}, time.Now()
	s.setState(replaying)
	s.conn.replayQueue = append(s.conn.replayQueue, s)
}

// startRepair replays a gap, from its start or from an earlier position.
func (s *subscription) startRepair(after protocol.Cursor, maxBytes int64) {
	if after.ID < s.cursor.ID {
		s.cursor = after
	}
	s.sent, s.told, s.sharedTurns = s.cursor, untold, 0
	s.conn.hub.counters.repairs.Add(1)
	s.startReplay(maxBytes)
}

// handleControl is called when the writer reaches a control frame. It returns what to send, if anything.
func (s *subscription) handleControl(control controlFrame) *protocol.Frame {
	switch control {
	case controlSubscribed:
		if s.state == opening && !s.access {
			s.startReplay(s.quota.maxBytes)
		}
		return s.positionFrame(protocol.TypeSubscribed, s.cursor)
	case controlOverflow:
		return s.handleOverflow()
	case controlEphemeralLoss:
		lost := s.lostEphemeral
		s.lostEphemeral = 0
		return s.syncRequiredFrame(protocol.ReasonEphemeral, lost)
	case controlCheckpoint:
		s.syncedWaiting = false
		return s.positionFrame(protocol.TypeSynced, s.synced)
	default:
		s.conn.ended = append(s.conn.ended, s)
		return &protocol.Frame{Type: protocol.TypeClosed, Sub: s.id, Code: s.cause.Code, Message: s.cause.Message}
	}
}

func (s *subscription) handleOverflow() *protocol.Frame {
	lost := s.lostDurable
	s.lostDurable = 0
	switch {
	case s.state == ending:
	case s.overflow == Repair || lost == 0: // with none lost, it was the node that fell behind
		s.startRepair(s.cursor, 0)
	case s.overflow == Signal:
		return s.pause(protocol.ReasonBackpressure, lost)
	case s.overflow == Disconnect:
		s.conn.err = ErrOverflow
	}
	return nil
}

func (s *subscription) pause(reason protocol.Reason, dropped int64) *protocol.Frame {
	s.setState(paused)
	s.sent = s.cursor
	return s.syncRequiredFrame(reason, dropped)
}

func (s *subscription) syncRequiredFrame(reason protocol.Reason, dropped int64) *protocol.Frame {
	s.conn.hub.counters.signals(reason).Add(1)
	return &protocol.Frame{Type: protocol.TypeSyncRequired, Sub: s.id, After: new(s.sent), Reason: reason, Dropped: dropped}
}

func (s *subscription) positionFrame(t protocol.Type, at protocol.Cursor) *protocol.Frame {
	s.sent = at
	return &protocol.Frame{Type: t, Sub: s.id, ID: at.ID, TS: at.TS}
}

func (s *subscription) queueControl(control controlFrame) {
	s.conn.queue.push(entry{sub: s, control: control})
}

func (s *subscription) setState(next state) {
	gauge := &s.conn.hub.counters.paused
	if s.state == pausing || s.state == paused {
		gauge.Add(-1)
	}
	s.state = next
	if next == pausing || next == paused {
		gauge.Add(1)
	}
}
