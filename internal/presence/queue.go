package presence

import (
	"math"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

const (
	batchSize = 256
	// queueBytes bounds the queue, but for the ends of sessions that the node holds, which are never refused.
	queueBytes = 16 << 20
	// answerTimeout is how long a client's request waits for the database.
	answerTimeout = 10 * time.Second
)

var errUnconfirmed = protocol.CodeUnavailable.Errorf("the database has not confirmed it, and it may still take effect; send it again")

// An action is one of those that gapless.change_session describes.
type action string

const (
	join   action = "join"
	resume action = "resume"
	leave  action = "leave"
	evict  action = "evict"
	drop   action = "drop"
)

// A change is what should become of one session.
type change struct {
	key     Key
	action  action
	data    []byte
	waiters []waiter
}

// A waiter is a request. Whoever stops its timer answers it.
type waiter struct {
	timer *time.Timer
	done  func(error)
}

func (c *change) await(done func(error)) {
	c.waiters = append(c.waiters, waiter{time.AfterFunc(answerTimeout, func() { done(errUnconfirmed) }), done})
}

func (c *change) bytes() int {
	const waiterBytes = 256
	return c.key.Bytes() + len(c.data) + len(c.waiters)*waiterBytes
}

func answer(changes []*change, err error) {
	for _, c := range changes {
		for _, w := range c.waiters {
			if w.timer.Stop() {
				w.done(err)
			}
		}
	}
}

// A queue has the changes that the database is yet to hear of, oldest first. A session has at
// most one, its latest, so a client that drops and is back during an outage costs one write and no event.
type queue struct {
	order []*change
	byKey map[Key]*change
	bytes int
}

func (q *queue) full() bool { return q.bytes >= queueBytes }

// put replaces what was waiting for the session. done, unless nil, is told the outcome.
func (q *queue) put(key Key, action action, data []byte, done func(error)) {
	c := q.byKey[key]
	if c == nil {
		if q.byKey == nil {
			q.byKey = map[Key]*change{}
		}
		c = &change{key: key}
		q.order, q.byKey[key] = append(q.order, c), c
	} else {
		q.bytes -= c.bytes()
	}
	if c.action == join && action == resume {
		action = join // its data has yet to win
	}
	c.action, c.data = action, data
	if done != nil {
		c.await(done)
	}
	q.bytes += c.bytes()
}

func (q *queue) take(most int) []*change {
	taken := make([]*change, min(most, len(q.order)))
	for i := range taken {
		taken[i], q.order[i] = q.order[i], nil
		delete(q.byKey, taken[i].key)
		q.bytes -= taken[i].bytes()
	}
	if q.order = q.order[len(taken):]; len(q.order) == 0 {
		*q = queue{}
	}
	return taken
}

func (q *queue) takeAll() []*change { return q.take(math.MaxInt) }
