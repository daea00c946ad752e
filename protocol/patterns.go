package protocol

import (
	"iter"
	"slices"
	"sort"
	"strings"
)

// Patterns is a set of streams. A pattern is a stream name, "*" for all
// streams, or a prefix that ends in ".*". After [PresencePrefix] it stands for the
// presence events of those streams, which "*" leaves out. The zero value matches nothing.
type Patterns struct {
	// list is sorted by compareStems, and no pattern in it covers another. So at most
	// one matches a stream, and a binary search finds it.
	list []string
}

// ParsePatterns checks each pattern and returns their union. A failure is an [Error].
func ParsePatterns(patterns ...string) (Patterns, error) {
	for _, pattern := range patterns {
		if err := checkPattern(pattern); err != nil {
			return Patterns{}, err
		}
	}
	sorted := slices.Clone(patterns)
	slices.SortFunc(sorted, func(a, b string) int {
		if order := compareStems(a, b); order != 0 {
			return order
		}
		return len(b) - len(a) // "a.*" goes before "a.", which it covers
	})
	list := sorted[:0]
	for _, pattern := range sorted {
		if len(list) == 0 || !covers(list[len(list)-1], pattern) {
			list = append(list, pattern)
		}
	}
	return Patterns{list: list}, nil
}

func checkPattern(pattern string) error {
	name := strings.TrimPrefix(pattern, PresencePrefix)
	if name == "*" {
		return nil
	} else if strings.HasSuffix(name, ".*") {
		name = stem(name)
	}
	if problem := nameProblem(name); problem != "" {
		return CodeBadRequest.Errorf(
			"pattern %s %s; use a stream name, '*', or a prefix that ends in '.*', as in chat.*", excerpt(pattern), problem)
	}
	return nil
}

// Match reports whether the stream is in the set.
func (p Patterns) Match(stream string) bool {
	i := sort.Search(len(p.list), func(i int) bool { return compareStems(p.list[i], stream) > 0 })
	return i > 0 && covers(p.list[i-1], stream)
}

// Covers reports whether every pattern of other lies wholly inside one of p.
func (p Patterns) Covers(other Patterns) bool {
	for _, pattern := range other.list {
		if !p.Match(pattern) {
			return false
		}
	}
	return true
}

// All yields the patterns, less those that another one covers. No stream
// matches two of them.
func (p Patterns) All() iter.Seq[string] { return slices.Values(p.list) }

// Split returns the stream names, and what the other patterns' streams start with. Neither is nil.
func (p Patterns) Split() (names, prefixes []string) {
	names, prefixes = []string{}, []string{}
	for _, pattern := range p.list {
		if prefix, wild := strings.CutSuffix(pattern, "*"); wild {
			prefixes = append(prefixes, prefix)
		} else {
			names = append(names, pattern)
		}
	}
	return names, prefixes
}

// Len returns the number of patterns that [Patterns.All] yields.
func (p Patterns) Len() int { return len(p.list) }

// stem returns what every stream that matches the pattern starts with.
func stem(pattern string) string { return strings.TrimSuffix(pattern, "*") }

// compareStems puts the reserved patterns last, so that all which lie inside a pattern directly follow it, even for "*".
func compareStems(a, b string) int {
	switch {
	case IsReserved(a) == IsReserved(b):
		return strings.Compare(stem(a), stem(b))
	case IsReserved(a):
		return 1
	}
	return -1
}

// covers reports whether inner, a stream or a pattern, lies inside outer.
func covers(outer, inner string) bool {
	if prefix, wild := strings.CutSuffix(outer, "*"); wild {
		return strings.HasPrefix(inner, prefix) && IsReserved(inner) == IsReserved(outer)
	}
	return outer == inner
}
