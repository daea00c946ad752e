package store

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// pollInterval bounds the delay that a lost notification causes. An event from
	// SQL needs a poll, a drain and then another node's poll, all within a second.
	pollInterval = 400 * time.Millisecond
	// surveyInterval spares most of a busy node's polls the look at the other nodes.
	surveyInterval = pollInterval / 2
	// ownBatches bounds the appends that wait for the follower. It reads any more back.
	ownBatches = 8
	// handOverWait bounds how long the answers to a crowd's publishes wait for their events to be routed.
	handOverWait = 50 * time.Millisecond
)

var everything, _ = protocol.ParsePatterns("*")

// everyPrefix takes the reserved streams too.
var everyPrefix = []string{"", "$"}

// A follower hands the log to the [Sink], which in a relay is the hub, in order and
// with no event left out.
//
// Events reach a node in two ways: its own appends, and those of other nodes and
// of SQL. Delivering each as it is heard of would reorder them, and would lose
// those whose notification is lost. So the follower keeps the id of the last
// event that it delivered, and reads the table from there. A notification only
// makes it read sooner. A batch of its own spares it the read if it directly
// follows that id.
type follower struct {
	// Set by newFollower.
	store *Store
	own   chan ownBatch
	// idle has no buffer, so it takes a batch only while the follower has nothing else to do.
	idle chan ownBatch
	due  notify.Signal
	// stopped is closed when there will be no more polls.
	stopped chan struct{}

	// Owned by run.
	sink RemovalSink
	// removed is the highest id that the sink knows retention to have removed.
	removed     int64
	head, floor protocol.Cursor
	// unnoticed is the database's count of the erases that need [RemovalSink.DropRemoved].
	unnoticed int64
	// target is the database's head as of targetAt, which the sink has yet to reach.
	target     int64
	targetAt   moment
	surveyedAt time.Time

	// server is the gapless.server_start of the latest page that the sink has had, or 0 before the start.
	server atomic.Int64
	// finalsUsed is set before the sink is given a final event, or a head that lies beyond one.
	finalsUsed atomic.Bool
	// clockOffset is a time.Duration: how far the database's clock is ahead of this node's.
	clockOffset atomic.Int64

	// mu guards the fields below, which CatchUp reads.
	mu sync.Mutex
	// caughtUpAt is a moment such that the sink has every event committed before it.
	caughtUpAt moment
	// polled is closed and replaced after each poll.
	polled chan struct{}
}

// A moment is the start of a poll. What SQL had committed before drainedAsOf is in the log that the poll reads.
type moment struct {
	time.Time
	drainedAsOf time.Time
}

// An ownBatch has events that this node has just committed after prev, on that server.
type ownBatch struct {
	server int64
	prev   protocol.Cursor
	events []protocol.Event
	// routed is closed when the follower is done with a batch that it took from idle.
	routed chan struct{}
}

func newFollower(s *Store) *follower {
	return &follower{
		store: s, own: make(chan ownBatch, ownBatches), idle: make(chan ownBatch),
		due: notify.New(), stopped: make(chan struct{}), polled: make(chan struct{}),
	}
}

// CatchUp returns once the sink has every event that was committed before the
// given time, and knows of every trim and rewind. Callers share their reads.
func (s *Store) CatchUp(ctx context.Context, asOf time.Time) error {
	f := s.follower
	for {
		f.mu.Lock()
		fresh, polled := !f.caughtUpAt.Before(asOf), f.polled
		f.mu.Unlock()
		if fresh {
			return nil
		}
		if s.Health().Reachable {
			f.due.Notify()
		} else if s.outageExceeded() {
			return errUnavailable
		}
		select {
		case <-polled:
		case <-f.stopped:
			return errUnavailable
		case <-ctx.Done():
			return errUnavailable
		}
	}
}

