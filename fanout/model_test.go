package fanout

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// A view is what a client knows of one subscription. It judges each frame by the promise:
// every match after the cursor comes once, in order, or was erased, or the client is told.
// With Latest, a replay owes no event that was replaced.
type view struct {
	Request
	patterns       []string
	position       int64
	opened, paused bool
	closed, synced bool
	// skipped is the id in the latest SKIPPED.
	skipped int64

	// start is its first position, and got has the events since.
	start int64
	got   map[int64]bool
	// replayHead, during a replay that the client knows of, is the hub's head from before it. Otherwise it is 0.
	replayHead int64
	// repairsAtSynced is the hub's count from before the latest SYNCED. While that holds, the view is live.
	repairsAtSynced int64

	// With Allowed, patterns is what it has been told, as of toldAt. It is owed no event up to there, and none in excused.
	toldAt             int64
	excused            map[int64]bool
	resetDue, everTold bool
	firstEra           int
}

func (v *view) skips() bool { return v.SkipRemoved || v.Earliest && !v.synced }

type model struct {
	*rig
	client *client
	views  map[int64]*view
	// signalled adds up the signals' counts of dropped frames. It is the hub's count while allSignalled holds.
	signalled    int64
	allSignalled bool
	// repairs is the hub's count from before the latest Take.
	repairs int64
	grants  grants
	eras    []era
	// pending have been prepared together, and have yet to subscribe. done follows the last of them.
	pending []*view
	done    func()
}

// mayLeaveOut reports whether the view has Latest, may be in a replay, and the event was replaced.
// A notice is replaced only once retention has removed it.
func (m *model) mayLeaveOut(v *view, id int64) bool {
	_, notice := m.log.notices[id]
	live := v.synced && !v.paused && v.repairsAtSynced == m.hub.Stats().Repairs
	return v.Latest && (!notice || m.log.removed[id]) && !live && m.log.newestEver(m.log.events[id-1].Stream, m.log.head()) > id
}

// checkHoldsNewest is the promise of SYNCED. It fails if an event was left out for one that is yet to come.
func (m *model) checkHoldsNewest(v *view) {
	for _, e := range m.log.events[min(max(v.start, v.toldAt), v.position):v.position] {
		if naiveMatch(v.patterns, e.Stream) && !v.excused[e.ID] && !v.got[e.ID] && m.log.keeps(e.ID) && m.log.newestEver(e.Stream, v.position) == e.ID {
			m.t.Fatalf("told SYNCED at %d without %d, the newest of %q", v.position, e.ID, e.Stream)
		}
	}
}

// owes reports whether the view must be given this id before any later one.
func (m *model) owes(v *view, id int64) bool {
	_, notice := m.log.notices[id]
	switch {
	case id <= v.toldAt, v.excused[id]:
		return false
	case !naiveMatch(v.patterns, m.log.events[id-1].Stream), notice && !v.Removal, m.log.erasedBy[id] != 0, m.mayLeaveOut(v, id):
		return false
	case m.log.removed[id] && (v.Removal || v.SkipRemoved):
		return id > v.skipped
	}
	return !m.log.removed[id] || !v.skips()
}

