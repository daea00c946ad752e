package fanout

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var (
	someStream   = rapid.SampledFrom([]string{"a", "a.", "a.b", "a.b.c", "a..c", "ab", "b", ".b", "$access"})
	somePattern  = rapid.SampledFrom([]string{"*", "a", "a.", "a.*", "a..*", "a.b", "a.b.*", "ab", "b", ".*"})
	somePatterns = rapid.SliceOfN(somePattern, 1, 3)
)

func naiveMatch(patterns []string, stream string) bool {
	return stream[0] != '$' && slices.ContainsFunc(patterns, func(p string) bool {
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
