package torture

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	sdkHeartbeat = time.Second
	sdkBuffer    = 64 << 10
	replayBytes  = 64 << 10
	shortLife    = 4 * time.Second
)

// A follower is a subscriber at work.
type follower struct {
	*round
	*subscriber
	dice *rand.Rand
	// life is that of each of its tokens.
	life time.Duration
	// cursor is where it resumes, or nil for the earliest.
	cursor *protocol.Cursor
	// skips is set for the subscription that follows an expiry, which asks for skip_removed.
	skips   bool
	nextNap time.Time
	// crowd is all who share its connection, itself included.
	crowd []*follower
}

// A role is a kind of subscriber. Its follow makes one subscription, and returns when that has ended.
type role struct {
	subscriber
	follow func(f *follower, ctx context.Context, node int)
	life   time.Duration
	// copies is how many like subscriptions share a socket. A stall has to fill the
	// kernel's buffers before it makes a gap, but a crowd has one at each heavy event.
	copies int
}

var roles = []role{
	{subscriber{Name: "go", Patterns: []string{"*"}, Removal: true}, (*follower).followSDK, time.Hour, 1},
	{subscriber{Name: "go-slow", Patterns: []string{"a.*"}, Removal: true, Slow: true}, (*follower).followSDK, shortLife, 1},
	{subscriber{Name: "sync-crowd", Patterns: []string{"b.0"}, Removal: true, Syncs: true}, (*follower).followSocket, time.Hour, 5},
	{subscriber{Name: "sync-slow", Patterns: []string{"*"}, Removal: true, Syncs: true, Slow: true}, (*follower).followSocket, time.Hour, 1},
	{subscriber{Name: "bare", Patterns: []string{"a.*", "a.0"}}, (*follower).followSocket, shortLife, 1},
	{subscriber{Name: "bare-crowd", Patterns: []string{"a.0"}}, (*follower).followSocket, time.Hour, 5},
	{subscriber{Name: "bare-slow", Patterns: []string{"*"}, Slow: true}, (*follower).followSocket, time.Hour, 1},
	{subscriber{Name: "bare-rare", Patterns: []string{rareStream}}, (*follower).followSocket, time.Hour, 1},
	{subscriber{Name: "sync-presence", Patterns: []string{"*", presencePrefix + "*"}, Removal: true, Syncs: true}, (*follower).followSocket, time.Hour, 1},
	{subscriber{Name: "sse-presence", Patterns: []string{"b.0", presencePrefix + hallPattern}}, (*follower).followSSE, shortLife, 1},
	{subscriber{Name: "sse", Patterns: []string{"b.*"}}, (*follower).followSSE, shortLife, 1},
	{subscriber{Name: "sse-slow", Patterns: []string{"a.*", "b.*"}, Removal: true, Slow: true}, (*follower).followSSE, time.Hour, 1},
}

func (r *round) enrol(s subscriber) *subscriber {
	r.with(func(h *history) { h.Subscribers = append(h.Subscribers, &s) })
	return &s
}

// subscribe follows the log from the round's base until ctx ends, on one node after another.
func (r *round) subscribe(ctx context.Context, role role, dice *rand.Rand) {
	crowd := make([]*follower, role.copies)
	for i := range crowd {
		crowd[i] = &follower{round: r, subscriber: r.enrol(role.subscriber), dice: dice, life: role.life, cursor: new(r.h.Base), crowd: crowd}
	}
	f := crowd[0]
	for node := dice.IntN(nodeCount); ; node++ {
		if role.follow(f, ctx, node%nodeCount); !sleep(ctx, retryPause) {
			return
		}
		r.summary.reconnects.Add(1)
	}
}

// newToken names no presence stream, since the right to read one is that to read its stream.
func (f *follower) newToken() string {
	var patterns []string
	for _, pattern := range f.Patterns {
		patterns = append(patterns, strings.TrimPrefix(pattern, presencePrefix))
	}
	return f.token(f.Name, f.life, patterns...)
}

// begin records the start of a subscription.
func (f *follower) begin(node *int) *watch {
	return f.watch(f.subscriber, watch{After: f.cursor, Skips: f.skips, Node: node})
}

// take moves the cursor as a client must, and makes a slow one nap while the load lasts.
func (f *follower) take(w *watch, n note) {
	switch {
	case n.durable() || n.Kind == gotPosition:
		f.cursor = &protocol.Cursor{ID: n.ID, TS: n.TS}
		f.skips = f.skips && !n.durable()
	case n.Code == protocol.CodeCursorExpired && w.Skips:
		f.cursor, f.skips = nil, false // only the floor expires one that skips
	case n.Code == protocol.CodeCursorExpired:
		f.skips = true
	}
	if f.Slow && time.Now().After(f.nextNap) {
		sleep(f.load, between(f.dice, 500*time.Millisecond, 2*time.Second))
		f.nextNap = time.Now().Add(between(f.dice, 500*time.Millisecond, 2500*time.Millisecond))
	}
}

