package store

import (
	"runtime"
	"slices"
	"sync"

	"github.com/gapless-relay/gapless/internal/notify"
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
	// Expect, unless nil, is the id that the stream's newest event must have, or 0 if it
	// must have none. Otherwise the append fails with [protocol.CodeConflict].
	Expect *int64
	// Final ends the stream: while this event is kept, later ones fail with [protocol.CodeStreamEnded].
	Final bool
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

	// Guarded by queue.mu.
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
	// due wakes runAppends.
	due notify.Signal

	mu sync.Mutex
	// Guarded by mu.
	ready  []*Publisher // those with appends waiting, in the order of their turns
	count  int          // of those appends
	closed bool
}

func newAppendQueue() *appendQueue { return &appendQueue{due: notify.New()} }

func (q *appendQueue) add(p *Publisher, appends []Append) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p.failed || q.closed {
		return false
	}
	if len(p.waiting) == 0 {
		q.ready = append(q.ready, p)
	}
	p.waiting, q.count = append(p.waiting, appends...), q.count+len(appends)
	q.due.Notify()
	return true
}

// take fills a batch with one append of each publisher in turn, so that a busy
// one cannot keep the others waiting.
func (q *appendQueue) take(maxBytes int) (batch []Append, owners []*Publisher) {
	q.mu.Lock()
	defer q.mu.Unlock()
	most := min(q.count, batchRows)
	batch, owners = make([]Append, 0, most), make([]*Publisher, 0, most)
	for rows, bytes := 0, 0; len(q.ready) > 0; {
		p := q.ready[0]
		next := p.waiting[0]
		rows, bytes = rows+len(next.Entries), bytes+next.bytes()
		if len(batch) > 0 && (rows > batchRows || bytes > maxBytes) {
			q.due.Notify()
			break
		}
		batch, owners = append(batch, next), append(owners, p)
		q.ready[0], p.waiting[0] = nil, Append{}
		q.ready, p.waiting = q.ready[1:], p.waiting[1:]
		if len(p.waiting) > 0 {
			q.ready = append(q.ready, p)
		} else {
			p.waiting = nil
		}
	}
	q.count -= len(batch)
	return batch, owners
}

// isCrowd reports whether a batch has many publishers. They take turns, so its first owners tell.
func isCrowd(owners []*Publisher) bool {
	const crowd = 64
	for i := 0; i < crowd; i++ {
		if i == len(owners) || slices.Contains(owners[:i], owners[i]) {
			return false
		}
	}
	return true
}

// gather lets the node's other work go first, a few times, for as long as that brings many more publishers.
// On a node with CPU to spare it returns at once. On one without, a commit could not be answered any
// sooner, and fewer batches mean fewer writes to each subscriber.
func (q *appendQueue) gather() {
	const turns = 8
	for turn, before := 0, 0; turn < turns; turn++ {
		runtime.Gosched()
		q.mu.Lock()
		now := len(q.ready)
		q.mu.Unlock()
		if turn > 0 && now <= before+before/16 || now >= batchRows {
			return
		}
		before = now
	}
}

// abandon fails the owners of a lost batch for good, and with them everyone who
// waits behind it: they have waited through the same outage.
func (q *appendQueue) abandon(owners []*Publisher) (waiting []Append) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, p := range append(owners, q.ready...) {
		waiting = append(waiting, p.waiting...)
		p.waiting, p.failed = nil, true
	}
	q.ready, q.count = nil, 0
	return waiting
}

func (q *appendQueue) close() []Append {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	return q.abandon(nil)
}
