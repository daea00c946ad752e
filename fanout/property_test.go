package fanout

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

var (
	someStream   = rapid.SampledFrom([]string{"a", "a.", "a.b", "a.b.c", "a..c", "ab", "b", ".b"})
	somePatterns = rapid.SliceOfN(rapid.SampledFrom([]string{"*", "a", "a.", "a.*", "a..*", "a.b", "a.b.*", "ab", "b", ".*"}), 1, 3)
)

func naiveMatch(patterns []string, stream string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool {
		return p == stream || strings.HasSuffix(p, "*") && strings.HasPrefix(stream, p[:len(p)-1])
	})
}

func TestTheIndexAgreesWithANaiveMatcher(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := newIndex()
		subs, wants := map[int64]*subscription{}, map[int64][]string{}
		t.Repeat(map[string]func(*rapid.T){
			"add or remove": func(t *rapid.T) {
				id := rapid.Int64Range(1, 8).Draw(t, "id")
				if sub := subs[id]; sub != nil {
					x.remove(sub)
					delete(subs, id)
					return
				}
				wants[id] = somePatterns.Draw(t, "patterns")
				subs[id] = &subscription{id: id, patterns: patterns(wants[id]...)}
				x.add(subs[id])
			},
			"": func(t *rapid.T) {
				stream, found := someStream.Draw(t, "stream"), []int64{}
				for sub := range x.matches(stream) {
					found = append(found, sub.id)
				}
				slices.Sort(found)
				want := slices.DeleteFunc(slices.Sorted(maps.Keys(subs)), func(id int64) bool { return !naiveMatch(wants[id], stream) })
				if !slices.Equal(found, want) {
					t.Fatalf("%q: got %v, want %v", stream, found, want)
				}
			},
		})
		for _, sub := range subs {
			x.remove(sub)
		}
		equal(t, "entries left", len(x.exact)+len(x.prefix), 0)
	})
}

// A view is what a client knows of one subscription. It judges each frame by
// the promise: every match after the cursor, once, in order, or the reason why not.
type view struct {
	patterns       []string
	overflow       Overflow
	position       int64
	opened, paused bool
	closed         bool
}

type model struct {
	*rig
	client *client
	views  map[int64]*view
	// signalled adds up the signals' counts of dropped frames.
	signalled int64
}

// nextMatch returns the id that the view must get next, or one past the head.
func (m *model) nextMatch(v *view) int64 {
	id := v.position + 1
	for id <= m.log.head() && !naiveMatch(v.patterns, m.log.events[id-1].Stream) {
		id++
	}
	return id
}

func (m *model) advance(v *view, to protocol.Cursor) {
	if to != at(to.ID) || to.ID < v.position || to.ID >= m.nextMatch(v) {
		m.t.Fatalf("told of position %v at %d, where the next match is %d", to, v.position, m.nextMatch(v))
	}
	v.position = to.ID
}

func (m *model) receive(deliveries []Delivery) {
	for _, d := range deliveries {
		v, f := m.views[d.Sub], d.Frame
		if v == nil || v.closed || v.opened == (f != nil && f.Type == protocol.TypeSubscribed) {
			m.t.Fatalf("%s is out of place for %+v", describe([]Delivery{d}), v)
		}
		switch {
		case f == nil && d.Event.ephemeral():
			equal(m.t, "matches", naiveMatch(v.patterns, d.Event.stream), true)
		case f == nil:
			equal(m.t, "paused", v.paused, false)
			equal(m.t, "event", d.Event.Cursor, at(m.nextMatch(v)))
			v.position = d.Event.Cursor.ID
		case f.Type == protocol.TypeClosed:
			equal(m.t, "code", f.Code, protocol.CodeCursorExpired)
			equal(m.t, "below the floor", v.position < m.log.floor, true)
			v.closed = true
		case f.Type == protocol.TypeSyncRequired:
			equal(m.t, "overflow", v.overflow, Signal)
			m.advance(v, *f.After)
			m.signalled += f.Dropped
			if f.Reason != protocol.ReasonEphemeral {
				equal(m.t, "already paused", v.paused, false)
				v.paused = true
			}
		default:
			equal(m.t, "paused", v.paused, false)
			m.advance(v, f.Cursor())
			v.opened = true
		}
	}
}

func (m *model) sync(id, maxBytes int64) {
	if v := m.views[id]; v != nil && v.paused {
		v.paused = false
		m.client.Sync(context.Background(), id, at(v.position), maxBytes, time.Now())
	}
}

// drainAll lets the client read and answer, with no further traffic.
func (m *model) drainAll() {
	for again := true; again; {
		m.receive(m.client.drain())
		again = false
		for _, id := range slices.Sorted(maps.Keys(m.views)) {
			again = again || m.views[id].paused
			m.sync(id, 0)
		}
	}
	for id, v := range m.views {
		if !v.closed && m.nextMatch(v) <= m.log.head() {
			m.t.Fatalf("subscription %d never got %d", id, m.nextMatch(v))
		}
	}
}

