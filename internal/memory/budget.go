// Package memory keeps a node's clients within one bound. It only counts: callers
// report what they allocate, and ask first where they can wait.
package memory

import (
	"sync"
	"sync/atomic"

	"github.com/gapless-relay/gapless/internal/notify"
)

// The bounds of a whole process, in bytes.
const (
	// Default is for a node that is given none.
	Default = 2 << 30
	// Minimum has room for the largest request, beside some hundreds of connections.
	Minimum = 128 << 20
)

const (
	// baseBytes covers the program's code, the runtime, and the database's
	// connections with their batches. None of that grows with the clients.
	baseBytes = 48 << 20
	// countedPercent of the rest is for clients. The garbage collector needs the remainder.
	countedPercent = 60
	maxRingBytes   = 32 << 20
	// largestRequest is an HTTP body of 4 MiB, with a copy and its 10,000 decoded events.
	largestRequest = 16 << 20
)

// A Use is what some bytes are for.
type Use uint8

// The bytes of the first three can be read from the log again. The others are pinned.
const (
	Ring    Use = iota // recent events
	Queues             // send queues, where a shared event counts once
	Replays            // pages of replays

	Connections // sockets, goroutines, tokens and subscriptions
	Requests    // messages and HTTP requests that are being read or handled
	Publishes   // events that wait for the database
	Answers     // answers that the client has yet to read
	Writes      // events on their way into a socket

	// Uses is how many there are.
	Uses
)

func (u Use) String() string {
	return [Uses]string{"ring", "queues", "replays", "connections", "requests", "publishes", "answers", "writes"}[u]
}

// A Budget counts the memory of one node, in two kinds.
//
// Queues and replay pages can be dropped, since the log has their events. So they
// never ask: they use what is free, and are dropped when that runs out. This keeps
// the delivery of an event down to one atomic addition.
//
// All else is pinned: it stays until a client or the database acts. So it must be
// asked for, through an [Account], and never gets all of the budget. Fixed parts
// for each use would be simpler, but a node with many quiet connections and one
// with a few busy ones would then each leave most of their memory idle.
type Budget struct {
	// Set by New.
	process, limit int64
	ringLimit      int64
	pinnedLimit    int64
	// reserve is the last of pinnedLimit, which only small requests may use.
	reserve int64
	// connectionLimit bounds [Connections], so that room is left for their requests.
	connectionLimit int64

	// shed is set before the budget is in use.
	shed func()

	used   [Uses]atomic.Int64
	pinned atomic.Int64
	waits  waitQueue

	mu sync.Mutex
	// Guarded by mu.
	accounts map[*Account]struct{}
	// shared has the large events that are being written, by their first byte.
	shared     map[*byte]*sharedEvent
	lastSerial uint64
}

// New returns the budget of a process that may have so many bytes, which must be
// at least [Minimum].
func New(process int64) *Budget {
	b := &Budget{process: process, shed: func() {}, accounts: map[*Account]struct{}{}, shared: map[*byte]*sharedEvent{}}
	b.limit = (process - baseBytes) / 100 * countedPercent
	b.ringLimit = min(maxRingBytes, b.limit/8)
	b.pinnedLimit = b.limit - b.ringLimit - b.limit/8
	b.reserve = b.pinnedLimit / 16
	b.connectionLimit = b.pinnedLimit - b.reserve - max(b.reserve, largestRequest)
	b.waits.changed = notify.New()
	return b
}

// Process returns the bound of the whole process.
func (b *Budget) Process() int64 { return b.process }

// Limit returns the bound of all uses together.
func (b *Budget) Limit() int64 { return b.limit }

// RingLimit returns the bound of [Ring].
func (b *Budget) RingLimit() int { return int(b.ringLimit) }

// Used returns the bytes of one use.
func (b *Budget) Used(use Use) int64 { return b.used[use].Load() }

// Add counts bytes that belong to no one account, or gives them back if negative.
func (b *Budget) Add(use Use, bytes int) {
	if bytes == 0 {
		return
	}
	b.used[use].Add(int64(bytes))
	if use < Connections {
		return
	}
	b.pinned.Add(int64(bytes))
	if bytes < 0 && b.waits.length.Load() > 0 {
		b.waits.changed.Notify()
	}
}

// free returns what may still be pinned.
func (b *Budget) free() int64 { return b.pinnedLimit - b.pinned.Load() }

// Droppable returns the bytes in queues and replay pages, and how many there is room for.
func (b *Budget) Droppable() (used, room int64) {
	return b.Used(Queues) + b.Used(Replays), b.limit/8 + max(0, b.free())
}

// OnShortage sets the function that drops queues and pages when pinned bytes need their room.
// Call it before the budget is in use. shed is called with no lock held.
func (b *Budget) OnShortage(shed func()) { b.shed = shed }

// AdmitSocket counts an HTTP connection under [Connections], if there is room. It
// has more room than [Account.Admit], so that a full node can still send a refusal.
func (b *Budget) AdmitSocket(bytes int) bool {
	if b.Used(Connections)+int64(bytes) > b.connectionLimit || b.free() < -b.reserve {
		return false
	}
	b.Add(Connections, bytes)
	b.handlePressure()
	return true
}

// handlePressure must follow any growth of the pinned bytes. It sheds the queues that no
// longer fit, and starts the goroutine that evicts stalled clients if little is free.
func (b *Budget) handlePressure() {
	if used, room := b.Droppable(); used > room {
		b.shed()
	}
	if b.nearlyFull() && !b.waits.running.Load() {
		b.waits.mu.Lock()
		defer b.waits.mu.Unlock()
		b.startLocked()
	}
}

// nearlyFull reports whether even small requests will soon have to wait.
func (b *Budget) nearlyFull() bool { return b.free() < b.reserve/2 }
