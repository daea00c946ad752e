package clientsdk

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"time"

	"github.com/coder/websocket"

	"github.com/gapless-relay/gapless/protocol"
)

// connect tries each node once. Each that it tries goes to the end of the list.
func (c *Client) connect(ctx context.Context) (*connection, error) {
	var failures []error
	for range len(c.nodes) {
		n := c.nodes[0]
		c.nodes = append(c.nodes[1:], n)
		if time.Now().Before(n.notBefore) {
			continue
		}
		token, err := c.fetchToken(ctx)
		if err != nil {
			return nil, err
		}
		conn, err := c.open(ctx, n, token)
		if err == nil {
			return conn, nil
		}
		failures = append(failures, fmt.Errorf("cannot connect to %s: %w", n.url, err))
		if ctx.Err() != nil {
			break
		}
	}
	return nil, cmp.Or(errors.Join(failures...), errAllBusy)
}

var errAllBusy = errors.New("every address has asked the client to retry later")

func (c *Client) open(ctx context.Context, n *node, token string) (*connection, error) {
	conn, err := c.upgrade(ctx, n)
	if err != nil {
		return nil, err
	}
	conn.token = token
	if err := conn.handshake(ctx, c.options.Heartbeat); err != nil {
		_ = conn.socket.CloseNow()
		return nil, err
	}
	return conn, nil
}

func (c *Client) upgrade(ctx context.Context, n *node) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, stageTimeout)
	defer cancel()
	conn := newConnection()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn.raw = info.Conn }})
	//nolint:bodyclose // websocket.Dial closes the body
	socket, response, err := websocket.Dial(ctx, n.url, &websocket.DialOptions{HTTPClient: c.options.HTTPClient})
	if err == nil {
		socket.SetReadLimit(protocol.MaxMessageBytes)
		conn.socket = socket
		return conn, nil
	}
	if response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		n.notBefore = time.Now().Add(parseRetryAfter(response))
		return nil, refusal(response)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		err = op.Err
	}
	return nil, fmt.Errorf("%w; check the address, and that a relay is running there", err)
}

func refusal(response *http.Response) error {
	var body Error
	if response.Body != nil && json.NewDecoder(response.Body).Decode(&body) == nil && body.Code != "" && body.Message != "" {
		return &body
	}
	switch status := response.StatusCode; {
	case status == http.StatusTooManyRequests:
		return protocol.CodeTooMany.Errorf("the server answered HTTP %d; try again later", status)
	case status >= http.StatusInternalServerError:
		return protocol.CodeUnavailable.Errorf("the server answered HTTP %d; check that the relay behind it is running", status)
	default:
		return fmt.Errorf("the server answered HTTP %d and opened no WebSocket; "+
			"check the address's scheme and path, and that any proxy passes upgrades on", status)
	}
}

func parseRetryAfter(response *http.Response) time.Duration {
	if response.StatusCode != http.StatusTooManyRequests && response.StatusCode != http.StatusServiceUnavailable {
		return 0
	}
	header := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(header); err == nil {
		return min(time.Until(date), maxRetryAfter)
	}
	return 0
}

// handshake sends HELLO and waits for WELCOME.
func (conn *connection) handshake(ctx context.Context, heartbeat time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, stageTimeout)
	defer cancel()
	hello := protocol.Frame{
		Type: protocol.TypeHello, Token: conn.token, HeartbeatMS: heartbeat.Milliseconds(),
		Features: []string{protocol.FeatureSync, protocol.FeatureRemoval, protocol.FeatureAccess, protocol.FeatureConsumers},
	}
	// A failed write shows in the read, which may also bring the relay's reason.
	_ = conn.socket.Write(ctx, websocket.MessageText, hello.AppendJSON(nil))
	for {
		message, err := conn.read(ctx)
		if ctx.Err() != nil {
			return fmt.Errorf("no answer to HELLO: %w; check that the address is a Gapless relay's", ctx.Err())
		} else if err != nil {
			return conn.readError(err)
		}
		for f, err := range protocol.Decode(message) {
			switch {
			case err != nil:
				return malformed(err)
			case f.Type == protocol.TypeError:
				return errorIn(f)
			case f.Type == protocol.TypeWelcome:
				conn.limits = usableLimits(f.Limits)
				conn.features = f.Features
				return nil
			}
		}
	}
}

// usableLimits fills in those that the client obeys and the relay left out.
func usableLimits(announced *protocol.Limits) protocol.Limits {
	limits := *cmp.Or(announced, &protocol.Limits{})
	bound := func(limit *int, most int) {
		if *limit <= 0 || *limit > most {
			*limit = most
		}
	}
	bound(&limits.MaxEventBytes, protocol.MaxEventBytes)
	bound(&limits.MaxMessageBytes, protocol.MaxMessageBytes)
	bound(&limits.MaxInFlight, maxUnanswered)
	bound(&limits.MaxInFlightBytes, maxUnansweredBytes)
	return limits
}
