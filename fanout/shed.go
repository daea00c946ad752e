package fanout

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// shed brings the queues and pages back within their room, if they have outgrown it.
// It empties those of stalled clients before the others, and the largest first.
// It goes a quarter below the room, so that the next events do not call for it again.
// Call it with no lock held.
func (h *Hub) shed() {
	if used, room := h.budget.Droppable(); used <= room {
		return
	}
	h.shedding.Lock()
	defer h.shedding.Unlock()
	if used, room := h.budget.Droppable(); used <= room {
		return
	}
	for _, holder := range h.holders() {
		if used, room := h.budget.Droppable(); used <= room-room/4 {
			return
		}
		holder.conn.shed()
	}
}

type holder struct {
	conn  *Conn
	bytes int
}

// holders returns the connections that hold events, in the order to shed them.
func (h *Hub) holders() []holder {
	h.mu.Lock()
	conns := slices.Collect(maps.Keys(h.conns))
	h.mu.Unlock()
	var stalled, moving []holder
	for _, c := range conns {
		c.mu.Lock()
		bytes := c.queue.durableBytes + c.queue.ephemeralBytes + c.pageCost
		c.mu.Unlock()
		if bytes > 0 && c.account.Stalled() {
			stalled = append(stalled, holder{c, bytes})
		} else if bytes > 0 {
			moving = append(moving, holder{c, bytes})
		}
	}
	largestFirst := func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) }
	slices.SortFunc(stalled, largestFirst)
	slices.SortFunc(moving, largestFirst)
	return append(stalled, moving...)
}

// A loss is what one subscription gives up when its connection is shed.
type loss struct {
	durable, ephemeral int64
	// rewound is set if it must go back, to resume.
	rewound bool
	resume  protocol.Cursor
	// unsynced is set if it was never told that it is live.
	unsynced bool
}

// shed drops the connection's page and queued events. Each subscription goes back to
// what its writer was last given: a replay reads on from there unnoticed, and a
// live one has a gap, as if its queue had been full.
func (c *Conn) shed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	losses := map[*subscription]*loss{}
	if p := c.page; p != nil && len(p.events) > 0 {
		l := &loss{rewound: true, resume: p.start, unsynced: true}
		if p.sub.sent.ID > p.start.ID {
			l.resume = p.sub.sent
		}
		p.sub.allowance.used = p.allowance.used - int64(p.bytes)
		losses[p.sub], c.page = l, nil
	} else if p != nil && p.outcome == joined {
		p.sub.sent = p.reached // its SYNCED still goes out before anything in the queue
	}
	losers := slices.Collect(maps.Keys(losses))
	c.queue.purge(func(en entry) bool {
		l := losses[en.sub]
		if en.event == nil {
			return false
		} else if l == nil {
			l = &loss{resume: en.sub.sent}
			losses[en.sub], losers = l, append(losers, en.sub)
		}
		if en.event.ephemeral() {
			l.ephemeral++
		} else {
			l.durable, l.rewound = l.durable+1, true
		}
		return true
	})
	// A checkpoint would vouch for events that were dropped.
	c.queue.purge(func(en entry) bool {
		void := en.mark == markCheckpoint && losses[en.sub] != nil && losses[en.sub].rewound
		if void {
			en.sub.syncedWaiting = false
		}
		return void
	})
	for _, sub := range losers {
		sub.lose(losses[sub])
	}
	c.settleBudget()
	c.wake()
}

func (s *subscription) lose(l *loss) {
	if l.ephemeral > 0 {
		s.dropEphemeral(l.ephemeral)
	}
	switch {
	case !l.rewound || s.state == ending:
	case l.unsynced && s.state != pausing:
		s.cursor = l.resume
		s.enter(replaying)
		s.conn.turns = append(s.conn.turns, s)
	default:
		s.dropDurable(l.durable, l.resume)
	}
}
