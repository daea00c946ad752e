// Package access holds the stored grants of the subjects that a node is serving, and
// keeps them in step with the log.
package access

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// everyone is the subject of the grants that hold for every subject.
	everyone = ""
	// loadTimeout bounds the wait for a subject's grants, so that a refusal comes before HELLO times out.
	loadTimeout = 8 * time.Second
	// linger is how long an entry outlasts its last session, so that a run of HTTP requests shares one load.
	linger = 15 * time.Second
	// Such entries may take one part in idleParts of the budget.
	idleParts = 32
	// entryBytes is the memory of an entry that has no grants.
	entryBytes = 768
)

var errNotLoaded = protocol.CodeUnavailable.Errorf("the relay cannot load your stored grants from its database; try again")

// A Source reads grants from the database, as store.Store does.
type Source interface {
	LoadGrants(ctx context.Context, subjects []string, maxRows int) (headID int64, loaded int, grants []byte, err error)
}

// A Holder is a session that uses a subject's grants. The follower calls its methods,
// with no lock held, and delivers no later event until they return.
type Holder interface {
	// GrantChanged says that any of its rights may have changed within the pattern, at this position.
	GrantChanged(within protocol.Patterns, at protocol.Cursor)
	// GrantsLost says that the node may have missed a change, so that the session must end.
	GrantsLost(rewound bool)
}

// A Cache has an entry for each subject with a session on this node, and one for everyone.
//
// An entry is loaded once, and then follows the changes in the log. It is listed before
// its query is sent, so each change is either in the query's snapshot or reaches the
// entry from the follower. The snapshot's head says which.
type Cache struct {
	// Set by New.
	budget *memory.Budget
	// due wakes the loader.
	due notify.Signal

	// Set by Start.
	stop   context.CancelFunc
	loader sync.WaitGroup

	// followed is the position up to which every change has been applied, and told to its holders.
	followed atomic.Pointer[protocol.Cursor]

	// No other lock is taken under mu.
	mu sync.RWMutex
	// Guarded by mu, as all entries are.
	entries map[string]*entry
	// wanted lists the entries that wait for the loader. Everyone's comes before any that needs it.
	wanted []*entry
	// idle lists the loaded entries that have no holder, oldest first.
	idle      list.List
	idleBytes int
}

type entry struct {
	subject string
	holders map[Holder]struct{}
	// settled is closed when the entry is loaded, or else err is set.
	settled chan struct{}
	loaded  bool
	err     error
	// early has the latest change of each pattern that came before the entry was loaded.
	early map[string]change
	// loadedAt is the head of the load's snapshot, which had every change up to it.
	loadedAt int64
	// installedAt is a time after that snapshot.
	installedAt time.Time

	// table has the subject's grants, and everyone's templates. Everyone's other grants are in shared.
	table  table
	shared *table
	// templates, in everyone's entry, has those grants by their pattern.
	templates map[string]grant
	// charged is what the budget counts for the entry.
	charged int

	idlePlace *list.Element
	idleSince time.Time
}

// New returns an empty cache. [Cache.Start] must come before the first session.
func New(budget *memory.Budget) *Cache {
	c := &Cache{budget: budget, due: notify.New(), stop: func() {}, entries: map[string]*entry{}}
	c.followed.Store(new(protocol.Cursor))
	return c
}

// Followed returns the position up to which the holders have been told of every change.
func (c *Cache) Followed() protocol.Cursor { return *c.followed.Load() }

// Grants are one holder's view of a subject's stored grants. They implement [auth.Stored].
type Grants struct {
	cache  *Cache
	entry  *entry
	holder Holder
}

// Hold waits until the grants of a subject, which must not be empty, are loaded. The
// holder hears of their changes until [Grants.Release]. A failure is a [protocol.Error].
func (c *Cache) Hold(ctx context.Context, subject string, holder Holder) (*Grants, error) {
	c.mu.Lock()
	c.wantLocked(everyone)
	e := c.wantLocked(subject)
	c.leaveIdleLocked(e)
	e.holders[holder] = struct{}{}
	loaded := e.loaded
	c.mu.Unlock()
	g := &Grants{c, e, holder}
	if loaded {
		return g, nil
	}
	var err error = errNotLoaded
	select {
	case <-e.settled:
		err = e.err
	case <-time.After(loadTimeout):
	case <-ctx.Done():
	}
	if err != nil {
		g.Release()
		return nil, err
	}
	return g, nil
}

func (c *Cache) wantLocked(subject string) *entry {
	e := c.entries[subject]
	if e == nil {
		e = &entry{subject: subject, holders: map[Holder]struct{}{}, settled: make(chan struct{})}
		c.entries[subject], c.wanted = e, append(c.wanted, e)
		c.due.Notify()
	}
	return e
}

// Release ends the hold. The holder may still hear of a change that is being told.
func (g *Grants) Release() {
	c := g.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(g.entry.holders, g.holder)
	c.noteIfIdleLocked(g.entry)
}

// Allows implements [auth.Stored].
func (g *Grants) Allows(right auth.Right, pattern string) bool {
	g.cache.mu.RLock()
	defer g.cache.mu.RUnlock()
	return g.entry.table.allows(right, pattern) || g.entry.shared.allows(right, pattern)
}

// AppendReadable implements [auth.Stored].
func (g *Grants) AppendReadable(dst []string, patterns protocol.Patterns) []string {
	g.cache.mu.RLock()
	defer g.cache.mu.RUnlock()
	for pattern := range patterns.All() {
		dst = g.entry.shared.appendReadable(g.entry.table.appendReadable(dst, pattern), pattern)
	}
	return dst
}

// listedLocked reports whether the entry has not been dropped.
func (c *Cache) listedLocked(e *entry) bool { return c.entries[e.subject] == e }

func (c *Cache) noteIfIdleLocked(e *entry) {
	if len(e.holders) == 0 && e.loaded && e.subject != everyone && e.idlePlace == nil && c.listedLocked(e) {
		e.idlePlace, e.idleSince = c.idle.PushBack(e), time.Now()
		c.idleBytes += e.charged
		c.trimIdleLocked(int(c.budget.Limit() / idleParts))
	}
}

func (c *Cache) leaveIdleLocked(e *entry) {
	if e.idlePlace != nil {
		c.idle.Remove(e.idlePlace)
		e.idlePlace, c.idleBytes = nil, c.idleBytes-e.charged
	}
}

// trimIdleLocked drops the idle entries that have lingered long enough, and then the oldest until the rest fit.
func (c *Cache) trimIdleLocked(maxBytes int) {
	for c.idle.Len() > 0 {
		oldest := c.idle.Front().Value.(*entry)
		if c.idleBytes <= maxBytes && time.Since(oldest.idleSince) < linger {
			return
		}
		c.dropLocked(oldest, nil)
	}
}

// dropLocked forgets a listed entry. Whoever still waits for it gets the error.
func (c *Cache) dropLocked(e *entry, err error) {
	c.leaveIdleLocked(e)
	delete(c.entries, e.subject)
	c.budget.Add(memory.Connections, -e.charged)
	if !e.loaded {
		e.err = err
		close(e.settled)
	}
}

func (e *entry) cost() int { return entryBytes + e.table.bytes + len(e.templates)*entryBytes }

// chargeLocked must follow any change to a listed entry's grants.
func (c *Cache) chargeLocked(e *entry) {
	growth := e.cost() - e.charged
	c.budget.Add(memory.Connections, growth)
	if e.charged += growth; e.idlePlace != nil {
		c.idleBytes += growth
	}
}
