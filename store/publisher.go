package store

import (
	"sync"

	"github.com/gapless-relay/gapless/protocol"
)

// An Entry is an event to be published. The caller must have checked it: Stream
// with [protocol.CheckStream], Key and From with [protocol.CheckKey] unless they
// are empty, and Data with [protocol.CompactData].
type Entry struct {
	Stream string
	Key    string
	From   string
	Data   []byte
}

// A Receipt says where an entry is in the log.
type Receipt struct {
	protocol.Cursor
	// Duplicate is set if the entry's key had already stored it.
	Duplicate bool
}

// An Append is a request to store some entries, all or none.
type Append struct {
	Entries []Entry
	// Done is called once, after the commit, with a receipt for each entry or
	// with an error. It must not block. After [protocol.CodeUnavailable] the
	// entries may be stored or not.
	Done func([]Receipt, error)
}

func (a Append) bytes() (n int) {
	for _, entry := range a.Entries {
		n += len(entry.Data) + len(entry.Stream) + len(entry.Key) + len(entry.From)
	}
	return n
}

// A Publisher's appends are stored in the order given. Once one has failed with
// [protocol.CodeUnavailable], so do all later ones, so that none overtakes it.
type Publisher struct {
	queue *appendQueue

	// Under the queue's lock.
	waiting []Append
	failed  bool
}

// NewPublisher returns a Publisher. It holds nothing that needs closing.
func (s *Store) NewPublisher() *Publisher { return &Publisher{queue: s.appends} }

// Publish queues the appends and returns at once. The caller bounds how many it
// has waiting, and leaves their entries alone from now on.
func (p *Publisher) Publish(appends ...Append) {
	if len(appends) > 0 && !p.queue.add(p, appends) {
		failAll(appends, errUnavailable)
	}
}

func failAll(appends []Append, err error) {
	for _, a := range appends {
		a.Done(nil, err)
	}
}

// An appendQueue collects what arrives while an append is in flight.
type appendQueue struct {
	due bell

	mu     sync.Mutex
	turns  []*Publisher // those with appends waiting
	closed bool
}

func newAppendQueue() *appendQueue { return &appendQueue{due: newBell()} }

func (q *appendQueue) add(p *Publisher, appends []Append) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p.failed || q.closed {
		return false
	}
	if len(p.waiting) == 0 {
		q.turns = append(q.turns, p)
	}
	p.waiting = append(p.waiting, appends...)
	q.due.ring()
	return true
}

// take fills a batch with one append of each publisher in turn, so that a busy
// one cannot keep the others waiting.
func (q *appendQueue) take(maxBytes int) (batch []Append, owners []*Publisher) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for rows, bytes := 0, 0; len(q.turns) > 0; {
		p := q.turns[0]
		next := p.waiting[0]
		rows, bytes = rows+len(next.Entries), bytes+next.bytes()
		if len(batch) > 0 && (rows > batchRows || bytes > maxBytes) {
			q.due.ring()
			break
		}
		batch, owners = append(batch, next), append(owners, p)
		q.turns[0], p.waiting[0] = nil, Append{}
		q.turns, p.waiting = q.turns[1:], p.waiting[1:]
		if len(p.waiting) > 0 {
			q.turns = append(q.turns, p)
		} else {
			p.waiting = nil
		}
	}
	return batch, owners
}

// abandon fails the owners of a lost batch for good, and with them everyone who
// waits behind it: they have waited through the same outage.
func (q *appendQueue) abandon(owners []*Publisher) (waiting []Append) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, p := range append(owners, q.turns...) {
		waiting = append(waiting, p.waiting...)
		p.waiting, p.failed = nil, true
	}
	q.turns = nil
	return waiting
}

func (q *appendQueue) close() []Append {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	return q.abandon(nil)
}
