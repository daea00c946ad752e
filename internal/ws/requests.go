package ws

import (
	"errors"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// handle carries out one frame, unless decoding it gave an error. A SUBSCRIBE goes to subscribeAll instead.
func (c *conn) handle(f *protocol.Frame, err error) {
	if !c.authenticated.Load() {
		c.hello(f, err)
		return
	}
	if err == nil {
		err = c.dispatch(f)
	}
	if err != nil {
		c.fail(f, err)
	}
}

// fail refuses a request. A client takes a refusal as final, so one that fails once the
// session has ended gets no answer, and is sent again on the next connection.
func (c *conn) fail(f *protocol.Frame, err error) {
	if c.session.Context().Err() == nil {
		c.refuse(f, err)
	}
}

func (c *conn) dispatch(f *protocol.Frame) error {
	if f.Type == protocol.TypePublish {
		return c.publish(f)
	}
	c.session.Flush() // other requests may wait, for the database or for a token's keys
	switch f.Type {
	case protocol.TypeHistory:
		return c.history(f)
	case protocol.TypeErase:
		return c.erase(f)
	case protocol.TypeStreams:
		return c.streams(f)
	case protocol.TypeJoin, protocol.TypeLeave:
		return c.changePresence(f)
	case protocol.TypeMembers:
		return c.members(f)
	case protocol.TypeConsume:
		return c.consume(f)
	case protocol.TypeAck, protocol.TypeNack, protocol.TypeRelease, protocol.TypeAlive:
		c.session.Workers().Handle(f)
	case protocol.TypeStop:
		return c.stop(f)
	case protocol.TypeSync:
		c.session.Sync(c.ctx, f.Sub, *f.After, f.MaxBytes, c.asOf)
	case protocol.TypeUnsubscribe:
		c.session.Unsubscribe(f.Sub)
	case protocol.TypeBehind:
		return c.session.ReportLag(f)
	case protocol.TypeAuth:
		return c.swapToken(f)
	case protocol.TypeHeartbeat:
		c.replies.send(&protocol.Frame{Type: protocol.TypeHeartbeat})
	case protocol.TypeHello:
		return protocol.CodeBadRequest.Errorf("HELLO was already sent; it comes once, first")
	default:
		return protocol.CodeBadRequest.Errorf(
			"unknown type %.64q; send PUBLISH, SUBSCRIBE, SYNC, UNSUBSCRIBE, HISTORY, ERASE, STREAMS, JOIN, LEAVE, MEMBERS, CONSUME, AUTH or HEARTBEAT", string(f.Type))
	}
	return nil
}

// refuse answers a request with an error. CLOSED would end a subscription in the
// client's eyes, so it is never sent for one that goes on.
func (c *conn) refuse(f *protocol.Frame, err error) {
	answer := refusal(f.Ref, err)
	opens := f.Type == protocol.TypeSubscribe || f.Type == protocol.TypeConsume
	if opens && f.Sub != 0 && c.authenticated.Load() && !c.session.HasSubscription(f.Sub) {
		answer.Type, answer.Ref, answer.Sub = protocol.TypeClosed, 0, f.Sub
	}
	c.replies.send(answer)
}

func refusal(ref int64, err error) *protocol.Frame {
	reason := protocol.AsError(err)
	frame := &protocol.Frame{Type: protocol.TypeError, Ref: ref, Code: reason.Code, Message: reason.Message, Newest: reason.Newest}
	if frame.Code == protocol.CodeRateLimited {
		frame.Code = protocol.CodeTooMany // rate_limited is for HTTP alone
	}
	return frame
}

func (c *conn) publish(f *protocol.Frame) error {
	if !c.replies.beginPublish(len(f.Data)) {
		return nil // it is closing, and the client sends this again
	}
	err := c.session.Publish(c.ctx, f, c.asOf, c)
	if err == nil {
		c.published = c.published || !f.Ephemeral
		return nil
	}
	return c.publishFailed(len(f.Data), err)
}

// publishFailed returns the refusal to send, or closes the connection if the request's wait has failed.
func (c *conn) publishFailed(dataBytes int, err error) error {
	c.replies.finishPublish(dataBytes, nil)
	if errors.Is(err, memory.ErrFull) || c.ctx.Err() != nil {
		c.close(closeReasonFor(err), closeGrace)
		return nil
	}
	return err
}

// Published implements [session.Replier].
func (c *conn) Published(ref int64, dataBytes int, receipt store.Receipt, err error) {
	if err == nil {
		c.replies.finishPublish(dataBytes, &protocol.Frame{Type: protocol.TypeOK, Ref: ref, ID: receipt.ID, TS: receipt.TS, Duplicate: receipt.Duplicate})
		return
	}
	if errors.Is(err, protocol.CodeUnavailable) {
		c.close(closeReason{protocol.CloseTryAgain, metrics.CloseUnavailable, "the database is unreachable; connect again and resend what was not confirmed"}, closeGrace)
	}
	c.replies.finishPublish(dataBytes, refusal(ref, err))
}

func (c *conn) history(f *protocol.Frame) error {
	c.awaitPublishes()
	request := session.HistoryRequest{Streams: f.Streams, Allowed: f.Allowed, AsOf: c.asOf, Query: protocol.Query{
		After: f.After, Since: f.Since, Before: f.Before, Reverse: f.Reverse, Limit: int(f.Limit), SkipRemoved: f.SkipRemoved, Latest: f.Latest,
	}}
	answer, err := c.session.History(c.ctx, request, func(dst []byte, page *protocol.Page) []byte {
		return encodeAlone(dst, &protocol.Frame{Type: protocol.TypePage, Ref: f.Ref, Page: page})
	})
	if err == nil {
		c.replies.sendPage(answer)
	}
	return err
}

// erase holds up the requests behind it, so that it covers the publishes before it and none after.
func (c *conn) erase(f *protocol.Frame) error {
	c.awaitPublishes()
	if err := c.session.Erase(c.ctx, f.Stream, f.ID, c.asOf); err != nil {
		return err
	}
	c.asOf = time.Now()
	c.replies.send(&protocol.Frame{Type: protocol.TypeOK, Ref: f.Ref})
	return nil
}

func (c *conn) streams(f *protocol.Frame) error {
	c.awaitPublishes()
	answer, err := c.session.Streams(c.ctx, f.Streams, f.AfterStream, int(f.Limit), c.asOf, func(dst []byte, list *protocol.StreamList) []byte {
		return encodeAlone(dst, &protocol.Frame{Type: protocol.TypeStreamList, Ref: f.Ref, List: list})
	})
	if err == nil {
		c.replies.sendPage(answer)
	}
	return err
}
