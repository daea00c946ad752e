package clientsdk

import "time"

// An item is an event, a notice, or else a marker that only moves the cursor or reports loss.
type item struct {
	event    Event
	notice   *notice
	position Cursor        // the cursor once it is taken
	arrived  time.Duration // since the subscription was made
	loss     bool
}

// A notice has one of its fields set.
type notice struct {
	erasure        *Erasure
	skippedThrough *Cursor
	access         *AccessChange
}

func (i *item) isEvent() bool  { return i.event.Data != nil }
func (i *item) isMarker() bool { return !i.isEvent() && i.notice == nil }
func (i *item) isAccess() bool { return i.notice != nil && i.notice.access != nil }

// cost is roughly the memory that the item takes. That of markers is not counted.
func (i *item) cost() int {
	const overhead = 44
	switch {
	case i.isEvent():
		return i.event.Size() + overhead
	case i.isMarker():
		return 0
	case i.isAccess():
		return patternsCost(i.notice.access.Added) + patternsCost(i.notice.access.Removed) + 2*overhead
	case i.notice.erasure != nil:
		return i.notice.erasure.Size() + overhead
	}
	return 2 * overhead
}

func patternsCost(patterns []string) (bytes int) {
	const stringHeader = 16
	for _, pattern := range patterns {
		bytes += len(pattern) + stringHeader
	}
	return bytes
}

// An inbox queues what a subscription has received and the application has not yet
// taken. Markers are queued among the events, so that the cursor never passes an
// event that is still waiting. Neighbouring markers merge, so bounding the bytes
// bounds the whole inbox.
//
// Changes of access are counted apart. Every resume begins with one, so if they shared
// a bound with the events, the next event might never fit.
type inbox struct {
	items       []item
	events      int
	bytes       int
	accessBytes int
}

// countFor returns the count that the item's cost belongs to.
func (b *inbox) countFor(i *item) *int {
	if i.isAccess() {
		return &b.accessBytes
	}
	return &b.bytes
}

func (b *inbox) add(next item) {
	if n := len(b.items); n > 0 && next.isMarker() && b.items[n-1].isMarker() {
		last := &b.items[n-1]
		last.position, last.loss = next.position, last.loss || next.loss
		return
	}
	b.items = append(b.items, next)
	*b.countFor(&next) += next.cost()
	if next.isEvent() {
		b.events++
	}
}

// nextNotice returns the first item if it is a notice.
func (b *inbox) nextNotice() *notice {
	if len(b.items) == 0 {
		return nil
	}
	return b.items[0].notice
}

func (b *inbox) pop() (item, bool) {
	if len(b.items) == 0 {
		return item{}, false
	}
	first := b.items[0]
	b.items[0] = item{}
	b.items = b.items[1:]
	*b.countFor(&first) -= first.cost()
	if first.isEvent() {
		b.events--
	}
	return first, true
}

// erase drops the events that the notice covers.
func (b *inbox) erase(erasure Erasure) {
	if b.events == 0 {
		return
	}
	items := b.items
	*b = inbox{items: items[:0]}
	for _, i := range items {
		if !erasure.Covers(i.event.Stream, i.event.ID) {
			b.add(i)
		}
	}
	clear(items[len(b.items):])
}
