package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gapless-relay/gapless/protocol"
)

// patternsPerNote keeps a note to one line for a subject with thousands of grants.
const patternsPerNote = 10

// accessReporter logs what may be read at first, and then each difference. Every
// repair gives the whole set again, and most often it is the same.
func accessReporter(logf func(format string, args ...any)) func(protocol.AccessChange) {
	var known map[string]bool
	return func(change protocol.AccessChange) {
		added, removed := change.Added, change.Removed
		if known == nil {
			known = map[string]bool{}
			logf("may read %s", listPatterns(added))
		} else {
			if change.Reset {
				added, removed = differences(known, change.Added)
			}
			if len(removed) > 0 {
				logf("may no longer read %s", listPatterns(removed))
			}
			if len(added) > 0 {
				logf("may now read %s", listPatterns(added))
			}
		}
		for _, pattern := range removed {
			delete(known, pattern)
		}
		for _, pattern := range added {
			known[pattern] = true
		}
	}
}

func differences(before map[string]bool, after []string) (added, removed []string) {
	gone := maps.Clone(before)
	for _, pattern := range after {
		if !before[pattern] {
			added = append(added, pattern)
		}
		delete(gone, pattern)
	}
	return added, slices.Sorted(maps.Keys(gone))
}

func listPatterns(patterns []string) string {
	if len(patterns) == 0 {
		return "no matching stream yet"
	}
	var shown []string
	for _, pattern := range patterns[:min(len(patterns), patternsPerNote)] {
		shown = append(shown, quoteIfUnclear(pattern))
	}
	if rest := len(patterns) - len(shown); rest > 0 {
		shown = append(shown, fmt.Sprintf("and %d more", rest))
	}
	return strings.Join(shown, " ")
}
