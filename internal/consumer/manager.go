// Package consumer shares a named consumer's events among its workers. The schema holds
// each partition's position and its holder's token. This package claims partitions for the
// node's workers, sends each a window of jobs, and writes their acknowledgements in batches.
package consumer

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/lease"
	"github.com/gapless-relay/gapless/internal/notify"
)

// flushTimeout bounds a stopping node's last writes. The end of its lease does the rest.
const flushTimeout = time.Second

// A Manager is one node's side of all consumers. While it has no worker, it leaves the database alone.
type Manager struct {
	// These do not change.
	db  Database
	hub *fanout.Hub
	// due wakes the coordinator.
	due         notify.Signal
	abort       context.CancelFunc
	coordinator sync.WaitGroup

	// polledAt is when the latest poll that was answered began.
	polledAt atomic.Pointer[time.Time]
	closing  atomic.Bool

	mu sync.Mutex
	// Guarded by mu. A worker that has ended stays until the database has its last word.
	workers map[int64]*worker
}

// Start returns a manager that works until [Manager.Close].
func Start(db Database, hub *fanout.Hub) *Manager {
	m := &Manager{db: db, hub: hub, due: notify.New(), workers: map[int64]*worker{}}
	m.polledAt.Store(new(time.Time))
	ctx, abort := context.WithCancel(context.Background())
	m.abort = abort
	m.coordinator.Go(func() { (&coordinator{Manager: m}).run(ctx) })
	return m
}

// Close gives up the partitions of the workers that have ended, if the database takes that soon.
func (m *Manager) Close() {
	m.closing.Store(true)
	m.due.Notify()
	defer time.AfterFunc(flushTimeout, m.abort).Stop()
	m.coordinator.Wait()
	m.abort()
}

// cutOff reports whether the node has had no word from the database for so long that others may have its partitions.
func (m *Manager) cutOff() bool { return time.Since(*m.polledAt.Load()) > lease.Term }

func (m *Manager) add(w *worker) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.workers[w.id] = w
	m.due.Notify()
}

func (m *Manager) remove(w *worker) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.workers, w.id)
}

func (m *Manager) list() map[int64]*worker {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.workers)
}

func namesOf(workers map[int64]*worker) []string {
	names := make([]string, 0, len(workers))
	for _, w := range workers {
		names = append(names, w.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
