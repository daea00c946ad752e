package session

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// EntryOverhead is roughly the memory that a publish takes beside its texts, until it is answered.
const EntryOverhead = 256

// A Replier is told the outcome of each [Session.Publish] that returned nil.
type Replier interface {
	// Published is given the frame's ref, and the size of its data. It must not block.
	Published(ref int64, dataBytes int, receipt store.Receipt, err error)
}

// Publish accepts one PUBLISH of a connection, whose outcome goes to the replier later.
// A durable one stays in the session until [Session.Flush], so that a message's
// publishes reach the store together.
//
// Over the publish rate, or short of memory, it waits. Refusing one publish and
// taking the next would break their order. If the wait fails, the error is the
// context's or [memory.ErrFull], and the connection must close.
func (s *Session) Publish(ctx context.Context, f *protocol.Frame, asOf time.Time, replier Replier) error {
	if err := s.awaitRate(ctx); err != nil {
		return err
	}
	ref, dataBytes, cost := f.Ref, len(f.Data), len(f.Data)+len(f.Stream)+len(f.Key)+EntryOverhead
	if err := s.takeForPublish(ctx, cost); err != nil {
		return err
	}
	var entry store.Entry
	if err := s.checkWrite(ctx, asOf, func() (err error) {
		entry, err = s.entry(f)
		return err
	}); err != nil {
		s.account.Add(memory.Publishes, -cost)
		return err
	}
	// The memory goes back first, since the account may close with the last answer.
	done := func(receipts []store.Receipt, err error) {
		s.account.Add(memory.Publishes, -cost)
		var receipt store.Receipt
		if err == nil {
			receipt = receipts[0]
		}
		replier.Published(ref, dataBytes, receipt, err)
	}
	if f.Ephemeral {
		s.publishEphemeral(entry, done)
	} else {
		s.unflushed = append(s.unflushed, store.Append{Entries: []store.Entry{entry}, Done: done})
	}
	return nil
}

// awaitRate counts one event against the publish rate, and waits until that allows it.
func (s *Session) awaitRate(ctx context.Context) error {
	now := time.Now()
	if wait := s.limiter.ReserveN(now, 1).DelayFrom(now); wait > 0 {
		s.Flush()
		if !notify.Sleep(ctx, wait) {
			return ctx.Err()
		}
	}
	return nil
}

// Flush hands the accepted publishes to the store. Call it before any wait.
func (s *Session) Flush() {
	s.publisher.Publish(s.unflushed...)
	s.unflushed = nil
}

// AwaitMemory waits as a publish would while the session holds too much memory.
// It is for other requests, whose answers add to that.
func (s *Session) AwaitMemory(ctx context.Context) error { return s.takeForPublish(ctx, 0) }

func (s *Session) takeForPublish(ctx context.Context, bytes int) error {
	if s.account.TryTake(memory.Publishes, bytes) {
		return nil
	}
	s.Flush()
	return s.account.Take(ctx, memory.Publishes, bytes)
}

// An Outcome has a receipt for each event of a request, or an error.
type Outcome struct {
	Receipts []store.Receipt
	Err      error
}

// PublishAll queues the events of one HTTP request, all or none, and returns where the
// outcome comes. array says that the body was an array, even if of one event. It keeps
// nothing of the frames. Over the publish rate, it fails with a [RateError].
func (s *Session) PublishAll(ctx context.Context, frames []protocol.Frame, array bool) (<-chan Outcome, error) {
	if err := s.AddToQuota(len(frames) * EntryOverhead); err != nil {
		return nil, err
	}
	var entries []store.Entry
	if err := s.checkWrite(ctx, time.Now(), func() (err error) {
		entries, err = s.entries(frames, array)
		return err
	}); err != nil {
		return nil, err
	}
	if err := s.checkRate(len(entries)); err != nil {
		return nil, err
	}
	outcome := make(chan Outcome, 1)
	done := func(receipts []store.Receipt, err error) { outcome <- Outcome{receipts, err} }
	if !array && frames[0].Ephemeral {
		s.publishEphemeral(entries[0], done)
	} else {
		s.publisher.Publish(store.Append{Entries: entries, Done: done})
	}
	return outcome, nil
}

func (s *Session) publishEphemeral(entry store.Entry, done func([]store.Receipt, error)) {
	s.node.Store.PublishEphemeral(entry, func(at protocol.Cursor) { done([]store.Receipt{{Cursor: at}}, nil) })
}

