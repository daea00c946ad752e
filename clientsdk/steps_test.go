package clientsdk_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

// A step is one entry of a scenario. Exactly one field but Takes is set.
type step struct {
	Takes [2]int64

	Accept *struct {
		Hello, Limits object
		Features      []string
	}
	Refuse *struct {
		Status     int
		RetryAfter string `json:"retry_after"`
	}
	Reject object
	Stall  string
	Expect []object
	Send   []object
	Events *struct {
		Sub             string
		From, To, Bytes int
	}
	Close websocket.StatusCode
	Cut   bool
	Mute  bool
	Quiet int64

	Subscribe *subscribeStep
	Publish   *publishStep
	History   *historyStep
	Erase     *eraseStep
	Streams   *streamsStep
	Refresh   string
	Result    *resultStep
	Take      []int64
	TakeRange *[2]int64 `json:"take_range"`
	Drained   bool
	Ends      string
	Stop      bool
	Check     object
}

type subscribeStep struct {
	After       *clientsdk.Cursor
	Since       *int64
	Last        *int
	Latest      bool
	Allowed     bool
	From        string
	SkipRemoved bool `json:"skip_removed"`
	FirstReplay bool `json:"first_replay"`
}

type historyStep struct {
	Name        string
	After       *clientsdk.Cursor
	Since       *int64
	Reverse     bool
	Allowed     bool
	Latest      bool
	SkipRemoved bool `json:"skip_removed"`
}

type eraseStep struct {
	Name string
	ID   *int64
}

type streamsStep struct {
	Name, After string
	Limit       int
}

type publishStep struct {
	Name, Key string
	Data      any
	Bytes     int
	Ephemeral bool
	Expect    *int64
	Final     bool
}

type resultStep struct {
	Name, Error string
	ID          int64
	Duplicate   bool
	Newest      *int64
}

func (p *player) play(s step) {
	if !p.playRelay(s) && !p.playApplication(s) {
		p.t.Fatal("the step does nothing")
	}
}

func (p *player) playRelay(s step) bool {
	switch {
	case s.Accept != nil:
		p.peer = p.relay.attempt().upgrade()
		p.match(p.peer.next(), s.Accept.Hello)
		p.peer.welcome(s.Accept.Limits, s.Accept.Features...)
	case s.Refuse != nil:
		p.relay.attempt().refuse(s.Refuse.Status, s.Refuse.RetryAfter, "")
	case s.Reject != nil:
		p.peer = p.relay.attempt().upgrade()
		p.match(p.peer.next(), s.Reject)
		must(p.t, p.peer.socket.Close(protocol.CloseRevoked, "scripted"))
	case s.Stall == "upgrade":
		p.relay.attempt()
	case s.Stall == "welcome":
		p.relay.attempt().upgrade()
	case s.Expect != nil:
		for _, want := range s.Expect {
			p.match(p.peer.next(), want)
		}
	case s.Send != nil:
		p.send(s.Send)
	case s.Events != nil:
		var frames []object
		for id := s.Events.From; id <= s.Events.To; id++ {
			frames = append(frames, object{"type": "EVENT", "sub": s.Events.Sub, "id": id, "data": padding(s.Events.Bytes)})
		}
		p.send(frames)
	case s.Close != 0:
		must(p.t, p.peer.socket.Close(s.Close, "scripted"))
	case s.Cut:
		must(p.t, p.peer.socket.CloseNow())
	case s.Mute:
		p.peer.mute.Store(true)
	default:
		return false
	}
	return true
}

func (p *player) playApplication(s step) bool {
	switch {
	case s.Quiet > 0:
		p.quiet(time.Duration(s.Quiet) * time.Millisecond)
	case s.Subscribe != nil:
		p.subscribe(s.Subscribe)
	case s.Publish != nil:
		p.publish(s.Publish)
	case s.History != nil:
		p.call(s.History.Name, func(c *clientsdk.Client) error { return p.history(c, s.History) })
	case s.Erase != nil:
		p.call(s.Erase.Name, func(c *clientsdk.Client) error { return p.erase(c, s.Erase.ID) })
	case s.Streams != nil:
		p.call(s.Streams.Name, func(c *clientsdk.Client) error { return p.streams(c, s.Streams) })
	case s.Refresh != "":
		p.call(s.Refresh, func(c *clientsdk.Client) error { return c.RefreshToken(p.t.Context()) })
	case s.Result != nil:
		p.result(*s.Result)
	case s.Take != nil:
		p.take(s.Take)
	case s.TakeRange != nil:
		p.take(span(s.TakeRange[0], s.TakeRange[1]))
	case s.Drained:
		p.ends("waiting")
	case s.Ends != "":
		p.ends(s.Ends)
	case s.Stop:
		must(p.t, p.client().Close())
	case s.Check != nil:
		p.match(p.observe(), s.Check)
	default:
		return false
	}
	return true
}

