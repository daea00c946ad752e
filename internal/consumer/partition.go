package consumer

import (
	"fmt"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// An idle partition's position follows the log once it is so many ids behind, and at most so often.
	// That only shortens the search of its next holder.
	idleSpan     = 1024
	idleInterval = 5 * time.Second
)

// A phase says what a partition waits for. In counting, failing and leaving, that is the database.
//
//	counting ◄──► flowing ── NACK ──► failing ──► resting
//	                 ▲                   │           │
//	                 └──── ASSIGNED ─────┴───────────┘
//
// Any phase can lead to leaving, which is the last.
type phase uint8

const (
	flowing phase = iota
	counting
	failing
	resting
	leaving
)

// A partition is one that a worker holds. Its events pass from the log into queue, from there
// into sent as the window allows, and out of that when they are acknowledged. The queue can
// always be dropped and read again. All of it is guarded by the connection's mu.
type partition struct {
	worker *worker
	number int
	token  int64
	// round counts its ASSIGNED frames. receipt has the latest, so that a late answer to an earlier job is ignored.
	round   int
	receipt string
	phase   phase
	// revoked is set once the worker has been asked for it.
	revoked bool

	// scanned is the position up to which its events have been queued. It may lack its ts.
	scanned     protocol.Cursor
	queue       []*fanout.Event
	queuedBytes int
	sent        []sentJob
	sentBytes   int
	// firstAttempt is the header of every job that is sent for the first time.
	firstAttempt *protocol.Frame

	// acked is the position up to which all is done, and saved the one that the database is known to have.
	acked protocol.Cursor
	saved int64
	// version counts the changes that need a whole step.
	version int
	// stepAt holds the next step back, and idleAt the next move of an idle position.
	stepAt, idleAt time.Time

	attempts
}

type sentJob struct {
	cursor protocol.Cursor
	bytes  int
}

func newPartition(w *worker, a assignment) *partition {
	position := protocol.Cursor{ID: a.ID}
	return &partition{
		worker: w, number: a.Partition, token: a.Token, scanned: position, acked: position, saved: a.ID,
		firstAttempt: &protocol.Frame{Type: protocol.TypeJob, Partition: int64(a.Partition)},
		attempts:     attempts{progress: a.progress, inherited: true, doubtsLeft: w.windowJobs},
	}
}

// startLocked lets jobs flow from the first that is not done.
func (p *partition) startLocked() {
	p.phase = flowing
	if !p.revoked {
		p.round++
		p.receipt = fmt.Sprintf("%d.%d.%d.%d.", p.worker.consumer, p.number, p.token, p.round)
		p.worker.sendLocked(protocol.Frame{Type: protocol.TypeAssigned, Partition: int64(p.number), Receipt: p.receipt})
		p.worker.wake.Notify()
	}
}

func (p *partition) windowFullLocked() bool {
	return len(p.sent) >= p.worker.windowJobs || p.sentBytes >= p.worker.windowBytes
}

// nextLocked returns the event that may be sent now, if any, and its header.
func (p *partition) nextLocked() (*fanout.Event, *protocol.Frame) {
	if p.phase != flowing || p.revoked || len(p.queue) == 0 || p.windowFullLocked() || len(p.sent) > 0 && p.sent[0].cursor.ID == p.Tried {
		return nil, nil
	}
	switch e := p.queue[0]; {
	case e.Cursor.ID == p.counted:
		return e, &protocol.Frame{Type: protocol.TypeJob, Partition: int64(p.number), Attempt: p.Attempts}
	case !p.mayHaveRunLocked(e.Cursor.ID):
		return e, p.firstAttempt
	case len(p.sent) == 0:
		p.countLocked(e.Cursor)
	}
	return nil, nil
}

// markSentLocked moves the first event from the queue to the window.
func (p *partition) markSentLocked() {
	e := p.popLocked()
	p.sent, p.sentBytes, p.counted = append(p.sent, sentJob{e.Cursor, len(e.JSON)}), p.sentBytes+len(e.JSON), 0
}

