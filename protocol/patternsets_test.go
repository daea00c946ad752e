package protocol_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gapless-relay/gapless/protocol"
)

func TestSetOperationsAgreeWithSortingAgain(t *testing.T) {
	lists := rapid.SliceOfN(rapid.StringMatching(`\*|[!a.]{1,3}|[!a.]{1,3}|[!a.]{1,2}\.\*|a\.\*`), 0, 8)
	rapid.Check(t, func(t *rapid.T) {
		a, b, region := patterns(t, lists.Draw(t, "a")...), patterns(t, lists.Draw(t, "b")...), patterns(t, lists.Draw(t, "region")...)
		pick := func(set protocol.Patterns, wanted func(string) bool) []string {
			return slices.DeleteFunc(slices.Collect(set.All()), func(pattern string) bool { return !wanted(pattern) })
		}
		same := func(what string, got, want []string) {
			if !slices.Equal(got, want) {
				t.Fatalf("%s: got %q, want %q", what, got, want)
			}
		}
		both := patterns(t, append(pick(a, b.Match), pick(b, a.Match)...)...)
		same("the intersection", slices.Collect(a.Intersect(b).All()), slices.Collect(both.All()))

		before := slices.Collect(a.All())
		result, added, removed := a.Replace(region, b)
		after := slices.Collect(result.All())
		want := patterns(t, append(pick(a, func(pattern string) bool { return !region.Match(pattern) }), pick(b, region.Match)...)...)
		same("the replacement", after, slices.Collect(want.All()))
		same("added", added, pick(want, func(pattern string) bool { return !slices.Contains(before, pattern) }))
		same("removed", removed, pick(a, func(pattern string) bool { return !slices.Contains(after, pattern) }))
		same("the original", slices.Collect(a.All()), before)
	})
}
