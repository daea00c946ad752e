// Package session is what one client may do on a node. Every transport goes
// through it, so access and limits are decided in one place.
package session

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/access"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/consumer"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/presence"
	"github.com/gapless-relay/gapless/internal/revocation"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// Why a session is ended, beside [auth.ErrExpired].
var (
	ErrRevoked  = protocol.CodeUnauthorized.Errorf("the token was revoked; get one that is issued at least a second later")
	ErrStopping = protocol.CodeUnavailable.Errorf("this node is stopping; use another, or try again")
	ErrEvicted  = protocol.CodeUnavailable.Errorf("this node is short of memory, and you had stalled; try again, and resume from your cursor")
	// ErrGrantsLost ends a session whose stored grants may have changed unseen.
	ErrGrantsLost = protocol.CodeUnavailable.Errorf("this node must load your stored grants again; connect again, and resume from your cursor")
	// ErrLoginEnded wraps the expiry or revocation of a grant from the application's login.
	// The client has no token to replace, so it connects again, and the application decides.
	ErrLoginEnded = protocol.CodeUnavailable.Errorf("your sign-in must be checked again; connect again, and resume from your cursor")
)

// A Node is what the sessions of one relay share. Set its exported fields before
// the first session, and leave them alone from then on.
type Node struct {
	Store *store.Store
	Hub   *fanout.Hub
	// Memory is the budget that Hub was given.
	Memory *memory.Budget
	// Auth is nil on a relay that lets every client do everything.
	Auth *auth.Authenticator
	// Grants is nil on a relay that ignores stored grants.
	Grants    *access.Cache
	Presence  *presence.Tracker
	Consumers *consumer.Manager
	Names     setting.Names
	Limits    protocol.Limits
	Quotas    Quotas
	Metrics   *metrics.Recorder

	// ctx ends at Stop, and aborted at Abort.
	ctx, aborted context.Context
	stop         context.CancelCauseFunc
	abort        context.CancelFunc
	closeLog     closeLog
	log          *slog.Logger
	// failureLines limits the lines about requests that the database failed.
	failureLines rate.Sometimes
	// sessionClosed wakes AwaitIdle.
	sessionClosed notify.Signal

	mu sync.Mutex
	// Guarded by mu.
	open     int
	used     usage
	subjects map[string]*subject
	revoked  *revocation.List
}

// NewNode returns a node with no sessions.
func NewNode(log *slog.Logger) *Node {
	n := &Node{
		Metrics: metrics.NewRecorder(), closeLog: closeLog{log: log}, sessionClosed: notify.New(),
		log: log, failureLines: rate.Sometimes{Interval: closeLinePause},
		subjects: map[string]*subject{}, revoked: revocation.NewList(),
	}
	n.aborted, n.abort = context.WithCancel(context.Background())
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

// Request starts an authenticated session for one HTTP request, which the caller must
// close. quotaBytes count against [Quotas.RequestBytes], and memoryBytes against the
// budget. Neither is taken from a stranger, who could otherwise crowd others out.
func (n *Node) Request(ctx context.Context, credentials auth.Credentials, quotaBytes, memoryBytes int) (*Session, error) {
	s, err := n.start(usage{})
	if err != nil {
		return nil, err
	}
	if _, err = s.Authenticate(ctx, credentials); err == nil {
		err = s.AddToQuota(quotaBytes)
	}
	if err == nil {
		err = s.Take(ctx, memory.Requests, memoryBytes)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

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
		s.presence = n.Presence.Connect(s.cancel)
		s.workers = n.Consumers.Connect(s.account)
	}
	return s, nil
}

// Stopping reports whether [Node.Stop] was called.
func (n *Node) Stopping() bool { return n.ctx.Err() != nil }

// Stop ends every session with [ErrStopping], and refuses new ones. Their
// transports still answer what they have accepted.
func (n *Node) Stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stop(ErrStopping)
}

// Abort follows Stop, and makes the transports stop waiting for their clients.
func (n *Node) Abort() { n.abort() }

// Aborted ends at [Node.Abort].
func (n *Node) Aborted() context.Context { return n.aborted }

// AwaitIdle returns when every session is closed, or the timeout has passed.
func (n *Node) AwaitIdle(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for {
		n.mu.Lock()
		idle := n.open == 0
		n.mu.Unlock()
		if idle || !n.sessionClosed.Wait(ctx) {
			return
		}
	}
}
