package fanout

import (
	"github.com/gapless-relay/gapless/protocol"
)

// A subscription moves through these states. In opening, pausing and ending, it
// waits for the writer to reach its mark in the queue.
//
//	opening ─► replaying ─── reaches the head ───► live
//	            ▲  ▲  │ max_bytes sent              │ a durable event does not fit
//	       SYNC │  │  ▼                             ▼
//	            └──┼ paused ◄── Signal ───────── pausing
//	               └─────────── Repair ─────────────┘
//
// Shedding can also move a live one on to pausing, or back to replaying if it has
// yet to be sent SYNCED.
//
// A failure leads to ending, and from there to removed, as unsubscribing does at once.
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

type subscription struct {
	// Fixed.
	id       int64
	conn     *Conn
	patterns protocol.Patterns
	overflow Overflow
	cost     int // in the budget

	// Under the hub's lock.
	members []*member

	// Under the connection's lock.
	state state
	// cursor is where the next replay goes on from. It means nothing while live.
	cursor protocol.Cursor
	// sent is the position up to which the writer has been given every match.
	sent protocol.Cursor
	// synced is the position in the latest SYNCED, which may still be waiting.
	synced        protocol.Cursor
	syncedWaiting bool
	allowance     allowance
	lostDurable   int64           // since the last signal
	lostEphemeral int64           // likewise
	queued        int             // entries in the queue
	cause         *protocol.Error // why it is ending
}

// offer reports whether the event, which follows head, was queued.
func (s *subscription) offer(e *Event, head protocol.Cursor) bool {
	if s.state >= ending || s.state != live && !e.ephemeral() {
		return false
	}
	switch c := s.conn; {
	case c.queue.fits(e, c.hub.config.SendBuffer):
		c.queue.push(entry{sub: s, event: e})
		return true
	case e.ephemeral():
		s.dropEphemeral(1)
	default:
		s.dropDurable(1, head)
	}
	return false
}

// dropDurable opens a gap after a position, or moves the start of one back to it.
func (s *subscription) dropDurable(events int64, after protocol.Cursor) {
	s.conn.hub.counters.droppedDurable.Add(events)
	s.cursor, s.lostDurable = after, s.lostDurable+events
	if s.state == live {
		s.enter(pausing)
		s.mark(markPaused)
	}
}

func (s *subscription) dropEphemeral(events int64) {
	s.conn.hub.counters.droppedEphemeral.Add(events)
	// Nothing may follow the CLOSED of one that is ending.
	if s.overflow == Signal && s.state != ending {
		if s.lostEphemeral == 0 {
			s.mark(markEphemeralLoss)
		}
		s.lostEphemeral += events
	}
}

func (s *subscription) checkpoint(head protocol.Cursor) {
	if !s.syncedWaiting && head.ID > s.synced.ID {
		s.synced, s.syncedWaiting = head, true
		s.mark(markCheckpoint)
	}
}

// end closes the subscription after what is already queued for it.
func (s *subscription) end(cause error) {
	s.cause = protocol.AsError(cause)
	s.enter(ending)
	s.mark(markEnded)
}

// replay joins the line for the connection's one page.
func (s *subscription) replay(maxBytes int64) {
	s.allowance = allowance{maxBytes: maxBytes}
	s.enter(replaying)
	s.conn.turns = append(s.conn.turns, s)
}

// repair replays a gap, from the bound or from an earlier position.
func (s *subscription) repair(after protocol.Cursor, maxBytes int64) {
	if after.ID < s.cursor.ID {
		s.cursor = after
	}
	s.sent = s.cursor
	s.conn.hub.counters.repairs.Add(1)
	s.replay(maxBytes)
}

// reach is called when the writer gets to a mark. It returns what to send, if anything.
func (s *subscription) reach(m mark) *protocol.Frame {
	switch m {
	case markOpened:
		s.replay(s.allowance.maxBytes)
		return s.position(protocol.TypeSubscribed, s.cursor)
	case markPaused:
		return s.overflowed()
	case markEphemeralLoss:
		lost := s.lostEphemeral
		s.lostEphemeral = 0
		return s.signal(protocol.ReasonEphemeral, lost)
	case markCheckpoint:
		s.syncedWaiting = false
		return s.position(protocol.TypeSynced, s.synced)
	default:
		s.conn.ended = append(s.conn.ended, s)
		return &protocol.Frame{Type: protocol.TypeClosed, Sub: s.id, Code: s.cause.Code, Message: s.cause.Message}
	}
}

func (s *subscription) overflowed() *protocol.Frame {
	lost := s.lostDurable
	s.lostDurable = 0
	switch s.overflow {
	case Signal:
		return s.pause(protocol.ReasonBackpressure, lost)
	case Repair:
		s.repair(s.cursor, 0)
	case Disconnect:
		s.conn.err = ErrOverflow
	}
	return nil
}

func (s *subscription) pause(reason protocol.Reason, dropped int64) *protocol.Frame {
	s.enter(paused)
	s.sent = s.cursor
	return s.signal(reason, dropped)
}

func (s *subscription) signal(reason protocol.Reason, dropped int64) *protocol.Frame {
	s.conn.hub.counters.signals(reason).Add(1)
	return &protocol.Frame{Type: protocol.TypeSyncRequired, Sub: s.id, After: new(s.sent), Reason: reason, Dropped: dropped}
}

func (s *subscription) position(t protocol.Type, at protocol.Cursor) *protocol.Frame {
	s.sent = at
	return &protocol.Frame{Type: t, Sub: s.id, ID: at.ID, TS: at.TS}
}

func (s *subscription) mark(m mark) { s.conn.queue.push(entry{sub: s, mark: m}) }

func (s *subscription) enter(next state) {
	gauge := &s.conn.hub.counters.paused
	if s.state == pausing || s.state == paused {
		gauge.Add(-1)
	}
	if s.state = next; next == pausing || next == paused {
		gauge.Add(1)
	}
}
