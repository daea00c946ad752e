package consumer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// tickInterval is the longest between two looks at a worker's deadlines.
	tickInterval = time.Second
	// readPause follows a read that failed or found no memory.
	readPause = 250 * time.Millisecond
	// shortFor is how long a worker reads only what it can send at once, after memory ran short.
	shortFor = 10 * time.Second
)

// A reader fills one worker's queues, and watches its deadlines.
//
// A subscription has one cursor, so a stuck partition would either stop the others or need an
// unbounded queue. Here each partition has its own position. A span is read from that of one
// which runs low, and every partition inside the span takes what it has room for. So those that
// keep pace share their reads, and one that falls behind reads on by itself. The worker's
// subscription only says when to look, and brings the notices of erases.
type reader struct {
	*worker
	hub  *fanout.Hub
	feed *fanout.Conn
	// spans carries the one read of the log that may be under way. The ring is read meanwhile.
	spans   chan fanout.Span
	reading bool
	reads   sync.WaitGroup
	// logReads counts those reads.
	logReads int
	// shortAt is when memory last ran short.
	shortAt    time.Time
	deliveries []fanout.Delivery
}

func (r *reader) run(ctx context.Context) {
	defer r.feed.Close()
	defer r.reads.Wait()
	timer := time.NewTimer(tickInterval)
	defer timer.Stop()
	for {
		timer.Reset(r.watchDeadlines())
		r.read(ctx)
		select {
		case <-r.wake:
		case <-timer.C:
		case <-r.feed.Ready():
			r.drainFeed()
		case span := <-r.spans:
			r.reading = false
			r.distribute(span)
		case <-ctx.Done():
			return
		}
	}
}

// watchDeadlines acts on those that have passed, and returns the time until it should look again.
func (r *reader) watchDeadlines() time.Duration {
	r.conn.mu.Lock()
	defer r.conn.mu.Unlock()
	now, wait := time.Now(), tickInterval
	switch {
	case len(r.conn.controls) > maxControls:
		r.endLocked(errUnread)
	case r.state == active && now.Sub(r.heardAt) > silenceLimit:
		r.abandonLocked()
		r.state = silent
	case r.conn.manager.cutOff():
		r.abandonLocked()
	}
	r.applyErasuresLocked()
	r.chargeLocked()
	for p := range r.heldLocked() {
		if p.phase == resting && !now.Before(p.retryAt) {
			p.startLocked()
		} else if p.phase == resting {
			wait = min(wait, p.retryAt.Sub(now))
		}
	}
	return wait
}

func (r *reader) drainFeed() {
	var err error
	r.deliveries, err = r.feed.Take(r.deliveries[:0])
	defer clear(r.deliveries)
	r.conn.mu.Lock()
	defer r.conn.mu.Unlock()
	for _, d := range r.deliveries {
		if d.Event == nil && d.Frame.Type == protocol.TypeClosed {
			err = d.Frame.Code
		} else if d.Event != nil && d.Event.IsNotice() {
			p := r.partitions[protocol.PartitionOf(d.Event.Stream(), len(r.partitions))]
			if p != nil && len(p.sent) > 0 && p.sent[0].cursor.ID < d.Event.Cursor.ID {
				r.conn.sendLocked(d)
			}
		}
	}
	if err != nil {
		r.endLocked(protocol.CodeUnavailable.Errorf("the log was rewound, or this node has fallen behind it; consume again"))
	}
}

func (p *partition) runsLowLocked() bool { return p.queuedBytes <= p.worker.queueBytes/4 }

// takesLocked reports whether the partition is one to read for.
func (r *reader) takesLocked(p *partition) bool {
	if time.Since(r.shortAt) < shortFor {
		return p.phase == flowing && !p.revoked && len(p.queue) == 0 && !p.windowFullLocked()
	}
	return p.phase != leaving && !p.revoked
}

// starts returns the positions of the partitions that run low, in order.
func (r *reader) starts(head int64) (ids []int64) {
	r.conn.mu.Lock()
	defer r.conn.mu.Unlock()
	for p := range r.heldLocked() {
		if p.scanned.ID < head && p.runsLowLocked() && r.takesLocked(p) {
			ids = append(ids, p.scanned.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// read reads one span from the ring, and starts one from the log, as far as they are needed.
func (r *reader) read(ctx context.Context) {
	if time.Since(r.shortAt) < readPause {
		return
	}
	base, head := r.hub.Recent()
	starts := r.starts(head)
	old, _ := slices.BinarySearch(starts, base)
	if old > 0 && !r.reading {
		// Every other read is for the one that is furthest behind, so that it can join the rest.
		after := starts[0]
		if r.logReads++; r.logReads%2 == 0 {
			after = starts[r.logReads/2%old]
		}
		r.reading = true
		r.reads.Go(func() { r.spans <- r.readLog(ctx, after) })
	}
	for i, covered := old, int64(0); i < len(starts); i++ {
		if starts[i] < covered {
			continue
		}
		if span, found := r.hub.ReadRecent(r.Patterns, starts[i]); found {
			r.distribute(span)
			covered = span.Reached.ID
		}
		r.wake.Notify()
	}
}

// readLog returns an empty span after a failure. Whether a removal took an event that was
// still to be handled is for the database to say, which knew each position at the time.
func (r *reader) readLog(ctx context.Context, after int64) fanout.Span {
	span, err := r.hub.ReadLog(ctx, r.Patterns, after)
	if err == nil && span.Skipped {
		var seen survey
		if seen, err = r.conn.manager.db.surveyAfterRead(ctx, r.Name); err == nil {
			err = r.check(seen.Consumers[r.Name]) // the next poll ends the worker
		}
	}
	if err != nil || span.Reached.ID <= after {
		notify.Sleep(ctx, readPause)
		return fanout.Span{}
	}
	return span
}

// distribute gives each partition inside the span its events, as far as it has room.
func (r *reader) distribute(span fanout.Span) {
	shares := make([][]*fanout.Event, len(r.partitions))
	for _, e := range span.Events {
		number := protocol.PartitionOf(e.Stream(), len(shares))
		shares[number] = append(shares[number], e)
	}
	r.conn.mu.Lock()
	defer r.conn.mu.Unlock()
	erased, complete := span.Erasures.Advance()
	if !complete {
		return
	}
	for p := range r.heldLocked() {
		if p.scanned.ID < span.After || p.scanned.ID >= span.Reached.ID || !r.takesLocked(p) {
			continue
		}
		reached := span.Reached
		for _, e := range shares[p.number] {
			if e.Cursor.ID <= p.scanned.ID || erased.Covers(e.Stream(), e.Cursor.ID) {
				continue
			} else if p.queuedBytes >= r.queueBytes {
				reached = protocol.Cursor{ID: e.Cursor.ID - 1}
				break
			}
			p.queue, p.queuedBytes = append(p.queue, e), p.queuedBytes+costOf(e)
		}
		p.scanned = reached
	}
	if !r.chargeLocked() {
		for p := range r.heldLocked() {
			p.dropQueueLocked()
		}
		r.shortAt = time.Now()
	} else if len(span.Events) > 0 {
		r.conn.ready.Notify()
	}
}
