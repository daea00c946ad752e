package access

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// A world is a cache between a database and a hub that the test plays.
type world struct {
	store.RemovalSink
	cache  *Cache
	sink   store.RemovalSink
	budget *memory.Budget

	// table and log are the database's. fed is how much of the log the cache has had.
	table []grant
	log   []protocol.Event
	fed   int
	// gate, unless nil, holds each load back after its snapshot.
	gate  chan struct{}
	loads int
	// seen lists what the hub and the holders were told.
	seen []string
}

func newWorld() *world {
	w := &world{budget: memory.New(memory.Minimum)}
	w.cache = New(w.budget)
	w.sink = w.cache.Before(w)
	w.cache.Start(w)
	return w
}

func (w *world) LoadGrants(_ context.Context, subjects []string, _ int) (int64, int, []byte, error) {
	w.loads++
	head := int64(len(w.log))
	encoded, err := json.Marshal(slices.DeleteFunc(slices.Clone(w.table), func(g grant) bool { return !slices.Contains(subjects, g.Subject) }))
	if w.gate != nil {
		<-w.gate
	}
	return head, len(subjects), encoded, err
}

func (w *world) Reset(_, _ protocol.Cursor) { w.seen = append(w.seen, "reset") }
func (w *world) RaiseFloor(protocol.Cursor) { w.seen = append(w.seen, "floor") }

func (w *world) DeliverPage(page protocol.Page) {
	var ids []int64
	for _, e := range page.Events {
		ids = append(ids, e.ID)
	}
	w.seen = append(w.seen, fmt.Sprint(ids))
}

func (w *world) publish(stream string, data []byte) {
	w.log = append(w.log, protocol.Event{ID: int64(len(w.log) + 1), Stream: stream, Data: data})
}

func (w *world) set(subject, pattern string, rights ...string) {
	g := grant{subject, pattern, rights}
	w.table = slices.DeleteFunc(w.table, func(old grant) bool { return old.Subject == subject && old.Pattern == pattern })
	if len(rights) > 0 {
		w.table = append(w.table, g)
	}
	data, _ := json.Marshal(g)
	w.publish(changeStream, data)
}

func (w *world) feed(skipped bool) {
	w.sink.DeliverPage(protocol.Page{Events: w.log[w.fed:], Next: protocol.Cursor{ID: int64(len(w.log))}, Skipped: skipped})
	w.fed = len(w.log)
}

type holder struct {
	w    *world
	name string
}

func (h *holder) GrantChanged(within protocol.Patterns, at protocol.Cursor) {
	h.w.seen = append(h.w.seen, fmt.Sprintf("%s:%s@%d", h.name, slices.Collect(within.All())[0], at.ID))
}

func (h *holder) GrantsLost(bool) { h.w.seen = append(h.w.seen, h.name+":lost") }

func (w *world) tryHold(subject string) (*Grants, error) {
	return w.cache.Hold(context.Background(), subject, &holder{w, subject})
}

func (w *world) hold(t rapid.TB, subject string) *Grants {
	g, err := w.tryHold(subject)
	if err != nil {
		t.Errorf("hold %s: %v", subject, err)
	}
	return g
}

func (w *world) expect(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(w.seen, " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	w.seen = nil
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		defer w.cache.Close()
		test(t, w)
	})
}

func readable(g *Grants, asked ...string) string {
	patterns, _ := protocol.ParsePatterns(asked...)
	patterns, _ = protocol.ParsePatterns(g.AppendReadable(nil, patterns)...)
	return strings.Join(slices.Collect(patterns.All()), " ")
}

func TestAPageIsSplitOnlyAtTheChangesOfSubjectsThatAreServed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.hold(t, "b.b")
		w.publish("a", nil)
		w.set("ann", "a", "subscribe")
		w.set("b.b", "a", "subscribe")
		w.publish("a", nil)
		w.set(everyone, "u.{sub}.*", "subscribe")
		w.feed(false)
		w.expect(t, "[1 2] b.b:a@3 [3 4] b.b:u.b%2Eb.*@5 [5]")

		// No event of a skipped page is routed, so its changes take effect before it.
		w.publish("a", nil)
		w.set("b.b", "a")
		w.feed(true)
		w.expect(t, "b.b:a@5 [6 7]")
	})
}

func TestALoadKeepsExactlyTheChangesThatFollowItsSnapshot(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.gate = make(chan struct{})
		w.set("bob", "old", "subscribe")
		first := w.log[0]
		w.set("bob", "old")
		w.set("bob", "lost", "subscribe")
		var g *Grants
		go func() { g = w.hold(t, "bob") }()
		synctest.Wait()
		w.set("bob", "lost")
		w.set("bob", "new", "subscribe")
		w.set(everyone, "{sub}", "subscribe")
		w.feed(false)
		close(w.gate)
		synctest.Wait()
		// A node that is behind the snapshot meets its changes only afterwards.
		w.sink.DeliverPage(protocol.Page{Events: []protocol.Event{first}})
		if got := readable(g, "*"); got != "bob new" {
			t.Errorf("bob may read %q", got)
		}
	})
}

