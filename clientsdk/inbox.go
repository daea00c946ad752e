package clientsdk

// An item is an event, a notice, or else a marker that only moves the cursor or reports loss.
type item struct {
	event    Event
	notice   *notice
	position Cursor // the cursor once it is taken
	loss     bool
}

// A notice is of a skip if skippedThrough is set, and otherwise of an erase.
type notice struct {
	erasure        Erasure
	skippedThrough Cursor
}

func (i *item) isEvent() bool  { return i.event.Data != nil }
func (i *item) isMarker() bool { return !i.isEvent() && i.notice == nil }

// cost is roughly the memory that the item takes. That of markers is not counted.
func (i *item) cost() int {
	const overhead = 44
	switch {
	case i.isEvent():
		return i.event.Size() + overhead
	case i.notice != nil:
		return i.notice.erasure.Size() + overhead
	}
	return 0
}

// An inbox queues what a subscription has received and the application has not yet
// taken. Markers are queued among the events, so that the cursor never passes an
// event that is still waiting. Neighbouring markers merge, so bounding the bytes
// bounds the whole inbox.
type inbox struct {
	items  []item
	events int
	bytes  int
}

func (b *inbox) add(next item) {
	if n := len(b.items); n > 0 && next.isMarker() && b.items[n-1].isMarker() {
		last := &b.items[n-1]
		last.position, last.loss = next.position, last.loss || next.loss
		return
	}
	b.items = append(b.items, next)
	b.bytes += next.cost()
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
	b.bytes -= first.cost()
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
