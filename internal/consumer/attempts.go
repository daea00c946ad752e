package consumer

import (
	"strings"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

const (
	firstDelay, longestDelay = 100 * time.Millisecond, 30 * time.Second
	maxErrorBytes            = 1024
	vanishedError            = "its worker crashed, froze or lost its connection while it handled this event"
)

// attempts is the part of a partition that deals with events which may have run before.
//
// Counting every first attempt would cost a commit for each event. So only repeats are counted,
// each before it is sent. When a worker vanishes, nobody knows which of its jobs it had begun. The
// next holder sends each of them singly, as a second attempt. If that one vanishes too, every
// partition has a suspect, and most are innocent. So a worker runs such suspects one after
// another, and parks only one that was alone when its worker vanished.
type attempts struct {
	progress
	// inherited is set while progress has the attempts of an earlier holder.
	inherited bool
	// doubtsLeft bounds the doubtful events by the window, since after a node's death DoubtThrough is only the head.
	doubtsLeft int
	// counted is the event whose next attempt is stored, and has yet to be sent.
	counted int64
	// parkWith is the error under which the next step parks the event that was tried, and triedTS that event's ts.
	parkWith *string
	triedTS  int64
	retryAt  time.Time
}

func (p *partition) mayHaveRunLocked(id int64) bool { return id == p.Tried || id <= p.DoubtThrough }

// countLocked prepares the next attempt at an event that may have run, or parks it.
func (p *partition) countLocked(event protocol.Cursor) {
	id, most := event.ID, p.worker.MaxAttempts
	suspect := id == p.Tried && p.inherited && most > 0
	switch {
	case suspect && p.Alone && p.Attempts >= most:
		p.parkWith, p.triedTS = new(vanishedError), event.TS
	case suspect && p.worker.runsSuspectLocked():
		return
	case id == p.Tried:
		p.Attempts++
	default:
		p.Tried, p.Attempts = id, 2
		if p.doubtsLeft--; p.doubtsLeft <= 0 {
			p.DoubtThrough = 0
		}
	}
	p.Alone, p.inherited = suspect && p.parkWith == nil, false
	p.awaitLocked(counting)
}

func (w *worker) runsSuspectLocked() bool {
	for p := range w.heldLocked() {
		inHand := len(p.sent) > 0 && p.sent[0].cursor.ID == p.Tried
		next := !p.revoked && len(p.queue) > 0 && p.queue[0].Cursor.ID == p.Tried
		if p.Alone && !p.inherited && (inHand || next) {
			return true
		}
	}
	return false
}

// failLocked takes a NACK.
func (p *partition) failLocked(id int64, message string) {
	if p.phase != flowing {
		return
	}
	p.ackLocked(id - 1)
	wasSent := len(p.sent) > 0 && p.sent[0].cursor.ID == id
	if wasSent {
		p.triedTS = p.sent[0].cursor.TS
	}
	p.recallLocked()
	if !wasSent {
		p.startLocked() // the worker has dropped its jobs all the same
		return
	}
	if id != p.Tried {
		p.Tried, p.Attempts = id, 1
	}
	p.Alone, p.inherited = false, false
	if most := p.worker.MaxAttempts; most > 0 && p.Attempts >= most {
		// Postgres takes neither a zero byte nor half a character.
		p.parkWith = new(strings.ToValidUTF8(strings.ReplaceAll(message[:min(len(message), maxErrorBytes)], "\x00", ""), ""))
	}
	p.awaitLocked(failing)
}

func (p *partition) restLocked() {
	p.phase, p.retryAt = resting, time.Now().Add(delayAfter(p.Attempts))
	p.worker.wake.Notify()
}

func delayAfter(attempts int64) time.Duration {
	return min(firstDelay<<min(attempts-1, 16), longestDelay)
}
