package access

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// changeStream is the reserved stream on which the database says what a grant has become.
const changeStream = "$access"

// A change is a row of that stream.
type change struct {
	grant
	at protocol.Cursor
}

// A sink sits between the follower and the hub, so that each change takes effect
// after the events before it have been routed, and before any later one is.
type sink struct {
	store.RemovalSink
	cache *Cache
}

// Before returns the sink that the store must feed in place of the hub.
func (c *Cache) Before(hub store.RemovalSink) store.RemovalSink { return sink{hub, c} }

func (s sink) Reset(head, floor protocol.Cursor) {
	s.cache.void(true)
	s.RemovalSink.Reset(head, floor)
	s.cache.followed.Store(&head)
}

func (s sink) RaiseFloor(floor protocol.Cursor) {
	if floor.ID > s.cache.Followed().ID {
		s.cache.void(false)
		s.cache.followed.Store(&floor)
	}
	s.RemovalSink.RaiseFloor(floor)
}

// DeliverPage splits the page at the changes that concern a subject which is served here.
func (s sink) DeliverPage(page protocol.Page) {
	c := s.cache
	for _, e := range page.Events {
		if e.Stream != changeStream {
			continue
		}
		ch := change{at: e.Cursor()}
		if json.Unmarshal(e.Data, &ch.grant) != nil {
			c.void(false)
			continue
		} else if !c.serves(ch.Subject) {
			continue
		}
		// The hub routes nothing of a skipped page, and replays all of it under the rights at its end.
		at := c.Followed()
		if !page.Skipped {
			at = ch.at
			s.deliverBefore(&page, at.ID)
		}
		for _, n := range c.apply(ch) {
			n.holder.GrantChanged(n.within, at)
		}
	}
	// A read that waits for this position may go on before the hub has it, since it needs only the rights.
	c.followed.Store(new(page.Next))
	s.RemovalSink.DeliverPage(page)
}

// deliverBefore cuts what comes before an id off the page, and gives that to the hub.
func (s sink) deliverBefore(page *protocol.Page, id int64) {
	events, notices := 0, 0
	for page.Events[events].ID < id {
		events++
	}
	for notices < len(page.Erased) && page.Erased[notices].ID < id {
		notices++
	}
	if events+notices > 0 {
		s.RemovalSink.DeliverPage(protocol.Page{Events: page.Events[:events], Erased: page.Erased[:notices]})
		page.Events, page.Erased = page.Events[events:], page.Erased[notices:]
	}
}

// serves reports whether the subject has an entry. One that is made later is loaded with the change.
func (c *Cache) serves(subject string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[subject] != nil
}

// A notification is what one holder is to be told of a change.
type notification struct {
	holder Holder
	within protocol.Patterns
}

func (c *Cache) apply(ch change) (due []notification) {
	c.mu.Lock()
	defer c.mu.Unlock()
	target := c.entries[ch.Subject]
	switch {
	case target == nil, target.loaded && ch.at.ID <= target.loadedAt:
		return nil
	case !target.loaded:
		if target.early == nil {
			target.early = map[string]change{}
		}
		target.early[ch.Pattern] = ch
		return nil
	}
	within := target.set(ch.grant)
	c.chargeLocked(target)
	if target.subject != everyone {
		return target.appendNotifications(nil, within)
	}
	for _, e := range c.entries {
		if e == target || !e.loaded {
			continue
		} else if ch.isTemplate() {
			within = e.set(ch.grant)
			c.chargeLocked(e)
		}
		due = e.appendNotifications(due, within)
	}
	return due
}

// set gives the entry a grant's present rights, and returns where that changed its table.
func (e *entry) set(g grant) (within protocol.Patterns) {
	if e.subject == everyone && g.isTemplate() {
		if e.templates[g.Pattern] = g; len(g.Rights) == 0 {
			delete(e.templates, g.Pattern)
		}
	} else if r, valid := g.rowFor(e.subject); valid && e.table.set(r) {
		within, _ = protocol.ParsePatterns(r.pattern)
	}
	return within
}

func (e *entry) appendNotifications(due []notification, within protocol.Patterns) []notification {
	if within.Len() > 0 {
		for holder := range e.holders {
			due = append(due, notification{holder, within})
		}
	}
	return due
}

// NoteMissed says that retention has removed changes which the follower had not read.
func (c *Cache) NoteMissed() { c.void(false) }

// ForgetLoadedSince drops the entries that may hold a change which the database has lost.
//
// A load sees changes that the follower has not, even some that are still in the outbox. One that the
// standby did not have vanishes in a failover, and no rewind says so.
func (c *Cache) ForgetLoadedSince(safeAsOf time.Time) {
	c.voidWhere(false, func(e *entry) bool { return !e.loaded || !e.installedAt.Before(safeAsOf) })
}

func (c *Cache) void(rewound bool) { c.voidWhere(rewound, func(*entry) bool { return true }) }

// voidWhere drops the doubtful entries, or all if everyone's is one, and ends the sessions that used them.
func (c *Cache) voidWhere(rewound bool, doubtful func(*entry) bool) {
	var holders []Holder
	c.mu.Lock()
	all := c.entries[everyone] != nil && doubtful(c.entries[everyone])
	for _, e := range c.entries {
		if !all && !doubtful(e) {
			continue
		} else if e.loaded {
			holders = slices.AppendSeq(holders, maps.Keys(e.holders))
		}
		c.dropLocked(e, errNotLoaded)
	}
	c.mu.Unlock()
	for _, holder := range holders {
		holder.GrantsLost(rewound)
	}
}
