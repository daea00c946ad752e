package clientsdk

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// Options configure a [Client]. The zero value suits a relay without tokens.
type Options struct {
	// Token is a fixed token. The client ends when the relay stops accepting it.
	Token string
	// TokenFunc supplies a token for each connection, and a new one halfway to
	// a JWT's expiry. A failure is retried, unless it fails [Dial].
	TokenFunc func(ctx context.Context) (string, error)
	// KeepTrying makes [Dial] return at once, and the first connection be
	// retried like any other. OnState is told why each attempt fails.
	KeepTrying bool
	// OnState is told of each change of [Client.State] and of each failed
	// reconnect, with the cause if there is one. Calls come one at a time, in
	// order, on a goroutine of their own, and may use the client.
	OnState func(State, error)
	// Heartbeat is the interval between heartbeats, from 100 ms to a minute.
	// After six intervals with nothing from the relay, the connection times out and
	// the client reconnects. Zero means 25 s.
	Heartbeat time.Duration
	// HTTPClient makes the upgrade request. Nil means [http.DefaultClient].
	HTTPClient *http.Client
	// BufferBytes bounds the events that one subscription holds for the
	// application, and apart from them its changes of access. An empty buffer
	// takes any one event. Zero means 8 MiB.
	BufferBytes int
}

// resolve checks the options and returns a copy with the defaults filled in.
func (o *Options) resolve() (Options, error) {
	r := *cmp.Or(o, &Options{})
	r.Heartbeat = cmp.Or(r.Heartbeat, 25*time.Second)
	r.BufferBytes = cmp.Or(r.BufferBytes, 8<<20)
	switch {
	case r.Token != "" && r.TokenFunc != nil:
		return r, protocol.CodeBadRequest.Errorf("both Token and TokenFunc are set; keep one")
	case r.Heartbeat < 100*time.Millisecond || r.Heartbeat > time.Minute:
		return r, protocol.CodeBadRequest.Errorf("Heartbeat is %v; use 100ms to 1m, or zero for the default", r.Heartbeat)
	case r.BufferBytes < 0:
		return r, protocol.CodeBadRequest.Errorf("BufferBytes is %d; use a positive size, or zero for the default", r.BufferBytes)
	}
	// The token travels in HELLO, so a redirect would hand it to another host.
	direct := *cmp.Or(r.HTTPClient, http.DefaultClient)
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	r.HTTPClient = &direct
	return r, nil
}
