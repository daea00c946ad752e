package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/posener/complete"
	"github.com/willabides/kongplete"
)

// completeCommand is the hidden command that the scripts call with the words typed
// so far. Users save the scripts, so its arguments and output must stay as they are.
const completeCommand = "__complete"

// completionScripts fall back on file names where the program offers nothing.
// kongplete's own scripts do not, and they hard-code the program's path.
var completionScripts = map[string]string{
	"bash": `_gapless() {
	local IFS=$'\n'
	COMPREPLY=($("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null))
}
complete -o default -F _gapless gapless
`,
	"zsh": `#compdef gapless
_gapless() {
	local -a offers
	offers=(${(f)"$("$words[1]" __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (($#offers)); then compadd -a offers; else compset -P '--*='; _files; fi
}
if [[ $funcstack[1] == _gapless ]]; then _gapless "$@"; else compdef _gapless gapless; fi
`,
	"fish": `function __gapless_offers
	set -l words (commandline -opc)
	set -l current (commandline -ct)
	$words[1] __complete $words[2..] "$current" 2>/dev/null
end
complete -c gapless -f -n 'count (__gapless_offers) >/dev/null' -a '(__gapless_offers)'
`,
}

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (*completionCmd) Help() string {
	return `Examples, for the shell's start-up file:

  eval "$(gapless completion bash)"
  eval "$(gapless completion zsh)"    # after compinit
  gapless completion fish | source`
}

func (c *completionCmd) Run() error {
	_, err := fmt.Fprint(stdout{}, completionScripts[c.Shell])
	return err
}

// printCompletions prints what the last word may become, one a line.
func printCompletions(parser *kong.Kong, words []string) error {
	command, err := kongplete.Command(parser)
	if err != nil || len(words) == 0 {
		return err
	}
	for _, candidate := range completions(command, words[:len(words)-1], words[len(words)-1]) {
		if _, err := fmt.Fprintln(stdout{}, candidate); err != nil {
			return err
		}
	}
	return nil
}

func completions(command complete.Command, before []string, partial string) (matches []string) {
	// bash passes --flag=value as three words, and the other shells as one.
	before = slices.DeleteFunc(slices.Clone(before), func(word string) bool { return word == "=" })
	var prefix string
	if flag, value, ok := strings.Cut(partial, "="); ok && strings.HasPrefix(flag, "--") {
		before, partial, prefix = append(before, flag), value, flag+"="
	}
	args := complete.Args{All: append(slices.Clone(before), partial), Completed: before, Last: partial}
	if len(before) > 0 {
		args.LastCompleted = before[len(before)-1]
	}
	for _, candidate := range command.Predict(args) {
		if strings.HasPrefix(candidate, partial) {
			matches = append(matches, prefix+candidate)
		}
	}
	slices.Sort(matches)
	return matches
}
