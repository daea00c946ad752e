package clientsdk

import (
	"context"
	"errors"
	"iter"
)

var errTwoLoops = errors.New("another loop is reading this subscription's events; read them in one loop, or subscribe twice")

// Events yields the events. An error is the last thing that it yields: that of
// ctx, [ErrClosed], or, after the events already received, an [*Error].
//
// Leaving the loop keeps the subscription open, and a later loop goes on with
// the next event. Only one may run at a time. Its body may use the client.
func (s *Subscription) Events(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		if s.setLooping(true) {
			yield(Event{}, errTwoLoops)
			return
		}
		defer s.setLooping(false)
		for {
			s.checkpoint()
			next, err := s.next(ctx)
			if err != nil {
				yield(Event{}, err)
				return
			}
			if next.loss {
				s.reportLoss()
			}
			if next.isEvent() && !yield(next.event, nil) {
				return
			}
		}
	}
}

func (s *Subscription) setLooping(looping bool) (was bool) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	was, s.looping = s.looping, looping
	return was
}

func (s *Subscription) next(ctx context.Context) (item, error) {
	for ctx.Err() == nil {
		if next, ok, err := s.take(); ok || err != nil {
			return next, err
		}
		s.ready.Wait(ctx)
	}
	return item{}, ctx.Err()
}

func (s *Subscription) take() (next item, ok bool, err error) {
	s.client.mu.Lock()
	defer s.client.updateStateAndUnlock()
	if next, ok = s.inbox.pop(); ok {
		s.taken = next.position
		s.sendDueRequestLocked()
	} else if s.state == Closed {
		err = s.cause
	}
	return next, ok, err
}

func (s *Subscription) checkpoint() {
	s.client.mu.Lock()
	hook, cursor := s.onCheckpoint, s.taken
	due := hook != nil && (s.saved == nil || *s.saved != cursor)
	if due {
		s.saved = new(cursor)
	}
	s.client.mu.Unlock()
	if due {
		hook(cursor)
	}
}

func (s *Subscription) reportLoss() {
	s.client.mu.Lock()
	hook := s.onLoss
	s.client.mu.Unlock()
	if hook != nil {
		hook()
	}
}

// OnCheckpoint sets a hook that the Events loop calls with each cursor worth
// saving: the start, an event's once the loop's body has handled it, and
// positions that the relay reports on a quiet stream.
//
// A body that leaves the loop may have failed, so its event is not reported
// unless a loop is entered again. If it succeeded, save [Subscription.Cursor].
func (s *Subscription) OnCheckpoint(hook func(Cursor)) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.onCheckpoint = hook
}

// OnEphemeralLoss sets a hook that the Events loop calls where ephemeral events
// may have been lost: the relay dropped some, or the subscription was interrupted.
func (s *Subscription) OnEphemeralLoss(hook func()) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.onLoss = hook
}
