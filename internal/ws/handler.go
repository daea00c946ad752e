// Package ws serves the relay's protocol over WebSocket.
package ws

import (
	"crypto/rand"
	"log/slog"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/protocol"
)

// Config holds the settings that WebSocket clients meet.
type Config struct {
	// CloseOnOverflow disconnects a client without "sync" at its first durable
	// drop, where the relay would otherwise repair for it.
	CloseOnOverflow bool
	// MaxHelloBytes bounds the first message, on a relay that authenticates.
	MaxHelloBytes                           int
	HelloTimeout, PongTimeout, WriteTimeout time.Duration
	// Drain is how long a client of a stopping node has to read its last answers.
	Drain time.Duration
}

type server struct {
	node   *session.Node
	config Config
	log    *slog.Logger

	hijacker transport.Need[http.Hijacker]
}

// Handler upgrades requests whose origin has been checked. Its connections end
// with the node's sessions.
func Handler(node *session.Node, config Config, log *slog.Logger) http.Handler {
	return &server{node: node, config: config, log: log}
}

// connectionBytes is the memory of a quiet connection: two goroutines, and its buffers.
func connectionBytes(r *http.Request) int {
	if r.TLS != nil {
		return 17<<10 + transport.TLSBytes
	}
	return 17 << 10
}

// ServeHTTP returns right after the upgrade, so that a quiet connection keeps
// neither the request nor the HTTP server's stack. With an application's login it
// stays, since HELLO and AUTH need the request, and all that middleware has put in it.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "" {
		transport.WriteError(w, protocol.CodeBadRequest.Errorf(
			"this route needs a WebSocket; use a WebSocket client, and let any proxy pass on the Upgrade and Connection headers"))
		return
	}
	if r.ContentLength != 0 {
		// The upgrade would wait for it, with a place on the node and no clock for HELLO.
		transport.WriteError(w, protocol.CodeBadRequest.Errorf("a request for a WebSocket cannot have a body; leave it out"))
		return
	}
	if !s.hijacker.Check(w, s.log) {
		return
	}
	credentials, bytes := s.credentials(r), connectionBytes(r)
	if credentials.Request != nil {
		bytes += transport.SocketBytes + transport.HeaderBytes(r)
	}
	client, err := s.node.Connect(bytes + len(credentials.Token))
	if err != nil {
		transport.WriteError(w, err)
		return
	}
	upgrade := &upgrader{ResponseWriter: w}
	ws, err := websocket.Accept(upgrade, r, &websocket.AcceptOptions{InsecureSkipVerify: true, OnPingReceived: upgrade.onPing})
	if err != nil {
		client.Close() // Accept has answered
		return
	}
	upgrade.ResponseWriter = nil
	ws.SetReadLimit(-1) // the reader has its own, and lets the writer close
	c := newConn(s, rand.Text()[:12], ws, upgrade.socket, client)
	c.credentials = credentials
	client.Identify(metrics.WebSocket, c.id, r.RemoteAddr)
	if credentials.Request != nil {
		c.run()
	} else {
		go c.run()
	}
}
