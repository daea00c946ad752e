package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// freshGrantWait bounds the wait for a grant that may be in the outbox.
	freshGrantWait = time.Second
	// followTimeout bounds a read's wait for a node that is behind the log.
	followTimeout = 10 * time.Second
)

var errListOutdated = protocol.CodeUnavailable.Errorf("your rights changed while this list was on its way; ask for it again")

var errBehind = protocol.CodeUnavailable.Errorf("this node is behind the log, so it cannot tell what you may read; try again")

// rightsChanged is the one place that hears of every change to what the session may do,
// while it lasts. change is the position of a stored grant's, and nil for a new token's.
func (s *Session) rightsChanged(within protocol.Patterns, change *protocol.Cursor) {
	s.rightsChanges.Add(1)
	if s.feed != nil {
		s.feed.Review(auth.WithPresence(within), change)
		s.workers.Review()
		// For a new token, within covers only the reads.
		s.reviewPresence(func(stream string) bool { return change == nil || within.Match(stream) })
	}
}

// liveRights is the session as its feed and the cache of stored grants see it.
type liveRights struct{ s *Session }

func (r liveRights) CanRead(patterns protocol.Patterns) error {
	grant, err := r.s.access()
	if err != nil {
		return err
	}
	return grant.CanRead(patterns)
}

func (r liveRights) Readable(patterns protocol.Patterns) protocol.Patterns {
	grant, err := r.s.access()
	if err != nil {
		return protocol.Patterns{}
	}
	return grant.Readable(patterns)
}

func (r liveRights) GrantChanged(within protocol.Patterns, at protocol.Cursor) {
	r.s.rightsChanged(within, &at)
}

func (r liveRights) GrantsLost(rewound bool) {
	var cause error = ErrGrantsLost
	if rewound {
		cause = errors.Join(cause, fanout.ErrRewound)
	}
	r.s.node.mu.Lock()
	defer r.s.node.mu.Unlock()
	if r.s.grant.Load() != nil {
		r.s.endLocked(cause)
	}
}

// addStored gives a new grant its subject's stored ones, which the session holds from its first grant on.
func (s *Session) addStored(ctx context.Context, grant *auth.Grant) (err error) {
	if s.subject == nil && s.node.Grants != nil && grant.Subject != "" {
		s.releaseStored()
		s.stored, err = s.node.Grants.Hold(ctx, grant.Subject, liveRights{s})
	}
	if s.stored != nil {
		grant.Stored = s.stored
	}
	return s.countRefusal(err)
}

func (s *Session) releaseStored() {
	if s.stored != nil {
		s.stored.Release()
		s.stored = nil
	}
}

// mayBeFresh reports whether an error is a refusal that a grant which was just committed could lift.
func (s *Session) mayBeFresh(err error) bool {
	return s.stored != nil && errors.Is(err, protocol.CodeForbidden)
}

// checkRead runs a check of rights. Clients take a refusal as final, so it gives one only
// once the node knows the grants that were committed before the request came.
func (s *Session) checkRead(ctx context.Context, asOf time.Time, check func() error) error {
	if err := check(); !s.mayBeFresh(err) {
		return err
	}
	drained, cancel := context.WithDeadline(ctx, asOf.Add(freshGrantWait))
	defer cancel()
	if err := s.catchUp(ctx, s.node.Store.AwaitDrain(drained, asOf)); err != nil {
		return err
	}
	return check()
}

// checkWrite is checkRead for a publish or an erase. If the node cannot catch up soon, the
// refusal stands, since any other would break the order of a connection's publishes.
func (s *Session) checkWrite(ctx context.Context, asOf time.Time, check func() error) error {
	if err := check(); !s.mayBeFresh(err) {
		return err
	}
	s.Flush()
	ctx, cancel := context.WithDeadline(ctx, asOf.Add(freshGrantWait))
	defer cancel()
	_ = s.catchUp(ctx, s.node.Store.AwaitDrain(ctx, asOf))
	return check()
}

func (s *Session) catchUp(ctx context.Context, asOf time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, followTimeout)
	defer cancel()
	if s.node.Store.CatchUp(ctx, asOf) != nil {
		return s.unlessEnded(errBehind)
	}
	return nil
}

// followTo returns once the session's rights have every change up to a position, which a
// read past the hub has just seen. A later ts than the node's head means a rewind that it has yet to notice.
func (s *Session) followTo(ctx context.Context, position protocol.Cursor) error {
	if s.stored == nil {
		return nil
	} else if followed := s.node.Grants.Followed(); position.ID <= followed.ID && position.TS <= followed.TS {
		return nil
	}
	return s.catchUp(ctx, time.Now())
}

// A RightsWatch tells whether the rights have changed since an answer was checked. The zero one never does.
type RightsWatch struct {
	session *Session
	changes int64
	// partial is set if the request takes whatever it may read.
	partial bool
	// roster is the stream whose members the answer lists.
	roster string
}

func (s *Session) watchRights(partial bool) RightsWatch {
	return RightsWatch{session: s, changes: s.rightsChanges.Load(), partial: partial}
}

// Changed reports whether the answer needs [RightsWatch.Filter] before it is sent.
func (w RightsWatch) Changed() bool {
	return w.session != nil && w.session.rightsChanges.Load() != w.changes
}

// Filter takes what may no longer be read out of a PAGE. If the request was for
// all or nothing, or the frame is a STREAM_LIST or a ROSTER, it returns the refusal that must be sent instead.
func (w RightsWatch) Filter(f *protocol.Frame) error {
	if !w.Changed() {
		return nil
	}
	grant, err := w.session.access()
	if err != nil {
		return err
	}
	var lost []string
	unreadable := func(stream string) bool {
		gone := !grant.Allows(auth.Subscribe, stream)
		if gone {
			lost = append(lost, stream)
		}
		return gone
	}
	// A list's Next is a name from it, so it cannot be sent in part.
	if f.List != nil && slices.ContainsFunc(f.List.Streams, func(info protocol.StreamInfo) bool { return unreadable(info.Stream) }) {
		return errListOutdated
	}
	if f.Roster != nil {
		unreadable(w.roster)
	}
	if f.Page != nil {
		f.Page.Events = slices.DeleteFunc(f.Page.Events, func(e protocol.Event) bool { return unreadable(e.Stream) })
		f.Page.Erased = slices.DeleteFunc(f.Page.Erased, func(e protocol.Erasure) bool { return unreadable(e.Stream) })
	}
	if w.partial || len(lost) == 0 {
		return nil
	}
	return protocol.CodeForbidden.Errorf("the right to read %q was lost while this page waited; ask for less, or with \"allowed\"", lost[0])
}