func (p *partition) popLocked() *fanout.Event {
	e := p.queue[0]
	p.queue[0] = nil
	p.queue, p.queuedBytes = p.queue[1:], p.queuedBytes-costOf(e)
	return e
}

func (p *partition) ackLocked(through int64) {
	for len(p.sent) > 0 && p.sent[0].cursor.ID <= through {
		p.acked, p.sentBytes = p.sent[0].cursor, p.sentBytes-p.sent[0].bytes
		p.sent = p.sent[1:]
	}
}

func (p *partition) dropQueueLocked() {
	if len(p.queue) > 0 {
		p.scanned = protocol.Cursor{ID: p.queue[0].Cursor.ID - 1}
	}
	p.queue, p.queuedBytes = nil, 0
}

// recallLocked forgets all that is not acknowledged, so that it is read again.
func (p *partition) recallLocked() {
	p.dropQueueLocked()
	if len(p.sent) > 0 {
		p.scanned = protocol.Cursor{ID: p.sent[0].cursor.ID - 1}
	}
	p.sent, p.sentBytes = nil, 0
}

func (p *partition) revokeLocked() {
	p.revoked = true
	p.dropQueueLocked()
	p.worker.sendLocked(protocol.Frame{Type: protocol.TypeRevoke, Partition: int64(p.number)})
}

// leaveLocked gives the partition up. It is clean if the worker has said that it has no job in hand.
func (p *partition) leaveLocked(clean bool) {
	if p.phase == leaving {
		return
	}
	inHand := !clean && len(p.sent) > 0
	if inHand {
		p.DoubtThrough = max(p.DoubtThrough, p.sent[len(p.sent)-1].cursor.ID)
	}
	p.Alone = p.Alone && (inHand || p.inherited)
	p.recallLocked()
	p.awaitLocked(leaving)
}

// loseLocked forgets a partition whose token is void.
func (p *partition) loseLocked() {
	if p.worker.onStopped != nil && p.acked.ID > p.saved {
		p.worker.stopErr = errStopUnsaved
	}
	p.tellLostLocked()
	p.worker.partitions[p.number] = nil
}

func (p *partition) tellLostLocked() {
	if p.phase != leaving {
		p.worker.sendLocked(protocol.Frame{Type: protocol.TypeRevoke, Partition: int64(p.number), Lost: true})
	}
}

// awaitLocked enters a phase that lasts until the database has the partition's present state.
func (p *partition) awaitLocked(next phase) {
	p.phase, p.version, p.stepAt = next, p.version+1, time.Time{}
	p.worker.conn.manager.due.Notify()
}

// stepLocked returns what the database has yet to be told.
func (p *partition) stepLocked(now time.Time) (s step, due bool) {
	if len(p.sent)+len(p.queue) == 0 && p.scanned.TS != 0 && p.scanned.ID-p.acked.ID >= idleSpan && now.After(p.idleAt) {
		p.acked, p.idleAt = p.scanned, now.Add(idleInterval)
	}
	whole := p.phase != flowing && p.phase != resting
	return step{
		Consumer: p.worker.consumer, Partition: p.number, Token: p.token, ID: p.acked.ID, TS: p.acked.TS,
		Whole: whole, progress: p.progress, Error: p.parkWith, TriedTS: p.triedTS, Release: p.phase == leaving, of: p, version: p.version,
	}, (whole || p.acked.ID > p.saved) && !now.Before(p.stepAt)
}

// settleLocked ends the wait for a whole step. The position is past the event that was
// tried if that is parked now, or if its handler had committed after all.
func (p *partition) settleLocked(position int64) {
	for len(p.queue) > 0 && p.queue[0].Cursor.ID <= position {
		p.popLocked()
	}
	if position > p.scanned.ID {
		p.scanned = protocol.Cursor{ID: position}
	}
	p.parkWith = nil
	switch {
	case p.phase == leaving:
		p.worker.partitions[p.number] = nil
	case p.phase == counting:
		p.phase, p.counted = flowing, p.Tried
		p.worker.conn.ready.Notify()
		p.worker.wake.Notify()
	case position >= p.Tried:
		p.startLocked()
	default:
		p.restLocked()
	}
}
