package clientsdk

// An item is an event, or else a marker that only moves the cursor or reports loss.
type item struct {
	event    Event
	position Cursor // the cursor once it is taken
	loss     bool
}

func (i *item) isEvent() bool { return i.event.Data != nil }

// eventCost is roughly the memory that a buffered event takes.
func eventCost(e *Event) int {
	const overhead = 44
	return e.Size() + overhead
}

// An inbox queues what a subscription has received and the application has not yet
// taken. Markers are queued among the events, so that the cursor never passes an
// event that is still waiting. Neighbouring markers merge, so bounding the events
// bounds the whole inbox.
type inbox struct {
	items  []item
	events int
	bytes  int
}

func (b *inbox) addEvent(e Event, position Cursor) {
	b.items = append(b.items, item{event: e, position: position})
	b.events++
	b.bytes += eventCost(&e)
}

func (b *inbox) addMarker(position Cursor, loss bool) {
	if n := len(b.items); n == 0 || b.items[n-1].isEvent() {
		b.items = append(b.items, item{})
	}
	last := &b.items[len(b.items)-1]
	last.position, last.loss = position, last.loss || loss
}

func (b *inbox) pop() (item, bool) {
	if len(b.items) == 0 {
		return item{}, false
	}
	first := b.items[0]
	b.items[0] = item{}
	b.items = b.items[1:]
	if first.isEvent() {
		b.events--
		b.bytes -= eventCost(&first.event)
	}
	return first, true
}