// awaitServer holds back what a server has answered until the sink knows of the failover or
// restart that led to it. Till then the node may go by rights, or a log, that the server has lost.
func (s *Store) awaitServer(ctx context.Context, server int64) error {
	if followed := s.follower.server.Load(); followed == 0 || followed == server {
		return nil
	}
	if s.CatchUp(ctx, time.Now()) != nil || ctx.Err() != nil {
		return errUnavailable
	}
	return nil
}

func (f *follower) start(ctx context.Context, sink Sink) error {
	var r pageResult // an empty page, for the log's bounds
	var seen survey
	if err := f.store.lanes.follow.Run(ctx, outageLimit, seen.addTo(r.query(protocol.Query{Before: new(int64)}), f.store.node)); err != nil {
		return err
	}
	f.store.health.measure(func(figures *Health) { figures.Upgraded = seen.upgraded })
	var ok bool
	if f.sink, ok = sink.(RemovalSink); !ok {
		f.sink = plainSink{sink}
	}
	f.unnoticed = seen.unnoticed
	f.finalsUsed.Store(seen.finalsUsed)
	f.reset(r)
	f.server.Store(r.server)
	f.due.Notify()
	return nil
}

func (f *follower) reset(r pageResult) {
	f.head, f.floor, f.targetAt = r.head, r.floor, moment{}
	f.removed = r.removedID
	f.sink.Reset(f.head, f.floor)
	f.sink.NoteRemoved(f.removed)
}

func (f *follower) offer(batch ownBatch) {
	select {
	case f.own <- batch:
	default:
		f.due.Notify()
	}
}

// handOver is offer, but waits briefly for the events to be routed, unless the follower is busy. A client that
// both publishes and subscribes then gets its answer and its events in one write, which is most of what each costs.
func (f *follower) handOver(batch ownBatch) {
	batch.routed = make(chan struct{})
	select {
	case f.idle <- batch:
		select {
		case <-batch.routed:
		case <-time.After(handOverWait):
		}
	default:
		f.offer(batch)
	}
}

func (f *follower) run(ctx context.Context) {
	defer close(f.stopped)
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case batch := <-f.own:
			f.deliverOwn(batch)
			continue
		case batch := <-f.idle:
			f.deliverOwn(batch)
			close(batch.routed)
			continue
		case <-f.due:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for range len(f.own) {
			f.deliverOwn(<-f.own)
		}
		f.poll(ctx)
	}
}

func (f *follower) deliverOwn(batch ownBatch) {
	rest, follows := batch.events, batch.prev == f.head
	// A poll may have been quicker. Another would overtake the next batch too, and so on.
	if n := f.head.ID - batch.prev.ID; n > 0 && n <= int64(len(rest)) {
		rest, follows = rest[n:], rest[n-1].Cursor() == f.head
	}
	if !follows || batch.server != f.server.Load() {
		f.due.Notify() // another node came between, the log was rewound, or the server has changed
	} else if len(rest) > 0 {
		f.deliver(protocol.Page{Events: rest, Next: rest[len(rest)-1].Cursor()})
	}
}

func (f *follower) deliver(page protocol.Page) {
	if page.Next.ID > f.head.ID {
		f.head = page.Next
		if slices.ContainsFunc(page.Events, func(e protocol.Event) bool { return e.Final }) {
			f.finalsUsed.Store(true)
		}
		f.sink.DeliverPage(page)
	}
}

// A plainSink tells a sink that knows nothing of removal as much as it can take.
type plainSink struct{ Sink }

func (plainSink) NoteRemoved(int64) {}
func (plainSink) DropRemoved()      {}

func (s plainSink) DeliverPage(page protocol.Page) {
	if keepMatches(&page, everything); page.Skipped {
		s.RaiseFloor(page.Next)
	} else if len(page.Events) > 0 {
		s.Deliver(page.Events)
	}
}

