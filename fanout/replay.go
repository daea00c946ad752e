package fanout

import (
	"context"
	"errors"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

const (
	// A page may take one part in pageParts of the room that is left, within these bounds.
	minPageBytes, pageBytes = 32 << 10, 512 << 10
	pageParts               = 256
	// retryPause follows a read that got nowhere.
	retryPause = 250 * time.Millisecond
)

// A page is a piece of one replay. It lives outside the queue, so that a replay
// runs at the client's pace. One that is shed is read again, and makes no gap.
type page struct {
	sub    *subscription
	events []*Event
	// bytes is the size of events, and maxBytes that at which the page is full.
	bytes, maxBytes int
	// start is the position before the page.
	start protocol.Cursor
	// reached is the last position looked at, which may be far past the last match.
	reached   protocol.Cursor
	allowance allowance
	// outcome says what follows the events.
	outcome outcome
}

type outcome uint8

const (
	unfinished outcome = iota // the page has room
	full                      // another page follows
	limited                   // max_bytes is used up, and a match remains
	joined                    // the subscription went live where the page ends
)

// An allowance counts one replay against its max_bytes.
type allowance struct{ maxBytes, used int64 }

func (a *allowance) spend(bytes int) bool {
	if a.maxBytes > 0 && a.used > 0 && a.used+int64(bytes) > a.maxBytes {
		return false
	}
	a.used += int64(bytes)
	return true
}

// scan adds the matches among events, which come after the page's end.
func (p *page) scan(events []*Event) {
	for _, e := range events {
		if p.outcome != unfinished {
			return
		}
		if p.sub.patterns.Match(e.stream) {
			if !p.allowance.spend(e.size()) {
				p.outcome = limited
				return
			}
			p.events, p.bytes = append(p.events, e), p.bytes+e.size()
			if p.bytes >= p.maxBytes {
				p.outcome = full
			}
		}
		p.reached = e.Cursor
	}
}

// nextPage starts a page for whoever's turn it is, unless there already is one.
func (c *Conn) nextPage() {
	c.mu.Lock()
	if c.page != nil || c.stopRead != nil || len(c.turns) == 0 {
		c.mu.Unlock()
		return
	}
	sub := c.turns[0]
	c.turns[0], c.turns = nil, c.turns[1:]
	p := &page{sub: sub, maxBytes: c.hub.pageSize(), start: sub.cursor, reached: sub.cursor, allowance: sub.allowance}
	c.mu.Unlock()

	recent, _ := c.hub.view()
	if !recent.has(p.reached.ID) {
		c.readPage(p, recent.head())
	} else if recent.at(p.reached.ID) != p.reached {
		c.failRewound()
	} else {
		p.scan(recent.after(p.reached.ID))
		c.join(p)
	}
}

// pageSize shrinks as memory runs short, so that many replays slow down before any is shed.
func (h *Hub) pageSize() int {
	used, room := h.budget.Droppable()
	return int(min(max((room-used)/pageParts, minPageBytes), pageBytes))
}

// join scans the few events that came meanwhile, and goes live if they fit too.
// The hub's lock makes sure that no event falls between the page and the queue.
func (c *Conn) join(p *page) {
	defer c.lockBoth()()
	if p.sub.state != replaying {
		c.wake()
		return
	}
	if recent := &c.hub.ring; recent.has(p.reached.ID) {
		if p.scan(recent.after(p.reached.ID)); p.outcome != limited && p.reached == recent.head() {
			p.outcome, p.sub.synced = joined, p.reached
			p.sub.enter(live)
		}
	}
	c.page = p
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
	c.reading, c.stopRead = p.sub, stop
	c.reads.Go(func() {
		defer stop()
		defer c.hub.shed()
		err := p.read(ctx, c.hub.log, head)
		if errors.Is(err, protocol.CodeCursorInvalid) {
			c.failRewound()
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.reading, c.stopRead = nil, nil
		if p.sub.state == replaying && errors.Is(err, protocol.CodeCursorExpired) {
			p.sub.end(err)
		} else if p.sub.state == replaying {
			c.page = p // empty after an outage, which it rides out by taking another turn
			c.settleBudget()
		}
		c.wake()
	})
}

// read never goes past the hub's head, where the ring and the live flow take over.
func (p *page) read(ctx context.Context, log Log, head protocol.Cursor) error {
	after := p.reached
	read, err := log.Page(ctx, protocol.Query{
		Patterns: p.sub.patterns, After: &after, Before: new(head.ID + 1), Limit: protocol.MaxPageEvents, MaxBytes: p.maxBytes,
	})
	if err == nil {
		events := encodeAll(read.Events)
		if p.scan(events); p.outcome != limited && (len(events) == 0 || p.reached == events[len(events)-1].Cursor) {
			p.reached = read.Next
		}
	}
	final := errors.Is(err, protocol.CodeCursorExpired) || errors.Is(err, protocol.CodeCursorInvalid)
	if !final && p.reached == after && p.outcome != limited {
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
		}
	}
	return err
}

// failRewound ends a connection that is between two histories. Its cursors were
// checked once, so the log has changed under it, and the hub will soon hear.
func (c *Conn) failRewound() { c.hub.unindex(c.end(ErrRewound)) }

// finish is called when the writer has taken the page's events. It returns what
// to send, if anything.
func (p *page) finish() *protocol.Frame {
	sub := p.sub
	if p.outcome == joined {
		return sub.position(protocol.TypeSynced, p.reached)
	}
	sub.cursor, sub.allowance = p.reached, p.allowance
	if p.outcome == limited {
		return sub.pause(protocol.ReasonLimit, 0)
	}
	sub.conn.turns = append(sub.conn.turns, sub)
	return nil
}
