package ws

import (
	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

// A subscribeRun holds SUBSCRIBE frames that follow each other in a message. They are
// handled together, so that those which resume can share a query.
type subscribeRun struct {
	requests []session.SubscribeRequest
	refs     []int64
	patterns int
}

// hasRoom reports whether the frame's patterns would fit the same query.
func (r *subscribeRun) hasRoom(f *protocol.Frame) bool {
	return max(r.patterns+len(f.Streams), len(r.requests)+1) <= fanout.SharedPatterns
}

func (c *conn) addToRun(run *subscribeRun, f *protocol.Frame) {
	c.session.Flush()
	c.awaitPublishes()
	run.requests = append(run.requests, session.SubscribeRequest{Streams: f.Streams, From: f.From, Request: fanout.Request{
		ID: f.Sub, After: f.After, Since: f.Since, Last: f.Last, AsOf: c.asOf, Overflow: c.overflow, MaxBytes: f.MaxBytes,
		Removal: c.removal, Progress: c.removal, SkipRemoved: f.SkipRemoved, Latest: f.Latest, Allowed: f.Allowed, Access: c.access,
	}})
	run.refs, run.patterns = append(run.refs, f.Ref), run.patterns+len(f.Streams)
}

// subscribeAll carries out the run in order, and empties it. It reports whether the connection goes on.
func (c *conn) subscribeAll(run *subscribeRun) bool {
	requests, refs := run.requests, run.refs
	*run = subscribeRun{}
	if len(requests) > 1 {
		if !c.awaitTurn(true) {
			return false
		}
		defer c.session.PrepareSubscriptions(c.ctx, requests)()
	}
	for i, r := range requests {
		if !c.awaitTurn(true) {
			return false
		}
		if err := c.session.Subscribe(c.ctx, r.Streams, r.From, r.Request); err != nil {
			c.fail(&protocol.Frame{Type: protocol.TypeSubscribe, Ref: refs[i], Sub: r.ID}, err)
		}
	}
	return true
}
