package clientsdk

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// maxFailureBytes bounds how much of a handler's error is sent.
const maxFailureBytes = 1000

var errPartitionLost = errors.New("the worker no longer holds the event's partition")

// A partition outlasts its assignments, also across connections. That is what keeps
// a new assignment's first job waiting until a handler of the last one has returned.
// The client's mu guards it.
type partition struct {
	number    int64
	held      *assignment // nil if this worker does not hold it
	scheduled bool        // it is in worker.ready, or a runner has it
}

// An assignment lasts from ASSIGNED until the partition is released, lost or assigned anew.
type assignment struct {
	// Set by assignLocked.
	receipt string
	ctx     context.Context
	cancel  context.CancelCauseFunc

	// Guarded by the client's mu.
	jobs    []Job // one without Data was erased
	dueAck  int64 // the last event handled, or zero once its ACK is queued
	running bool
	failed  bool // a NACK was sent, and JOBs still on their way are void
	revoked bool
}

func (p *partition) dropLocked(cause error) {
	if p.held != nil {
		p.held.cancel(cause)
		p.held = nil
	}
}

func (w *worker) assignLocked(number int64, receipt string) {
	p := w.partitions[number]
	if p == nil {
		p = &partition{number: number}
		w.partitions[number] = p
	}
	p.dropLocked(errPartitionLost)
	p.held = &assignment{receipt: receipt}
	p.held.ctx, p.held.cancel = context.WithCancelCause(context.WithoutCancel(w.ctx))
}

func (w *worker) revokeLocked(number int64, lost bool) {
	switch p := w.partitions[number]; {
	case p == nil || p.held == nil:
	case lost:
		p.dropLocked(errPartitionLost)
	case p.held.running:
		p.held.revoked = true
	default:
		w.releaseLocked(p)
	}
}

func (w *worker) releaseLocked(p *partition) {
	w.sendLocked(protocol.Frame{Type: protocol.TypeRelease, Partition: p.number, Receipt: p.held.receipt})
	p.dropLocked(errPartitionLost)
}

func (w *worker) addJobLocked(f *protocol.Frame) {
	p := w.partitions[f.Partition]
	if p == nil || p.held == nil || p.held.failed {
		return
	}
	job := Job{Event: f.Event(), Attempt: int(max(f.Attempt, 1))}
	job.Data = bytes.Clone(job.Data)
	p.held.jobs = append(p.held.jobs, job)
	if p.scheduled {
		return
	}
	p.scheduled, w.ready = true, append(w.ready, p)
	if w.runners < w.concurrency {
		w.runners++
		go w.runJobs()
	}
}

// eraseLocked leaves the jobs in their places, so that they are acknowledged in order.
func (w *worker) eraseLocked(erasure Erasure) {
	for _, p := range w.partitions {
		if p.held == nil {
			continue
		}
		for i := range p.held.jobs {
			if job := &p.held.jobs[i]; erasure.Covers(job.Stream, job.ID) {
				job.Data = nil
			}
		}
	}
}

// runJobs is a runner. It takes one job from each ready partition in turn, until there are none.
func (w *worker) runJobs() {
	mu := &w.client.mu
	mu.Lock()
	for len(w.ready) > 0 && w.ctx.Err() == nil {
		p := w.ready[0]
		w.ready = w.ready[1:]
		if a := p.held; a != nil && len(a.jobs) > 0 {
			job := a.jobs[0]
			a.jobs[0] = Job{}
			a.jobs, a.running = a.jobs[1:], true
			mu.Unlock()
			failure, failed := w.run(a, job)
			mu.Lock()
			a.running = false
			if p.held == a {
				w.settleLocked(p, job.ID, failure, failed)
			}
		}
		if p.scheduled = p.held != nil && len(p.held.jobs) > 0; p.scheduled {
			w.ready = append(w.ready, p)
		}
	}
	if w.runners--; w.runners == 0 {
		w.idle.Notify()
	}
	mu.Unlock()
}

// run returns an error as text, since its Error method is the application's code and must not run under the lock.
func (w *worker) run(a *assignment, job Job) (failure string, failed bool) {
	if job.Data == nil {
		return "", false
	}
	receipt := strconv.AppendInt(append(make([]byte, 0, 128), a.receipt...), job.ID, 10)
	job.Receipt = string(strconv.AppendInt(append(receipt, '-'), job.TS, 10))
	err := w.handle(a.ctx, job)
	if err == nil {
		return "", false
	}
	failure = err.Error()
	return strings.ToValidUTF8(failure[:min(len(failure), maxFailureBytes)], ""), true
}

func (w *worker) settleLocked(p *partition, id int64, failure string, failed bool) {
	a := p.held
	if failed {
		a.jobs, a.failed = nil, true
		if a.ctx.Err() == nil { // being cancelled by a stop is not the event's fault
			w.sendLocked(protocol.Frame{Type: protocol.TypeNack, Partition: p.number, Receipt: a.receipt, ID: id, Message: failure})
		}
	} else {
		a.dueAck = id
		w.scheduleAcksLocked(len(a.jobs) == 0)
	}
	if a.revoked {
		w.releaseLocked(p)
	}
}

// scheduleAcksLocked wakes the connection's writer, which collects what is due by then.
// While a partition has more jobs, the relay is not waiting, so a moment's delay makes one ACK of many.
func (w *worker) scheduleAcksLocked(now bool) {
	conn := w.client.conn
	conn.acksDue = true
	if now {
		conn.queued.Notify()
	} else if w.ackTimer == nil {
		w.ackTimer = time.AfterFunc(ackDelay, func() {
			w.client.mu.Lock()
			defer w.client.mu.Unlock()
			w.ackTimer = nil
			if conn := w.client.conn; conn != nil {
				conn.queued.Notify()
			}
		})
	}
}

func (w *worker) queueAcksLocked(conn *connection) {
	for _, p := range w.partitions {
		if a := p.held; a != nil && a.dueAck != 0 {
			conn.sendLocked(&protocol.Frame{Type: protocol.TypeAck, Sub: w.sub, Partition: p.number, Receipt: a.receipt, ID: a.dueAck})
			a.dueAck = 0
		}
	}
}

// cancelHandlers keeps the partitions, so that a handler that still succeeds is acknowledged.
func (w *worker) cancelHandlers(cause error) {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	for _, p := range w.partitions {
		if p.held != nil {
			p.held.cancel(cause)
		}
	}
}
