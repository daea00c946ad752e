package ws

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

// write sends until the connection has closed or failed, and returns why.
func (c *conn) write() error {
	for c.ctx.Err() == nil {
		var err error
		select {
		case <-c.socket.due:
			err = cmp.Or(c.socket.writeControl(), c.writeAnswers())
		case <-c.session.Ready():
			err = c.writeDeliveries(c.session.NextBatch)
		case <-c.session.Workers().Ready():
			err = c.writeDeliveries(c.session.NextJobs)
		}
		if err != nil {
			return err
		}
	}
	return c.writeClosing()
}

// writeAnswers takes along the deliveries that are ready too.
func (c *conn) writeAnswers() error {
	select {
	case <-c.session.Ready():
		return c.writeDeliveries(c.session.NextBatch)
	default:
		return c.replies.writeWaiting(c.writeMessage)
	}
}

// writeMessage sends text that is laid out as in a [message].
func (c *conn) writeMessage(message []byte) error {
	return c.socket.writeFrame(opText, asArray(message))
}

func asArray(message []byte) []byte {
	message[headerBytes] = '['
	return append(message, ']')
}

func (c *conn) writeDeliveries(next func(context.Context) (session.Batch, error)) error {
	// WELCOME must not be overtaken by the frames of a SUBSCRIBE sent with HELLO.
	if answers := c.replies.takeShort(); answers != nil {
		c.socket.hold(opText, asArray(answers))
	} else if err := c.replies.writeWaiting(c.writeMessage); err != nil {
		return err
	}
	batch, err := next(c.ctx)
	if err != nil {
		c.close(closeReasonFor(err), closeGrace)
		return c.socket.flush()
	}
	message := encodeBatch(&batch)
	if err := batch.Write(func() error {
		if batch.Large != nil {
			message[headerBytes] = '['
			return c.socket.writeFrame(opText, message, batch.Large[1:], []byte{']'})
		} else if len(message) > headerBytes {
			return c.writeMessage(message)
		}
		return c.socket.flush()
	}); err != nil {
		return err
	}
	if c.session.Context().Err() != nil {
		c.sessionEnded() // the session has closed its feed, so the client is told the session's reason
	} else if ended := batch.Ended; ended != nil {
		c.close(closeReason{protocol.CloseTryAgain, session.CloseReason(ended), ended.Error()}, closeGrace)
	}
	return nil
}

// encodeBatch returns the text of one [message]. An event's shared JSON goes in without
// its "{", after the type and the subscription. A large event's is left for the caller to send.
func encodeBatch(batch *session.Batch) []byte {
	message := batch.Buffer()[:headerBytes]
	var start []byte // of the latest plain event, which the next of its subscription copies
	var startSub int64
	for _, d := range batch.Deliveries() {
		message = append(message, ',')
		if d.Event == nil {
			message = d.Frame.AppendJSON(message)
			continue
		}
		if d.Frame != nil || d.Event.IsNotice() || d.Event.IsAccess() {
			message = appendEventStart(message, d)
		} else if start != nil && d.Sub == startSub {
			message = append(message, start...)
		} else {
			at := len(message)
			message = appendEventStart(message, d)
			start, startSub = message[at:], d.Sub
		}
		if batch.Large == nil {
			message = append(message, d.Event.JSON[1:]...)
		}
	}
	return message
}

func appendEventStart(message []byte, d fanout.Delivery) []byte {
	start := `{"type":"EVENT","sub":`
	switch {
	case d.Frame != nil:
		return appendJobStart(message, d)
	case d.Event.IsNotice():
		start = `{"type":"ERASED","sub":`
	case d.Event.IsAccess():
		start = `{"type":"ACCESS","sub":`
	}
	return append(strconv.AppendInt(append(message, start...), d.Sub, 10), ',')
}

// writeClosing sends the last frame. If the relay is the one that closes, it first
// answers what was accepted.
func (c *conn) writeClosing() error {
	defer func() { _ = c.socket.Close() }() // unlike abort, it ends TLS in order
	cause, ok := errors.AsType[closeReason](context.Cause(c.ctx))
	if !ok {
		if reply := c.socket.closeReply.Load(); reply != nil {
			return c.socket.writeFrame(opClose, *reply)
		}
		return context.Cause(c.ctx)
	}
	c.replies.awaitPublishesOrAbandon()
	if err := c.replies.writeWaiting(c.writeMessage); err != nil {
		return err
	}
	if err := c.socket.writeClose(uint16(cause.code), cause.reason); err != nil {
		return err
	}
	// This waits for the client's close frame. The library's own is never sent.
	return c.ws.Close(cause.code, cause.reason)
}
