package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/lease"
)

const (
	// surveyTTL is how long a node trusts the list of lease holders that it last read.
	surveyTTL = time.Second
	// maxWelcomes bounds both the welcomes that a node owes and those that it remembers.
	maxWelcomes = 64
)

// peers decides whether a node is alone, and so need not notify anyone.
//
// To think so wrongly loses ephemeral events, so it takes two kinds of proof. A recent
// survey must show no lease but the node's own. And the node must have listened
// for longer than the time between probes, and heard nobody: a node of v0.1.0
// holds no lease, nor does one that cannot write.
//
// A node that joins takes its lease, and is ready once every holder has welcomed
// it or their surveys have gone stale. After that none of them thinks itself alone.
type peers struct {
	node int64
	// welcomesDue holds the nodes that have just joined.
	welcomesDue chan int64
	// welcomes holds the nodes that have welcomed this one.
	welcomes chan int64

	mu sync.Mutex
	// Guarded by mu.
	holders        []int64
	surveyedAt     time.Time
	heardAt        time.Time
	listeningSince time.Time // zero while notifications do not arrive
}

func newPeers(node int64) *peers {
	return &peers{node: node, welcomesDue: make(chan int64, maxWelcomes), welcomes: make(chan int64, maxWelcomes)}
}

// hasPeers reports whether another node may be listening.
func (p *peers) hasPeers() bool { return !p.aloneAfter(probeInterval + time.Second) }

// needsHints is hasPeers without the wait for probes, since a node that gets no hint still polls.
func (p *peers) needsHints() bool { return !p.aloneAfter(0) }

// aloneAfter reports whether there is no sign of another node, after listening for at least so long.
func (p *peers) aloneAfter(listening time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	onlyLease := len(p.holders) == 1 && p.holders[0] == p.node && time.Since(p.surveyedAt) < surveyTTL
	listenedLongEnough := !p.listeningSince.IsZero() && time.Since(p.listeningSince) >= listening
	return onlyLease && listenedLongEnough && time.Since(p.heardAt) > lease.Term
}

func (p *peers) figures() (listening bool, others int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	others = len(p.holders)
	if slices.Contains(p.holders, p.node) {
		others--
	}
	return !p.listeningSince.IsZero(), others
}

// noteSurvey records the holders that a query saw, which began at the given time.
func (p *peers) noteSurvey(began time.Time, holders []int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.surveyedAt, p.holders = began, holders
}

// noteHeard records a notification from another node.
func (p *peers) noteHeard() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heardAt = time.Now()
}

func (p *peers) noteListening(listening bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !listening {
		p.listeningSince = time.Time{}
	} else if p.listeningSince.IsZero() {
		p.listeningSince = time.Now()
	}
}

// offer drops the node if the queue is full. A joiner without its welcome only waits longer.
func offer(queue chan<- int64, node int64) {
	select {
	case queue <- node:
	default:
	}
}

// join returns once this node would hear every other's ephemeral events, or has failed to listen.
func (s *Store) join(ctx context.Context, listener *listener, own *lease.Lease) {
	select {
	case <-listener.tried:
	case <-ctx.Done():
		return
	}
	_ = own.Renew(ctx) // a node with no lease is still known by its probes
	stale := time.After(surveyTTL)
	// A node may act on its own lease for a little longer than it lasts.
	awaited, err := own.Holders(ctx, 2*surveyTTL)
	known := err == nil && awaited != nil
	welcomer := s.node // which need not wait for itself
	for {
		awaited = slices.DeleteFunc(awaited, func(node int64) bool { return node == welcomer })
		if len(awaited) == 0 && known {
			return
		}
		select {
		case welcomer = <-s.peers.welcomes:
		case <-stale:
			return
		case <-ctx.Done():
			return
		}
	}
}
