package protocol_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gapless-relay/gapless/protocol"
)

func patterns(t rapid.TB, list ...string) protocol.Patterns {
	t.Helper()
	parsed, err := protocol.ParsePatterns(list...)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestPatternMatches(t *testing.T) {
	for _, test := range []struct {
		pattern, stream string
		want            bool
	}{
		{"chat.*", "chat.a", true}, {"chat.*", "chat.a.b", true}, {"chat.*", "chat", false}, {"chat.*", "chatter.a", false},
		{"chat", "chat", true}, {"chat", "Chat", false}, {"chat", "chat.a", false}, {"*", "a", true}, {"*", "$a", false},
		{"*", "$presence.a", false}, {"$presence.*", "$presence.a.b", true}, {"$presence.*", "a", false}, {"$presence.*", "$access", false},
	} {
		if got := patterns(t, test.pattern).Match(test.stream); got != test.want {
			t.Errorf("%s matches %s: %v", test.pattern, test.stream, got)
		}
	}
	if (protocol.Patterns{}).Match("a") {
		t.Error("the zero value matched")
	}
}

func TestBadPatternIsRefused(t *testing.T) {
	for _, pattern := range []string{"", "chat*", "*.a", "a.*.b", "a.**", "**", "$a.*", "a,b", "a b.*", "$access", "$*", "$presence", "$presence.", "$presence.$presence.a"} {
		_, err := protocol.ParsePatterns("fine", pattern)
		wantRefusal(t, err, protocol.CodeBadRequest, "use a stream name")
	}
}

func TestPatternsAgreeWithALinearSearch(t *testing.T) {
	// '!' sorts before '*', '-' between it and '.', and 'a' after both.
	lists := rapid.SliceOfN(rapid.StringMatching(`(\$presence\.)?(\*|[!a.-]{1,3}|[!a.-]{1,2}\.\*)`), 0, 8)
	inside := func(inner string) func(string) bool {
		return func(outer string) bool {
			prefix, wild := strings.CutSuffix(outer, "*")
			return outer == inner || wild && strings.HasPrefix(inner, prefix) && (inner[0] != '$' || prefix != "")
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		list := lists.Draw(t, "list")
		set := patterns(t, list...)
		kept := slices.Collect(set.All())
		for _, other := range append(lists.Draw(t, "others"), list...) {
			if want := slices.ContainsFunc(list, inside(other)); set.Covers(patterns(t, other)) != want {
				t.Fatalf("covers %s: want %v", other, want)
			}
			stream := strings.ReplaceAll(other, "*", "a")
			if want := slices.ContainsFunc(list, inside(stream)); set.Match(stream) != want {
				t.Fatalf("matches %s: want %v", stream, want)
			}
			if first := slices.IndexFunc(kept, inside(stream)); slices.ContainsFunc(kept[first+1:], inside(stream)) {
				t.Fatalf("%s matches two of %q", stream, kept)
			}
		}
	})
}