// poll reads one page past the head. It waits for as long as the answer takes,
// since a slow link would never finish a read that was begun again.
func (f *follower) poll(ctx context.Context) {
	s, began := f.store, time.Now()
	drainedAsOf := s.outbox.drainedAsOf()
	var r pageResult
	q := r.queryFor([]string{}, everyPrefix, protocol.Query{After: &f.head, Limit: protocol.MaxPageEvents, MaxBytes: s.config.BatchBytes})
	seen := survey{taken: began.Sub(f.surveyedAt) > surveyInterval}
	if seen.taken {
		q = seen.addTo(q, s.node)
	}
	_, err := s.lanes.follow.RunUntil(ctx, q, func(silence time.Duration) bool {
		if silence >= pgpool.Silence {
			s.noteRead(time.Now().Add(-silence), pgpool.ErrSilent)
			f.wakeWaiters()
		}
		return false
	})
	if ctx.Err() != nil {
		return
	}
	defer f.wakeWaiters()
	s.noteRead(began, err)
	if err != nil {
		if pgpool.Code(err) != lockTimeout {
			s.outbox.resetWatermark()
		}
		return
	}
	if seen.finalsUsed {
		f.finalsUsed.Store(true)
	}
	if seen.inquired {
		s.inquiriesDue.Notify()
	}
	if seen.taken {
		f.clockOffset.Store(int64(time.Until(seen.now)))
	}
	// If a failover has lost an event that the sink had, the page shows a rewind. Nothing shows the loss of a later one.
	if tell := s.config.OnServerChanged; tell != nil && r.server != f.server.Load() {
		tell(f.caughtUpAt.drainedAsOf)
	}
	f.apply(ctx, r)
	f.server.Store(r.server)
	s.health.measure(func(figures *Health) { figures.Lag = r.head.ID - f.head.ID })
	if seen.taken {
		f.surveyedAt = began
		if seen.unnoticed != f.unnoticed {
			f.unnoticed = seen.unnoticed
			f.sink.DropRemoved()
		}
		s.peers.noteSurvey(began, seen.holders)
		s.noteLogAhead(aheadOf(seen.now, r.head))
		s.health.measure(func(figures *Health) { figures.QueueUsage, figures.Upgraded = seen.queueUsage, seen.upgraded })
	}
	f.noteProgress(moment{began, drainedAsOf}, r.head.ID)
}

func aheadOf(now time.Time, head protocol.Cursor) time.Duration {
	return max(0, time.UnixMicro(head.TS).Sub(now))
}

func (f *follower) wakeWaiters() {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.polled)
	f.polled = make(chan struct{})
}

func (f *follower) apply(ctx context.Context, r pageResult) {
	if f.head.ID >= r.floor.ID && (!r.afterTS.Valid || r.afterTS.Int64 != f.head.TS) {
		f.store.log.Error("the log was rewound, by a restore or a failover to a standby that lagged; every client must resume",
			"was", f.head, "now", r.head)
		f.store.health.measure(func(figures *Health) { figures.Rewinds++ })
		f.store.outbox.resetWatermark()
		f.reset(r)
		return
	}
	if r.floor.ID > f.floor.ID {
		f.floor = r.floor
		if f.floor.ID > f.head.ID {
			f.head = f.floor
		}
		f.sink.RaiseFloor(f.floor)
	}
	page := r.page()
	// A loss further on concerns this page only if the page has a hole.
	page.Skipped = page.Skipped && page.Next.ID-f.head.ID > int64(len(page.Events)+len(page.Erased))
	if page.Skipped && f.store.config.OnMissedGrants != nil {
		f.checkMissedGrants(ctx)
	}
	f.deliver(page)
	if r.removedID > f.removed {
		f.removed = r.removedID
		f.sink.NoteRemoved(f.removed)
	}
	if r.more {
		f.due.Notify()
	}
}

// noteProgress moves caughtUpAt. Under steady load no poll may end at the head, so
// it is enough to pass a head that an earlier poll saw.
func (f *follower) noteProgress(began moment, databaseHead int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.head.ID >= databaseHead:
		f.caughtUpAt, f.targetAt = began, moment{}
	case f.targetAt.IsZero():
		f.target, f.targetAt = databaseHead, began
	case f.head.ID >= f.target:
		f.caughtUpAt, f.target, f.targetAt = f.targetAt, databaseHead, began
	}
}
