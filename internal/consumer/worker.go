package consumer

import (
	"context"
	"iter"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/erasure"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	defaultPartitions = 16
	// silenceLimit is how long a worker keeps its partitions with no word from it.
	silenceLimit = 15 * time.Second

	// A worker's bounds are shared out evenly among all the consumer's partitions, so that a stuck one takes no room from another.
	workerWindowJobs, workerWindowBytes = 8192, 4 << 20
	partitionWindowJobs                 = 512
	workerQueueBytes, leastQueueBytes   = 8 << 20, 128 << 10
)

type state uint8

const (
	active   state = iota
	silent         // until its next ALIVE
	stopping       // until the database has its partitions back
	ended
)

// A worker is one CONSUME of a connection.
type worker struct {
	// These do not change.
	Request
	conn         *Conn
	id, consumer int64
	startedAt    time.Time
	// These bound each partition.
	windowJobs, windowBytes, queueBytes int
	// wake wakes its reader, and cancel ends that.
	wake   notify.Signal
	cancel context.CancelFunc

	// Guarded by conn.mu.
	state   state
	heardAt time.Time
	// partitions has nil for those that it does not hold. Its length does not change.
	partitions []*partition
	// turn is the partition whose jobs go first in the next message.
	turn     int
	erasures erasure.Watch
	// charged is what the account holds for it.
	charged int
	// onStopped answers its STOP with stopErr.
	onStopped func(error)
	stopErr   error
}

func (w *worker) heldLocked() iter.Seq[*partition] {
	return func(yield func(*partition) bool) {
		for _, p := range w.partitions {
			if p != nil && !yield(p) {
				return
			}
		}
	}
}

func (w *worker) sendLocked(f protocol.Frame) {
	f.Sub = w.Sub
	w.conn.sendLocked(fanout.Delivery{Sub: w.Sub, Frame: &f})
}

// abandonLocked takes all partitions from a worker that may still have jobs in hand.
func (w *worker) abandonLocked() {
	for p := range w.heldLocked() {
		p.tellLostLocked()
		p.leaveLocked(false)
	}
}

// endLocked frees the worker's sub, and tells the client of the cause, if there is one.
func (w *worker) endLocked(cause error) {
	if w.state == ended {
		return
	}
	if cause != nil && w.state != stopping {
		refusal := protocol.AsError(cause)
		w.sendLocked(protocol.Frame{Type: protocol.TypeClosed, Code: refusal.Code, Message: refusal.Message})
	}
	for p := range w.heldLocked() {
		p.leaveLocked(false)
	}
	w.state, w.erasures = ended, erasure.Watch{}
	delete(w.conn.workers, w.Sub)
	w.chargeLocked()
	w.cancel()
	w.conn.manager.due.Notify()
}

// costLocked is the memory that the worker takes.
func (w *worker) costLocked() int {
	const workerBytes, partitionBytes, sentJobBytes = 16 << 10, 1536, 32
	if w.state == ended {
		return 0
	}
	bytes := workerBytes + len(w.partitions)*(partitionBytes+w.windowJobs*sentJobBytes)
	for p := range w.heldLocked() {
		bytes += p.queuedBytes
	}
	return bytes
}

func costOf(e *fanout.Event) int { return len(e.JSON) + len(e.Stream()) + 128 }

// chargeLocked brings the account up to date. It reports false, and changes nothing, if that has no room.
func (w *worker) chargeLocked() bool {
	cost := w.costLocked()
	if cost <= w.charged {
		w.conn.chargeLocked(cost - w.charged)
	} else if !w.conn.account.Admit(cost - w.charged) {
		return false
	}
	w.charged = cost
	return true
}

// applyErasuresLocked must come before any job is sent.
func (w *worker) applyErasuresLocked() {
	erased, complete := w.erasures.Advance()
	if complete && len(erased) == 0 {
		return
	}
	for p := range w.heldLocked() {
		if !complete {
			p.dropQueueLocked()
		}
		kept := p.queue[:0]
		for _, e := range p.queue {
			if !erased.Covers(e.Stream(), e.Cursor.ID) {
				kept = append(kept, e)
				continue
			}
			p.queuedBytes -= costOf(e)
			if e.Cursor.ID == p.Tried {
				p.retryAt = time.Time{}
			}
		}
		clear(p.queue[len(kept):])
		p.queue = kept
	}
	w.wake.Notify()
}

// fillLocked adds the jobs that the windows and the message have room for.
func (w *worker) fillLocked(m *message) {
	w.applyErasuresLocked()
	defer w.chargeLocked()
	for range w.partitions {
		w.turn = (w.turn + 1) % len(w.partitions)
		p := w.partitions[w.turn]
		if p == nil {
			continue
		}
		for e, header := p.nextLocked(); e != nil; e, header = p.nextLocked() {
			if !m.add(fanout.Delivery{Sub: w.Sub, Event: e, Frame: header}) {
				w.turn += len(w.partitions) - 1 // or a large event might never find a message to itself
				return
			}
			if p.markSentLocked(); p.runsLowLocked() {
				w.wake.Notify()
			}
		}
	}
}
