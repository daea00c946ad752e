package ws

import (
	"slices"
	"sync"

	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// messageBytes bounds a message of more than one frame.
	messageBytes = 64 << 10
	// shortBytes bounds the answers that share a system call with deliveries.
	shortBytes = 512
)

// A replyQueue holds a connection's answers until the writer takes them, and limits
// the requests that the connection has in flight.
//
// Events may be dropped and repaired, but an answer cannot be, so the queue needs
// another bound. A request counts from when it is read until its answer is written.
// At the limit the reader waits here, the socket fills, and TCP slows the client.
type replyQueue struct {
	// Set by newReplyQueue.
	maxCount, maxBytes int
	// account holds the capacity of each message, under [memory.Answers].
	account *memory.Account
	// due wakes the writer.
	due notify.Signal

	// mu guards the fields below.
	mu      sync.Mutex
	changed sync.Cond
	// count and bytes cover requests until they are answered, and then their
	// answers until the socket has taken them.
	count, bytes int
	unanswered   int // publishes with no answer yet
	messages     []message
	stopped      bool // by stopRequests
	abandoned    bool // by abandon
}

// A message is a WebSocket message that is being built, in a form that can be sent
// without a copy. Its text is headerBytes of room for the header, and then frames that
// each follow a comma. [conn.writeMessage] turns the first comma into the array's "[".
type message struct {
	text   []byte
	frames int
	// sealed is set for a page, which would be copied if anything were added.
	sealed bool
	// These tell what has happened since a page or a list was read.
	erasures erasure.Watch
	rights   session.RightsWatch
}

// encodeAlone makes a message of one frame, in a buffer that has room for the header.
func encodeAlone(dst []byte, frame *protocol.Frame) []byte {
	return frame.AppendJSON(append(dst[:headerBytes], ','))
}

// current returns the text to send now. Keeping each page's events beside its text would double
// its memory, so the rare one that an erase or a change of rights overtakes is decoded again.
func (m *message) current() []byte {
	erased, complete := m.erasures.Advance()
	if complete && len(erased) == 0 && !m.rights.Changed() {
		return m.text
	}
	text := make([]byte, 0, cap(m.text))
	for frame, err := range protocol.Decode(m.text[headerBytes+len(","):]) {
		if !complete || err != nil {
			frame = refusal(frame.Ref, protocol.CodeUnavailable.Errorf("this page waited, and may hold events that are erased by now; ask for it again"))
		} else if err := m.rights.Filter(frame); err != nil {
			frame = refusal(frame.Ref, err)
		} else {
			erased.Filter(frame.Page)
		}
		text = encodeAlone(text, frame)
	}
	return text
}

func newReplyQueue(limits protocol.Limits, account *memory.Account, due notify.Signal) *replyQueue {
	q := &replyQueue{maxCount: limits.MaxInFlight, maxBytes: limits.MaxInFlightBytes, account: account, due: due}
	q.changed.L = &q.mu
	return q
}

// awaitRoom reports whether another request may come in. If it has to wait, it
// first calls flush, since requests held back would never be answered.
func (q *replyQueue) awaitRoom(flush func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.fullLocked() {
		q.mu.Unlock()
		flush()
		q.mu.Lock()
	}
	for q.fullLocked() && !q.stopped {
		q.changed.Wait()
	}
	return !q.stopped
}

func (q *replyQueue) fullLocked() bool { return q.count >= q.maxCount || q.bytes >= q.maxBytes }

// beginPublish counts a publish, unless requests have stopped. finishPublish must follow.
func (q *replyQueue) beginPublish(bytes int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.stopped {
		q.unanswered, q.count, q.bytes = q.unanswered+1, q.count+1, q.bytes+bytes
	}
	return !q.stopped
}

// finishPublish queues the answer, unless that is nil.
func (q *replyQueue) finishPublish(bytes int, answer *protocol.Frame) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unanswered, q.count, q.bytes = q.unanswered-1, q.count-1, q.bytes-bytes
	if answer != nil {
		q.addLocked(answer)
	}
	if q.unanswered == 0 {
		q.changed.Broadcast()
	}
}

