package session

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/revocation"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// A Session serves one client. It may do nothing until [Session.Authenticate]
// has succeeded. One goroutine at a time makes its requests.
type Session struct {
	// Fixed.
	node      *Node
	publisher *store.Publisher
	feed      *fanout.Conn // nil for an HTTP request
	account   *memory.Account
	ctx       context.Context
	cancel    context.CancelCauseFunc

	// Changed under the node's lock.
	grant   atomic.Pointer[auth.Grant]
	cost    usage
	subject *subject
	pace    *rate.Limiter
	expiry  *time.Timer
	// joinedAt is when the first token was taken, and grantedAt the current one.
	joinedAt, grantedAt time.Time

	// grantBytes is what the account holds for the grant. Owned by whoever makes the requests.
	grantBytes int
}

var everything = auth.Everything()

// Context ends when the session must. Its cause is [auth.ErrExpired],
// [ErrRevoked], [ErrEvicted] or [ErrStopping], unless it was closed.
func (s *Session) Context() context.Context { return s.ctx }

// Feed is where the deliveries of a session from [Node.Connect] come from.
func (s *Session) Feed() *fanout.Conn { return s.feed }

// Authenticate takes the first token, or swaps it for another of the same
// subject. It drops the subscriptions that the new one does not allow, and returns
// why, by id. After an error nothing has changed.
func (s *Session) Authenticate(ctx context.Context, token string) (dropped map[int64]error, err error) {
	grant := everything
	if verifier := s.node.Verifier; verifier != nil {
		if grant, err = verifier.Verify(ctx, token); err != nil {
			s.node.Metrics.Refused(metrics.RefusedToken)
			return nil, err
		}
	}
	first := s.subject == nil
	if err := s.adopt(grant); err != nil {
		return nil, err
	}
	if grant != everything {
		// Its patterns, with their string headers.
		s.account.Add(memory.Connections, 2*len(token)-s.grantBytes)
		s.grantBytes = 2 * len(token)
	}
	if first || s.feed == nil {
		return nil, nil
	}
	return s.feed.Restrict(grant.CanRead), nil
}

// adopt runs under the node's lock, so that no revocation can slip past it.
func (s *Session) adopt(grant *auth.Grant) error {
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
		return ErrRevoked
	case s.subject == nil:
		if err := n.join(s, grant.Subject); err != nil {
			return err
		}
		s.joinedAt = seen.At
	case s.subject.name != grant.Subject:
		n.Metrics.Refused(metrics.RefusedToken)
		return protocol.CodeUnauthorized.Errorf("the token is for another subject; open a new connection for it")
	}
	s.grant.Store(grant)
	s.grantedAt = seen.At
	s.stopExpiry()
	if !grant.ExpiresAt.IsZero() {
		s.expiry = time.AfterFunc(time.Until(grant.ExpiresAt), func() { s.expire(grant) })
	}
	return nil
}

func (s *Session) stopExpiry() {
	if s.expiry != nil {
		s.expiry.Stop()
	}
}

func (s *Session) expire(grant *auth.Grant) {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	if s.grant.Load() == grant {
		s.end(auth.ErrExpired)
	}
}

// end takes all access away, and discards what is queued. It needs the node's lock.
func (s *Session) end(cause error) {
	s.cancel(cause)
	s.grant.Store(nil)
	if s.feed != nil {
		s.feed.Close()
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
		s.feed.Close()
	}
	s.account.Close()
	n := s.node
	n.mu.Lock()
	defer n.mu.Unlock()
	s.stopExpiry()
	n.leave(s)
	n.open.Done()
}
