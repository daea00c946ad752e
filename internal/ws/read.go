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
	"github.com/gapless-relay/gapless/protocol"
)

// read handles messages until the socket fails or the connection starts to close.
func (c *conn) read() error {
	for c.door.awaitRoom(c.flushAppends) {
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
	if !c.greeted.Load() && c.server.node.Verifier != nil {
		limit, remedy = min(limit, c.server.config.MaxHelloBytes), "send HELLO alone, or raise --max-hello-size"
	}
	account := c.session.Account()
	// Its frames are handled one at a time, and none needs much more than an event's room.
	buffer, err := account.Read(c.ctx, body, limit, min(limit, 2*protocol.MaxEventBytes))
	if errors.Is(err, memory.ErrFull) {
		c.close(closureFor(err), closeGrace)
		return nil
	} else if err != nil {
		return err
	}
	defer account.Release(buffer)
	switch {
	case len(buffer.Bytes) > limit:
		reason := fmt.Sprintf("a message is over the limit of %d bytes; %s", limit, remedy)
		c.refuse(new(protocol.Frame), protocol.CodeTooLarge.Errorf("%s", reason))
		c.close(closure{protocol.CloseTooLarge, metrics.CloseTooLarge, reason}, closeGrace)
	case kind != websocket.MessageText:
		c.handle(new(protocol.Frame), protocol.CodeBadRequest.Errorf("binary messages are not understood; send JSON as text"))
	default:
		c.handleMessage(buffer.Bytes)
	}
	return nil
}

func (c *conn) handleMessage(message []byte) {
	c.asOf = time.Now()
	defer c.flushAppends()
	for frame, err := range protocol.Decode(message) {
		if !c.door.awaitRoom(c.flushAppends) {
			return
		}
		// A publish asks for itself. Any other frame asks for nothing, but waits as one would.
		if (err != nil || frame.Type != protocol.TypePublish) && !c.awaitMemory(0) {
			return
		}
		c.handle(frame, err)
	}
}

// awaitMemory reports whether the account now holds the bytes of a publish. Until
// then the socket is not read, which is how a client with a large backlog is slowed.
func (c *conn) awaitMemory(bytes int) bool {
	account := c.session.Account()
	if account.TryTake(memory.Publishes, bytes) {
		return true
	}
	c.flushAppends()
	err := account.Take(c.ctx, memory.Publishes, bytes)
	if err != nil {
		c.close(closureFor(err), closeGrace)
	}
	return err == nil
}

func (c *conn) flushAppends() {
	c.session.Publish(c.appends...)
	c.appends = nil
}

// awaitPublishes lets a read take effect after the publishes sent before it,
// which must have been flushed.
func (c *conn) awaitPublishes() {
	if c.published {
		c.door.awaitSettledOrShut()
		c.asOf, c.published = time.Now(), false
	}
}
