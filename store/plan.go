package store

import (
	"bytes"
	"crypto/sha256"

	"github.com/gapless-relay/gapless/protocol"
)

type streamKey struct{ stream, key string }

// A keyOwner is the stored event that a key belongs to.
type keyOwner struct {
	at     protocol.Cursor
	digest []byte
}

// digest sums up an entry as gapless.append_rows does an event.
func (e *Entry) digest() []byte {
	h := sha256.New()
	h.Write([]byte(e.From + "\n"))
	h.Write(e.Data)
	return h.Sum(nil)
}

// A plan sorts a batch's entries into rows to store, duplicates and conflicts.
//
// Looking every key up first would cost a round trip for each batch, though most
// have no repeat. So the first plan assumes that no key is taken. If one is, the
// database stores nothing and returns its owner, and the batch is planned again.
type plan struct {
	rows []*Entry // to be stored, in order
	// placements has one for each entry of the batch.
	placements []placement
	conflicts  map[int]error // by the append's place in the batch

	taken map[streamKey]keyOwner
	rowOf map[streamKey]int
}

// A placement says where an entry's event is, or will be.
type placement struct {
	// stored is the event's place if it was in the log already. Otherwise row is its index in plan.rows.
	stored    *protocol.Cursor
	row       int
	duplicate bool
}

func newPlan(batch []Append, taken map[streamKey]keyOwner) *plan {
	p := &plan{
		rows:       make([]*Entry, 0, len(batch)),
		placements: make([]placement, 0, len(batch)),
		taken:      taken,
		rowOf:      make(map[streamKey]int, len(batch)),
	}
	for i, a := range batch {
		firstRow := len(p.rows)
		var conflict error
		for j := range a.Entries {
			if entry := &a.Entries[j]; !p.add(entry) && conflict == nil {
				conflict = protocol.CodeKeyConflict.Errorf(
					"key %q was already used on stream %q with other data or by another publisher; give each event a key of its own",
					entry.Key, entry.Stream)
			}
		}
		if conflict != nil {
			p.withdraw(i, firstRow, conflict)
		}
	}
	return p
}

// add places the entry, and reports whether its key allows it.
func (p *plan) add(entry *Entry) bool {
	if entry.Key != "" {
		key := streamKey{entry.Stream, entry.Key}
		if held, ok := p.taken[key]; ok {
			p.placements = append(p.placements, placement{stored: new(held.at), duplicate: true})
			return bytes.Equal(held.digest, entry.digest())
		}
		if row, ok := p.rowOf[key]; ok {
			p.placements = append(p.placements, placement{row: row, duplicate: true})
			return p.rows[row].From == entry.From && bytes.Equal(p.rows[row].Data, entry.Data)
		}
		p.rowOf[key] = len(p.rows)
	}
	p.placements = append(p.placements, placement{row: len(p.rows)})
	p.rows = append(p.rows, entry)
	return true
}

// withdraw takes back the rows of an append that cannot be stored whole.
func (p *plan) withdraw(place, firstRow int, conflict error) {
	for _, entry := range p.rows[firstRow:] {
		delete(p.rowOf, streamKey{entry.Stream, entry.Key})
	}
	p.rows = p.rows[:firstRow]
	if p.conflicts == nil {
		p.conflicts = map[int]error{}
	}
	p.conflicts[place] = conflict
}

// answer calls each append's Done, once the rows are stored after prevID at ts.
func (p *plan) answer(batch []Append, prevID, ts int64) {
	rest := make([]Receipt, len(p.placements))
	for i, placed := range p.placements {
		rest[i] = Receipt{Cursor: protocol.Cursor{ID: prevID + int64(placed.row) + 1, TS: ts}, Duplicate: placed.duplicate}
		if placed.stored != nil {
			rest[i].Cursor = *placed.stored
		}
	}
	for i, a := range batch {
		n := len(a.Entries)
		if conflict := p.conflicts[i]; conflict != nil {
			a.Done(nil, conflict)
		} else {
			a.Done(rest[:n:n], nil)
		}
		rest = rest[n:]
	}
}

func (p *plan) events(prevID, ts int64) []protocol.Event {
	events := make([]protocol.Event, len(p.rows))
	for i, row := range p.rows {
		events[i] = protocol.Event{ID: prevID + int64(i) + 1, TS: ts, Stream: row.Stream, Data: row.Data, From: row.From}
	}
	return events
}
