package clientsdk_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// waitLimit bounds every wait, in a bubble's time.
const waitLimit = time.Hour

type object = map[string]any

// A fakeRelay is played by the test, over in-memory pipes. It belongs in a synctest bubble.
type fakeRelay struct {
	t        *testing.T
	http     *http.Client
	attempts chan *attempt
	sockets  atomic.Int64 // that clients hold open
	conns    chan net.Conn
}

func newFakeRelay(t *testing.T) *fakeRelay {
	r := &fakeRelay{t: t, attempts: make(chan *attempt, 1000), conns: make(chan net.Conn)}
	r.http = &http.Client{Transport: &http.Transport{DialContext: r.dialPipe, DisableKeepAlives: true}}
	server := &http.Server{Handler: r, ReadHeaderTimeout: waitLimit}
	go func() { _ = server.Serve(r) }()
	t.Cleanup(func() { _ = server.Close() })
	return r
}

func (r *fakeRelay) dialPipe(ctx context.Context, _, _ string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case r.conns <- far:
		r.sockets.Add(1)
		return countedConn{near, sync.OnceFunc(func() { r.sockets.Add(-1) })}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (r *fakeRelay) Accept() (net.Conn, error) {
	select {
	case conn := <-r.conns:
		return conn, nil
	case <-r.t.Context().Done():
		return nil, net.ErrClosed
	}
}

func (*fakeRelay) Close() error   { return nil }
func (*fakeRelay) Addr() net.Addr { return &net.TCPAddr{} }

// An attempt is an upgrade request. It hangs until the test answers it.
type attempt struct {
	relay  *fakeRelay
	url    string
	answer chan http.HandlerFunc
}

func (r *fakeRelay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	a := &attempt{relay: r, url: request.Host + request.URL.Path, answer: make(chan http.HandlerFunc, 1)}
	r.attempts <- a
	select {
	case answer := <-a.answer:
		answer(w, request)
	case <-request.Context().Done():
	}
}

func (r *fakeRelay) attempt() *attempt { return receive(r.t, r.attempts, "a connection") }

func (a *attempt) refuse(status int, retryAfter, body string) {
	a.answer <- func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.Header().Set("Location", "http://elsewhere.invalid/")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	}
}

// A peer is the relay's end of a connection.
type peer struct {
	t          *testing.T
	socket     *websocket.Conn
	frames     chan []byte // all but heartbeats
	messages   atomic.Int64
	heartbeats atomic.Int64
	mute       atomic.Bool
	reading    chan struct{} // whoever holds it stops the next read
}

func (a *attempt) upgrade() *peer {
	p := &peer{t: a.relay.t, frames: make(chan []byte, 10_000), reading: make(chan struct{}, 1)}
	upgraded := make(chan error)
	a.answer <- func(w http.ResponseWriter, request *http.Request) {
		var err error
		p.socket, err = websocket.Accept(w, request, nil)
		if upgraded <- err; err == nil {
			p.read()
		}
	}
	must(p.t, receive(p.t, upgraded, "the upgrade"))
	return p
}

func (p *peer) read() {
	defer func() { _ = p.socket.CloseNow() }()
	p.socket.SetReadLimit(protocol.MaxMessageBytes)
	for {
		select {
		case p.reading <- struct{}{}:
			<-p.reading
		case <-p.t.Context().Done():
			return
		}
		_, message, err := p.socket.Read(p.t.Context())
		if err != nil {
			return
		}
		p.messages.Add(1)
		frames := []json.RawMessage{message}
		if message[0] == '[' {
			if frames = nil; json.Unmarshal(message, &frames) != nil {
				p.t.Errorf("the client sent malformed JSON: %.200s", message)
			}
		}
		for _, frame := range frames {
			p.note(frame)
		}
	}
}

func (p *peer) note(frame []byte) {
	if string(frame) != `{"type":"HEARTBEAT"}` {
		p.frames <- frame
	} else if p.heartbeats.Add(1); !p.mute.Load() {
		_ = p.socket.Write(p.t.Context(), websocket.MessageText, []byte(`[{"type":"HEARTBEAT"}]`))
	}
}

func (p *peer) next() (frame object) {
	p.t.Helper()
	must(p.t, json.Unmarshal(receive(p.t, p.frames, "a frame"), &frame))
	return frame
}

func (p *peer) send(frames ...object) {
	p.t.Helper()
	message, err := json.Marshal(frames)
	must(p.t, err)
	must(p.t, p.socket.Write(p.t.Context(), websocket.MessageText, message))
}

func (p *peer) welcome(limits object, features ...string) {
	p.send(object{"type": "WELCOME", "conn": "c", "features": append([]string{"sync"}, features...), "limits": limits})
}

func (a *attempt) accept() *peer {
	p := a.upgrade()
	p.next()
	p.welcome(nil)
	return p
}

// dial starts a client, which is closed when the test ends.
func (r *fakeRelay) dial(address string, options clientsdk.Options) func() (*clientsdk.Client, error) {
	options.HTTPClient = r.http
	dialed := start(r.t, func() (*clientsdk.Client, error) { return clientsdk.Dial(r.t.Context(), address, &options) })
	r.t.Cleanup(func() {
		if client, err := dialed(); err == nil {
			_ = client.Close()
		}
	})
	return dialed
}

func (r *fakeRelay) connect(options clientsdk.Options) (*clientsdk.Client, *peer) {
	dialed := r.dial("relay.invalid", options)
	p := r.attempt().accept()
	client, err := dialed()
	must(r.t, err)
	return client, p
}

// start runs a call in the background, and returns a function that waits for its result.
func start[T any](t *testing.T, call func() (T, error)) func() (T, error) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = call()
	}()
	return func() (T, error) {
		receive(t, done, "a call to return")
		return value, err
	}
}

func receive[T any](t *testing.T, from <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(waitLimit):
		t.Fatalf("waited in vain for %s", what)
	}
	return value
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
