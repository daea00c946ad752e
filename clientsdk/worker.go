package clientsdk

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// A worker is one call of [Client.Consume]. This file is its standing with the relay,
// and worker_jobs.go runs its handlers.
//
// The relay keeps the positions and bounds what it sends ahead. So a worker has no
// cursor and nothing to repair: after any interruption it drops all that it holds,
// and sends CONSUME again.
type worker struct {
	// Set by Consume.
	client      *Client
	ctx         context.Context // no job starts once it has ended
	handle      func(context.Context, Job) error
	concurrency int
	request     protocol.Frame
	started     chan struct{} // closed by the first CONSUMING
	ended       chan struct{} // closed once err is set
	idle        notify.Signal // runners has reached zero

	// Guarded by client.mu. These track the relay's side.
	sub        int64       // on the current connection, or zero
	acceptedAt time.Time   // zero until that sub's CONSUMING
	timer      *time.Timer // for a retry, an overdue answer, or the next ALIVE
	failures   int         // of CONSUME, in a row
	cause      error       // of the last of them
	stopSent   bool
	stopErr    error // what a stop ends with even though the relay confirms it
	err        error

	// Guarded by client.mu. These track the jobs.
	partitions map[int64]*partition
	ready      []*partition // waiting for a runner, the longest first
	runners    int
	ackTimer   *time.Timer // non-nil while acknowledgements are held back
}

func (w *worker) sendConsumeLocked() {
	c := w.client
	switch {
	case c.conn == nil || w.ctx.Err() != nil:
	case !c.conn.offers(protocol.FeatureConsumers):
		w.endLocked(unsupported(protocol.FeatureConsumers))
	default:
		w.sub = c.nextRefLocked()
		c.conn.workers[w.sub] = w
		w.sendLocked(w.request)
		w.setTimerLocked(answerTimeout, func() {
			w.sendLocked(protocol.Frame{Type: protocol.TypeUnsubscribe})
			w.retryLocked(fmt.Errorf("the relay did not answer CONSUME in %v", answerTimeout))
		})
	}
}

// sendLocked puts the frame behind the acknowledgements so far.
func (w *worker) sendLocked(f protocol.Frame) {
	if conn := w.client.conn; conn != nil && w.sub != 0 {
		w.queueAcksLocked(conn)
		f.Sub = w.sub
		conn.sendLocked(&f)
	}
}

func (w *worker) handleLocked(f *protocol.Frame) {
	switch f.Type {
	case protocol.TypeJob:
		w.addJobLocked(f)
	case protocol.TypeAssigned:
		w.assignLocked(f.Partition, f.Receipt)
	case protocol.TypeRevoke:
		w.revokeLocked(f.Partition, f.Lost)
		if f.Lost && w.ctx.Err() != nil {
			w.stopErr = unconfirmedStop(errors.New("it lost a partition while it was stopping"))
		}
	case protocol.TypeErased:
		w.eraseLocked(f.Erasure())
	case protocol.TypeConsuming:
		w.handleConsumingLocked()
	case protocol.TypeClosed:
		if f.Code == protocol.CodeUnavailable {
			w.retryLocked(errorIn(f))
		} else {
			w.forgetSubLocked(errorIn(f))
			w.endLocked(errorIn(f))
		}
	case protocol.TypeOK:
		w.forgetSubLocked(ErrClosed)
		w.endLocked(w.stopErr)
	case protocol.TypeError:
		w.endLocked(unconfirmedStop(errorIn(f)))
	}
}

func (w *worker) handleConsumingLocked() {
	select {
	case <-w.started:
	default:
		close(w.started)
	}
	w.acceptedAt, w.client.stateDirty = time.Now(), true
	w.setTimerLocked(aliveInterval, w.keepAliveLocked)
}

// keepAliveLocked also watches the relay, more closely than the client's heartbeat does.
// Behind a frozen node or a dead network, nothing else would tell the handlers in time
// that their partitions are moving.
func (w *worker) keepAliveLocked() {
	conn := w.client.conn
	if conn.silence() >= workerSilence {
		conn.fail(fmt.Errorf("the relay has been silent for %v", workerSilence))
		return
	}
	w.sendLocked(protocol.Frame{Type: protocol.TypeAlive})
	conn.sendLocked(&protocol.Frame{Type: protocol.TypeHeartbeat})
	w.setTimerLocked(aliveInterval, w.keepAliveLocked)
}

func (w *worker) retryLocked(cause error) {
	w.interruptLocked(cause)
	w.failures++
	w.cause, w.client.stateDirty = cause, true
	if w.ctx.Err() == nil {
		w.setTimerLocked(repairDelay(w.failures), w.sendConsumeLocked)
	}
}

func (w *worker) isDegradedLocked() bool { return w.acceptedAt.IsZero() && w.failures >= degradedAfter }

// interruptLocked ends a worker that was stopping, since it has no way left to acknowledge.
func (w *worker) interruptLocked(cause error) {
	stopping := w.ctx.Err() != nil && !w.acceptedAt.IsZero()
	w.forgetSubLocked(cause)
	if stopping {
		w.endLocked(unconfirmedStop(cause))
	} else if w.stopSent {
		w.endLocked(nil) // it was not accepted, so it has handled nothing
	}
}

// forgetSubLocked drops every partition, and ignores whatever else comes under the current number.
func (w *worker) forgetSubLocked(cause error) {
	if conn := w.client.conn; conn != nil {
		delete(conn.workers, w.sub)
	}
	if !w.acceptedAt.IsZero() && time.Since(w.acceptedAt) >= stableAfter {
		w.failures = 0
	}
	w.sub, w.acceptedAt = 0, time.Time{}
	w.cancelTimerLocked()
	for _, p := range w.partitions {
		p.dropLocked(cause)
	}
}

// sendStop uses the sub as its ref, which no request has. That ties the answer to this
// connection, where a request would be sent again on the next.
func (w *worker) sendStop() {
	w.client.mu.Lock()
	defer w.client.updateStateAndUnlock()
	if w.sub == 0 {
		w.endLocked(nil)
	}
	w.stopSent = true
	w.sendLocked(protocol.Frame{Type: protocol.TypeStop, Ref: w.sub})
}

func (w *worker) end(err error) {
	w.client.mu.Lock()
	defer w.client.updateStateAndUnlock()
	w.endLocked(err)
}

func (w *worker) endLocked(err error) {
	if _, working := w.client.workers[w]; !working {
		return
	}
	w.sendLocked(protocol.Frame{Type: protocol.TypeUnsubscribe})
	w.forgetSubLocked(err)
	delete(w.client.workers, w)
	w.err, w.client.stateDirty = err, true
	close(w.ended)
}

func (w *worker) setTimerLocked(delay time.Duration, thenLocked func()) {
	w.cancelTimerLocked()
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		w.client.mu.Lock()
		defer w.client.updateStateAndUnlock()
		if w.timer == timer {
			thenLocked()
		}
	})
	w.timer = timer
}

func (w *worker) cancelTimerLocked() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}
