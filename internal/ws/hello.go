package ws

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/httpapi"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// handshakeToken returns the token that serves if HELLO has none. It is a copy, so that the request can be freed.
func (s *server) handshakeToken(r *http.Request) string {
	if s.node.Verifier == nil {
		return ""
	}
	return strings.Clone(httpapi.Token(r))
}

func (c *conn) hello(f *protocol.Frame, err error) {
	if f.Type != protocol.TypeHello && (f.Type != "" || err == nil) {
		err = protocol.CodeBadRequest.Errorf(`the first frame must be HELLO; send {"type":"HELLO"}`)
	} else if err == nil {
		_, err = c.session.Authenticate(c.ctx, cmp.Or(f.Token, c.handshakeToken))
	}
	c.session.Account().Add(memory.Connections, -len(c.handshakeToken))
	c.handshakeToken = ""
	if err != nil {
		c.refuse(f, err)
		c.close(closureFor(err), timeoutGrace)
		return
	}
	switch {
	case slices.Contains(f.Features, protocol.FeatureSync):
		c.overflow = fanout.Signal
	case c.server.config.CloseOnOverflow:
		c.overflow = fanout.Disconnect
	default:
		c.overflow = fanout.Repair
	}
	c.door.send(&protocol.Frame{
		Type: protocol.TypeWelcome, Conn: c.id, Features: []string{protocol.FeatureSync}, Limits: &c.server.node.Limits,
	})
	c.heartbeat.Store(f.HeartbeatMS * int64(time.Millisecond))
	c.greeted.Store(true)
	c.rewatch()
}

// swapToken sends CLOSED through the door, like the OK, so that they keep their order.
func (c *conn) swapToken(f *protocol.Frame) error {
	dropped, err := c.session.Authenticate(c.ctx, f.Token)
	if err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(dropped)) {
		c.refuse(&protocol.Frame{Type: protocol.TypeSubscribe, Sub: id}, dropped[id])
	}
	c.door.send(&protocol.Frame{Type: protocol.TypeOK, Ref: f.Ref})
	return nil
}
