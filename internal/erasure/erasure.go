// Package erasure keeps erased events out of what a node has read and not yet sent.
package erasure

import (
	"slices"
	"sync/atomic"

	"github.com/gapless-relay/gapless/protocol"
)

// A Set holds notices by their stream. The nil Set covers nothing.
type Set map[string][]protocol.Erasure

// With returns the set with the notices added, as append does for a slice.
func (s Set) With(notices []protocol.Erasure) Set {
	for _, notice := range notices {
		if s == nil {
			s = Set{}
		}
		s[notice.Stream] = append(s[notice.Stream], notice)
	}
	return s
}

// Covers reports whether the event, or the older notice, at this id was erased.
func (s Set) Covers(stream string, id int64) bool {
	return slices.ContainsFunc(s[stream], func(notice protocol.Erasure) bool { return notice.Covers(stream, id) })
}

// Filter drops from the page what the set covers.
func (s Set) Filter(page *protocol.Page) {
	if len(s) > 0 {
		page.Events = slices.DeleteFunc(page.Events, func(e protocol.Event) bool { return s.Covers(e.Stream, e.ID) })
		page.Erased = slices.DeleteFunc(page.Erased, func(e protocol.Erasure) bool { return s.Covers(e.Stream, e.ID) })
	}
}

// A List tells readers of the notices that reached the node while they were reading.
//
// A read leaves out what was erased before it began, but an erase may arrive before
// its result is sent. Registering every read would cost each a lock, for an event that
// is rare. So the notices form a linked list, of which only the end is kept. A reader
// remembers that end before it starts, and later follows it. What no reader can
// reach any more is garbage.
//
// One goroutine at a time may add to it, and any may watch.
type List struct{ end atomic.Pointer[link] }

// A link is empty until next is set, and does not change after that.
type link struct {
	notices []protocol.Erasure
	missed  bool
	next    atomic.Pointer[link]
}

// NewList returns an empty list.
func NewList() *List {
	l := new(List)
	l.end.Store(new(link))
	return l
}

// Add records notices, which the caller must not change.
func (l *List) Add(notices []protocol.Erasure) { l.add(notices, false) }

// AddMissed records that the node may have missed notices, so that any event may be erased.
func (l *List) AddMissed() { l.add(nil, true) }

func (l *List) add(notices []protocol.Erasure, missed bool) {
	last, end := l.end.Load(), new(link)
	last.notices, last.missed = notices, missed
	last.next.Store(end)
	l.end.Store(end)
}

// A Watch is one reader's place in a [List]. The zero Watch sees nothing.
type Watch struct{ at *link }

// Watch starts at the end of the list.
func (l *List) Watch() Watch { return Watch{l.end.Load()} }

// Advance returns the notices since the last call, or since the start. If some may
// have been missed, complete is false, and what was read must not be sent.
func (w *Watch) Advance() (erased Set, complete bool) {
	complete = true
	for w.at != nil {
		next := w.at.next.Load()
		if next == nil {
			break
		}
		erased, complete = erased.With(w.at.notices), complete && !w.at.missed
		w.at = next
	}
	return erased, complete
}
