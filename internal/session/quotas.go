package session

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/protocol"
)

// Quotas bound what clients may take of a node.
type Quotas struct {
	// Connections and SubjectConnections count WebSockets and SSE streams.
	Connections, SubjectConnections int
	// RequestBytes bounds the HTTP bodies and pages in progress. One subject may have half.
	RequestBytes int
	// PublishRate is in events a second for each subject, or where there is none for each
	// connection. A second's worth may come at once.
	PublishRate int
}

type usage struct{ connections, requestBytes int }

func (u *usage) add(cost usage) {
	u.connections += cost.connections
	u.requestBytes += cost.requestBytes
}

func (u *usage) remove(cost usage) {
	u.connections -= cost.connections
	u.requestBytes -= cost.requestBytes
}

// A subject is all the sessions with the same "sub", or all those with none.
// Its name does not change, and the rest is guarded by the node's mu.
type subject struct {
	name     string
	used     usage
	sessions map[*Session]struct{}
	limiter  *rate.Limiter
	// idle is set while it has no session, and only its rate is remembered.
	idle *time.Timer
}

func (n *Node) reserve(cost usage) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.Stopping():
		n.Metrics.Refused(metrics.RefusedStopping)
		return ErrStopping
	case n.used.connections+cost.connections > n.Quotas.Connections:
		n.Metrics.Refused(metrics.RefusedConnections)
		return protocol.CodeRateLimited.Errorf(
			"this node has its limit of %d connections; try again later, add a node, or raise %s", n.Quotas.Connections, n.Names.Of(setting.MaxConnections))
	}
	n.used.add(cost)
	n.open++
	return nil
}

// joinLocked counts a session under its subject.
func (n *Node) joinLocked(s *Session, name string) error {
	sub := n.subjects[name]
	if sub == nil {
		sub = &subject{name: name, sessions: map[*Session]struct{}{}, limiter: n.newLimiter()}
		n.subjects[name] = sub
	}
	if name != "" && sub.used.connections+s.cost.connections > n.Quotas.SubjectConnections {
		n.Metrics.Refused(metrics.RefusedSubjectConnections)
		return protocol.CodeRateLimited.Errorf("this subject has its limit of %d connections here; close one, or raise %s",
			n.Quotas.SubjectConnections, n.Names.Of(setting.MaxSubjectConnections))
	}
	if sub.idle != nil {
		sub.idle.Stop()
		sub.idle = nil
	}
	sub.used.add(s.cost)
	sub.sessions[s] = struct{}{}
	s.subject, s.limiter = sub, sub.limiter
	if name == "" && s.feed != nil {
		s.limiter = n.newLimiter() // with no subject, each connection has a rate of its own
	}
	return nil
}

func (n *Node) newLimiter() *rate.Limiter {
	return rate.NewLimiter(rate.Limit(n.Quotas.PublishRate), n.Quotas.PublishRate)
}

func (n *Node) leaveLocked(s *Session) {
	n.used.remove(s.cost)
	sub := s.subject
	if sub == nil {
		return
	}
	sub.used.remove(s.cost)
	if delete(sub.sessions, s); len(sub.sessions) > 0 {
		return
	}
	// Forgetting it sooner would give a new allowance to whoever reconnects.
	refill := (float64(sub.limiter.Burst()) - sub.limiter.Tokens()) / float64(sub.limiter.Limit())
	var idle *time.Timer
	idle = time.AfterFunc(time.Duration(refill*float64(time.Second)), func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if sub.idle == idle {
			delete(n.subjects, sub.name)
		}
	})
	sub.idle = idle
}

// AddToQuota counts more bytes of an authenticated request against [Quotas.RequestBytes],
// until the session closes.
func (s *Session) AddToQuota(bytes int) error {
	n := s.node
	n.mu.Lock()
	defer n.mu.Unlock()
	budget, held := n.Quotas.RequestBytes, s.subject.used.requestBytes
	alone := held == s.cost.requestBytes // a subject's only request may pass its half
	switch {
	case n.used.requestBytes+bytes > budget:
		n.Metrics.Refused(metrics.RefusedHTTPBudget)
		return protocol.CodeRateLimited.Errorf("this node has too many HTTP requests in progress; try again, or raise %s", n.Names.Of(setting.HTTPBudget))
	case s.subject.name != "" && !alone && held+bytes > budget/2:
		n.Metrics.Refused(metrics.RefusedHTTPBudget)
		return protocol.CodeRateLimited.Errorf("this subject has too many HTTP requests in progress; try again, or raise %s", n.Names.Of(setting.HTTPBudget))
	}
	for _, used := range []*usage{&n.used, &s.subject.used, &s.cost} {
		used.requestBytes += bytes
	}
	return nil
}