func (p *player) result(want resultStep) {
	receipt, err := p.receipts[want.Name]()
	got := resultStep{Name: want.Name, Error: codeOf(err), ID: receipt.ID, Duplicate: receipt.Duplicate}
	if refusal, ok := errors.AsType[*clientsdk.Error](err); ok {
		got.Newest = refusal.Newest
	}
	if !reflect.DeepEqual(got, want) {
		p.t.Fatalf("got %+v (%v), want %+v", got, err, want)
	}
}

func (p *player) send(frames []object) {
	for i := range frames {
		frames[i] = p.fill(frames[i])
	}
	p.peer.send(frames...)
}

func (p *player) quiet(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
	select {
	case frame := <-p.peer.frames:
		p.t.Fatalf("unexpected frame %.300s", frame)
	case <-p.relay.attempts:
		p.t.Fatal("unexpected connection")
	default:
	}
}

func (p *player) client() *clientsdk.Client {
	client, err := p.dialed()
	must(p.t, err)
	return client
}

func (p *player) subscription() *clientsdk.Subscription {
	sub, err := p.subscribed()
	must(p.t, err)
	return sub
}

func (p *player) subscribe(s *subscribeStep) {
	from, client := clientsdk.Now(), p.client()
	switch {
	case s.After != nil:
		from = clientsdk.After(*s.After)
	case s.Since != nil:
		from = clientsdk.Since(time.UnixMicro(*s.Since))
	case s.Last != nil:
		from = clientsdk.Last(*s.Last)
	case s.From == "earliest":
		from = clientsdk.Earliest()
	case s.From == "" && s.Latest:
		from = clientsdk.Latest()
	}
	if s.Latest {
		from = from.Latest()
	}
	if s.Allowed {
		from = from.Allowed()
	}
	if s.SkipRemoved {
		from = from.SkipRemoved()
	}
	if s.FirstReplay {
		from = from.FirstReplay()
	}
	p.subscribed = start(p.t, func() (*clientsdk.Subscription, error) {
		sub, err := client.Subscribe(p.t.Context(), from, "a")
		if err == nil {
			sub.OnCheckpoint(func(c clientsdk.Cursor) { p.checkpoints = append(p.checkpoints, c.ID) })
			sub.OnEphemeralLoss(func() { p.losses++ })
			sub.OnSkipped(func(through clientsdk.Cursor) { p.hear("skipped through %d at %d", through.ID, sub.Cursor().ID) })
			sub.OnAccess(func(c clientsdk.AccessChange) { p.hear("%s at %d", describeAccess(c), sub.Cursor().ID) })
			sub.OnErased(func(e clientsdk.Erasure) { p.hear("%s at %d", describe(e), sub.Cursor().ID) })
		}
		return sub, err
	})
}

func (p *player) publish(s *publishStep) {
	var options []clientsdk.PublishOption
	if s.Key != "" {
		options = append(options, clientsdk.WithKey(s.Key))
	}
	if s.Ephemeral {
		options = append(options, clientsdk.Ephemeral())
	}
	if s.Expect != nil {
		options = append(options, clientsdk.Expect(*s.Expect))
	}
	if s.Final {
		options = append(options, clientsdk.Final())
	}
	if s.Bytes > 0 {
		s.Data = padding(s.Bytes)
	}
	client := p.client()
	p.receipts[s.Name] = start(p.t, func() (clientsdk.Receipt, error) {
		return client.Publish(p.t.Context(), "a", s.Data, options...)
	})
}

// call starts a call whose only result is an error.
func (p *player) call(name string, call func(*clientsdk.Client) error) {
	client := p.client()
	p.receipts[name] = start(p.t, func() (clientsdk.Receipt, error) { return clientsdk.Receipt{}, call(client) })
}

func (p *player) history(client *clientsdk.Client, s *historyStep) error {
	query := clientsdk.Query{
		Patterns: []string{"a"}, After: s.After, Reverse: s.Reverse, Latest: s.Latest, Allowed: s.Allowed, SkipRemoved: s.SkipRemoved,
		OnErased: func(e clientsdk.Erasure) { p.hear("%s", describe(e)) }, OnSkipped: func() { p.hear("skipped") },
	}
	if s.Since != nil {
		query.Since = time.UnixMicro(*s.Since)
	}
	for event, err := range client.HistoryEvents(p.t.Context(), query) {
		if err != nil {
			return err
		}
		p.hearEvent(event)
	}
	return nil
}

