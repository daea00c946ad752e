package ws

import (
	"slices"
	"sync"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

// messageBytes bounds a message of more than one frame.
const messageBytes = 64 << 10

// A door holds a connection's answers on their way out. None is ever dropped.
// Instead the reader waits here while too many are due or unread.
type door struct {
	maxCount, maxBytes int
	// account holds the capacity of each message, under [memory.Answers].
	account *memory.Account
	// due wakes the writer.
	due chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	// count and bytes cover requests until they are answered, and then their
	// answers until the socket has taken them.
	count, bytes int
	unsettled    int // publishes with no answer yet
	messages     []message
	closed       bool
	abandoned    bool
}

// A message is room for a header, and then frames that each follow a comma.
type message struct {
	text   []byte
	frames int
	// sealed is set for a page, which would be copied if anything were added.
	sealed bool
}

func newDoor(limits protocol.Limits, account *memory.Account, due chan struct{}) *door {
	d := &door{maxCount: limits.MaxInFlight, maxBytes: limits.MaxInFlightBytes, account: account, due: due}
	d.changed.L = &d.mu
	return d
}

// awaitRoom reports whether another request may come in. If it has to wait, it
// first calls flush, since requests held back would never be answered.
func (d *door) awaitRoom(flush func()) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.full() {
		d.mu.Unlock()
		flush()
		d.mu.Lock()
	}
	for d.full() && !d.closed {
		d.changed.Wait()
	}
	return !d.closed
}

func (d *door) full() bool { return d.count >= d.maxCount || d.bytes >= d.maxBytes }

// expect counts a publish, unless the door is shut. settle must follow.
func (d *door) expect(bytes int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		d.unsettled, d.count, d.bytes = d.unsettled+1, d.count+1, d.bytes+bytes
	}
	return !d.closed
}

func (d *door) settle(bytes int, answer *protocol.Frame) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsettled, d.count, d.bytes = d.unsettled-1, d.count-1, d.bytes-bytes
	d.add(answer)
	if d.unsettled == 0 {
		d.changed.Broadcast()
	}
}

// awaitSettled waits until every publish has its answer.
func (d *door) awaitSettled() { d.awaitSettledOr(func() bool { return false }) }

func (d *door) awaitSettledOrShut() { d.awaitSettledOr(func() bool { return d.closed }) }

func (d *door) awaitSettledOrAbandoned() { d.awaitSettledOr(func() bool { return d.abandoned }) }

// awaitSettledOr calls giveUp under the lock.
func (d *door) awaitSettledOr(giveUp func() bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.unsettled > 0 && !giveUp() {
		d.changed.Wait()
	}
}

func (d *door) send(answer *protocol.Frame) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.add(answer)
}

func (d *door) sendIfIdle(frame *protocol.Frame) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.messages) == 0 && !d.closed {
		d.add(frame)
	}
}

// sendPage takes a message of one frame, for which the account already holds room.
func (d *door) sendPage(text []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.messages = append(d.messages, message{text: text, frames: 1, sealed: true})
	d.count, d.bytes = d.count+1, d.bytes+len(text)-headerBytes
	ring(d.due)
}

func (d *door) add(frame *protocol.Frame) {
	if len(d.messages) == 0 || d.messages[len(d.messages)-1].sealed {
		d.push(message{text: make([]byte, headerBytes, 256)})
		ring(d.due)
	}
	last := &d.messages[len(d.messages)-1]
	before, held := len(last.text), cap(last.text)
	last.text = frame.AppendJSON(append(last.text, ','))
	d.account.Add(memory.Answers, cap(last.text)-held)
	d.count, d.bytes = d.count+1, d.bytes+len(last.text)-before
	if before > headerBytes && len(last.text) >= messageBytes {
		overflow := message{text: append(make([]byte, headerBytes), last.text[before:]...), frames: 1}
		last.text = last.text[:before]
		d.push(overflow)
	} else {
		last.frames++
	}
}

func (d *door) push(m message) {
	d.messages = append(d.messages, m)
	d.account.Add(memory.Answers, cap(m.text))
}

// flush passes the messages that are waiting now to write, and makes room for more.
func (d *door) flush(write func([]byte) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for n := len(d.messages); n > 0 && len(d.messages) > 0; n-- {
		m := d.messages[0]
		d.messages = slices.Delete(d.messages, 0, 1)
		d.mu.Unlock()
		err := d.account.Write(func() error { return write(m.text) })
		d.account.Add(memory.Answers, -cap(m.text))
		d.mu.Lock()
		if err != nil {
			return err
		}
		d.count, d.bytes = d.count-m.frames, d.bytes-(len(m.text)-headerBytes)
		d.changed.Broadcast()
	}
	if len(d.messages) > 0 {
		ring(d.due)
	}
	return nil
}

// discard drops the waiting answers of a connection that is about to close.
func (d *door) discard() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range d.messages {
		d.account.Add(memory.Answers, -cap(m.text))
	}
	d.messages = nil
}

// shut lets no more requests in.
func (d *door) shut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.changed.Broadcast()
}

// abandon says that no more answers can get out.
func (d *door) abandon() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.abandoned = true
	d.changed.Broadcast()
}
