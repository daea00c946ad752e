package clientsdk

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

type presenceUpdate struct {
	data    json.RawMessage
	outcome chan<- error
}

// keepJoined sends all of the session's JOINs, one at a time, and at last its LEAVE.
//
// The relay sends no frame when it ends a session, as it does for a lost right. So a member
// that stays missing from its own roster joins again, and is either back or told why not.
func (p *Presence) keepJoined() {
	defer close(p.left)
	defer p.leave()
	var data json.RawMessage // as last accepted
	var connectionLost <-chan struct{}
	var recheck <-chan time.Time
	for {
		update := presenceUpdate{data: data}
		select {
		case update = <-p.updates:
		case <-connectionLost:
		case <-p.selfMissing:
			recheck = time.After(rejoinDelay)
			continue
		case <-recheck:
			if !p.isSelfMissing() {
				continue
			}
		case <-p.Done():
			return
		}
		lost, err := p.join(update.data)
		if err == nil {
			data, connectionLost = update.data, lost
		} else if update.outcome == nil || data != nil && errors.Is(err, protocol.CodeForbidden) {
			p.end(err)
		}
		if p.Err() != nil {
			return
		}
		if update.outcome != nil {
			update.outcome <- err
		}
	}
}

// join returns a channel that is closed when the connection that holds the session is lost.
func (p *Presence) join(data json.RawMessage) (<-chan struct{}, error) {
	p.client.holdPresence(p)
	f := &protocol.Frame{Type: protocol.TypeJoin, Stream: p.stream, Session: p.session, Member: p.options.Member, Data: data}
	r, err := p.callUntilAnswered(p.lifetime, f)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.self = r.member
	return r.connChanged, nil
}

// leave gives up when the connection is lost, since the relay's grace then ends the session.
func (p *Presence) leave() {
	c := p.client
	defer c.releasePresence(p)
	c.mu.Lock()
	_, held := c.presences[p]
	connected, lost := c.conn != nil, c.connChanged
	c.mu.Unlock()
	if !held || !connected {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-lost:
			cancel()
		case <-ctx.Done():
		}
	}()
	// It is refused only if the JOIN was too.
	_, _ = p.callUntilAnswered(ctx, &protocol.Frame{Type: protocol.TypeLeave, Stream: p.stream, Session: p.session, Member: p.options.Member})
}

// holdPresence makes the client reconnect in time for the relay's grace, and leave when it is closed.
func (c *Client) holdPresence(p *Presence) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.presences) == 0 && c.conn == nil {
		c.reconnectNow.Notify()
	}
	c.presences[p] = struct{}{}
}

func (c *Client) releasePresence(p *Presence) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.presences, p)
}

func (c *Client) heldPresences() []*Presence {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.presences))
}

// leaveAll waits up to closeTimeout for the answers.
func (c *Client) leaveAll() {
	held := c.heldPresences()
	for _, p := range held {
		p.end(ErrClosed)
	}
	timeout := time.After(closeTimeout)
	for _, p := range held {
		select {
		case <-p.left:
		case <-timeout:
			return
		}
	}
}
