package httpapi

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/transport"
	"github.com/gapless-relay/gapless/store"
)

// A pipeListener accepts connections that have no buffer, so a client that does not read stalls at once.
type pipeListener struct {
	conns chan net.Conn
	close func()
}

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error { l.close(); return nil }
func (pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

// serveOverPipes returns a client whose requests all reach the handler.
func serveOverPipes(t *testing.T, handler http.HandlerFunc) *http.Client {
	conns, server := make(chan net.Conn), &http.Server{Handler: handler}
	go func() { _ = server.Serve(pipeListener{conns, sync.OnceFunc(func() { close(conns) })}) }()
	t.Cleanup(func() { _ = server.Close() })
	return &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		conns <- far
		return near, nil
	}}}
}

// A proxy keeps its connections, so the next request on this one may be anybody's.
func TestAnEvictedReaderThatFinishesInTimeLeavesItsConnectionUsable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := session.NewNode(slog.New(slog.DiscardHandler))
		node.Memory, node.Store = memory.New(memory.Minimum), new(store.Store)
		node.Quotas = session.Quotas{RequestBytes: 1 << 20, PublishRate: 1}
		api, evicted := &API{Node: node}, make(chan struct{})
		client := serveOverPipes(t, func(w http.ResponseWriter, r *http.Request) {
			api.serveRequest(w, r, 0, func(w http.ResponseWriter, s *session.Session) error {
				if r.URL.Path == "/large" {
					for s.Account().TryTake(memory.Writes, 64<<10) {
					}
					context.AfterFunc(s.Context(), func() { close(evicted) })
					transport.WriteBody(w, http.StatusOK, make([]byte, 1<<20))
					return nil
				}
				return r.Context().Err()
			})
		})
		get := func(path string, beforeReading func()) int {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://127.0.0.1"+path, nil)
			response, err := client.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			beforeReading()
			if _, err := io.Copy(io.Discard, response.Body); err != nil {
				t.Fatal(err)
			}
			return response.StatusCode
		}
		get("/large", func() { <-evicted; synctest.Wait() })
		time.Sleep(time.Minute)
		if status := get("/small", func() {}); status != http.StatusOK {
			t.Errorf("the next request got %d", status)
		}
		time.Sleep(time.Second)
	})
}
