package access

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/memory"
)

// One query asks for at most loadSubjects, and stops at the subject that brings it to loadRows.
const loadSubjects, loadRows = 1000, 10_000

// Start runs the loader until [Cache.Close].
func (c *Cache) Start(source Source) {
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.loader.Go(func() { c.run(ctx, source) })
}

// Close stops the loader.
func (c *Cache) Close() {
	c.stop()
	c.loader.Wait()
}

// run has one query in flight, and batches the subjects that are wanted meanwhile.
func (c *Cache) run(ctx context.Context, source Source) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if batch := c.nextBatch(); len(batch) > 0 {
			c.load(ctx, source, batch)
			continue
		}
		select {
		case <-c.due:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// nextBatch also forgets the entries that nobody needs any more.
func (c *Cache) nextBatch() []*entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trimIdleLocked(int(c.budget.Limit() / idleParts))
	c.wanted = slices.DeleteFunc(c.wanted, func(e *entry) bool {
		if !e.loaded && c.listedLocked(e) && len(e.holders) == 0 && e.subject != everyone {
			c.dropLocked(e, errNotLoaded)
		}
		return e.loaded || !c.listedLocked(e)
	})
	return slices.Clone(c.wanted[:min(len(c.wanted), loadSubjects)])
}

func (c *Cache) load(ctx context.Context, source Source, batch []*entry) {
	subjects := make([]string, len(batch))
	for i, e := range batch {
		subjects[i] = e.subject
	}
	var grants []grant
	headID, loaded, encoded, err := source.LoadGrants(ctx, subjects, loadRows)
	if err != nil || json.Unmarshal(encoded, &grants) != nil {
		c.failWanted(errNotLoaded)
		return
	}
	bySubject := map[string][]grant{}
	for _, g := range grants {
		bySubject[g.Subject] = append(bySubject[g.Subject], g)
	}
	for _, e := range batch[:loaded] {
		c.install(e, headID, bySubject[e.subject])
	}
}

// failWanted refuses all who wait, since a query for those behind the batch would fare no better.
func (c *Cache) failWanted(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.wanted {
		if !e.loaded && c.listedLocked(e) {
			c.dropLocked(e, err)
		}
	}
}

// install sorts a subject's grants, and asks for their memory, before it takes the lock.
func (c *Cache) install(e *entry, headID int64, grants []grant) {
	var own table
	var templates map[string]grant
	if e.subject == everyone {
		templates = map[string]grant{}
	}
	rows := make([]row, 0, len(grants))
	for _, g := range grants {
		if e.subject == everyone && g.isTemplate() {
			templates[g.Pattern] = g
		} else if r, valid := g.rowFor(e.subject); valid && r.rights != 0 {
			rows = append(rows, r)
		}
	}
	own.addAll(rows)
	// Everyone's grants are few, and no other entry can do without them.
	fits := e.subject == everyone || c.hasRoom(entryBytes+own.bytes)

	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.listedLocked(e) {
		return // the cache was voided meanwhile, and the snapshot may be from before that
	} else if !fits {
		c.dropLocked(e, memory.ErrFull)
		return
	}
	e.table, e.templates, e.loadedAt, e.installedAt = own, templates, headID, time.Now()
	if e.subject != everyone {
		all := c.entries[everyone]
		e.shared = &all.table
		for _, template := range all.templates {
			e.set(template)
		}
	}
	for _, ch := range e.early {
		if ch.at.ID > headID {
			e.set(ch.grant)
		}
	}
	e.early, e.loaded = nil, true
	c.chargeLocked(e)
	close(e.settled)
	c.noteIfIdleLocked(e)
}

// hasRoom reports whether the budget has room for an entry, if need be in place of the idle ones.
func (c *Cache) hasRoom(bytes int) bool {
	if !c.budget.AdmitSocket(bytes) {
		c.mu.Lock()
		c.trimIdleLocked(0)
		c.mu.Unlock()
		if !c.budget.AdmitSocket(bytes) {
			return false
		}
	}
	c.budget.Add(memory.Connections, -bytes) // the entry is charged once it is complete
	return true
}
