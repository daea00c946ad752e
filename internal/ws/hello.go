package ws

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

// credentials returns what a connection must keep of its request. The token serves if
// HELLO has none. It is a copy, so that the request can be freed.
func (s *server) credentials(r *http.Request) (kept auth.Credentials) {
	if s.node.Auth == nil {
		return kept
	}
	kept.Token = strings.Clone(transport.Credentials(r).Token)
	if s.node.Auth.Login != nil {
		kept.Request = r
	}
	return kept
}

func (c *conn) hello(f *protocol.Frame, err error) {
	if f.Type != protocol.TypeHello && (f.Type != "" || err == nil) {
		err = protocol.CodeBadRequest.Errorf(`the first frame must be HELLO; send {"type":"HELLO"}`)
	} else if err == nil {
		_, err = c.session.Authenticate(c.ctx, auth.Credentials{Token: cmp.Or(f.Token, c.credentials.Token), Request: c.credentials.Request})
	}
	c.session.Account().Add(memory.Connections, -len(c.credentials.Token))
	c.credentials.Token = ""
	if err != nil {
		c.refuse(f, err)
		c.close(closeReasonFor(err), timeoutGrace)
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
	c.removal, c.access = slices.Contains(f.Features, protocol.FeatureRemoval), slices.Contains(f.Features, protocol.FeatureAccess)
	c.consumers = slices.Contains(f.Features, protocol.FeatureConsumers)
	c.replies.send(&protocol.Frame{
		Type: protocol.TypeWelcome, Conn: c.id, Features: c.server.node.Features(), Limits: &c.server.node.Limits,
	})
	c.heartbeat.Store(f.HeartbeatMS * int64(time.Millisecond))
	c.authenticated.Store(true)
	c.scheduleWatchdog()
}

// swapToken sends CLOSED through the reply queue, like the OK, so that they keep their order.
func (c *conn) swapToken(f *protocol.Frame) error {
	dropped, err := c.session.Authenticate(c.ctx, auth.Credentials{Token: f.Token, Request: c.credentials.Request})
	if err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(dropped)) {
		c.refuse(&protocol.Frame{Type: protocol.TypeSubscribe, Sub: id}, dropped[id])
	}
	c.replies.send(&protocol.Frame{Type: protocol.TypeOK, Ref: f.Ref})
	return nil
}
