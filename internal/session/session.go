package session

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/access"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/consumer"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/presence"
	"github.com/gapless-relay/gapless/internal/revocation"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// A Session serves one client: a WebSocket, an SSE stream or an HTTP request.
//
// A transport parses a request, calls one method here, and writes the answer. So
// rights, quotas and memory are checked in the same order by every way in. The
// session may do nothing until [Session.Authenticate] has succeeded. One goroutine
// at a time makes its requests, and another may take its batches.
type Session struct {
	// These do not change.
	node      *Node
	publisher *store.Publisher
	feed      *fanout.Conn   // its subscriptions and send queue; nil for an HTTP request
	presence  *presence.Conn // nil for an HTTP request
	workers   *consumer.Conn // likewise
	account   *memory.Account
	ctx       context.Context
	cancel    context.CancelCauseFunc

	// Guarded by node.mu. grant may be read without it, and is nil once access has ended.
	// Only the goroutine that makes the requests sets subject and limiter, so it reads them freely.
	grant   atomic.Pointer[auth.Grant]
	cost    usage // what it counts against the quotas
	subject *subject
	limiter *rate.Limiter
	expiry  *time.Timer
	// joinedAt is when the first token was taken, and grantedAt the current one.
	joinedAt, grantedAt time.Time
	origin              origin

	// reports is nil until the client first says that it is behind.
	reports atomic.Pointer[lagReports]

	// rightsChanges counts the calls of rightsChanged.
	rightsChanges atomic.Int64

	// Owned by the goroutine that makes the requests.
	stored        *access.Grants // nil if it has no stored grants to follow
	grantBytes    int            // what the account holds for the grant
	presenceBytes int            // and for the presences
	unflushed     []store.Append // accepted by Publish, and waiting for Flush
}

var everything = auth.Everything()

// Context ends when the session must. Its cause is [auth.ErrExpired],
// [ErrRevoked], [ErrEvicted], [ErrGrantsLost], [presence.ErrFenced] or [ErrStopping], unless it was closed.
func (s *Session) Context() context.Context { return s.ctx }

// Authenticate takes the first grant, or swaps it for another of the same
// subject. It drops the subscriptions that the new one does not allow, and returns
// why, by id. After an error nothing has changed.
func (s *Session) Authenticate(ctx context.Context, credentials auth.Credentials) (dropped map[int64]error, err error) {
	grant, err := s.grantFor(ctx, credentials)
	if err != nil {
		return nil, err
	}
	first, previous := s.subject == nil, s.grant.Load()
	if err := s.setGrant(grant); err != nil {
		return nil, err
	}
	s.account.Add(memory.Connections, grant.Bytes-s.grantBytes)
	s.grantBytes = grant.Bytes
	if first || s.feed == nil {
		return nil, nil
	}
	dropped = s.feed.Restrict(grant.CanRead)
	s.rightsChanged(previous.ReadsDiffer(grant), nil)
	return dropped, nil
}

// grantFor waits for a token's keys, the application's login and the stored grants, no longer than the session lasts.
func (s *Session) grantFor(ctx context.Context, credentials auth.Credentials) (*auth.Grant, error) {
	if s.node.Auth == nil {
		return everything, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	grant, err := s.node.Auth.Authenticate(ctx, credentials)
	if err == nil {
		err = s.addStored(ctx, grant)
	} else if s.ctx.Err() == nil {
		s.node.Metrics.Refused(metrics.RefusedToken)
	}
	if err != nil && s.ctx.Err() != nil {
		return nil, context.Cause(s.ctx)
	}
	return grant, err
}

// setGrant runs under the node's lock, so that no revocation can slip past it.
func (s *Session) setGrant(grant *auth.Grant) error {
	n := s.node
	n.mu.Lock()
	defer n.mu.Unlock()
	seen := revocation.Sighting{Token: tokenOf(grant), At: time.Now()}
	n.revoked.Observe(seen)
	switch {
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case n.revoked.Refuses(seen.Token):
		n.Metrics.Refused(metrics.RefusedToken)
		return endOf(grant, ErrRevoked)
	case s.subject == nil:
		if err := n.joinLocked(s, grant.Subject); err != nil {
			return err
		}
		s.joinedAt = seen.At
	case s.subject.name != grant.Subject:
		n.Metrics.Refused(metrics.RefusedToken)
		return protocol.CodeUnauthorized.Errorf("the token is for another subject; open a new connection for it")
	}
	s.grant.Store(grant)
	s.grantedAt = seen.At
	s.stopExpiryLocked()
	if !grant.ExpiresAt.IsZero() {
		s.expiry = time.AfterFunc(time.Until(grant.ExpiresAt), func() { s.expire(grant) })
	}
	return nil
}

func (s *Session) stopExpiryLocked() {
	if s.expiry != nil {
		s.expiry.Stop()
	}
}

func (s *Session) expire(grant *auth.Grant) {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	if s.grant.Load() == grant {
		s.endLocked(auth.ErrExpired)
	}
}

// endOf returns what a client is told when its grant has expired or was revoked.
func endOf(grant *auth.Grant, cause error) error {
	if grant.FromLogin {
		return errors.Join(ErrLoginEnded, cause)
	}
	return cause
}

// endLocked takes all access away, and discards what is queued.
func (s *Session) endLocked(cause error) {
	s.cancel(endOf(s.grant.Load(), cause))
	s.grant.Store(nil)
	if s.feed != nil {
		s.UnsubscribeAll()
		s.presence.Close(!errors.Is(cause, ErrRevoked))
	}
}

// access returns the grant, unless it has expired or was revoked.
func (s *Session) access() (*auth.Grant, error) {
	if grant := s.grant.Load(); grant != nil {
		return grant, nil
	}
	return nil, context.Cause(s.ctx)
}

// Close ends the subscriptions, and gives back the session's place on the node.
func (s *Session) Close() {
	s.cancel(nil)
	if s.feed != nil {
		s.UnsubscribeAll()
		s.presence.Close(true)
		s.workers.Wait()
	}
	s.releaseStored()
	s.account.Close()
	n := s.node
	n.mu.Lock()
	defer n.mu.Unlock()
	s.stopExpiryLocked()
	n.leaveLocked(s)
	n.open--
	n.sessionClosed.Notify()
}