func (f *follower) record(w *watch, n note) {
	f.note(w, n)
	f.take(w, n)
}

func (f *follower) followSocket(ctx context.Context, node int) {
	var features []string
	if f.Syncs {
		features = []string{protocol.FeatureSync}
	}
	if f.Removal {
		features = append(features, protocol.FeatureRemoval)
	}
	s, err := f.dial(ctx, f.front(node), f.newToken(), features...)
	if err != nil {
		return
	}
	var answering sync.WaitGroup
	defer answering.Wait()
	defer s.close()
	beating, stopBeating := context.WithCancel(ctx)
	defer stopBeating()
	answering.Go(func() { s.beat(beating) })
	watches, requests := make([]*watch, len(f.crowd)), make([]protocol.Frame, len(f.crowd))
	for i, member := range f.crowd {
		watches[i] = member.begin(&node)
		requests[i] = protocol.Frame{
			Type: protocol.TypeSubscribe, Sub: int64(i + 1), Streams: f.Patterns, After: member.cursor, From: protocol.FromEarliest,
			MaxBytes: replayBytes, SkipRemoved: member.skips,
		}
	}
	err = s.send(ctx, requests...)
	for n := (note{}); err == nil && n.Kind != gotClosed; {
		var frame protocol.Frame
		if frame, err = s.read(ctx); frame.Sub == 0 {
			continue
		}
		member, w := f.crowd[frame.Sub-1], watches[frame.Sub-1]
		n = f.noteFrame(w, frame, s.writtenAfter)
		if member.take(w, n); n.pauses() {
			// It reads on before it answers, to see that the pause holds.
			delay := between(f.dice, 0, 100*time.Millisecond)
			request := protocol.Frame{Type: protocol.TypeSync, Sub: frame.Sub, After: member.cursor, MaxBytes: replayBytes}
			answering.Go(func() {
				sleep(ctx, delay)
				f.note(w, note{Kind: sentSync})
				_ = s.send(ctx, request) // a failure shows in the read
			})
		}
	}
}

func (r *round) fronts() []string {
	addresses := make([]string, len(r.nodes))
	for i := range addresses {
		addresses[i] = r.front(i)
	}
	return addresses
}

func (r *round) dialSDK(ctx context.Context, token func() string) (*clientsdk.Client, error) {
	connected := false
	return clientsdk.Dial(ctx, strings.Join(r.fronts(), ","), &clientsdk.Options{
		TokenFunc: func(context.Context) (string, error) { return token(), nil },
		OnState: func(state clientsdk.State, _ error) {
			if connected && state == clientsdk.Connecting {
				r.summary.reconnects.Add(1)
			}
			connected = state != clientsdk.Connecting
		},
		Heartbeat: sdkHeartbeat, BufferBytes: sdkBuffer, HTTPClient: r.client,
	})
}

func (f *follower) followSDK(ctx context.Context, _ int) {
	client, err := f.dialSDK(ctx, f.newToken)
	if err != nil {
		return
	}
	defer client.Close()
	w, start := f.begin(nil), clientsdk.Earliest()
	if f.cursor != nil {
		start = clientsdk.After(*f.cursor)
	}
	if f.skips {
		start = start.SkipRemoved()
	}
	sub, err := client.Subscribe(ctx, start, f.Patterns...)
	if err == nil {
		sub.OnCheckpoint(func(at clientsdk.Cursor) { f.record(w, positionNote(at)) })
		sub.OnErased(func(e clientsdk.Erasure) { f.record(w, note{Kind: gotEvent, event: digestNotice(e)}) })
		sub.OnSkipped(func(through clientsdk.Cursor) { f.note(w, skippedNote(through)) })
		sub.OnEphemeralLoss(func() { f.note(w, note{Kind: interrupted}) })
		var e clientsdk.Event
		for e, err = range sub.Events(ctx) {
			if err == nil {
				f.record(w, note{Kind: gotEvent, event: digest(e)})
			}
		}
	}
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		f.record(w, note{Kind: gotClosed, Code: refusal.Code})
	} else if ctx.Err() == nil {
		f.record(w, note{Kind: gotClosed, Code: protocol.Code(err.Error())})
	}
}

// playDead keeps a subscriber on the node that never reads.
func (r *round) playDead(ctx context.Context, n *node) {
	for ; ctx.Err() == nil; sleep(ctx, retryPause) {
		s, err := r.dial(ctx, n.relay.Addr, r.token("dead", time.Hour, "*"))
		if err != nil {
			continue
		}
		err = s.send(ctx, protocol.Frame{Type: protocol.TypeSubscribe, Sub: 1, Streams: []string{"*"}})
		// Only a write shows that the node has gone. This one has no answer.
		for err == nil && sleep(ctx, 500*time.Millisecond) {
			err = s.send(ctx, protocol.Frame{Type: protocol.TypeUnsubscribe, Sub: 2})
		}
		s.close()
	}
}