func (s *Session) entries(frames []protocol.Frame, array bool) ([]store.Entry, error) {
	entries := make([]store.Entry, len(frames))
	for i := range frames {
		var err error
		if entries[i], err = s.entry(&frames[i]); err == nil && array && frames[i].Ephemeral {
			err = protocol.CodeBadRequest.Errorf("an array is stored all or nothing, so it cannot hold an ephemeral event; send that alone")
		}
		if err != nil && array {
			refusal := protocol.AsError(err)
			return nil, refusal.Code.Errorf("event %d of the array: %s", i+1, refusal.Message)
		} else if err != nil {
			return nil, err
		}
	}
	return entries, checkExpects(frames)
}

// entry checks a PUBLISH frame. The entry does not share the frame's memory.
func (s *Session) entry(f *protocol.Frame) (store.Entry, error) {
	if err := protocol.CheckStream(f.Stream); err != nil {
		return store.Entry{}, err
	}
	grant, err := s.access()
	if err != nil {
		return store.Entry{}, err
	}
	if err := grant.CanPublish(f.Stream, f.Ephemeral); err != nil {
		return store.Entry{}, err
	}
	if limit := s.node.Limits.MaxEventBytes; len(f.Data) > limit {
		return store.Entry{}, protocol.CodeTooLarge.Errorf(
			"data is %d bytes, over this relay's limit of %d; split it, or raise %s", len(f.Data), limit, s.node.Names.Of(setting.MaxEventSize))
	}
	if f.Ephemeral && f.Key != "" {
		return store.Entry{}, protocol.CodeBadRequest.Errorf("an ephemeral event cannot have a key, since it is never stored; leave out one of the two")
	}
	if err := s.checkConditions(f, grant); err != nil {
		return store.Entry{}, err
	}
	return store.Entry{Stream: f.Stream, Key: f.Key, From: grant.Subject, Data: bytes.Clone(f.Data), Expect: f.Expect, Final: f.Final}, nil
}

// checkConditions checks a frame's "expect" and "final".
func (s *Session) checkConditions(f *protocol.Frame, grant *auth.Grant) error {
	switch {
	case f.Expect == nil && !f.Final:
		return nil
	case f.Ephemeral:
		return protocol.CodeBadRequest.Errorf(`an ephemeral event cannot have "expect" or "final", since it is never stored; leave those out, or "ephemeral"`)
	case f.Final:
		return cmp.Or(grant.CanEnd(f.Stream), s.checkUpgraded("final"))
	}
	return s.checkUpgraded("expect")
}

// checkExpects refuses an array in which an event has "expect" and is not its stream's first.
// The id of the event before it cannot be known yet.
func checkExpects(frames []protocol.Frame) error {
	if !slices.ContainsFunc(frames, func(f protocol.Frame) bool { return f.Expect != nil }) {
		return nil
	}
	seen := map[string]bool{}
	for i := range frames {
		f := &frames[i]
		if f.Expect != nil && seen[f.Stream] {
			return protocol.CodeBadRequest.Errorf(
				`event %d of the array: only the first event of %q may have "expect"; leave it out, since the others follow that one directly`, i+1, f.Stream)
		}
		seen[f.Stream] = true
	}
	return nil
}

// A RateError refuses a request that is over the publish rate. It wraps a [protocol.Error].
type RateError struct {
	error
	RetryAfter time.Duration
}

func (e *RateError) Unwrap() error { return e.error }

// checkRate counts the events if the rate allows them now. More than a second's
// worth is taken on credit, since the rate would never allow so many at once.
func (s *Session) checkRate(events int) error {
	now, burst := time.Now(), s.limiter.Burst()
	first := s.limiter.ReserveN(now, min(events, burst))
	if wait := first.DelayFrom(now); wait > 0 {
		first.CancelAt(now)
		s.node.Metrics.Refused(metrics.RefusedPublishRate)
		return &RateError{RetryAfter: wait, error: protocol.CodeRateLimited.Errorf(
			"nothing was stored: that is over the publish rate; wait as Retry-After says, or raise %s", s.node.Names.Of(setting.PublishRate))}
	}
	for events -= burst; events > 0; events -= burst {
		s.limiter.ReserveN(now, min(events, burst))
	}
	return nil
}
