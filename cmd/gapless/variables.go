package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

const variablePrefix = "GAPLESS_"

// variableOf returns the name of the variable that stands for a flag, if any.
func variableOf(flag *kong.Flag) (string, bool) {
	if flag == nil || flag.Name == "help" {
		return "", false
	}
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_")), true
}

// isExplicit reports whether the flag decides which events are destroyed, or who has which rights.
// Its variable is refused: taken, a stray one would do harm, and ignored, it would fail to narrow.
func isExplicit(flag *kong.Flag) bool { return flag.Tag.Has("explicit") }

// resolveVariable supplies a flag that the command line left out. Kong's own
// support for variables would not do: it takes an empty one for a value, and
// lets one that is meant for another command fail this one.
func resolveVariable(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	name, ok := variableOf(flag)
	value := os.Getenv(name)
	if !ok || value == "" {
		return nil, nil
	} else if isExplicit(flag) {
		return nil, fmt.Errorf("%s is set, but this flag is taken only from the command line; unset the variable, or give the flag", name)
	}
	// Parse it here first, because Kong's own error would not name the variable.
	scan := kong.Scan().PushTyped(value, kong.FlagValueToken)
	if err := flag.Parse(scan, reflect.New(flag.Target.Type()).Elem()); err != nil {
		return nil, fmt.Errorf("in %s: %w", name, cmp.Or(errors.Unwrap(err), err))
	}
	return value, nil
}

func helpWithVariable(value *kong.Value) string {
	if name, ok := variableOf(value.Flag); ok && !isExplicit(value.Flag) {
		return value.Help + " ($" + name + ")"
	}
	return value.Help
}

// serviceVariable matches what Kubernetes sets for a service whose name is gapless, or begins with "gapless-".
var serviceVariable = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)=|_PORT=(tcp|udp|sctp)://`)

// unknownVariables returns a warning for each GAPLESS_ variable that no command
// reads. They are never fatal, because other programs may set some of their own.
func unknownVariables(app *kong.Application, environ []string) []string {
	known := variablesUnder(app.Node)
	var warnings []string
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if value == "" || !strings.HasPrefix(name, variablePrefix) || slices.Contains(known, name) || serviceVariable.MatchString(entry) {
			continue
		}
		warning := name + " is not a setting, and is ignored"
		if len(known) > 0 {
			nearest := slices.MinFunc(known, func(a, b string) int { return editDistance(name, a) - editDistance(name, b) })
			warning += fmt.Sprintf("; the nearest name is %s", nearest)
		}
		warnings = append(warnings, warning)
	}
	return warnings
}

func variablesUnder(node *kong.Node) []string {
	var names []string
	for _, flag := range node.Flags {
		if name, ok := variableOf(flag); ok {
			names = append(names, name)
		}
	}
	for _, child := range node.Children {
		names = append(names, variablesUnder(child)...)
	}
	return names
}

// editDistance counts the insertions and deletions that turn a into b.
func editDistance(a, b string) int {
	common := make([]int, len(b)+1) // the longest common subsequence of a so far and b[:j]
	for i := range len(a) {
		diagonal := 0
		for j := range len(b) {
			above := common[j+1]
			if a[i] == b[j] {
				common[j+1] = diagonal + 1
			} else {
				common[j+1] = max(above, common[j])
			}
			diagonal = above
		}
	}
	return len(a) + len(b) - 2*common[len(b)]
}
