package fanout

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// A page may take one part in pageParts of the room that is left, within these bounds.
	minPageBytes, pageBytes = 32 << 10, 512 << 10
	pageParts               = 256
	// retryDelay follows a read that made no progress.
	retryDelay = 250 * time.Millisecond
	// progressInterval is the least time between a replay's start and its PROGRESS frames.
	progressInterval = time.Second
)

// A page is a piece of one replay. It is kept outside the queue, so that a replay
// runs at the client's pace. If it is shed, it is read again, and the client sees no gap.
//
// The goroutine that fills it owns it until it is set as [Conn.page]. From then on it
// is guarded by the connection's mu.
type page struct {
	sub    *subscription
	events []*Event
	// patterns are what the page is filled under.
	patterns protocol.Patterns
	revision revision
	// bytes is the size of events, and maxBytes that at which the page is full.
	bytes, maxBytes int
	// start is the position before the page.
	start protocol.Cursor
	// reached is the last position looked at, which may be far past the last match.
	reached protocol.Cursor
	quota   replayQuota
	// outcome says what follows the events.
	outcome outcome
	// skipped is the position up to which retention may have removed matches, if it has.
	skipped protocol.Cursor
	// replacedThrough is as in the log's page.
	replacedThrough int64
	// erasures is watched while the page is being filled.
	erasures erasure.Watch
}

type outcome uint8

const (
	unfinished outcome = iota // the page has room
	full                      // another page follows
	quotaSpent                // max_bytes is used up, and a match remains
	wentLive                  // the subscription went live where the page ends
)

// A replayQuota counts one replay against its max_bytes.
type replayQuota struct{ maxBytes, used int64 }

func (q *replayQuota) spend(bytes int) bool {
	if q.maxBytes > 0 && q.used > 0 && q.used+int64(bytes) > q.maxBytes {
		return false
	}
	q.used += int64(bytes)
	return true
}

// scan adds the matches among events, which are all that the log has from the page's end up to through.
func (p *page) scan(events []*Event, through protocol.Cursor) {
	var newest newestIDs
	if p.sub.latest && p.outcome == unfinished {
		newest = newestAmong(events, p.patterns)
	}
	for _, e := range events {
		if p.outcome != unfinished {
			return
		}
		if p.sub.wants(e) && p.patterns.Match(e.stream) && !newest.replaces(e) {
			if !p.quota.spend(e.size()) {
				p.outcome = quotaSpent
				return
			}
			p.events, p.bytes = append(p.events, e), p.bytes+e.size()
			if p.bytes >= p.maxBytes {
				p.outcome = full
			}
		}
		p.reached = e.Cursor
	}
	if through.ID > p.reached.ID {
		p.reached = through
	}
}

// drop takes events out of the page. They no longer count against its quota, and a reset is owed again.
func (p *page) drop(unwanted func(*Event) bool) {
	p.events = slices.DeleteFunc(p.events, func(e *Event) bool {
		if !unwanted(e) {
			return false
		}
		if p.bytes -= e.size(); e.access {
			p.sub.told = untold
		} else {
			p.quota.used -= int64(e.size())
		}
		return true
	})
}

// nextPage starts a page for the first subscription in the replay queue, unless there already is one.
func (c *Conn) nextPage() {
	if c.shareNextPage() {
		return
	}
	c.mu.Lock()
	if c.page != nil || c.cancelRead != nil || len(c.replayQueue) == 0 {
		c.mu.Unlock()
		return
	}
	sub := c.replayQueue[0]
	c.replayQueue[0] = nil
	c.replayQueue = c.replayQueue[1:]
	p := &page{sub: sub, maxBytes: c.hub.pageSize(), start: sub.cursor, reached: sub.cursor, quota: sub.quota}
	replacedThrough := sub.replacedThrough
	c.mu.Unlock()

	p.erasures = c.hub.erasures.Watch()
	recent, _ := c.hub.snapshot()
	// The patterns are taken after the head, so that they have every change up to it.
	c.mu.Lock()
	p.patterns, p.revision = sub.patterns, sub.revision
	shared := c.fillFromSharedLocked(p)
	c.mu.Unlock()
	if shared && (p.outcome != unfinished || !recent.has(p.reached.ID)) {
		c.finishFromRing(p)
	} else if !recent.has(p.reached.ID) || sub.latest && len(recent.after(p.reached.ID)) > c.hub.config.latestSpan {
		c.readPage(p, recent.head)
	} else if at, known := recent.at(p.reached.ID); known && p.reached.TS != 0 && at != p.reached {
		c.failRewound()
	} else if recent.head.ID < replacedThrough {
		c.hub.park(sub)
	} else {
		p.scan(recent.after(p.reached.ID), recent.head)
		c.finishFromRing(p)
	}
}