func TestACrowdSharesAFewLoadsAndItsEntriesLingerWithinBounds(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.gate = make(chan struct{})
		var crowd sync.WaitGroup
		for n := range 5000 {
			crowd.Go(func() { w.hold(t, fmt.Sprint(n)).Release() })
		}
		synctest.Wait()
		close(w.gate)
		crowd.Wait()
		if used := w.budget.Used(memory.Connections); w.loads > 7 || used > w.budget.Limit()/idleParts+entryBytes {
			t.Errorf("%d loads, and %d bytes linger", w.loads, used)
		}
		w.loads = 0
		for range 100 {
			w.hold(t, "bob").Release()
			time.Sleep(linger / 2)
		}
		time.Sleep(linger)
		if used := w.budget.Used(memory.Connections); w.loads != 1 || used != entryBytes {
			t.Errorf("%d loads for one subject's requests, and %d bytes are left beside everyone's", w.loads, used-entryBytes)
		}
	})
}

func TestASlowLoadAndAFullBudgetAreUnavailable(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.gate = make(chan struct{})
		if _, err := w.tryHold("bob"); !errors.Is(err, protocol.CodeUnavailable) {
			t.Errorf("a slow load: %v", err)
		}
		close(w.gate)
		w.budget.Add(memory.Connections, int(w.budget.Limit()*2/3))
		if _, err := w.tryHold("ann"); !errors.Is(err, memory.ErrFull) {
			t.Errorf("a full budget: %v", err)
		}
	})
}

func TestAChangeThatMayHaveBeenMissedEndsEveryHoldFirst(t *testing.T) {
	for want, miss := range map[string]func(*world){
		"bob:lost reset": func(w *world) { w.sink.Reset(protocol.Cursor{}, protocol.Cursor{}) },
		"bob:lost floor": func(w *world) { w.sink.RaiseFloor(protocol.Cursor{ID: 2}) },
		"bob:lost":       func(w *world) { w.cache.NoteMissed() },
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.set("bob", "a", "subscribe")
			w.feed(false)
			old := w.hold(t, "bob")
			w.sink.RaiseFloor(protocol.Cursor{ID: 1})
			w.expect(t, "[1] floor")

			w.gate = make(chan struct{})
			var loading error
			go func() { _, loading = w.tryHold("ann") }()
			synctest.Wait()
			w.table = nil
			miss(w)
			w.expect(t, want)
			close(w.gate)
			old.Release()
			synctest.Wait()
			if used := w.budget.Used(memory.Connections); !errors.Is(loading, protocol.CodeUnavailable) || used != 0 {
				t.Errorf("the load in flight gave %v, and %d bytes are left", loading, used)
			}
			if got := readable(w.hold(t, "bob"), "*"); got != "" {
				t.Errorf("bob may still read %q", got)
			}
		})
	}
}

func TestGrantsAgreeWithTheTableWhenEverTheyWereLoaded(t *testing.T) {
	all := []string{"*", "a", "a.", "a.*", "a..*", "a.b", "a.b.*", "a.b.c", "a!", "ab", "{sub}", "{sub}.*", "a.{sub}", "a.{sub}.*", ".*"}
	somePattern, someSubject := rapid.SampledFrom(all), rapid.SampledFrom([]string{"a", "b"})
	someRights := rapid.SliceOfN(rapid.SampledFrom([]string{"subscribe", "publish", "presence"}), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		w, held := newWorld(), map[string]*Grants{}
		defer w.cache.Close()
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				w.set(rapid.SampledFrom([]string{"a", "b", everyone}).Draw(t, "subject"), somePattern.Draw(t, "pattern"), someRights.Draw(t, "rights")...)
			},
			"hold": func(t *rapid.T) {
				subject := someSubject.Draw(t, "subject")
				held[subject] = w.hold(t, subject)
			},
			"check": func(t *rapid.T) {
				w.feed(false)
				asked := somePattern.Draw(t, "asked")
				for subject, g := range held {
					for _, right := range []auth.Right{auth.Publish, auth.Subscribe} {
						var list []string
						for _, row := range w.table {
							if (row.Subject == subject || row.Subject == everyone) && slices.Contains(row.Rights, right.String()) {
								list = append(list, strings.ReplaceAll(row.Pattern, "{sub}", subject))
							}
						}
						want, _ := protocol.ParsePatterns(list...)
						for _, pattern := range append(all, "$access") {
							if g.Allows(right, pattern) != want.Match(pattern) {
								t.Fatalf("%s has %s for %q, and is wrong about %s", subject, right, list, pattern)
							}
						}
						one, _ := protocol.ParsePatterns(asked)
						if got := readable(g, asked); right == auth.Subscribe && got != strings.Join(slices.Collect(want.Intersect(one).All()), " ") {
							t.Fatalf("%s has %q, and may read %q of %s", subject, list, got, asked)
						}
					}
				}
			},
		})
	})
}