func TestEverySubscriberEndsCompleteUnderAnyInterleaving(t *testing.T) {
	someSub := rapid.Int64Range(1, 3)
	someMaxBytes := rapid.SampledFrom([]int64{0, 1, 50_000})
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, Config{
			SendBuffer: rapid.SampledFrom([]int{1, 4 * slot, 100_000}).Draw(t, "buffer"),
			ringBytes:  rapid.SampledFrom([]int{1, 100_000, 1 << 30}).Draw(t, "ring"),
		})
		m := &model{rig: r, client: r.open(), views: map[int64]*view{}}
		allSignalled := true
		t.Repeat(map[string]func(*rapid.T){
			"publish": func(t *rapid.T) {
				var batch []protocol.Event
				for _, stream := range rapid.SliceOfN(someStream, 1, 12).Draw(t, "streams") {
					batch = append(batch, r.commit(stream, rapid.SampledFrom([]int{10, usualData, 40_000}).Draw(t, "bytes"))...)
				}
				r.hub.Deliver(batch)
			},
			"ephemeral":  func(t *rapid.T) { r.ephemeral(someStream.Draw(t, "stream"), 3) },
			"shed":       func(*rapid.T) { m.client.shed() },
			"checkpoint": func(*rapid.T) { r.hub.Checkpoint() },
			"trim":       func(t *rapid.T) { r.trim(min(r.log.head(), r.log.floor+rapid.Int64Range(0, 4).Draw(t, "events"))) },
			"sync":       func(t *rapid.T) { m.sync(someSub.Draw(t, "sub"), someMaxBytes.Draw(t, "max_bytes")) },
			"take": func(t *rapid.T) {
				for range rapid.IntRange(1, 3).Draw(t, "rounds") {
					taken, _ := m.client.take()
					m.receive(taken)
				}
			},
			"subscribe or leave": func(t *rapid.T) {
				id := someSub.Draw(t, "sub")
				if v := m.views[id]; v != nil {
					equal(t, "was subscribed", m.client.Unsubscribe(id), !v.closed)
					delete(m.views, id)
					allSignalled = false
					return
				}
				v := &view{
					patterns: somePatterns.Draw(t, "patterns"),
					overflow: rapid.SampledFrom([]Overflow{Signal, Repair}).Draw(t, "overflow"),
					position: rapid.Int64Range(r.log.floor, r.log.head()).Draw(t, "after"),
				}
				m.views[id], allSignalled = v, allSignalled && v.overflow == Signal
				m.client.subscribe(Request{
					ID: id, Patterns: patterns(v.patterns...), After: new(at(v.position)),
					Overflow: v.overflow, MaxBytes: someMaxBytes.Draw(t, "max_bytes"),
				})
			},
		})
		m.drainAll()
		stats := r.hub.Stats()
		equal(t, "queued bytes", stats.QueuedBytes, 0)
		equal(t, "paused", stats.Paused, 0)
		if allSignalled {
			equal(t, "signalled drops", m.signalled, stats.DroppedDurable+stats.DroppedEphemeral)
		}
		m.client.Close()
		equal(t, "subscriptions", r.hub.Stats().Subscriptions, 0)
		equal(t, "bytes of pages and subscriptions", r.hub.budget.Used(memory.Replays)+r.hub.budget.Used(memory.Connections), 0)
	})
}

func TestWritersThatRaceTheFeedEndComplete(t *testing.T) {
	const events = 3000
	r := newRig(t, Config{SendBuffer: 4 * slot, ringBytes: 20 * slot})
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			c := r.hub.Open()
			defer c.Close()
			if err := c.Subscribe(t.Context(), Request{ID: 1, Patterns: patterns("a"), Earliest: true, Overflow: Repair}); err != nil {
				t.Error(err)
				return
			}
			for next := int64(1); next <= events; {
				select {
				case <-c.Ready():
				case <-time.After(time.Minute):
					t.Errorf("never woken for event %d", next)
					return
				}
				taken, _ := c.Take(nil)
				for _, d := range taken {
					if d.Event == nil {
						continue
					} else if d.Event.Cursor.ID != next {
						t.Errorf("got %d, want %d", d.Event.Cursor.ID, next)
						return
					}
					next++
				}
			}
		})
	}
	for range events / 10 {
		r.publish("a", 10)
		for _, holder := range r.hub.shedOrder() {
			holder.conn.shed()
		}
	}
	writers.Wait()
	equal(t, "queued bytes", r.hub.Stats().QueuedBytes, 0)
}