// pageSize shrinks as memory runs short, so that many replays slow down before any is shed.
func (h *Hub) pageSize() int {
	used, room := h.budget.Droppable()
	return int(min(max((room-used)/pageParts, minPageBytes), pageBytes))
}

// finishFromRing adds the few events that came since the page was scanned. If they
// fit too, the subscription goes live. The hub's lock makes sure that no event falls
// between the page and the queue.
func (c *Conn) finishFromRing(p *page) {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.sub.state != replaying {
		c.ready.Notify()
		return
	}
	p.applyErasuresLocked()
	p.applyLossesLocked()
	if recent := &c.hub.ring; recent.has(p.reached.ID) && p.outcome != quotaSpent {
		p.applyGainsLocked()
		p.scan(recent.after(p.reached.ID), recent.head)
		if p.outcome != quotaSpent && p.reached.ID == recent.head.ID {
			p.outcome, p.reached, p.sub.synced = wentLive, recent.head, recent.head
			p.sub.setState(live)
		}
	}
	c.page = p
	c.dropAheadLocked()
}

// readPage reads from the log in the background, so that the writer can go on
// with the connection's other frames.
func (c *Conn) readPage(p *page, head protocol.Cursor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.sub.state != replaying {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	c.reading, c.cancelRead = p.sub, stop
	skip := p.sub.skipRemoved || p.sub.skipUntilSynced
	ahead := c.takeAheadLocked(p)
	c.reads.Go(func() {
		defer stop()
		defer c.hub.shed()
		err := p.read(ctx, ahead, head, skip)
		if errors.Is(err, protocol.CodeCursorInvalid) {
			c.failRewound()
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		dropped := c.takenAhead != ahead
		c.reading, c.cancelRead, c.takenAhead = nil, nil, nil
		if p.sub.state == replaying && errors.Is(err, protocol.CodeCursorExpired) {
			p.sub.end(err)
		} else if p.sub.state == replaying {
			p.sub.replacedThrough = max(p.sub.replacedThrough, p.replacedThrough)
			p.applyErasuresLocked()
			if dropped {
				p.emptyLocked()
			}
			p.applyLossesLocked()
			c.page = p // empty if the read failed: finishing it queues a retry
			c.updateBudgetLocked()
		}
		c.ready.Notify()
	})
}

// read never goes past the hub's head, where the ring and the live flow take over.
func (p *page) read(ctx context.Context, ahead *readAhead, head protocol.Cursor, skip bool) (err error) {
	c, after := p.sub.conn, p.reached
	q := protocol.Query{
		Patterns: p.patterns, After: &after, Before: new(head.ID + 1), Limit: protocol.MaxPageEvents, MaxBytes: p.maxBytes,
		SkipRemoved: skip, Latest: p.sub.latest,
	}
	var read protocol.Page
	if ahead != nil {
		read, err = ahead.wait(ctx)
	} else {
		read, err = c.hub.log.Page(ctx, q)
	}
	if err == nil {
		if read.More && len(read.Events) > 0 { // otherwise there is nothing to do meanwhile
			next := q
			next.After, next.Limit = new(read.Next), likelyToFit(read.Events, q.MaxBytes)
			c.readAheadOf(p, next)
		}
		p.maxBytes = math.MaxInt // the log has bounded it, and the next read starts where this one ends
		p.scan(encodePage(&read), read.Next)
		p.replacedThrough = read.ReplacedThrough
		if read.Skipped {
			p.skipped = read.SkippedThrough
		}
	}
	final := errors.Is(err, protocol.CodeCursorExpired) || errors.Is(err, protocol.CodeCursorInvalid)
	if !final && p.reached == after && p.outcome != quotaSpent {
		notify.Sleep(ctx, retryDelay)
	}
	return err
}

// failRewound ends a connection one of whose cursors is no longer in the log. Each was
// checked when its replay began, so the log was rewound, and [Hub.Reset] will follow.
func (c *Conn) failRewound() { c.hub.unindex(c.end(ErrRewound)) }

// finishLocked is called when the writer has taken the page's events. It returns what
// to send, if anything.
func (p *page) finishLocked() *protocol.Frame {
	sub := p.sub
	if p.outcome == wentLive {
		sub.skipUntilSynced = false
		return sub.positionFrame(protocol.TypeSynced, p.reached)
	}
	sub.cursor, sub.quota = p.reached, p.quota
	if p.outcome == quotaSpent {
		return sub.pause(protocol.ReasonLimit, 0)
	}
	sub.conn.replayQueue = append(sub.conn.replayQueue, sub)
	if sub.progress && p.reached.ID > sub.sent.ID && time.Since(sub.progressAt) >= progressInterval {
		sub.progressAt = time.Now()
		return sub.positionFrame(protocol.TypeProgress, p.reached)
	}
	return nil
}
