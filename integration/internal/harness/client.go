package harness

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"unicode/utf8"

	"github.com/coder/websocket"

	"github.com/gapless-relay/gapless/protocol"
)

// A Client is a bare WebSocket connection. It reads, and answers pings, only
// while the test asks it for a frame: to stall it, stop asking. Its socket holds
// little, so that a stall soon fills the relay's queue.
type Client struct {
	Conn    *websocket.Conn
	Welcome *protocol.Frame // set by Hello
	// IgnorePings keeps the client from answering pings even while it reads.
	IgnorePings bool

	t       testing.TB
	unread  []*protocol.Frame // the rest of the last message
	lastRef int64
}

// Dial opens a connection to host:port, and sends nothing.
func Dial(t testing.TB, addr string) *Client {
	t.Helper()
	return DialWith(t, addr, "", nil)
}

// DialWith is [Dial] with a query and headers for the upgrade.
func DialWith(t testing.TB, addr, query string, header http.Header) *Client {
	t.Helper()
	c := &Client{t: t}
	conn, _, err := websocket.Dial(Context(t), "ws://"+addr+"/v1/ws?"+query, &websocket.DialOptions{
		HTTPHeader:     header,
		HTTPClient:     NarrowClient(),
		OnPingReceived: func(context.Context, []byte) bool { return !c.IgnorePings },
	})
	if err != nil {
		t.Fatalf("dial %s: %v", addr, err)
	}
	conn.SetReadLimit(protocol.MaxMessageBytes)
	c.Conn = conn
	t.Cleanup(c.Cut)
	return c
}

// Client returns a connection that has said HELLO with these features.
func (r *Relay) Client(features ...string) *Client {
	r.t.Helper()
	return Dial(r.t, r.Addr).Hello(protocol.Frame{Features: features})
}

// Hello sends a HELLO with the fields of hello, and waits for WELCOME.
func (c *Client) Hello(hello protocol.Frame) *Client {
	c.t.Helper()
	hello.Type = protocol.TypeHello
	c.Send(hello)
	c.Welcome = c.Expect(protocol.TypeWelcome)
	return c
}

// Cut closes the socket with no closing handshake.
func (c *Client) Cut() { _ = c.Conn.CloseNow() }

// Send sends frames as one message.
func (c *Client) Send(frames ...protocol.Frame) {
	c.t.Helper()
	if err := c.Write(frames...); err != nil {
		c.t.Fatalf("send %s: %v", frames[0].Type, err)
	}
}

// SendText sends a message as it is.
func (c *Client) SendText(message string) {
	c.t.Helper()
	if err := c.write([]byte(message)); err != nil {
		c.t.Fatalf("send %.100q: %v", message, err)
	}
}

// Write is [Client.Send] for any goroutine, or for a write that may fail.
func (c *Client) Write(frames ...protocol.Frame) error {
	if len(frames) == 1 {
		return c.write(frames[0].AppendJSON(nil))
	}
	message := []byte{'['}
	for i := range frames {
		if i > 0 {
			message = append(message, ',')
		}
		message = frames[i].AppendJSON(message)
	}
	return c.write(append(message, ']'))
}

func (c *Client) write(message []byte) error {
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	return c.Conn.Write(ctx, websocket.MessageText, message)
}

// Read returns the next frame, or the error that ended the connection. It
// holds each message to the form that the protocol promises.
func (c *Client) Read() (*protocol.Frame, error) {
	for len(c.unread) == 0 {
		if err := c.readMessage(); err != nil {
			return nil, err
		}
	}
	frame := c.unread[0]
	c.unread = c.unread[1:]
	return frame, nil
}

func (c *Client) readMessage() error {
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	kind, message, err := c.Conn.Read(ctx)
	if err != nil {
		return err
	}
	if kind != websocket.MessageText || len(message) == 0 || message[0] != '[' || !utf8.Valid(message) {
		return fmt.Errorf("the relay sent a message that is not an array in UTF-8 text: %.100q", message)
	}
	var frames []*protocol.Frame
	for frame, err := range protocol.Decode(message) {
		if err != nil {
			return fmt.Errorf("decode %.100q: %w", message, err)
		}
		frames = append(frames, new(*frame)) // Decode reuses its frame.
	}
	if len(frames) > 1 && len(message) > 64<<10 {
		return fmt.Errorf("the relay sent %d frames in a message of %d bytes, over 64 KiB", len(frames), len(message))
	}
	c.unread = frames
	return nil
}

// Next returns the next frame.
func (c *Client) Next() *protocol.Frame {
	c.t.Helper()
	frame, err := c.Read()
	if err != nil {
		c.t.Fatalf("read a frame: %v", err)
	}
	return frame
}

// Expect returns the next frame, which must be of this type.
func (c *Client) Expect(want protocol.Type) *protocol.Frame {
	c.t.Helper()
	frame := c.Next()
	if frame.Type != want {
		c.t.Fatalf("got %s, want %s", Show(frame), want)
	}
	return frame
}

// EventsUntil reads EVENT frames up to a frame of another type, which must be want.
func (c *Client) EventsUntil(want protocol.Type) (events []*protocol.Frame, last *protocol.Frame) {
	c.t.Helper()
	for last = c.Next(); last.Type == protocol.TypeEvent; last = c.Next() {
		events = append(events, last)
	}
	if last.Type != want {
		c.t.Fatalf("after %d events got %s, want %s", len(events), Show(last), want)
	}
	return events, last
}

// ExpectClose reads to the end of the connection, which must close with this
// code, and returns the frames that came before.
func (c *Client) ExpectClose(code int) []*protocol.Frame {
	c.t.Helper()
	var frames []*protocol.Frame
	for {
		frame, err := c.Read()
		if err == nil {
			frames = append(frames, frame)
			continue
		}
		if int(websocket.CloseStatus(err)) != code {
			c.t.Fatalf("after %d frames the connection ended with %q, want close code %d", len(frames), err, code)
		}
		return frames
	}
}

// Show returns a frame as JSON, cut to a readable length.
func Show(frame *protocol.Frame) string { return fmt.Sprintf("%.300s", frame.AppendJSON(nil)) }

// NarrowClient returns an HTTP client whose sockets hold little unread data, like a [Client]'s.
func NarrowClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: narrowDialer.DialContext}}
}
