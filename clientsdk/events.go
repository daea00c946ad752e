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
			if next.notice != nil {
				s.reportNotices(ctx, next.notice)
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

// take leaves a notice in the inbox, so that the cursor passes it only after its hook.
func (s *Subscription) take() (next item, ok bool, err error) {
	s.client.mu.Lock()
	defer s.client.updateStateAndUnlock()
	if n := s.inbox.nextNotice(); n != nil {
		return item{notice: n}, true, nil
	}
	if next, ok = s.popLocked(); !ok && s.state == Closed {
		err = s.cause
	}
	return next, ok, err
}

func (s *Subscription) popLocked() (item, bool) {
	next, ok := s.inbox.pop()
	if ok {
		s.taken = next.position
		s.sendDueRequestLocked()
	}
	return next, ok
}

// reportNotices calls the hooks for n and the notices right behind it. One erase can
// leave thousands, so there is no checkpoint between them.
func (s *Subscription) reportNotices(ctx context.Context, n *notice) {
	for ; n != nil && ctx.Err() == nil; n = s.passNotice() {
		s.client.mu.Lock()
		onErased, onSkipped, onAccess := s.onErased, s.onSkipped, s.onAccess
		s.client.mu.Unlock()
		switch {
		case n.erasure != nil && onErased != nil:
			onErased(*n.erasure)
		case n.skippedThrough != nil && onSkipped != nil:
			onSkipped(*n.skippedThrough)
		case n.access != nil && onAccess != nil:
			onAccess(*n.access)
		}
	}
}

// passNotice takes the notice that was reported, and returns the next item if that is one too.
func (s *Subscription) passNotice() *notice {
	s.client.mu.Lock()
	defer s.client.updateStateAndUnlock()
	s.popLocked()
	return s.inbox.nextNotice()
}

// A checkpoint is what an application saves in order to resume.
type checkpoint struct {
	cursor      Cursor
	firstReplay bool
}

func (s *Subscription) checkpoint() {
	s.client.mu.Lock()
	hook, current := s.onCheckpoint, checkpoint{s.taken, s.inFirstReplayLocked()}
	due := hook != nil && (s.saved == nil || *s.saved != current)
	if due {
		s.saved = new(current)
	}
	s.client.mu.Unlock()
	if due {
		hook(current.cursor)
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
// positions that the relay reports on a quiet stream. A cursor comes a second time
// if [Subscription.FirstReplay] has changed since.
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

// OnErased sets a hook that the Events loop calls with each notice of an erase, in
// order with the events, and before the cursor passes it. Events that are still
// buffered when their notice arrives are dropped. Set it before the loop begins.
func (s *Subscription) OnErased(hook func(Erasure)) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.onErased = hook
}

// OnSkipped sets a hook that the Events loop calls before it passes events that
// retention has removed. They lie up to through, and kept events may lie among them.
func (s *Subscription) OnSkipped(hook func(through Cursor)) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.onSkipped = hook
}

// OnAccess sets a hook that the Events loop calls with each change of what a subscription
// with [Start.Allowed] takes, in order with the events. The first call gives the whole
// set, as does one after each resume or repair. Set it before the loop begins.
func (s *Subscription) OnAccess(hook func(AccessChange)) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.onAccess = hook
}
