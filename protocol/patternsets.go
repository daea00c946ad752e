package protocol

import (
	"slices"
	"sort"
)

// Intersect returns the streams that are in both sets. It costs by the smaller set and the result.
func (p Patterns) Intersect(other Patterns) Patterns {
	if len(other.list) < len(p.list) {
		p, other = other, p
	}
	// Two patterns either share no stream, or one lies inside the other.
	var list []string
	for _, pattern := range p.list {
		if other.Match(pattern) {
			list = append(list, pattern)
		} else {
			from, to := other.inside(pattern)
			list = append(list, other.list[from:to]...)
		}
	}
	return Patterns{list: list}
}

// Replace returns p with its patterns that lie inside region replaced by those of
// other that do, and lists the difference. A pattern of p that is wider than one of
// region stays whole. It sorts nothing, and copies p only if there is a difference.
func (p Patterns) Replace(region, other Patterns) (result Patterns, added, removed []string) {
	var list []string
	copied := 0
	for _, area := range region.list {
		from, to := p.inside(area)
		otherFrom, otherTo := other.inside(area)
		old, fresh := Patterns{p.list[from:to]}, Patterns{other.list[otherFrom:otherTo]}
		if from == to && p.Match(area) || slices.Equal(old.list, fresh.list) {
			continue
		}
		added, removed = fresh.appendMissingFrom(added, old), old.appendMissingFrom(removed, fresh)
		if list == nil {
			list = make([]string, 0, len(p.list)-len(old.list)+len(fresh.list))
		}
		list = append(append(list, p.list[copied:from]...), fresh.list...)
		copied = to
	}
	if list == nil {
		return p, nil, nil
	}
	return Patterns{append(list, p.list[copied:]...)}, added, removed
}

// inside returns the span of the list that lies inside a pattern. An empty one is where the pattern would go.
func (p Patterns) inside(outer string) (from, to int) {
	from = p.search(outer)
	return from, from + sort.Search(len(p.list)-from, func(i int) bool { return !covers(outer, p.list[from+i]) })
}

func (p Patterns) search(pattern string) int {
	i, _ := slices.BinarySearchFunc(p.list, pattern, compareStems)
	return i
}

// appendMissingFrom appends the patterns that other does not list as they are.
func (p Patterns) appendMissingFrom(dst []string, other Patterns) []string {
	for _, pattern := range p.list {
		if i := other.search(pattern); i == len(other.list) || other.list[i] != pattern {
			dst = append(dst, pattern)
		}
	}
	return dst
}
