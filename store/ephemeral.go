package store

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// PublishEphemeral delivers the entry to this node's sink at once, and then to
// the other nodes, if any. It calls done, which must not block, once that has succeeded
// or failed; so a caller that bounds what it has waiting bounds the queue too.
// The entry's Key is not used.
func (s *Store) PublishEphemeral(entry Entry, done func(protocol.Cursor)) {
	q := s.ephemerals
	event := protocol.Event{ID: q.lastID.Add(-1), TS: time.Now().UnixMicro(), Stream: entry.Stream, Data: entry.Data, From: entry.From}
	s.follower.sink.DeliverEphemeral([]protocol.Event{event})
	if !s.Health().Reachable || !q.add(outgoing{event, done}) {
		done(event.Cursor())
	}
}

type outgoing struct {
	event protocol.Event
	done  func(protocol.Cursor)
}

// An ephemeralQueue holds events on their way to other nodes.
type ephemeralQueue struct {
	due    notify.Signal
	lastID atomic.Int64

	mu sync.Mutex
	// Guarded by mu.
	waiting []outgoing
	closed  bool
}

func newEphemeralQueue() *ephemeralQueue { return &ephemeralQueue{due: notify.New()} }

func (q *ephemeralQueue) add(o outgoing) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.waiting = append(q.waiting, o)
		q.due.Notify()
	}
	return !q.closed
}

func (q *ephemeralQueue) takeAll(closing bool) []outgoing {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := q.waiting
	q.waiting, q.closed = nil, closing
	return waiting
}

func (s *Store) runEphemerals(ctx context.Context) {
	for s.ephemerals.due.Wait(ctx) {
		for waiting := s.ephemerals.takeAll(false); len(waiting) > 0; {
			if !s.peers.hasPeers() {
				finish(waiting)
				break
			}
			message, n := packEphemerals(waiting, s.config.BatchBytes)
			if s.broadcast(ctx, split(s.node, message)...) != nil && !s.Health().Reachable {
				n = len(waiting) // while the database is unreachable, they reach this node alone
			}
			finish(waiting[:n])
			waiting = slices.Delete(waiting, 0, n)
		}
	}
	finish(s.ephemerals.takeAll(true))
}

func finish(sent []outgoing) {
	for _, o := range sent {
		o.done(o.event.Cursor())
	}
}

// packEphemerals writes the first events as a message of EVENT frames.
func packEphemerals(waiting []outgoing, maxBytes int) (message []byte, n int) {
	for ; n < len(waiting) && len(message) < maxBytes; n++ {
		e := waiting[n].event
		frame := protocol.Frame{Type: protocol.TypeEvent, Sub: 1, ID: e.ID, TS: e.TS, Stream: e.Stream, Data: e.Data, From: e.From}
		message = frame.AppendJSON(append(message, ','))
	}
	message[0] = '['
	return append(message, ']'), n
}

func unpackEphemerals(message []byte) (events []protocol.Event) {
	for frame, err := range protocol.Decode(message) {
		if err == nil && frame.Type == protocol.TypeEvent && frame.ID < 0 {
			events = append(events, frame.Event())
		}
	}
	return events
}
