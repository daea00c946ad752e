package main

import (
	"strings"
	"testing"

	"github.com/willabides/kongplete"
)

// The words are split as the scripts of v0.1.0 pass them.
func TestSavedScriptsGetTheirCompletions(t *testing.T) {
	command, err := kongplete.Command(newParser(new(commands)))
	if err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		"mi":                         "migrate",
		"help migrate ":              "down finish status up",
		"retention ":                 "list set unset",
		"retention set a --max":      "--max-age --max-events",
		"erase --s":                  "--sender --stream",
		"migrate down --f":           "--force",
		"sub a --url status --from ": "earliest now",
		"sub a --from=e":             "--from=earliest",
		"sub a --from = e":           "earliest",
		"sub a --cursor-file ":       "",
		"disa":                       "disallow",
		"allow bob a --rights e":     "end ephemeral erase",
		"grants --e":                 "--everyone",
		"sub a --all":                "--allowed",
		"completion z":               "zsh",
	} {
		words := strings.Split(line, " ")
		if got := strings.Join(completions(command, words[:len(words)-1], words[len(words)-1]), " "); got != want {
			t.Errorf("%q completes to %q, want %q", line, got, want)
		}
	}
}
