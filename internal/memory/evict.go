package memory

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"
)

// stallTime is how long one read or write may wait for a client, before that
// client counts as stalled.
const stallTime = time.Second

// Write runs a write to the client, and notes for how long it waits.
func (a *Account) Write(write func() error) error {
	a.writing.start()
	defer a.writing.stop()
	return write()
}

// WriteWait returns how long the write in progress has lasted, or 0 if there is none.
func (a *Account) WriteWait() time.Duration { return a.writing.elapsed() }

// Stalled reports whether the client is keeping a write, or the rest of a message, waiting.
func (a *Account) Stalled() bool { return max(a.reading.elapsed(), a.writing.elapsed()) >= stallTime }

// A usage is what an account holds beside the connection itself.
type usage struct {
	account *Account
	// bytes includes an equal part of a shared event, whose serial is event.
	bytes int64
	event uint64
}

func (a *Account) usageLocked() usage {
	u := usage{account: a}
	if e := a.shared; e != nil {
		u.bytes, u.event = int64(e.bytes/e.writers), e.serial
	}
	for use := Requests; use < Uses; use++ {
		u.bytes += a.held[use].Load()
	}
	return u
}

// evictStalled is the last resort, for when so many clients have stalled that the
// little each one holds fills the budget. It ends those that hold the most.
func (b *Budget) evictStalled(wanted int64) {
	for _, a := range b.pickStalled(wanted) {
		a.evict()
	}
}

func (b *Budget) pickStalled(wanted int64) (picked []*Account) {
	var candidates []usage
	var stalledBytes int64
	b.mu.Lock()
	defer b.mu.Unlock()
	for a := range b.accounts {
		if a.evicted {
			wanted -= a.usageLocked().bytes // about to be freed
		} else if a.Stalled() {
			c := a.usageLocked()
			candidates = append(candidates, c)
			stalledBytes += c.bytes
		}
	}
	// The writers of one event go together, since only the last of them frees it.
	slices.SortFunc(candidates, func(x, y usage) int { return cmp.Or(cmp.Compare(y.bytes, x.bytes), cmp.Compare(x.event, y.event)) })
	// When publishes have filled the budget, evicting a few stalled readers would not help.
	tolerated := (b.pinned.Load() - b.Used(Connections)) / 4
	for _, c := range candidates {
		if wanted <= 0 || stalledBytes <= tolerated {
			break
		}
		c.account.evicted = true
		picked = append(picked, c.account)
		wanted -= c.bytes
		stalledBytes -= c.bytes
	}
	return picked
}

// epoch lets a time fit an atomic integer, and stay monotonic.
var epoch = time.Now()

// A stopwatch holds the time of its start, or 0 while it is stopped.
type stopwatch struct{ started atomic.Int64 }

func (w *stopwatch) start() { w.started.Store(int64(time.Since(epoch))) }
func (w *stopwatch) stop()  { w.started.Store(0) }

func (w *stopwatch) elapsed() time.Duration {
	started := w.started.Load()
	if started == 0 {
		return 0
	}
	return time.Since(epoch) - time.Duration(started)
}
