package clientsdk_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

func errorOf[T any](_ T, err error) error { return err }

func TestBadRequestsAreRefusedBeforeSending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, p := newFakeRelay(t).connect(clientsdk.Options{})
		ctx, now := t.Context(), clientsdk.Now()
		for name, err := range map[string]error{
			"stream":        errorOf(c.PublishAsync(ctx, "a b", 1)),
			"empty key":     errorOf(c.PublishAsync(ctx, "a", 1, clientsdk.WithKey(""))),
			"ephemeral key": errorOf(c.PublishAsync(ctx, "a", 1, clientsdk.WithKey("k"), clientsdk.Ephemeral())),
			"two values":    errorOf(c.PublishAsync(ctx, "a", json.RawMessage(`1,"key":"k"`))),
			"invalid UTF-8": errorOf(c.PublishAsync(ctx, "a", "\xff")),
			"not JSON":      errorOf(c.PublishAsync(ctx, "a", func() {})),
			"no pattern":    errorOf(c.Subscribe(ctx, now)),
			"pattern":       errorOf(c.Subscribe(ctx, now, "a*")),
			"last":          errorOf(c.Subscribe(ctx, clientsdk.Last(1001), "a")),
			"cursor":        errorOf(c.Subscribe(ctx, clientsdk.After(clientsdk.Cursor{ID: -1}), "a")),
			"limit":         errorOf(c.History(ctx, clientsdk.Query{Patterns: []string{"a"}, Limit: 1001})),
			"before":        errorOf(c.History(ctx, clientsdk.Query{Patterns: []string{"a"}, Before: -1})),
		} {
			if !errors.Is(err, protocol.CodeBadRequest) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		if _, err := c.Subscribe(ctx, now, slices.Repeat([]string{padding(250)}, 20_000)...); !errors.Is(err, protocol.CodeTooLarge) {
			t.Errorf("a subscription over the message limit gave %v", err)
		}
		if synctest.Wait(); len(p.frames) > 0 {
			t.Errorf("sent %v", p.next())
		}
	})
}

func TestRawDataGoesTokenForToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, p := newFakeRelay(t).connect(clientsdk.Options{})
		data := json.RawMessage(`{"z":"<\u0000\ud83d>","z":1.00e400}`)
		want := string(data)
		_, err := client.PublishAsync(t.Context(), "a", data)
		must(t, err)
		clear(data)
		if frame := receive(t, p.frames, "the publish"); !strings.Contains(string(frame), want) {
			t.Errorf("sent %s", frame)
		}
	})
}

func TestQueuedPublishesShareMessagesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, p := newFakeRelay(t).connect(clientsdk.Options{})
		synctest.Wait()
		p.reading <- struct{}{}
		before := p.messages.Load()
		for i := range 1000 {
			_, err := client.PublishAsync(t.Context(), "a", i)
			must(t, err)
		}
		<-p.reading
		for i := range 1000 {
			if got := p.next()["data"]; got != float64(i) {
				t.Fatalf("publish %d holds %v", i, got)
			}
		}
		if n := p.messages.Load() - before; n > 3 {
			t.Errorf("they took %d messages", n)
		}
	})
}

func TestAbandonedCallsLeaveNothingForTheNextConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFakeRelay(t)
		client, p := r.connect(clientsdk.Options{})
		must(t, p.socket.CloseNow())
		next := r.attempt()
		kept, err := client.PublishAsync(t.Context(), "kept", 1)
		must(t, err)
		for _, call := range []func(context.Context) error{
			func(ctx context.Context) error { return errorOf(kept.Wait(ctx)) },
			func(ctx context.Context) error { return errorOf(client.Publish(ctx, "a", 1)) },
			func(ctx context.Context) error { return errorOf(client.PublishAsync(ctx, "a", padding(1<<20))) },
			func(ctx context.Context) error { return errorOf(client.Subscribe(ctx, clientsdk.Now(), "a")) },
			func(ctx context.Context) error {
				return errorOf(client.History(ctx, clientsdk.Query{Patterns: []string{"a"}}))
			},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
			cancel()
		}
		p = next.accept()
		if synctest.Wait(); p.next()["stream"] != "kept" || len(p.frames) > 0 {
			t.Error("want only the publish that was not abandoned")
		}
	})
}

func TestTheLoopMayCallTheClientWhileItsBufferIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		client, p := newFakeRelay(t).connect(clientsdk.Options{BufferBytes: 1000})
		loop := start(t, func() (receipt clientsdk.Receipt, err error) {
			sub, err := client.Subscribe(ctx, clientsdk.Now(), "a")
			if err != nil {
				return receipt, err
			}
			for _, err = range sub.Events(ctx) {
				if err != nil {
					break
				}
				for _, nested := range sub.Events(ctx) {
					if nested == nil {
						t.Error("a second loop took an event")
					}
				}
				receipt, err = client.Publish(ctx, "b", sub.Cursor())
				if err := errors.Join(err, sub.Close(), client.Close()); err != nil {
					t.Error(err)
				}
			}
			return receipt, err
		})
		sub := p.next()["sub"]
		event := func(id int64) object {
			return object{"type": "EVENT", "sub": sub, "id": id, "ts": 1, "stream": "a", "data": id}
		}
		p.send(object{"type": "SUBSCRIBED", "sub": sub, "id": 0}, event(1))
		publish := p.next()
		for _, id := range span(2, 100) {
			p.send(event(id))
		}
		p.send(object{"type": "OK", "ref": publish["ref"], "id": 101})
		if receipt, err := loop(); receipt.ID != 101 || publish["data"] != "1-1" || !errors.Is(err, clientsdk.ErrClosed) {
			t.Errorf("published %v, got %+v, and the loop ended with %v", publish, receipt, err)
		}
	})
}

func TestHistoryEventsGoOnPastEmptyPagesAndReconnects(t *testing.T) {
	for bound, reverse := range map[string]bool{"after": false, "before": true} {
		synctest.Test(t, func(t *testing.T) {
			r := newFakeRelay(t)
			client, p := r.connect(clientsdk.Options{})
			read := start(t, func() (events []clientsdk.Event, _ error) {
				for event, err := range client.HistoryEvents(t.Context(), clientsdk.Query{Patterns: []string{"*"}, Reverse: reverse}) {
					if err != nil {
						return events, err
					}
					events = append(events, event)
				}
				return events, nil
			})
			answer := func(wantBound any, next int, more bool, events ...object) {
				request := p.next()
				if request[bound] != wantBound {
					t.Fatalf("asked %v, want %s %v", request, bound, wantBound)
				}
				p.send(object{"type": "PAGE", "ref": request["ref"], "events": events, "more": more, "next": next})
			}
			answer(nil, 5, true, object{"id": 5, "ts": 1, "stream": "a", "data": "first"})
			answer(5.0, 7, true)
			p.next()
			must(t, p.socket.CloseNow())
			p = r.attempt().accept()
			answer(7.0, 9, false, object{"id": 9, "ts": 1, "stream": "a", "data": "second"})
			if events, err := read(); err != nil || len(events) != 2 || string(events[0].Data)+string(events[1].Data) != `"first""second"` {
				t.Errorf("got %+v, %v", events, err)
			}
		})
	}
}
