package fanout

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// shed brings the queues and pages back within their room, if they have outgrown it.
// Call it with no lock held.
//
// Each queue has its own limit, but many full ones together can exceed the node's
// budget. Refusing new events to everyone would punish the clients that keep up.
// So whole queues are emptied: those of stalled clients first, and the largest
// first. That goes on to a quarter below the room, so that the next few events do
// not start it again.
func (h *Hub) shed() {
	if used, room := h.budget.Droppable(); used <= room {
		return
	}
	h.shedMu.Lock()
	defer h.shedMu.Unlock()
	if used, room := h.budget.Droppable(); used <= room {
		return
	}
	for _, candidate := range h.shedOrder() {
		if used, room := h.budget.Droppable(); used <= room-room/4 {
			return
		}
		candidate.conn.shed()
	}
}

type shedCandidate struct {
	conn  *Conn
	bytes int
}

// shedOrder returns the connections that hold events, in the order to shed them.
func (h *Hub) shedOrder() []shedCandidate {
	h.mu.Lock()
	conns := slices.Collect(maps.Keys(h.conns))
	h.mu.Unlock()
	var stalled, moving []shedCandidate
	for _, c := range conns {
		c.mu.Lock()
		bytes := c.queue.durableBytes + c.queue.ephemeralBytes + c.pageCost
		c.mu.Unlock()
		if bytes > 0 && c.account.Stalled() {
			stalled = append(stalled, shedCandidate{c, bytes})
		} else if bytes > 0 {
			moving = append(moving, shedCandidate{c, bytes})
		}
	}
	largestFirst := func(a, b shedCandidate) int { return cmp.Compare(b.bytes, a.bytes) }
	slices.SortFunc(stalled, largestFirst)
	slices.SortFunc(moving, largestFirst)
	return append(stalled, moving...)
}

// A loss is what one subscription gives up when its connection is shed.
type loss struct {
	durable, ephemeral int64
	// rollBack is set if it lost durable events, and must replay from resume.
	rollBack bool
	resume   protocol.Cursor
	// neverSynced is set if its page was dropped, and so it was never sent SYNCED.
	neverSynced bool
}

// shed drops the connection's page and queued events. Each subscription goes back to
// what its writer was last given: a replay reads on from there unnoticed, and a
// live one has a gap, as if its queue had been full.
func (c *Conn) shed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.takenAhead = nil
	c.dropAheadLocked()
	c.dropSharedLocked()
	losses := map[*subscription]*loss{}
	if p := c.page; p != nil && len(p.events) > 0 {
		l := &loss{rollBack: true, resume: p.start, neverSynced: true}
		if p.sub.sent.ID > p.start.ID {
			l.resume = p.sub.sent
		}
		if first := p.events[0]; !first.access {
			p.sub.gapTS = first.Cursor.TS
		}
		p.drop(func(*Event) bool { return true })
		p.sub.quota.used = p.quota.used
		losses[p.sub] = l
		c.page = nil
	} else if p != nil && p.outcome == wentLive {
		p.sub.sent = p.reached // its SYNCED still goes out before anything in the queue
	}
	affected := slices.Collect(maps.Keys(losses))
	c.queue.purge(func(en entry) bool {
		if en.event == nil {
			return false
		}
		l := losses[en.sub]
		if l == nil {
			l = &loss{resume: en.sub.sent}
			losses[en.sub] = l
			affected = append(affected, en.sub)
		}
		if en.event.ephemeral() {
			l.ephemeral++
		} else {
			if !l.rollBack {
				en.sub.gapTS = en.event.Cursor.TS
			}
			l.durable++
			l.rollBack = true
		}
		return true
	})
	// A checkpoint would move the client's cursor past the events that were dropped.
	c.queue.purge(func(en entry) bool {
		stale := en.control == controlCheckpoint && losses[en.sub] != nil && losses[en.sub].rollBack
		if stale {
			en.sub.syncedWaiting = false
		}
		return stale
	})
	for _, sub := range affected {
		sub.applyLoss(losses[sub])
	}
	c.updateBudgetLocked()
	c.ready.Notify()
}

func (s *subscription) applyLoss(l *loss) {
	if l.ephemeral > 0 {
		s.dropEphemeral(l.ephemeral)
	}
	switch {
	case !l.rollBack || s.state == ending:
	case l.neverSynced && s.state != pausing:
		s.cursor = l.resume
		s.setState(replaying)
		s.conn.replayQueue = append(s.conn.replayQueue, s)
	default:
		s.dropDurable(l.durable, l.resume)
	}
}
