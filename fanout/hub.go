// Package fanout delivers the log to subscribers: live while they keep up, and
// from history when they do not. It is the half of a relay that faces its
// subscribers, and knows neither sockets nor SQL. To subscribe from an
// application, use package clientsdk.
//
// A [Hub] is fed the log in order. Each client has a [Conn], whose one writer
// takes what is ready with [Conn.Take]. The hub's lock is taken before a
// connection's, and no I/O happens under either.
package fanout

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// A Log supplies the events that the hub no longer holds.
type Log interface {
	// Page reads history. It checks q.After in the snapshot that it reads from.
	Page(ctx context.Context, q protocol.Query) (protocol.Page, error)
	// CatchUp returns once the hub has been fed all that happened before asOf.
	CatchUp(ctx context.Context, asOf time.Time) error
}

// Config bounds a hub's memory, in bytes. Zero picks the default.
type Config struct {
	// SendBuffer bounds the durable events queued for one connection (8 MiB).
	// Ephemeral ones get a quarter as much again.
	SendBuffer int

	// Budget is set by the relay, whose other parts share it. Without it, the hub
	// keeps within what it would get of a process of 2 GiB.
	Budget *memory.Budget

	// ringBytes bounds the recent events that are kept for replays (32 MiB, or less
	// of a small budget).
	ringBytes int
	// latestSpan is the most events of the ring that a replay with Latest compares for one
	// page (16,384). From further back it reads the log, which has an index for that.
	latestSpan int
	// grace is how long events from before the loss of a right may stay queued (1 s).
	grace time.Duration
}

// A Hub routes one node's events to its subscriptions.
//
// One goroutine feeds it the whole log, so waiting for a slow client would delay
// every other. An unbounded queue for that client would fill the node's memory
// instead. So feeding the hub never blocks: when an event does not fit a client's
// queue, that subscription stops being live, and later replays what it missed.
//
// An event is routed and added to the ring under one hold of mu, and a replay goes
// live under mu too. So a subscription gets each event exactly once, either from
// its last page or from its queue.
type Hub struct {
	// Set by NewHub.
	log    Log
	config Config
	budget *memory.Budget

	counters counters
	// erasures is added to under mu.
	erasures *erasure.List
	// shedMu lets one goroutine at a time shed, that is, drop queues and pages when
	// memory is short. It is taken before mu.
	shedMu sync.Mutex
	// backfillLock lets one goroutine at a time read older events into the ring. It is
	// a channel, so that a wait for it can time out.
	backfillLock chan struct{}

	mu sync.Mutex
	// Guarded by mu.
	floor protocol.Cursor
	// removed is the highest id that retention is known to have removed.
	removed int64
	ring    ring
	index   index
	conns   map[*Conn]struct{}
	// parked has the replays that wait for the head to reach their replacedThrough.
	parked map[*subscription]struct{}
	// unswept has the connections that may hold events of streams for which the index no longer lists them.
	unswept map[*Conn]struct{}
	// sharing has the connections that may hold a shared read, perhaps for subscriptions that the index does not list yet.
	sharing map[*Conn]struct{}
	// pendingWakes lists the connections that the delivery in progress has to wake.
	pendingWakes []*Conn
}

// NewHub returns a hub for an empty log. Call [Hub.Reset] for any other.
func NewHub(log Log, config Config) *Hub {
	config.SendBuffer = cmp.Or(config.SendBuffer, 8<<20)
	budget := config.Budget
	if budget == nil {
		budget = memory.New(memory.Default)
	}
	config.ringBytes = cmp.Or(config.ringBytes, budget.RingLimit())
	config.latestSpan = cmp.Or(config.latestSpan, backfillEvents)
	config.grace = cmp.Or(config.grace, time.Second)
	h := &Hub{
		log: log, config: config, budget: budget, erasures: erasure.NewList(),
		backfillLock: make(chan struct{}, 1), index: newIndex(), conns: map[*Conn]struct{}{}, parked: map[*subscription]struct{}{},
		unswept: map[*Conn]struct{}{}, sharing: map[*Conn]struct{}{},
	}
	budget.OnShortage(h.shed)
	return h
}

