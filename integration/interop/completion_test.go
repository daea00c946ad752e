//go:build interop

package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// Each script prints the offers for $LINE. Only fish can complete without a terminal,
// so for the others it stands in for the line editor.
var completers = map[string]string{
	"bash": `eval "$(gapless completion bash)"; read -ra COMP_WORDS <<<"$LINE."
		COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _gapless gapless "${COMP_WORDS[COMP_CWORD]%.}"; echo "${COMPREPLY[@]}"`,
	"zsh": `compdef() { complete=$1 }; compset() { false }; compadd() { print -r -- ${(P)2} }; _files() { }
		eval "$(gapless completion zsh)"; words=("${(@s: :)LINE}"); CURRENT=$#words; $complete`,
	"fish": `gapless completion fish | source; complete -C "$LINE"`,
}

func TestShellsCompleteCommandsFlagsAndChoices(t *testing.T) {
	t.Parallel()
	path := filepath.Dir(harness.Binary(t)) + string(os.PathListSeparator) + os.Getenv("PATH")
	for shell, script := range completers {
		home := t.TempDir()
		for line, want := range map[string]string{
			"gapless mi":                         "migrate",
			"gapless migrate ":                   "down finish status up",
			"gapless migrate down --f":           "--force",
			"gapless sub a --url status --from ": "earliest now",
			"gapless sub a --from=e":             "--from=earliest",
			"gapless completion z":               "zsh",
			"gapless sub a --cursor-file absent": "",
		} {
			cmd := exec.Command(shell, "-c", script)
			cmd.Dir, cmd.Env = t.TempDir(), []string{"PATH=" + path, "HOME=" + home, "LINE=" + line, "GORACE=atexit_sleep_ms=0"}
			offers := strings.Fields(mustRun(t, shell, cmd))
			if slices.Sort(offers); strings.Join(offers, " ") != want {
				t.Errorf("%s completes %q with %q, want %q", shell, line, offers, want)
			}
		}
	}
}
