package ws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/coder/websocket"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/protocol"
)

// read handles messages until the socket fails or the connection starts to close.
func (c *conn) read() error {
	for c.replies.awaitRoom(c.session.Flush) {
		// A context that ends here would kill the socket with no close frame.
		kind, body, err := c.ws.Reader(context.Background())
		if err != nil {
			return err
		}
		if err := c.readMessage(kind, body); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) readMessage(kind websocket.MessageType, body io.Reader) error {
	limit, remedy := c.server.node.Limits.MaxMessageBytes, "send its frames in smaller ones"
	if !c.authenticated.Load() && c.server.node.Auth != nil {
		limit, remedy = min(limit, c.server.config.MaxHelloBytes), "send HELLO alone, or raise "+c.server.node.Names.Of(setting.MaxHelloSize)
	}
	account := c.session.Account()
	// Its frames are handled one at a time, and none needs much more than an event's room.
	buffer, err := account.Read(c.ctx, body, limit, min(limit, 2*protocol.MaxEventBytes))
	if errors.Is(err, memory.ErrFull) {
		c.close(closeReasonFor(err), closeGrace)
		return nil
	} else if err != nil {
		return err
	}
	defer account.Release(buffer)
	switch {
	case len(buffer.Bytes) > limit:
		reason := fmt.Sprintf("a message is over the limit of %d bytes; %s", limit, remedy)
		c.refuse(new(protocol.Frame), protocol.CodeTooLarge.Errorf("%s", reason))
		c.close(closeReason{protocol.CloseTooLarge, metrics.CloseTooLarge, reason}, closeGrace)
	case kind != websocket.MessageText:
		c.handle(new(protocol.Frame), protocol.CodeBadRequest.Errorf("binary messages are not understood; send JSON as text"))
	default:
		c.handleMessage(buffer.Bytes)
	}
	return nil
}

func (c *conn) handleMessage(message []byte) {
	c.asOf = time.Now()
	defer c.session.Flush()
	var run subscribeRun
	for frame, err := range protocol.Decode(message) {
		subscribes := err == nil && frame.Type == protocol.TypeSubscribe && c.authenticated.Load()
		if len(run.requests) > 0 && (!subscribes || !run.hasRoom(frame)) && !c.subscribeAll(&run) {
			return
		}
		if subscribes {
			c.addToRun(&run, frame)
		} else if c.awaitTurn(err != nil || frame.Type != protocol.TypePublish) { // a publish waits for memory in the session
			c.handle(frame, err)
		} else {
			return
		}
	}
	c.subscribeAll(&run)
}

// awaitTurn waits for room for a frame's answer, and perhaps for memory. It reports whether the connection goes on.
func (c *conn) awaitTurn(forMemory bool) bool {
	if !c.replies.awaitRoom(c.session.Flush) {
		return false
	}
	if forMemory {
		if err := c.session.AwaitMemory(c.ctx); err != nil {
			c.close(closeReasonFor(err), closeGrace)
			return false
		}
	}
	return true
}

// awaitPublishes lets a read take effect after the publishes sent before it,
// which must have been flushed.
func (c *conn) awaitPublishes() {
	if c.published {
		c.replies.awaitPublishesOrStop()
		c.asOf, c.published = time.Now(), false
	}
}
