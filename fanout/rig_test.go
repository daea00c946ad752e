package fanout

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

func TestMain(m *testing.M) {
	// The same cases on every run, unless the command line picks others.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// A memoryLog is a Log that looks at no more than span events for a page.
type memoryLog struct {
	// taking holds back a read until the Take that started it has returned.
	taking sync.RWMutex

	mu      sync.Mutex
	events  []protocol.Event // all that were ever appended, with a notice as an event that has no data
	notices map[int64]protocol.Erasure
	// erasedBy has the id of each erased event's notice, and removed the ids that retention took.
	erasedBy map[int64]int64
	removed  map[int64]bool
	floor    int64
	span     int64
	reads    int
	failure  error
	catchUp  func()
	// duringRead is called once, between a read's snapshot and its return.
	duringRead func()
}

func at(id int64) protocol.Cursor { return protocol.Cursor{ID: id, TS: id * 10} }

func (l *memoryLog) head() int64 { return int64(len(l.events)) }

func (l *memoryLog) CatchUp(context.Context, time.Time) error {
	if l.catchUp != nil {
		l.catchUp()
	}
	return l.failure
}

func (l *memoryLog) Page(_ context.Context, q protocol.Query) (protocol.Page, error) {
	l.taking.RLock()
	defer l.taking.RUnlock()
	l.mu.Lock()
	l.reads++
	page, err := l.pageLocked(q, l.span)
	during := l.duringRead
	l.duringRead = nil
	l.mu.Unlock()
	if during != nil {
		during()
	}
	return page, err
}

func (l *memoryLog) pageLocked(q protocol.Query, span int64) (page protocol.Page, err error) {
	if l.failure != nil {
		return page, l.failure
	}
	lo, hi := l.floor, min(l.head(), *q.Before-1)
	if q.After == nil && q.Since != nil {
		q.After = new(at(min(l.head(), max(0, *q.Since-1)/at(1).TS)))
	}
	if q.After != nil {
		if err := q.After.Check(at(l.floor), at(l.head()), at(q.After.ID).TS); err != nil {
			return page, err
		}
		lo = q.After.ID
	}
	matters := q.Patterns.Match
	if q.Latest {
		page.ReplacedThrough = l.head()
		matters = func(stream string) bool { return q.Patterns.Match(stream) && l.newestKept(stream, l.head()) == 0 }
	}
	if lost := l.lastRemoved(matters); lost > lo && lo < hi {
		if q.After != nil && !q.SkipRemoved {
			return page, protocol.CodeCursorExpired.Errorf("a rule removed %d", lost)
		}
		page.Skipped, page.SkippedThrough = true, at(lost)
	}
	id, step, last := lo, int64(1), hi
	if q.Reverse {
		id, step, last = hi+1, -1, lo+1
	}
	for n := int64(0); lo < hi && id != last && n < span && len(page.Events)+len(page.Erased) < q.Limit; n++ {
		if id += step; !l.keeps(id) || !q.Patterns.Match(l.events[id-1].Stream) {
			continue
		} else if notice, is := l.notices[id]; is {
			page.Erased = append(page.Erased, notice)
		} else if e := l.events[id-1]; !q.Latest || l.newestKept(e.Stream, l.head()) == id {
			page.Events = append(page.Events, e)
		}
	}
	page.Next, page.More = at(id), lo < hi && id != last
	return page, nil
}

func (l *memoryLog) keeps(id int64) bool {
	return id > l.floor && l.erasedBy[id] == 0 && !l.removed[id]
}

// newest returns the id of a stream's last event up to an id, among those that count, or 0. A notice never does.
func (l *memoryLog) newest(stream string, through int64, counts func(id int64) bool) int64 {
	for id := through; id > 0; id-- {
		if _, notice := l.notices[id]; l.events[id-1].Stream == stream && !notice && counts(id) {
			return id
		}
	}
	return 0
}

func (l *memoryLog) newestKept(stream string, through int64) int64 {
	return l.newest(stream, through, l.keeps)
}

func (l *memoryLog) newestEver(stream string, through int64) int64 {
	return l.newest(stream, through, func(int64) bool { return true })
}

// lastRemoved returns the highest id that retention took from a stream that matches, or 0.
func (l *memoryLog) lastRemoved(match func(stream string) bool) (last int64) {
	for id := range l.removed {
		if id > last && match(l.events[id-1].Stream) {
			last = id
		}
	}
	return last
}

// A failer is a *testing.T or a *rapid.T.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A rig is a hub and its log, stepped by hand.
type rig struct {
	t   failer
	log *memoryLog
	hub *Hub
}

// slot is a little more than the size of a usual event, so buffers are given in slots.
const (
	usualData = 1000
	slot      = 1100
)

func newRig(t failer, config Config) *rig {
	log := &memoryLog{span: 7, notices: map[int64]protocol.Erasure{}, erasedBy: map[int64]int64{}, removed: map[int64]bool{}}
	return &rig{t: t, log: log, hub: NewHub(log, config)}
}

func data(bytes int) []byte { return []byte(`"` + strings.Repeat("x", bytes-2) + `"`) }

// commit appends an event that the hub is not told of.
func (r *rig) commit(stream string, bytes int) []protocol.Event {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	next := at(r.log.head() + 1)
	e := protocol.Event{ID: next.ID, TS: next.TS, Stream: stream, Data: data(bytes)}
	r.log.events = append(r.log.events, e)
	return []protocol.Event{e}
}

func (r *rig) publish(stream string, n int) {
	for range n {
		r.hub.Deliver(r.commit(stream, usualData))
	}
}

// erase commits the notice of some events, or with no ids of the whole stream. The hub is not told.
func (r *rig) erase(stream string, ids ...int64) {
	e := r.commit(stream, 2)[0]
	notice := protocol.Erasure{ID: e.ID, TS: e.TS, Stream: stream, IDs: ids}
	if len(ids) == 0 {
		notice.Through = e.ID - 1
	}
	r.log.notices[e.ID] = notice
	for _, old := range r.log.events {
		if notice.Covers(old.Stream, old.ID) && r.log.erasedBy[old.ID] == 0 {
			r.log.erasedBy[old.ID] = e.ID
		}
	}
}

// expire has retention remove a stream's events up to an id. The hub is not told.
func (r *rig) expire(stream string, through int64) {
	for _, e := range r.log.events[:through] {
		if e.Stream == stream && r.log.keeps(e.ID) {
			r.log.removed[e.ID] = true
		}
	}
}

func (r *rig) noteRemoved() { r.hub.NoteRemoved(r.log.lastRemoved(everything.Match)) }

func (r *rig) fed() int64 {
	recent, _ := r.hub.snapshot()
	return recent.head.ID
}

// feed gives the hub all that it has yet to see, as the store's follower does.
func (r *rig) feed() {
	page, err := r.log.pageLocked(protocol.Query{
		Patterns: everything, After: new(at(r.fed())), Before: new(r.log.head() + 1), Limit: math.MaxInt, SkipRemoved: true,
	}, math.MaxInt64)
	equal(r.t, "the follower's error", err, nil)
	r.hub.DeliverPage(page)
}

func (r *rig) ephemeral(stream string, n int) {
	for range n {
		r.hub.DeliverEphemeral([]protocol.Event{{ID: -1, TS: 1, Stream: stream, Data: data(usualData)}})
	}
}

func (r *rig) trim(through int64) {
	r.log.floor = through
	r.hub.RaiseFloor(at(through))
}

func (r *rig) fail(err error) {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	r.log.failure = err
}

func patterns(list ...string) protocol.Patterns {
	p, err := protocol.ParsePatterns(list...)
	if err != nil {
		panic(err)
	}
	return p
}

// A client is a connection's writer. It takes only when woken, so a missed
// wake-up shows as missing frames.
type client struct {
	*Conn
	t     failer
	log   *memoryLog
	ended error
}

func (r *rig) open() *client { return &client{Conn: r.hub.Open(), t: r.t, log: r.log} }

// live returns a client whose subscription 1 is live, with nothing left to take.
func (r *rig) live(pattern string, overflow Overflow) *client {
	c := r.open()
	c.subscribe(Request{ID: 1, Patterns: patterns(pattern), Overflow: overflow})
	c.drain()
	return c
}

func (c *client) subscribe(r Request) {
	c.t.Helper()
	if err := c.Subscribe(context.Background(), r); err != nil {
		c.t.Fatalf("subscribe: %v", err)
	}
}

func (c *client) sync(after, maxBytes int64) {
	c.Sync(context.Background(), 1, at(after), maxBytes, time.Now())
}

// take is one round of the writer, and of the read that it may start.
func (c *client) take() (taken []Delivery, woken bool) {
	select {
	case <-c.Ready():
	default:
		return nil, false
	}
	c.log.taking.Lock()
	taken, c.ended = c.Take(nil)
	c.log.taking.Unlock()
	c.reads.Wait()
	return taken, true
}

func (c *client) drain() (all []Delivery) {
	for {
		taken, woken := c.take()
		if all = append(all, taken...); !woken || c.ended != nil {
			return all
		}
	}
}

// expect drains the connection, and compares what came with want.
func (c *client) expect(want string) {
	c.t.Helper()
	if got := describe(c.drain()); got != want {
		c.t.Fatalf("got  %q\nwant %q", got, want)
	}
}

// describe writes a run of ids as "1..3", and an ephemeral event as "e".
func describe(deliveries []Delivery) string {
	var words []string
	var first, last int64
	for _, d := range deliveries {
		switch f := d.Frame; {
		case f == nil && d.Event.ephemeral():
			words, last = append(words, "e"), 0
		case f == nil && d.Event.IsAccess():
			words, last = append(words, describeAccess(decodeAccess(d.Event))), 0
		case f == nil && d.Event.IsNotice():
			words, last = append(words, fmt.Sprintf("ERASED(%d)", d.Event.Cursor.ID)), 0
		case f == nil && last > 0 && d.Event.Cursor.ID == last+1:
			last++
			words[len(words)-1] = fmt.Sprintf("%d..%d", first, last)
		case f == nil:
			first, last = d.Event.Cursor.ID, d.Event.Cursor.ID
			words = append(words, fmt.Sprint(first))
		case f.Type == protocol.TypeSyncRequired:
			words, last = append(words, fmt.Sprintf("%s(after=%d,dropped=%d)", f.Reason, f.After.ID, f.Dropped)), 0
		case f.Type == protocol.TypeClosed:
			words, last = append(words, fmt.Sprintf("CLOSED(%s)", f.Code)), 0
		default:
			words, last = append(words, fmt.Sprintf("%s(%d)", f.Type, f.ID)), 0
		}
	}
	return strings.Join(words, " ")
}

func decodeAccess(e *Event) (change protocol.AccessChange) {
	if err := json.Unmarshal(e.JSON, &change); err != nil {
		panic(err)
	}
	return change
}

func describeAccess(change protocol.AccessChange) string {
	if change.Reset {
		return fmt.Sprintf("RESET(%d,%v)", change.ID, change.Added)
	}
	return fmt.Sprintf("ACCESS(%d,+%v,-%v)", change.ID, change.Added, change.Removed)
}

func only(sub int64, deliveries []Delivery) []Delivery {
	return slices.DeleteFunc(slices.Clone(deliveries), func(d Delivery) bool { return d.Sub != sub })
}

func equal[T comparable](t failer, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
