package fanout

import (
	"iter"
	"slices"
	"strings"

	"github.com/gapless-relay/gapless/protocol"
)

// An index finds a stream's subscriptions without looking at any others.
type index struct {
	exact map[string][]*indexEntry
	// prefix is keyed by "chat." for "chat.*", and by "" for "*".
	prefix map[string][]*indexEntry
}

// An indexEntry is one pattern of one subscription.
type indexEntry struct {
	sub      *subscription
	pattern  string
	position int // in the pattern's list, so that removal needs no search
}

func newIndex() index {
	return index{exact: map[string][]*indexEntry{}, prefix: map[string][]*indexEntry{}}
}

func (x index) table(pattern string) (map[string][]*indexEntry, string) {
	if prefix, wild := strings.CutSuffix(pattern, "*"); wild {
		return x.prefix, prefix
	}
	return x.exact, pattern
}

func (x index) add(sub *subscription) {
	if sub.allowed {
		sub.entriesByPattern = make(map[string]*indexEntry, sub.patterns.Len())
		x.update(sub, sub.patterns.All(), slices.Values([]string(nil)))
		return
	}
	for pattern := range sub.patterns.All() {
		sub.indexEntries = append(sub.indexEntries, x.insert(sub, pattern))
	}
}

// update changes the patterns of a subscription with Allowed.
func (x index) update(sub *subscription, added, dropped iter.Seq[string]) {
	for pattern := range dropped {
		x.delete(sub.entriesByPattern[pattern])
		delete(sub.entriesByPattern, pattern)
	}
	for pattern := range added {
		sub.entriesByPattern[pattern] = x.insert(sub, pattern)
	}
}

func (x index) remove(sub *subscription) {
	for _, entry := range sub.indexEntries {
		x.delete(entry)
	}
	for _, entry := range sub.entriesByPattern {
		x.delete(entry)
	}
	sub.indexEntries, sub.entriesByPattern = nil, nil
}

func (x index) insert(sub *subscription, pattern string) *indexEntry {
	table, key := x.table(pattern)
	entry := &indexEntry{sub: sub, pattern: pattern, position: len(table[key])}
	table[key] = append(table[key], entry)
	return entry
}

func (x index) delete(entry *indexEntry) {
	table, key := x.table(entry.pattern)
	list := table[key]
	// The last entry fills the hole.
	last := len(list) - 1
	list[last].position = entry.position
	list[entry.position] = list[last]
	list[last] = nil
	if last == 0 {
		delete(table, key)
	} else {
		table[key] = list[:last]
	}
}

// matches yields each subscription once, since no stream matches two of its patterns.
func (x index) matches(stream string) iter.Seq[*subscription] {
	return func(yield func(*subscription) bool) {
		each := func(list []*indexEntry) bool {
			for _, entry := range list {
				if !yield(entry.sub) {
					return false
				}
			}
			return true
		}
		if !each(x.exact[stream]) || len(x.prefix) == 0 || !protocol.IsReserved(stream) && !each(x.prefix[""]) {
			return
		}
		for i := range len(stream) {
			if stream[i] == '.' && !each(x.prefix[stream[:i+1]]) {
				return
			}
		}
	}
}
