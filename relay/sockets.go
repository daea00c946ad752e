package relay

import (
	"crypto/tls"
	"net"
	"net/http"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/transport"
)

// ConnState is a hook for the [http.Server.ConnState] of a server that serves nothing
// but the relay. It counts idle connections in [Config.Memory] too, and closes a new
// one for which there is no room. Without it the relay counts only what reaches its handler.
func (r *Relay) ConnState(conn net.Conn, state http.ConnState) {
	bytes := transport.SocketBytes
	if _, secure := conn.(*tls.Conn); secure {
		bytes += transport.TLSBytes
	}
	switch state {
	case http.StateNew:
		if r.node.Memory.AdmitSocket(bytes) {
			r.sockets.Store(conn, nil)
		} else {
			r.node.Metrics.Refused(metrics.RefusedMemory)
			_ = conn.Close()
		}
	case http.StateHijacked, http.StateClosed:
		if _, counted := r.sockets.LoadAndDelete(conn); counted {
			r.node.Memory.Add(memory.Connections, -bytes)
		}
	}
}
