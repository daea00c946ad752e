package fanout

import (
	"context"

	"github.com/gapless-relay/gapless/protocol"
)

// A preparation is a shared read that was made for subscriptions which have yet to be added.
//
// It checks their cursors too. A client's cursor is either a position that all its
// subscriptions were told, which is then as a rule the lowest, or else one of their
// own events, which the read finds. Any other costs one more query.
//
// It is guarded by the connection's mu.
type preparation struct {
	read *sharedRead
	// checked has the cursors that the log is known to continue from, as given and with their ts.
	checked map[protocol.Cursor]protocol.Cursor
}

// Prepare says that [Conn.Subscribe] is about to be called with these requests, so that those
// which resume from before the ring can share one query. It changes no outcome. Call done
// after the last of them, and before the next Prepare.
func (c *Conn) Prepare(ctx context.Context, requests []Request) (done func()) {
	p := c.hub.partyOf(requests)
	if len(p.cursors) > 1 {
		c.hub.syncHead(ctx, requests[0].AsOf)
		c.hub.backfill(ctx, p.lowest().ID)
		p = c.hub.partyOf(requests)
	}
	if len(p.cursors) < 2 {
		return func() {}
	}
	if s := c.hub.readShared(ctx, p); s != nil {
		c.setShared(s, func() {
			c.prepared = &preparation{read: s, checked: map[protocol.Cursor]protocol.Cursor{}}
			for _, cursor := range p.cursors {
				if s.saw(cursor) {
					c.prepared.checked[cursor] = cursor
				}
			}
		})
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.prepared = nil
		c.updateBudgetLocked()
	}
}

// partyOf picks the requests that need the log, with the patterns that they may read.
func (h *Hub) partyOf(requests []Request) (p party) {
	recent, floor := h.snapshot()
	for _, r := range requests {
		if r.After == nil || r.Latest || r.After.ID < floor.ID || r.After.ID >= recent.base.ID {
			continue
		}
		if sub := (subscription{asked: r.Patterns, rights: r.Rights, allowed: r.Allowed && r.Rights != nil}); sub.applyRights() == nil {
			p.join(sub.patterns, *r.After)
		}
	}
	return p
}

// resolveStart spares the checks that the connection's preparation has made.
func (c *Conn) resolveStart(ctx context.Context, r Request) (start protocol.Cursor, err error) {
	c.mu.Lock()
	prepared := c.prepared
	spared := prepared != nil && r.After != nil && !r.Latest && prepared.read.spares(r.Patterns, r.After.ID)
	checked := false
	if spared {
		start, checked = prepared.checked[*r.After]
	}
	c.mu.Unlock()
	if !spared {
		return c.hub.resolveStart(ctx, r)
	} else if checked {
		return start, nil
	}
	if start, err = c.hub.resolveCursor(ctx, *r.After, r.AsOf); err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		prepared.checked[*r.After] = start
	}
	return start, err
}

// joinPreparedLocked lets a new subscription make its first page from the read that was prepared for it.
func (c *Conn) joinPreparedLocked(sub *subscription) {
	if s := c.shared; s != nil && c.prepared != nil && c.prepared.read == s && !sub.latest && s.serves(sub) {
		s.readers[sub] = struct{}{}
	}
}