// Reset starts over with a log of these bounds. Every connection ends with
// [ErrRewound], so that each client resumes and has its cursor checked again.
func (h *Hub) Reset(head, floor protocol.Cursor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.floor, h.removed, h.ring = floor, 0, emptyRing(head)
	h.trimRingLocked()
	h.erasures.AddMissed()
	for c := range h.conns {
		h.unindexLocked(c.end(ErrRewound))
	}
}

// Deliver fans out the durable events that directly follow the head.
func (h *Hub) Deliver(events []protocol.Event) { h.DeliverPage(protocol.Page{Events: events}) }

// DeliverEphemeral fans out events that are not in the log.
func (h *Hub) DeliverEphemeral(events []protocol.Event) {
	encoded := encodeAll(events)
	h.mu.Lock()
	for _, e := range encoded {
		h.routeLocked(e)
	}
	h.wakePendingLocked()
	h.mu.Unlock()
	h.shed()
}

// trimRingLocked must follow any change to the ring. It keeps the ring above all that retention has removed, and updates the budget.
func (h *Hub) trimRingLocked() {
	if h.floor.ID > h.ring.base.ID {
		h.ring.forget(h.floor)
	}
	if h.removed > h.ring.base.ID {
		h.ring.forget(protocol.Cursor{ID: h.removed})
	}
	h.budget.Add(memory.Ring, h.ring.bytes-int(h.budget.Used(memory.Ring)))
}

// routeLocked offers an event, which is not yet in the ring, to its subscribers.
func (h *Hub) routeLocked(e *Event) {
	head, queued := h.ring.head, 0
	for sub := range h.index.matches(e.stream) {
		c := sub.conn
		c.mu.Lock()
		if sub.offer(e, head) {
			queued++
		}
		c.mu.Unlock()
		if !c.wakePending {
			c.wakePending = true
			h.pendingWakes = append(h.pendingWakes, c)
		}
	}
	h.retain(e, queued)
}

// wakePendingLocked runs after a whole delivery, so that a writer packs its events into few messages.
func (h *Hub) wakePendingLocked() {
	for _, c := range h.pendingWakes {
		c.wakePending = false
		c.ready.Notify()
	}
	clear(h.pendingWakes)
	h.pendingWakes = h.pendingWakes[:0]
}

// RaiseFloor forgets the events up to floor. If the hub never got some of them,
// its live subscriptions expire; the others find out when they next read.
func (h *Hub) RaiseFloor(floor protocol.Cursor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if head := h.ring.head; floor.ID > head.ID {
		expired := head.Check(floor, floor, 0)
		h.eachLiveLocked(func(sub *subscription) { sub.end(expired) })
		h.dropUnsentLocked()
		h.ring = emptyRing(floor)
	}
	h.floor = floor
	h.trimRingLocked()
	h.unparkLocked()
}

// Checkpoint tells each live subscription how far the head has moved without it,
// so that a quiet subscriber's cursor does not fall below the floor.
func (h *Hub) Checkpoint() {
	h.mu.Lock()
	defer h.mu.Unlock()
	head := h.ring.head
	h.eachLiveLocked(func(sub *subscription) { sub.checkpoint(head) })
}

// eachLiveLocked calls do under the lock of each live subscription's connection.
func (h *Hub) eachLiveLocked(do func(*subscription)) {
	for c := range h.conns {
		c.mu.Lock()
		for _, sub := range c.subs {
			if sub.state == live {
				do(sub)
			}
		}
		if c.queue.len() > 0 {
			c.ready.Notify()
		}
		c.mu.Unlock()
	}
}

// snapshot returns the ring as it is now, and the floor.
func (h *Hub) snapshot() (ring, protocol.Cursor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ring, h.floor
}
