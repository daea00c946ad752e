package relay_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"go.uber.org/goleak"

	"github.com/gapless-relay/gapless/relay"
)

// A faultyNetwork carries a relay's connections to its database.
type faultyNetwork struct {
	frozen, down atomic.Bool
	open         sync.Map
}

type faultyConn struct {
	net.Conn
	network *faultyNetwork
}

func (n *faultyNetwork) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if n.down.Load() {
		return nil, syscall.ECONNREFUSED
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	n.open.Store(conn, nil)
	return faultyConn{conn, n}, nil
}

func (n *faultyNetwork) cut() {
	n.down.Store(true)
	for conn := range n.open.Range {
		_ = conn.(net.Conn).Close()
	}
}

func (c faultyConn) Write(p []byte) (int, error) {
	if c.network.frozen.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c faultyConn) Close() error {
	c.network.open.Delete(c.Conn)
	return c.Conn.Close()
}

// stall sends a request, reads up to a line with the text if there is one, and then
// does nothing more. So it has no goroutine. The rest follows the request's usual headers.
func (a *app) stall(request, rest, until string) net.Conn {
	a.t.Helper()
	conn, err := net.Dial("tcp", a.server.Listener.Addr().String())
	check(a.t, err)
	a.t.Cleanup(func() { _ = conn.Close() })
	check(a.t, conn.SetDeadline(time.Now().Add(patience)))
	check(a.t, conn.(*net.TCPConn).SetReadBuffer(4096))
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close, Upgrade\r\nContent-Type: application/json\r\n%s", request, rest)
	check(a.t, err)
	for reader, line := bufio.NewReader(conn), ""; !strings.Contains(line, until); {
		line, err = reader.ReadString('\n')
		check(a.t, err)
	}
	return conn
}

func (a *app) stallWebSocket(message string) {
	const upgrade = "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
	conn := a.stall("GET /live/v1/ws", upgrade, "101")
	if message != "" {
		_, err := conn.Write(append([]byte{0x81, 0x80 | byte(len(message)), 0, 0, 0, 0}, message...))
		check(a.t, err)
	}
}

// stillWaiting matches a stack's calls that wait for the database, for keys or for a login.
var stillWaiting = regexp.MustCompile(`(?m)^\S+/gapless/(store|internal/auth)\.\S+`)

// These are not parallel, since they look at all of the process's goroutines.
func TestRunLeavesNoGoroutineAndNoConnection(t *testing.T) {
	for name, fail := range map[string]func(*faultyNetwork){
		"sound database":  func(*faultyNetwork) {},
		"frozen database": func(n *faultyNetwork) { n.frozen.Store(true) },
		"database down":   (*faultyNetwork).cut,
	} {
		t.Run(name, func(t *testing.T) { stopWithEverythingStalled(t, fail) })
	}
}

func stopWithEverythingStalled(t *testing.T, fail func(*faultyNetwork)) {
	var network faultyNetwork
	database := newDatabase(t)
	database.ConnConfig.DialFunc = network.dial
	keys := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	t.Cleanup(keys.Close)
	unsigned, err := jwt.New(jwt.SigningMethodEdDSA).SigningString()
	check(t, err)

	var logins, stuckLogins, requests atomic.Int64
	authenticate := func(r *http.Request) (relay.Identity, error) {
		logins.Add(1)
		if r.URL.Query().Has("stuck") {
			stuckLogins.Add(1)
			<-r.Context().Done()
		}
		return member("ann"), r.Context().Err()
	}
	count := behind(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			next.ServeHTTP(w, r)
		})
	})
	others := []goleak.Option{goleak.IgnoreCurrent(), goleak.IgnoreAnyFunction("net/http.(*Server).Serve")}
	a := startApp(t, relay.Config{Database: database, Authenticate: authenticate, JWKSURL: keys.URL, Drain: 10 * time.Millisecond}, count, smallBuffers)

	a.stallWebSocket("")
	a.stallWebSocket(`[{"type":"HELLO"},{"type":"SUBSCRIBE","sub":1,"streams":["chat.a"],"from":"earliest"}]`)
	a.stall("GET /live/v1/sse?stream=chat.a", "\r\n", "position")
	a.stall("POST /live/v1/events", "Content-Length: 100\r\n\r\n{", "")
	post := func(data, until string) {
		body := `{"stream":"chat.a","data":"` + data + `"}`
		a.stall("POST /live/v1/events", fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body), until)
	}
	post(strings.Repeat("x", 500_000), `"id"`)
	a.stall("GET /live"+historyPath, "\r\n", "200 OK")
	fail(&network)
	post("x", "")
	a.stall("GET /live"+historyPath, "\r\n", "")
	a.stall("GET /live/v1/sse?stream=chat.b&last=5", "\r\n", "")
	a.stallWebSocket(`[{"type":"HELLO"},{"type":"HISTORY","ref":1,"streams":["chat.a"]}]`)
	a.stallWebSocket(`[{"type":"HELLO"},{"type":"PUBLISH","ref":1,"stream":"chat.a","data":1}]`)
	a.stall("GET /live"+historyPath+"&stuck", "\r\n", "")
	a.stall("GET /live"+historyPath+"&access_token="+unsigned+".AAAA", "\r\n", "")
	eventually(t, "every request to arrive", func() bool { return requests.Load() == 13 && logins.Load() == 11 && stuckLogins.Load() == 1 })

	a.stop()
	stacks := make([]byte, 1<<20)
	if waiting := stillWaiting.FindAll(stacks[:runtime.Stack(stacks, true)], -1); waiting != nil {
		t.Errorf("Run has returned, and goroutines are still in %s", waiting)
	}
	// A goroutine that has done its last work may take a moment to be gone.
	for ctx := bounded(t); ; {
		if err := goleak.Find(others...); err == nil {
			break
		} else if ctx.Err() != nil {
			t.Fatal(err)
		}
	}
	for range network.open.Range {
		t.Error("a connection to the database is still open")
	}
}

// smallBuffers lets one large event stall a write.
func smallBuffers(server *httptest.Server) {
	server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			_ = conn.(*net.TCPConn).SetWriteBuffer(4096)
		}
	}
}
