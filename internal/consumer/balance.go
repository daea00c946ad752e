package consumer

import (
	"cmp"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// busyPause is the wait before another try at a partition that an application's transaction holds.
const busyPause = 200 * time.Millisecond

// These methods of a worker are the coordinator's.

func (w *worker) registration() registration { return registration{Consumer: w.consumer, Worker: w.id} }

// share returns how many partitions are due to the worker of some rank. The oldest get what is left over.
func share(partitions, workers, rank int) int {
	if rank < partitions%workers {
		return partitions/workers + 1
	}
	return partitions / workers
}

// check returns why the worker cannot go on with a consumer that stands so, which is nil if it does not exist.
func (w *worker) check(s *standing) error {
	switch {
	case s == nil:
		return protocol.CodeConsumerDeleted.Errorf("consumer %.64q was deleted; start the worker again to make a new one", w.Name)
	case s.ID != w.consumer:
		return protocol.CodeUnavailable.Errorf("consumer %.64q was reset; consume again", w.Name)
	case s.Lost != 0:
		return expired(w.Name, s.Lost)
	}
	return nil
}

func expired(name string, lost int64) error {
	return protocol.CodeCursorExpired.Errorf("consumer %.64q has expired: event %d was removed before it was handled; "+
		"go on with `gapless consumers reset`, and keep events for longer, or add workers", name, lost)
}

// balance brings the worker in line with a poll, and returns what it should claim.
func (w *worker) balance(s *standing) claim {
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	if err := w.check(s); err != nil {
		w.endLocked(err)
		return claim{}
	}
	wanted := claim{registration: w.registration(), Known: []int{}}
	var kept []*partition
	free, forgotten := 0, 0
	for number, holder := range s.Holders {
		if p := w.partitions[number]; p != nil && p.token != s.Tokens[number] {
			p.loseLocked()
		}
		switch p := w.partitions[number]; {
		case p != nil:
			wanted.Known = append(wanted.Known, number)
			if p.phase != leaving && !p.revoked {
				kept = append(kept, p)
			}
		case holder == w.id:
			forgotten++
		case !slices.Contains(s.Workers, holder):
			free++
		}
	}
	rank := slices.Index(s.Workers, w.id)
	if rank < 0 || w.state != active {
		return claim{}
	}
	due := share(len(w.partitions), len(s.Workers), rank)
	if len(kept) > due {
		// Those with no job in hand can move at once.
		slices.SortStableFunc(kept, func(a, b *partition) int { return cmp.Compare(len(b.sent), len(a.sent)) })
		for _, p := range kept[due:] {
			p.revokeLocked()
		}
	}
	wanted.Most = max(forgotten, min(due-len(kept), free+forgotten))
	return wanted
}

// report appends the steps that are due, and says whether the worker is one to give partitions to.
func (w *worker) report(steps []step) (_ []step, isActive bool) {
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	now := time.Now()
	for p := range w.heldLocked() {
		if s, due := p.stepLocked(now); due {
			steps = append(steps, s)
		}
	}
	return steps, w.state == active
}

// stepped takes the position that a step has returned.
func (w *worker) stepped(s step, position int64) {
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	switch p := s.of; position {
	case stepBusy:
		p.stepAt = time.Now().Add(busyPause)
	case stepLost:
		p.loseLocked()
	default:
		p.saved = max(p.saved, position)
		if s.Whole && s.version == p.version {
			p.settleLocked(position)
		}
	}
}

func (w *worker) assign(a assignment) {
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	p := newPartition(w, a)
	w.partitions[p.number] = p
	if w.state == active {
		p.startLocked()
	} else {
		p.leaveLocked(true)
	}
}

// finish reports whether a worker that the database no longer lists is done with, and then answers its STOP.
func (w *worker) finish() bool {
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	if w.state < stopping || slices.ContainsFunc(w.partitions, func(p *partition) bool { return p != nil }) {
		return false
	}
	if w.endLocked(nil); w.onStopped != nil && !w.conn.closed {
		w.onStopped(w.stopErr)
	}
	return true
}
