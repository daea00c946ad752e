package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

func TestASlipNeverWidensAChangeOfGrants(t *testing.T) {
	wantUsageError(t, "cannot be a subject", "allow", "", "a", "--rights", "subscribe")
	wantUsageError(t, "cannot be a subject", "grants", "")
	wantUsageError(t, "not a right", "disallow", "bob", "a", "--rights", "")
	for args, says := range map[string]string{
		"allow a --rights subscribe":                "--everyone and a pattern",
		"allow --everyone --rights subscribe":       "missing",
		"allow --everyone bob a --rights subscribe": "only a pattern",
		"allow bob a":                     "--rights",
		"allow bob a --rights read":       "subscribe, publish",
		"allow bob a* --rights subscribe": "a*",
		"disallow bob user-{sub}":         "whole segment",
		"grants bob --everyone":           "one of the two",
	} {
		wantUsageError(t, says, strings.Fields(args)...)
	}
	t.Setenv("GAPLESS_EVERYONE", "1")
	wantUsageError(t, "GAPLESS_EVERYONE", "allow", "a", "--rights", "subscribe")
}

func TestNoNameInAListingPassesForEveryoneOrReachesTheTerminalRaw(t *testing.T) {
	rights := []string{"subscribe"}
	page := []grant{{nil, "a", rights}, {new(everyoneLabel), "a", rights}, {new("\x1b[2J\t\u009b"), "é\u202e", rights}}
	var table, lines strings.Builder
	if err := writeGrantTable(&table, "", page); err != nil {
		t.Fatal(err)
	}
	want := `(everyone) a subscribe "(everyone)" a subscribe "\x1b[2J\t\u009b" "é\u202e" subscribe`
	if got := strings.Join(strings.Fields(table.String()), " "); got != want {
		t.Errorf("the table is %q, want %q", got, want)
	}
	if err := writeJSONLines(&lines, page); err != nil || !strings.Contains(lines.String(), `"\u001b[2J\t\u009b"`) {
		t.Errorf("the JSON is %q (%v)", lines.String(), err)
	}
}

func TestOnlyDifferencesInAccessAreReported(t *testing.T) {
	var got []string
	report := accessReporter(func(format string, args ...any) { got = append(got, fmt.Sprintf(format, args...)) })
	for _, change := range []protocol.AccessChange{
		{Reset: true}, {Added: []string{"a", "b"}}, {Reset: true, Added: []string{"a", "b"}}, {Removed: []string{"a"}},
		{Reset: true, Added: strings.Split("acdefghijklm", "")},
	} {
		report(change)
	}
	want := []string{
		"may read no matching stream yet", "may now read a b", "may no longer read a", "may no longer read b", "may now read a c d e f g h i j k and 2 more",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