func (p *player) erase(client *clientsdk.Client, id *int64) error {
	if id == nil {
		return client.EraseStream(p.t.Context(), "a")
	}
	return client.Erase(p.t.Context(), "a", *id)
}

func (p *player) streams(client *clientsdk.Client, s *streamsStep) error {
	list, err := client.Streams(p.t.Context(), clientsdk.StreamQuery{Patterns: []string{"*"}, After: s.After, Limit: s.Limit})
	for _, info := range list.Streams {
		p.hear("%s %d %d %d-%d", info.Stream, info.Events, info.Bytes, info.Newest, info.NewestTS)
	}
	if list.More {
		p.hear("more after %s", list.Next)
	}
	return err
}

func (p *player) hear(format string, args ...any) {
	p.heard = append(p.heard, fmt.Sprintf(format, args...))
}

func (p *player) hearEvent(e clientsdk.Event) {
	if e.Final {
		p.hear("%d final", e.ID)
	} else {
		p.hear("%d", e.ID)
	}
}

func describe(e clientsdk.Erasure) string {
	if e.Through > 0 {
		return fmt.Sprintf("%d erased through %d", e.ID, e.Through)
	}
	return fmt.Sprintf("%d erased %s", e.ID, strings.Trim(fmt.Sprint(e.IDs), "[]"))
}

func describeAccess(c clientsdk.AccessChange) string {
	kind := "access"
	if c.Reset {
		kind = "reset"
	}
	return fmt.Sprintf("%d %s +%s -%s", c.ID, kind, strings.Join(c.Added, ","), strings.Join(c.Removed, ","))
}

func (p *player) take(want []int64) {
	ctx, cancel := context.WithTimeout(p.t.Context(), waitLimit)
	defer cancel()
	var got []int64
	for event, err := range p.subscription().Events(ctx) {
		must(p.t, err)
		if data := string(event.Data); data != fmt.Sprint(event.ID) && data != `"`+padding(len(data))+`"` {
			p.t.Fatalf("event %d holds %.100s", event.ID, data)
		}
		p.hearEvent(event)
		if got = append(got, event.ID); len(got) == len(want) {
			break
		}
	}
	if !slices.Equal(got, want) {
		p.t.Fatalf("took %v, want %v", got, want)
	}
}

// ends runs a loop that must yield no event, and leaves it if it comes to wait.
func (p *player) ends(want string) {
	ctx, cancel := context.WithCancel(p.t.Context())
	defer cancel()
	first := start(p.t, func() (clientsdk.Event, error) {
		sub, err := p.subscribed()
		if err == nil {
			for event, err := range sub.Events(ctx) {
				return event, err
			}
		}
		return clientsdk.Event{}, err
	})
	synctest.Wait()
	cancel()
	if event, err := first(); codeOf(err) != want {
		p.t.Fatalf("the loop gave event %d and error %v, want %s", event.ID, err, want)
	}
}

func (p *player) observe() object {
	seen := object{
		"client": p.client().State().String(), "sockets": float64(p.relay.sockets.Load()), "losses": float64(p.losses),
		"heartbeats": float64(p.peer.heartbeats.Load()),
	}
	var checkpoints []any
	for _, id := range p.checkpoints {
		checkpoints = append(checkpoints, float64(id))
	}
	seen["checkpoints"] = checkpoints
	seen["heard"], p.heard = append([]any{}, p.heard...), nil
	if p.subscribed != nil {
		sub := p.subscription()
		seen["subscription"], seen["cursor"], seen["buffered"] = sub.State().String(), sub.Cursor().String(), float64(sub.Buffered())
		seen["first_replay"] = sub.FirstReplay()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	seen["cause"] = codeOf(p.cause)
	return seen
}

func codeOf(err error) string {
	code, refused := errors.AsType[protocol.Code](err)
	switch {
	case err == nil:
		return ""
	case refused:
		return fmt.Sprint(code)
	case errors.Is(err, clientsdk.ErrClosed):
		return "closed"
	case errors.Is(err, context.Canceled):
		return "waiting"
	}
	return "other"
}

// padding is a string whose JSON text has this many bytes.
func padding(bytes int) string { return strings.Repeat("x", max(bytes-len(`""`), 0)) }

func span(first, last int64) (ids []int64) {
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}
