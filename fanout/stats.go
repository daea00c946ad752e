package fanout

import (
	"sync/atomic"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// Stats are a hub's gauges, and its counts since it was made.
type Stats struct {
	Connections   int64
	Subscriptions int64
	// Paused counts the subscriptions that have a gap and are not yet replaying it.
	Paused int64
	// QueuedBytes is the size of all send buffers, with a shared event counted once.
	QueuedBytes int64

	DroppedDurable   int64
	DroppedEphemeral int64
	// Signals counts the SYNC_REQUIRED frames sent.
	Signals map[protocol.Reason]int64
	Repairs int64
}

type counters struct {
	subscriptions, paused            atomic.Int64
	droppedDurable, droppedEphemeral atomic.Int64
	backpressure, limit, ephemeral   atomic.Int64
	repairs                          atomic.Int64
}

func (c *counters) signals(reason protocol.Reason) *atomic.Int64 {
	switch reason {
	case protocol.ReasonBackpressure:
		return &c.backpressure
	case protocol.ReasonLimit:
		return &c.limit
	}
	return &c.ephemeral
}

// Stats returns the present figures.
func (h *Hub) Stats() Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := &h.counters
	return Stats{
		Connections:      int64(len(h.conns)),
		Subscriptions:    c.subscriptions.Load(),
		Paused:           c.paused.Load(),
		QueuedBytes:      h.budget.Used(memory.Queues),
		DroppedDurable:   c.droppedDurable.Load(),
		DroppedEphemeral: c.droppedEphemeral.Load(),
		Signals: map[protocol.Reason]int64{
			protocol.ReasonBackpressure: c.backpressure.Load(),
			protocol.ReasonLimit:        c.limit.Load(),
			protocol.ReasonEphemeral:    c.ephemeral.Load(),
		},
		Repairs: c.repairs.Load(),
	}
}
