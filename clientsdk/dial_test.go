package clientsdk_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

func TestAddressFormsReachTheSocketPath(t *testing.T) {
	for address, want := range map[string]string{
		"relay.invalid:7480":              "relay.invalid:7480/v1/ws",
		" HTTP://relay.invalid/\r\n":      "relay.invalid/v1/ws",
		"ws://relay.invalid/base/":        "relay.invalid/base/v1/ws",
		"http://relay.invalid/b/v1/ws/ ,": "relay.invalid/b/v1/ws",
		"[::1]:7480":                      "[::1]:7480/v1/ws",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newFakeRelay(t)
			r.dial(address, clientsdk.Options{})
			if got := r.attempt().url; got != want {
				t.Errorf("%q reached %s, want %s", address, got, want)
			}
		})
	}
}

func TestBadSettingsAreRefusedWithoutShowingSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFakeRelay(t)
		refused := func(address string, options clientsdk.Options) {
			_, err := r.dial(address, options)()
			if !errors.Is(err, protocol.CodeBadRequest) || strings.Contains(err.Error(), "secret") {
				t.Errorf("%q with %+v gave %v", address, options, err)
			}
		}
		for _, address := range []string{
			"", " , ", ":7480", "h:0", "h:99999", "h:", "a b", "http:/h", "postgres://u:secret@h/db", "u:secret@h", "h?access_token=secret",
		} {
			refused(address, clientsdk.Options{})
		}
		refused("h", clientsdk.Options{Heartbeat: 25})
		refused("h", clientsdk.Options{BufferBytes: -1})
		refused("h", clientsdk.Options{Token: "secret", TokenFunc: func(context.Context) (string, error) { return "", nil }})
	})
}

func TestFirstFailureNamesCauseAndRemedy(t *testing.T) {
	for want, answer := range map[string]func(*attempt){
		"forbidden: use --allow-host": func(a *attempt) { a.refuse(403, "", `{"code":"forbidden","message":"use --allow-host"}`) },
		"HTTP 404":                    func(a *attempt) { a.refuse(404, "", "<html>") },
		"HTTP 307":                    func(a *attempt) { a.refuse(307, "", "") },
		"check the address":           func(*attempt) {},
		"no answer to HELLO":          func(a *attempt) { a.upgrade() },
		"unauthorized: the token is":  func(a *attempt) { _ = a.upgrade().socket.Close(protocol.CloseUnauthorized, "") },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newFakeRelay(t)
			dialed := r.dial("relay.invalid", clientsdk.Options{})
			answer(r.attempt())
			_, err := dialed()
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "ws://relay.invalid/v1/ws") {
				t.Errorf("got %v, want the address and %q", err, want)
			}
			if synctest.Wait(); r.sockets.Load() != 0 {
				t.Errorf("%q left a socket open", want)
			}
		})
	}
}

func TestSecureSchemesStartWithTLS(t *testing.T) {
	errTLS := errors.New("asked for TLS")
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("asked for plain text")
		},
		DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return nil, errTLS },
	}
	for _, address := range []string{"https://relay.invalid", "wss://relay.invalid"} {
		_, err := clientsdk.Dial(t.Context(), address, &clientsdk.Options{HTTPClient: &http.Client{Transport: transport}})
		if !errors.Is(err, errTLS) {
			t.Errorf("%s gave %v", address, err)
		}
	}
}

func TestFailoverIsImmediateAndSparesABusyNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newFakeRelay(t), time.Now()
		dialed := r.dial("a.invalid, b.invalid", clientsdk.Options{})
		busy := r.attempt()
		busy.refuse(http.StatusTooManyRequests, "600", "")
		for range 2 {
			next := r.attempt()
			if next.url == busy.url || time.Since(began) > time.Second {
				t.Fatalf("tried %s after %v", next.url, time.Since(began))
			}
			p := next.accept()
			_, err := dialed()
			must(t, err)
			must(t, p.socket.CloseNow())
		}
	})
}

func TestManyClientsSpreadOutAndKeepBackingOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients, rounds = 500, 4
		r := newFakeRelay(t)
		var peers []*peer
		onA := 0
		for i := range clients {
			path := "/" + strings.Repeat("x", i+1) // tells the clients apart
			r.dial("a.invalid"+path+",b.invalid"+path, clientsdk.Options{})
			a := r.attempt()
			if peers = append(peers, a.accept()); a.url[0] == 'a' {
				onA++
			}
		}
		if onA < clients/4 || onA > clients*3/4 {
			t.Errorf("%d of %d clients chose the first address", onA, clients)
		}
		time.Sleep(10 * time.Second)
		for _, p := range peers {
			must(t, p.socket.Close(protocol.CloseStopping, ""))
		}
		restart, busiest := time.Now(), map[time.Duration]int{}
		times := map[string][]time.Duration{}
		for finished := 0; finished < clients; {
			a := r.attempt()
			client, at := a.url[1:], time.Since(restart)
			busiest[at.Truncate(100*time.Millisecond)]++
			if p := a.accept(); len(times[client]) < rounds-1 {
				must(t, p.socket.Close(protocol.CloseTryAgain, ""))
			} else {
				finished++
			}
			times[client] = append(times[client], at)
		}
		for at, n := range busiest {
			if n > clients/4 {
				t.Errorf("%d attempts came within 100 ms of %v", n, at)
			}
		}
		for _, at := range times {
			if delays := []time.Duration{at[0], time.Second, at[1] - at[0], at[2] - at[1], at[3] - at[2]}; !slices.IsSorted(delays) {
				t.Fatalf("the delays between attempts at %v do not grow", at)
			}
		}
	})
}

func TestCloseDoesNotWaitLongForAStalledRelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFakeRelay(t)
		client, p := r.connect(clientsdk.Options{})
		synctest.Wait()
		p.reading <- struct{}{}
		for range 3 {
			_, err := client.PublishAsync(t.Context(), "a", padding(300_000))
			must(t, err)
		}
		began := time.Now()
		must(t, client.Close())
		if took := time.Since(began); took > time.Second || r.sockets.Load() != 0 {
			t.Errorf("Close took %v and left %d sockets", took, r.sockets.Load())
		}
	})
}

func TestOnStateMayCloseTheClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clients, states := make(chan *clientsdk.Client, 1), make(chan clientsdk.State, 3)
		client, p := newFakeRelay(t).connect(clientsdk.Options{OnState: func(state clientsdk.State, _ error) {
			if state == clientsdk.Connecting {
				_ = (<-clients).Close()
			}
			states <- state
		}})
		clients <- client
		must(t, p.socket.CloseNow())
		for _, want := range []clientsdk.State{clientsdk.Live, clientsdk.Connecting, clientsdk.Closed} {
			if got := receive(t, states, "a state"); got != want {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}