// nextMatch returns the id that the view must get next, or one past the head.
func (m *model) nextMatch(v *view) int64 {
	id := v.position + 1
	for id <= m.log.head() && !m.owes(v, id) {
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

func (m *model) receiveEvent(v *view, e *Event) {
	m.checkAuthorized(v, e)
	equal(m.t, "an event before the first reset", v.Allowed && !v.everTold, false)
	equal(m.t, "matches", v.Patterns.Match(e.stream), true)
	if e.ephemeral() {
		return
	}
	equal(m.t, "matches what it was told", naiveMatch(v.patterns, e.stream) && !v.resetDue, true)
	id := e.Cursor.ID
	_, notice := m.log.notices[id]
	equal(m.t, "paused", v.paused, false)
	equal(m.t, "is a notice", e.IsNotice(), notice)
	equal(m.t, "a notice that was not asked for", notice && !v.Removal, false)
	if e.Cursor != at(id) || id <= v.position || id > m.nextMatch(v) {
		m.t.Fatalf("got %v at %d, where the next match is %d", e.Cursor, v.position, m.nextMatch(v))
	}
	if by := m.log.erasedBy[id]; by != 0 && by <= m.fed() {
		m.t.Fatalf("got %d, though the hub has passed its erasure at %d", id, by)
	}
	if v.Latest && !notice && m.log.newestKept(e.stream, v.replayHead) > id {
		m.t.Fatalf("a replay gave %d, which was replaced before it began", id)
	}
	v.position, v.got[id] = id, true
}

func (m *model) receive(deliveries []Delivery) {
	for _, d := range deliveries {
		v, f := m.views[d.Sub], d.Frame
		if v == nil || v.closed || v.opened == (f != nil && f.Type == protocol.TypeSubscribed) {
			m.t.Fatalf("%s is out of place for %+v", describe([]Delivery{d}), v)
		}
		switch {
		case f == nil && d.Event.IsAccess():
			m.receiveAccess(v, d.Event)
		case f == nil:
			m.receiveEvent(v, d.Event)
		case f.Code == protocol.CodeForbidden:
			equal(m.t, "lost a right", m.lostARight(v), true)
			v.closed, m.allSignalled = true, false
		case f.Type == protocol.TypeClosed:
			equal(m.t, "code", f.Code, protocol.CodeCursorExpired)
			equal(m.t, "expired", m.expired(v), true)
			v.closed, m.allSignalled = true, false
		case f.Type == protocol.TypeSkipped:
			equal(m.t, "may be told of a skip", v.skips() && (v.Removal || v.SkipRemoved), true)
			equal(m.t, "the skip is news", f.ID > max(v.skipped, v.position), true)
			v.skipped = f.ID
		case f.Type == protocol.TypeSyncRequired:
			equal(m.t, "overflow", v.Overflow, Signal)
			m.advance(v, *f.After)
			m.signalled += f.Dropped
			if f.Reason != protocol.ReasonEphemeral {
				equal(m.t, "already paused", v.paused, false)
				v.paused = true
			}
		default:
			equal(m.t, "paused", v.paused, false)
			equal(m.t, "PROGRESS that was not asked for", f.Type == protocol.TypeProgress && !v.Progress, false)
			m.advance(v, f.Cursor())
			v.opened = true
			if f.Type == protocol.TypeSynced {
				v.synced, v.replayHead, v.repairsAtSynced = true, 0, m.repairs
				m.checkHoldsNewest(v)
			}
		}
	}
}

func (m *model) expired(v *view) bool {
	return v.position < m.log.floor || !v.skips() && m.log.lastRemoved(v.Patterns.Match) > v.position
}

func (m *model) sync(id, maxBytes int64) {
	if v := m.views[id]; v != nil && v.paused {
		v.paused, v.replayHead, v.resetDue = false, m.fed(), v.Allowed
		m.client.Sync(context.Background(), id, at(v.position), maxBytes, time.Now())
	}
}

// take is one round of the writer. Its frames are judged before the read that it may start goes on.
func (m *model) take() (woken bool) {
	select {
	case <-m.client.Ready():
	default:
		return false
	}
	defer m.client.reads.Wait()
	m.log.taking.Lock()
	defer m.log.taking.Unlock()
	m.repairs = m.hub.Stats().Repairs
	taken, err := m.client.Take(nil)
	equal(m.t, "the connection's end", err, nil)
	m.receive(taken)
	return true
}

// drainAll lets the client read and answer, with no further traffic.
func (m *model) drainAll() {
	m.log.duringRead = nil
	m.feed()
	for again := true; again; {
		for m.take() {
		}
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
		equal(m.t, "is live in the end", v.closed || m.client.subs[id].state == live, true)
		equal(m.t, "goes on without its right", !v.closed && m.lostARight(v), false)
		equal(m.t, "knows what it takes", v.closed || !v.Allowed || v.wasTold(m.grants), true)
	}
}

var (
	someSub      = rapid.Int64Range(1, 3)
	someMaxBytes = rapid.SampledFrom([]int64{0, 1, 50_000})
	mostlyTrue   = rapid.SampledFrom([]bool{true, true, true, false})
)

func (m *model) subscribeOrLeave(t *rapid.T) {
	id := someSub.Draw(t, "sub")
	if v := m.views[id]; v != nil {
		equal(t, "was subscribed", m.client.Unsubscribe(id), !v.closed)
		delete(m.views, id)
		m.allSignalled = false
	} else if len(m.pending) == 0 {
		m.subscribe(t, m.drawView(t, id))
	}
}

// resumeTogether replaces the subscriptions with ones that are prepared together, or adds some of those.
func (m *model) resumeTogether(t *rapid.T) {
	if len(m.pending) == 0 {
		var requests []Request
		for id := range int64(3) {
			if m.views[id+1] != nil {
				m.client.Unsubscribe(id + 1)
				delete(m.views, id+1)
				m.allSignalled = false
			}
			v := m.drawView(t, id+1)
			v.Latest = v.Latest && !mostlyTrue.Draw(t, "can share")
			m.pending, requests = append(m.pending, v), append(requests, v.Request)
		}
		m.done = m.client.Prepare(context.Background(), requests)
	}
	n := len(m.pending) - rapid.IntRange(0, len(m.pending)).Draw(t, "left for later")
	for _, v := range m.pending[:n] {
		if v.replayHead = m.fed(); v.Earliest {
			v.position, v.start = m.log.floor, m.log.floor
		}
		m.subscribe(t, v)
	}
	if m.pending = m.pending[n:]; len(m.pending) == 0 {
		m.done()
	}
}

func (m *model) drawView(t *rapid.T, id int64) *view {
	v := &view{patterns: somePatterns.Draw(t, "patterns"), position: m.log.floor, got: map[int64]bool{}, excused: map[int64]bool{}, replayHead: m.fed()}
	v.Request = Request{
		ID: id, Patterns: patterns(v.patterns...), MaxBytes: someMaxBytes.Draw(t, "max_bytes"),
		Overflow: rapid.SampledFrom([]Overflow{Signal, Repair}).Draw(t, "overflow"),
		Removal:  rapid.Bool().Draw(t, "removal"), Progress: rapid.Bool().Draw(t, "progress"),
		SkipRemoved: rapid.Bool().Draw(t, "skip_removed"), Earliest: !mostlyTrue.Draw(t, "has a cursor"),
		Latest: rapid.Bool().Draw(t, "latest"),
	}
	switch rapid.SampledFrom([]string{"no rights", "all or nothing", "allowed", "allowed"}).Draw(t, "access") {
	case "all or nothing":
		v.Rights = &m.grants
	case "allowed":
		v.Rights, v.Allowed, v.Access, v.resetDue, v.patterns = &m.grants, true, true, true, nil
	}
	if !v.Earliest {
		v.position = rapid.Int64Range(m.log.floor, m.fed()).Draw(t, "after")
		v.After = new(at(v.position))
	}
	v.start = v.position
	return v
}

func (m *model) subscribe(t *rapid.T, v *view) {
	if err := m.client.Subscribe(context.Background(), v.Request); err == nil {
		m.views[v.ID], m.allSignalled = v, m.allSignalled && v.Overflow == Signal
		v.firstEra = len(m.eras) - 1
	} else if errors.Is(err, protocol.CodeForbidden) {
		equal(t, "is refused for a reason", !v.Allowed && m.grants.CanRead(v.Patterns) != nil, true)
	} else if !errors.Is(err, protocol.CodeCursorExpired) || !m.expired(v) {
		t.Fatalf("subscribe: %v", err)
	}
}

// drawRemoval returns an erase or a round of retention, to be carried out later.
func (m *model) drawRemoval(t *rapid.T) func() {
	if m.log.head() == 0 {
		return func() {}
	}
	victim := m.log.events[m.log.head()-1-rapid.Int64Range(0, m.log.head()-1).Draw(t, "age")]
	kind, told := rapid.SampledFrom([]string{"event", "stream", "retention"}).Draw(t, "kind"), mostlyTrue.Draw(t, "the hub is told")
	return func() {
		switch _, notice := m.log.notices[victim.ID]; {
		case kind == "retention":
			m.expire(victim.Stream, victim.ID)
		case kind == "event" && !notice:
			m.erase(victim.Stream, victim.ID)
		default:
			m.erase(victim.Stream)
		}
		if told {
			m.feed()
			m.noteRemoved()
		}
	}
}

// checkAccounts counts again what the hub holds, and compares that with the budget.
func (m *model) checkAccounts(t *rapid.T) {
	ring, queues, page := 0, 0, 0
	for _, e := range m.hub.ring.events {
		ring += e.cost()
	}
	counted := map[*Event]bool{}
	for _, en := range m.client.queue.entries {
		if e := en.event; e != nil {
			if queues += slotBytes; !counted[e] {
				queues, counted[e] = queues+e.cost(), true
			}
		}
	}
	if p := m.client.page; p != nil {
		for _, e := range p.events {
			page += len(e.JSON) + eventOverhead
		}
	}
	if a := m.client.ahead; a != nil {
		for _, e := range a.page.Events {
			page += e.Size() + eventOverhead
		}
	}
	if s := m.client.shared; s != nil {
		page += s.cost
	}
	used := m.hub.budget.Used
	equal(t, "bytes of the ring, the queue and the page",
		[3]int64{used(memory.Ring), used(memory.Queues), used(memory.Replays)}, [3]int64{int64(ring), int64(queues), int64(page)})
}

func TestEverySubscriberEndsCompleteUnderAnyInterleaving(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, Config{
			SendBuffer: rapid.SampledFrom([]int{1, 4 * slot, 100_000, 1 << 30}).Draw(t, "buffer"),
			ringBytes:  rapid.SampledFrom([]int{1, 100_000, 1 << 30}).Draw(t, "ring"),
			latestSpan: rapid.SampledFrom([]int{2, 1000}).Draw(t, "span"),
			grace:      time.Hour, // the test ends it
		})
		m := &model{rig: r, client: r.open(), views: map[int64]*view{}, allSignalled: true, grants: somePatterns.Draw(t, "grants")}
		m.eras = []era{{grants: m.grants, to: math.MaxInt64}}
		t.Repeat(map[string]func(*rapid.T){
			"": m.checkAccounts,
			"publish": func(t *rapid.T) {
				for _, stream := range rapid.SliceOfN(someStream, 1, 12).Draw(t, "streams") {
					r.commit(stream, rapid.SampledFrom([]int{10, usualData, 40_000}).Draw(t, "bytes"))
				}
				if mostlyTrue.Draw(t, "the hub is told") {
					r.feed()
				}
			},
			"replace ahead of the hub": func(*rapid.T) {
				for _, e := range r.log.events[max(0, r.log.head()-3):] {
					r.commit(e.Stream, 10)
				}
			},
			"remove":                       func(t *rapid.T) { m.drawRemoval(t)() },
			"remove during a read":         func(t *rapid.T) { r.log.duringRead = m.drawRemoval(t) },
			"change a grant":               func(t *rapid.T) { m.drawChange(t)() },
			"change a grant during a read": func(t *rapid.T) { r.log.duringRead = m.drawChange(t) },
			"swap the token":               m.swapToken,
			"end the grace":                m.endGrace,
			"ephemeral":                    func(t *rapid.T) { r.ephemeral(someStream.Draw(t, "stream"), 3) },
			"shed":                         func(*rapid.T) { m.client.shed() },
			"time passes": func(*rapid.T) {
				r.hub.Checkpoint()
				for _, sub := range m.client.subs {
					sub.progressAt = time.Time{}
				}
			},
			"trim": func(t *rapid.T) { r.trim(min(r.log.head(), r.log.floor+rapid.Int64Range(0, 4).Draw(t, "events"))) },
			"sync": func(t *rapid.T) { m.sync(someSub.Draw(t, "sub"), someMaxBytes.Draw(t, "max_bytes")) },
			"take": func(t *rapid.T) {
				for range rapid.IntRange(1, 3).Draw(t, "rounds") {
					m.take()
				}
			},
			"subscribe or leave": m.subscribeOrLeave,
			"resume together":    m.resumeTogether,
			"restart": func(*rapid.T) {
				if len(m.views)+len(m.pending) == 0 {
					m.client.Close()
					r.hub.Reset(at(r.log.head()), at(r.log.floor))
					m.client = r.open() // the hub has yet to hear what retention removed
				}
			},
		})
		m.drainAll()
		stats := r.hub.Stats()
		equal(t, "queued bytes", stats.QueuedBytes, 0)
		equal(t, "paused", stats.Paused, 0)
		if m.allSignalled {
			equal(t, "signalled drops", m.signalled, stats.DroppedDurable+stats.DroppedEphemeral)
		}
		m.client.Close()
		equal(t, "subscriptions", r.hub.Stats().Subscriptions, 0)
		equal(t, "parked replays", len(r.hub.parked), 0)
		equal(t, "bytes of pages and subscriptions", r.hub.budget.Used(memory.Replays)+r.hub.budget.Used(memory.Connections), 0)
	})
}
