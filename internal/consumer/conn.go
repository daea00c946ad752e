package consumer

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// MaxPatterns bounds those of one consumer, since every removal matches its events against them.
const MaxPatterns = 100

// maxControls bounds the frames other than jobs that wait for a connection's writer.
const maxControls = 16384

var (
	errUnread      = protocol.CodeUnavailable.Errorf("this connection has too many frames that it has not read; read them, and consume again")
	errStopTooLate = protocol.CodeUnavailable.Errorf("the worker has ended already, and may have had acknowledgements that were not stored")
	errStopUnsaved = protocol.CodeUnavailable.Errorf("the worker has lost a partition, and may have had acknowledgements that were not stored")
)

// A Request describes a worker.
type Request struct {
	Sub      int64
	Name     string
	Patterns protocol.Patterns
	// Start is "now", "earliest" or a cursor. It counts only if the consumer is new.
	Start string
	// Partitions is 0 for the consumer's own number, or the default.
	Partitions int
	// MaxAttempts is 0 for a worker that never parks an event.
	MaxAttempts int64
	// Allowed returns why the client may not have this worker, as its rights are now. It must not block.
	Allowed func() error
}

// A Conn holds the workers of one connection. Its methods are safe for concurrent use.
type Conn struct {
	// These do not change.
	manager *Manager
	account *memory.Account
	// ready wakes the writer.
	ready   notify.Signal
	readers sync.WaitGroup

	// mu also guards the workers and their partitions.
	mu sync.Mutex
	// Guarded by mu. workers has those that have not ended, by their sub.
	workers map[int64]*worker
	// controls has the frames that go before any job.
	controls []fanout.Delivery
	closed   bool
}

// Connect returns a Conn with no worker. [Conn.Close] and [Conn.Wait] must come before the account is closed.
func (m *Manager) Connect(account *memory.Account) *Conn {
	return &Conn{manager: m, account: account, ready: notify.New()}
}

// Consume finds or makes the consumer, and starts a worker. A refusal is a [protocol.Error], and any other error the database's.
func (c *Conn) Consume(ctx context.Context, r Request) error {
	d, err := c.manager.db.open(ctx, r)
	if err != nil {
		return err
	} else if err := d.admit(r); err != nil {
		return err
	}
	return c.start(ctx, r, d)
}

func (c *Conn) start(ctx context.Context, r Request, d definition) error {
	hub := c.manager.hub
	feed := hub.OpenFor(c.account)
	err := feed.Subscribe(ctx, fanout.Request{ID: r.Sub, Patterns: r.Patterns, Overflow: fanout.Repair, Removal: true, SkipRemoved: true})
	if err == nil {
		err = c.add(&reader{hub: hub, feed: feed, spans: make(chan fanout.Span, 1), worker: &worker{
			Request: r, conn: c, id: 1 + rand.Int64N(1<<62), consumer: d.ID, wake: notify.New(), startedAt: time.Now(), heardAt: time.Now(),
			windowJobs: min(partitionWindowJobs, workerWindowJobs/d.Partitions), windowBytes: workerWindowBytes / d.Partitions,
			queueBytes: max(leastQueueBytes, workerQueueBytes/d.Partitions),
			partitions: make([]*partition, d.Partitions), erasures: hub.WatchErasures(),
		}})
	}
	if err != nil {
		feed.Close()
	}
	return err
}

// admit returns why the consumer cannot have this worker.
func (d definition) admit(r Request) error {
	const remedy = "use another name, or remove it with `gapless consumers delete`"
	switch {
	case d.Code != "":
		return d.Code.Errorf("%s", d.Message)
	case !slices.Equal(d.Patterns, slices.Collect(r.Patterns.All())):
		// They may name streams that this client may not know of.
		return protocol.CodeConflict.Errorf("consumer %.64q has other patterns than %.100q; %s", r.Name, strings.Join(slices.Collect(r.Patterns.All()), ","), remedy)
	case r.Partitions != 0 && r.Partitions != d.Partitions:
		return protocol.CodeConflict.Errorf("consumer %.64q has %d partitions, and not %d; leave the number out, %s", r.Name, d.Partitions, r.Partitions, remedy)
	case d.Lost != 0:
		return expired(r.Name, d.Lost)
	}
	return nil
}

