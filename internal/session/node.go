// Package session is what one client may do on a node. Every transport goes
// through it, so access and limits are decided in one place.
package session

import (
	"context"
	"sync"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/revocation"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// Why a session is ended, beside [auth.ErrExpired].
var (
	ErrRevoked  = protocol.CodeUnauthorized.Errorf("the token was revoked; get one that is issued at least a second later")
	ErrStopping = protocol.CodeUnavailable.Errorf("this node is stopping; use another, or try again")
	ErrEvicted  = protocol.CodeUnavailable.Errorf("this node is short of memory, and you had stalled; try again, and resume from your cursor")
)

// A Node is what the sessions of one relay share. Set its exported fields before
// the first session, and leave them alone from then on.
type Node struct {
	Store *store.Store
	Hub   *fanout.Hub
	// Memory is the budget that Hub was given.
	Memory *memory.Budget
	// Verifier is nil on a relay that needs no tokens.
	Verifier *auth.Verifier
	Limits   protocol.Limits
	Quotas   Quotas
	Metrics  *metrics.Recorder

	ctx  context.Context
	stop context.CancelCauseFunc
	open sync.WaitGroup

	mu       sync.Mutex
	used     usage
	subjects map[string]*subject
	revoked  *revocation.List
}

// NewNode returns a node with no sessions.
func NewNode(recorder *metrics.Recorder) *Node {
	n := &Node{Metrics: recorder, subjects: map[string]*subject{}, revoked: revocation.NewList()}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	return n
}

// Connect starts a session that can subscribe, for a connection that takes so many
// bytes of memory while it is quiet. The caller must close it.
func (n *Node) Connect(bytes int) (*Session, error) {
	s, err := n.start(usage{connections: 1})
	if err == nil && !s.account.Admit(bytes) {
		s.Close()
		return nil, s.countRefusal(memory.ErrFull)
	}
	return s, err
}

// Request starts a session for one HTTP request. It takes nothing of the node
// before [Session.Hold], so a stranger cannot crowd anyone out. The caller must close it.
func (n *Node) Request() (*Session, error) { return n.start(usage{}) }

func (n *Node) start(cost usage) (*Session, error) {
	if err := n.reserve(cost); err != nil {
		return nil, err
	}
	s := &Session{node: n, cost: cost, publisher: n.Store.NewPublisher()}
	s.ctx, s.cancel = context.WithCancelCause(n.ctx)
	s.grant.Store(new(auth.Grant))
	s.account = n.Memory.Open(func() { s.cancel(ErrEvicted) })
	if cost.connections > 0 {
		s.feed = n.Hub.OpenFor(s.account)
	}
	return s, nil
}

// Stopping reports whether [Node.Stop] was called.
func (n *Node) Stopping() bool { return n.ctx.Err() != nil }

// Stop ends every session with [ErrStopping], and waits until their transports
// have closed them or the context ends.
func (n *Node) Stop(ctx context.Context) {
	n.mu.Lock()
	n.stop(ErrStopping)
	n.mu.Unlock()
	closed := make(chan struct{})
	go func() {
		n.open.Wait()
		close(closed)
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
}