// awaitPublishes waits until every publish has its answer.
func (q *replyQueue) awaitPublishes() { q.awaitPublishesOr(func() bool { return false }) }

func (q *replyQueue) awaitPublishesOrStop() { q.awaitPublishesOr(func() bool { return q.stopped }) }

func (q *replyQueue) awaitPublishesOrAbandon() {
	q.awaitPublishesOr(func() bool { return q.abandoned })
}

// awaitPublishesOr calls giveUp under the lock.
func (q *replyQueue) awaitPublishesOr(giveUp func() bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.unanswered > 0 && !giveUp() {
		q.changed.Wait()
	}
}

func (q *replyQueue) send(answer *protocol.Frame) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.addLocked(answer)
}

func (q *replyQueue) sendIfIdle(frame *protocol.Frame) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.messages) == 0 && !q.stopped {
		q.addLocked(frame)
	}
}

// sendPage takes a message of one frame, for which the account already holds room.
func (q *replyQueue) sendPage(page session.Answer) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.messages = append(q.messages, message{text: page.Text, frames: 1, sealed: true, erasures: page.Erasures, rights: page.Rights})
	q.count, q.bytes = q.count+1, q.bytes+len(page.Text)-headerBytes
	q.due.Notify()
}

func (q *replyQueue) addLocked(frame *protocol.Frame) {
	if len(q.messages) == 0 || q.messages[len(q.messages)-1].sealed {
		q.pushLocked(message{text: make([]byte, headerBytes, 256)})
		q.due.Notify()
	}
	last := &q.messages[len(q.messages)-1]
	before, held := len(last.text), cap(last.text)
	last.text = frame.AppendJSON(append(last.text, ','))
	q.account.Add(memory.Answers, cap(last.text)-held)
	q.count, q.bytes = q.count+1, q.bytes+len(last.text)-before
	if before > headerBytes && len(last.text) >= messageBytes {
		// The frame has made the message too long, so it moves to a new one.
		next := message{text: append(make([]byte, headerBytes), last.text[before:]...), frames: 1}
		last.text = last.text[:before]
		q.pushLocked(next)
	} else {
		last.frames++
	}
}

func (q *replyQueue) pushLocked(m message) {
	q.messages = append(q.messages, m)
	q.account.Add(memory.Answers, cap(m.text))
}

// writeWaiting passes the messages that are waiting now to write, and makes room for more.
func (q *replyQueue) writeWaiting(write func([]byte) error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for n := len(q.messages); n > 0 && len(q.messages) > 0; n-- {
		m := q.messages[0]
		q.messages = slices.Delete(q.messages, 0, 1)
		q.mu.Unlock()
		held, bytes, frames := cap(m.text), len(m.text)-headerBytes, m.frames
		text := m.current()
		err := q.account.Write(func() error { return write(text) })
		q.account.Add(memory.Answers, -held)
		q.mu.Lock()
		if err != nil {
			return err
		}
		q.count, q.bytes = q.count-frames, q.bytes-bytes
		q.changed.Broadcast()
	}
	if len(q.messages) > 0 {
		q.due.Notify()
	}
	return nil
}

// takeShort returns the text of the waiting answers, if they are one short message, and counts it as written.
func (q *replyQueue) takeShort() []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.messages) != 1 || q.messages[0].sealed || len(q.messages[0].text) > shortBytes {
		return nil
	}
	m := q.messages[0]
	q.messages = slices.Delete(q.messages, 0, 1)
	q.account.Add(memory.Answers, -cap(m.text))
	q.count, q.bytes = q.count-m.frames, q.bytes-(len(m.text)-headerBytes)
	q.changed.Broadcast()
	return m.text
}

// discard drops the waiting answers of a connection that is about to close.
func (q *replyQueue) discard() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, m := range q.messages {
		q.account.Add(memory.Answers, -cap(m.text))
	}
	q.messages = nil
}

// stopRequests lets no more requests in.
func (q *replyQueue) stopRequests() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	q.changed.Broadcast()
}

// abandon says that no more answers can get out.
func (q *replyQueue) abandon() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.abandoned = true
	q.changed.Broadcast()
}
