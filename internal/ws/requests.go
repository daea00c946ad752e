package ws

import (
	"errors"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// handle carries out one frame, unless decoding it gave an error.
func (c *conn) handle(f *protocol.Frame, err error) {
	if !c.greeted.Load() {
		c.hello(f, err)
		return
	}
	if err == nil {
		err = c.dispatch(f)
	}
	// A client takes a refusal as final. So a request that fails once the session has
	// ended gets no answer, and is sent again on the next connection.
	if err != nil && c.session.Context().Err() == nil {
		c.refuse(f, err)
	}
}

func (c *conn) dispatch(f *protocol.Frame) error {
	if f.Type == protocol.TypePublish {
		return c.publish(f)
	}
	c.flushAppends() // other requests may wait, for the database or for a token's keys
	switch f.Type {
	case protocol.TypeSubscribe:
		return c.subscribe(f)
	case protocol.TypeHistory:
		return c.history(f)
	case protocol.TypeSync:
		c.session.Feed().Sync(c.ctx, f.Sub, *f.After, f.MaxBytes, c.asOf)
	case protocol.TypeUnsubscribe:
		c.session.Feed().Unsubscribe(f.Sub)
	case protocol.TypeAuth:
		return c.swapToken(f)
	case protocol.TypeHeartbeat:
		c.door.send(&protocol.Frame{Type: protocol.TypeHeartbeat})
	case protocol.TypeHello:
		return protocol.CodeBadRequest.Errorf("HELLO was already sent; it comes once, first")
	default:
		return protocol.CodeBadRequest.Errorf(
			"unknown type %.64q; send PUBLISH, SUBSCRIBE, SYNC, UNSUBSCRIBE, HISTORY, AUTH or HEARTBEAT", string(f.Type))
	}
	return nil
}

// refuse answers a request with an error. CLOSED would end a subscription in the
// client's eyes, so it is never sent for one that goes on.
func (c *conn) refuse(f *protocol.Frame, err error) {
	answer := refusal(f.Ref, err)
	if f.Type == protocol.TypeSubscribe && f.Sub != 0 && c.greeted.Load() && !c.session.Feed().Has(f.Sub) {
		answer.Type, answer.Ref, answer.Sub = protocol.TypeClosed, 0, f.Sub
	}
	c.door.send(answer)
}

func refusal(ref int64, err error) *protocol.Frame {
	reason := protocol.AsError(err)
	frame := &protocol.Frame{Type: protocol.TypeError, Ref: ref, Code: reason.Code, Message: reason.Message}
	if frame.Code == protocol.CodeRateLimited {
		frame.Code = protocol.CodeTooMany // rate_limited is for HTTP alone
	}
	return frame
}

// A publish is what its answer needs to know.
type publish struct {
	ref             int64
	dataBytes, cost int
}

func (c *conn) publish(f *protocol.Frame) error {
	if wait := c.session.Pace(); wait > 0 {
		// Slowing the reads keeps the order, which refusing some publishes would not.
		c.flushAppends()
		select {
		case <-time.After(wait):
		case <-c.ctx.Done():
		}
	}
	p := publish{ref: f.Ref, dataBytes: len(f.Data), cost: session.EntryBytes(f)}
	if !c.awaitMemory(p.cost) {
		return nil // it is closing, and the client sends this again
	}
	entry, err := c.session.Entry(f)
	if err != nil || !c.door.expect(p.dataBytes) {
		c.session.Account().Add(memory.Publishes, -p.cost)
		return err
	}
	if f.Ephemeral {
		c.session.PublishEphemeral(entry, func(at protocol.Cursor) {
			c.settle(p, &protocol.Frame{Type: protocol.TypeOK, Ref: p.ref, ID: at.ID, TS: at.TS})
		})
		return nil
	}
	c.published = true
	c.appends = append(c.appends, store.Append{Entries: []store.Entry{entry}, Done: func(receipts []store.Receipt, err error) {
		c.answerPublish(p, receipts, err)
	}})
	return nil
}

func (c *conn) answerPublish(p publish, receipts []store.Receipt, err error) {
	if err == nil {
		r := receipts[0]
		c.settle(p, &protocol.Frame{Type: protocol.TypeOK, Ref: p.ref, ID: r.ID, TS: r.TS, Duplicate: r.Duplicate})
		return
	}
	if errors.Is(err, protocol.CodeUnavailable) {
		c.close(closure{protocol.CloseTryAgain, metrics.CloseUnavailable, "the database is away; connect again and resend what was not confirmed"}, closeGrace)
	}
	c.settle(p, refusal(p.ref, err))
}

// settle gives the memory back first, since the account may close with the last answer.
func (c *conn) settle(p publish, answer *protocol.Frame) {
	c.session.Account().Add(memory.Publishes, -p.cost)
	c.door.settle(p.dataBytes, answer)
}

func (c *conn) subscribe(f *protocol.Frame) error {
	c.awaitPublishes()
	return c.session.Subscribe(c.ctx, f.Streams, f.From, fanout.Request{
		ID: f.Sub, After: f.After, Last: f.Last, AsOf: c.asOf, Overflow: c.overflow, MaxBytes: f.MaxBytes,
	})
}

func (c *conn) history(f *protocol.Frame) error {
	c.awaitPublishes()
	query := protocol.Query{After: f.After, Before: f.Before, Reverse: f.Reverse, Limit: int(f.Limit)}
	answer, err := c.session.History(c.ctx, f.Streams, query, func(dst []byte, page *protocol.Page) []byte {
		frame := protocol.Frame{Type: protocol.TypePage, Ref: f.Ref, Page: page}
		return frame.AppendJSON(append(dst[:headerBytes], ','))
	})
	if err == nil {
		c.door.sendPage(answer)
	}
	return err
}