// add checks the rights under the lock, so a change is either seen here, or [Conn.Review] finds the worker.
func (c *Conn) add(r *reader) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := r.worker
	switch err := w.Allowed(); {
	case err != nil:
		return err
	case c.closed:
		return context.Canceled
	case len(c.controls) > maxControls:
		return errUnread
	case !w.chargeLocked():
		return memory.ErrFull
	case c.workers == nil:
		c.workers = map[int64]*worker{}
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.workers[w.Sub], w.cancel = w, cancel
	w.sendLocked(protocol.Frame{Type: protocol.TypeConsuming, Partitions: int64(len(w.partitions))})
	c.manager.add(w)
	c.readers.Go(func() { r.run(ctx) })
	return nil
}

// Handle takes an ACK, NACK, RELEASE or ALIVE. One for a worker or a partition that is gone does nothing.
func (c *Conn) Handle(f *protocol.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.workers[f.Sub]
	if w == nil {
		return
	}
	w.heardAt = time.Now()
	if f.Type == protocol.TypeAlive && w.state == silent {
		w.state = active
		c.manager.due.Notify()
	}
	if f.Type == protocol.TypeAlive || f.Partition >= int64(len(w.partitions)) {
		return
	}
	switch p := w.partitions[f.Partition]; {
	case p == nil || p.receipt != f.Receipt:
		return
	case f.Type == protocol.TypeAck:
		p.ackLocked(f.ID)
	case f.Type == protocol.TypeNack:
		p.failLocked(f.ID, f.Message)
	case p.revoked:
		p.leaveLocked(true)
	}
	c.ready.Notify()
}

// Stop ends a worker that has no job in hand, and calls done once its partitions are given up, with an error if
// its acknowledgements may not all be stored. done must not block, and is not called after an error, or after [Conn.Close].
func (c *Conn) Stop(sub int64, done func(error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch w := c.workers[sub]; {
	case w == nil:
		return errStopTooLate
	case w.state == stopping:
		return protocol.CodeBadRequest.Errorf("sub %d is already stopping; wait for the answer to its first STOP", sub)
	default:
		for p := range w.heldLocked() {
			p.leaveLocked(true)
		}
		if w.state == silent {
			w.stopErr = errStopUnsaved
		}
		w.state, w.onStopped = stopping, done
		c.manager.due.Notify()
	}
	return nil
}

// Drop ends a worker at once, as a closed connection does.
func (c *Conn) Drop(sub int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.workers[sub]; w != nil {
		w.endLocked(nil)
	}
}

// Review ends the workers that are no longer allowed. It must follow each change of rights.
func (c *Conn) Review() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.workers {
		if err := w.Allowed(); err != nil {
			w.endLocked(err)
		}
	}
}

// Has reports whether a worker has this sub.
func (c *Conn) Has(sub int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.workers[sub] != nil
}

// Load returns how many workers the connection has, with how many patterns.
func (c *Conn) Load() (workers, patterns int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.workers {
		patterns += w.Patterns.Len()
	}
	return len(c.workers), patterns
}

// Close ends all workers, and does not block. It may be called again.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed, c.controls = true, nil
	for _, w := range c.workers {
		w.endLocked(nil)
	}
}

// Wait follows [Conn.Close], and returns once nothing uses the account any more.
func (c *Conn) Wait() { c.readers.Wait() }

// chargeLocked leaves what a closed connection holds to the closing of its account.
func (c *Conn) chargeLocked(bytes int) {
	if !c.closed {
		c.account.Add(memory.Connections, bytes)
	}
}
