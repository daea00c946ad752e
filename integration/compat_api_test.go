//go:build release

package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

const (
	modulePath = "github.com/gapless-relay/gapless"
	// The recordings are in this version's format, so a later one must still read them.
	apidiffVersion     = "golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f"
	declarationsScript = "../clientsdk/js/scripts/declarations.js"
)

// runTool returns a program's standard output, with time for a cold build.
func runTool(t *testing.T, dir string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = dir, &stderr, time.Second
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(output), nil
}

func mustRunTool(t *testing.T, dir string, args ...string) string {
	t.Helper()
	output, err := runTool(t, dir, args...)
	if err != nil {
		t.Fatal(err)
	}
	return output
}

// publicPackages lists what another module can import, but for the tests' own packages.
func publicPackages(t *testing.T, moduleDir string) (packages []string) {
	for path := range strings.FieldsSeq(mustRunTool(t, moduleDir, "go", "list", "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./...")) {
		if !strings.Contains(path+"/", "/internal/") && !strings.HasPrefix(path+"/", modulePath+"/integration/") {
			packages = append(packages, path)
		}
	}
	return packages
}

func (r release) absolute(t *testing.T, name string) string {
	path, err := filepath.Abs(r.path(name))
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func recordGoAPI(t *testing.T, r release, moduleDir string) {
	if err := os.MkdirAll(r.path("go"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, path := range publicPackages(t, moduleDir) {
		name := strings.ReplaceAll(strings.TrimPrefix(path, filepath.Dir(modulePath)+"/"), "/", ".")
		// -trimpath keeps the recorder's folders out of the file.
		mustRunTool(t, moduleDir, "go", "run", "-exec", "env GOFLAGS=-trimpath", apidiffVersion, "-w", r.absolute(t, "go/"+name+".apidiff"), path)
	}
}

// goBreaks returns what apidiff says against the module, or "" if it has only grown.
func goBreaks(t *testing.T, r release, moduleDir string) string {
	files, _ := filepath.Glob(r.absolute(t, "go/*.apidiff")) // The pattern is valid.
	if len(files) == 0 {
		t.Fatalf("%s holds no recording; restore it from git", r.path("go"))
	}
	var breaks strings.Builder
	for _, file := range files {
		path, _, _ := strings.Cut(harness.ReadFile(t, file), "\n")
		// It exits with 0 after a break, and with 1 if the package is gone.
		if report, err := runTool(t, moduleDir, "go", "run", apidiffVersion, "-incompatible", file, path); err != nil {
			fmt.Fprintf(&breaks, "%s:\n%v", path, err)
		} else if report != "" {
			fmt.Fprintf(&breaks, "%s:\n%s", path, report)
		}
	}
	return breaks.String()
}

func TestAPIsOfReleasesStay(t *testing.T) {
	t.Parallel()
	const remedy = "put back what was there, and add the new beside it"
	for _, r := range recordedReleases(t) {
		t.Run(r.name()+"/go", func(t *testing.T) {
			if breaks := goBreaks(t, r, ".."); breaks != "" {
				t.Errorf("a Go program written against %s would break; %s:\n%s", r.name(), remedy, breaks)
			}
		})
		t.Run(r.name()+"/typescript", func(t *testing.T) {
			if _, err := runTool(t, ".", "node", declarationsScript, "check", r.path("typescript")); err != nil {
				t.Errorf("a TypeScript program written against %s would break; %s:\n%v", r.name(), remedy, err)
			}
		})
	}
}

func TestAPIGuardTellsGoBreaksFromAdditions(t *testing.T) {
	t.Parallel()
	const released = "package a\nfunc F(int) {}\n"
	module, r := release(t.TempDir()), release(t.TempDir())
	module.write(t, "go.mod", "module "+modulePath+"\ngo 1.26\n")
	module.write(t, "a/a.go", released)
	module.write(t, "internal/b/b.go", "package b\nfunc F() {}\n")
	recordGoAPI(t, r, string(module))

	module.write(t, "a/a.go", released+"func G() {}\n")
	module.write(t, "internal/b/b.go", "package b\n")
	if breaks := goBreaks(t, r, string(module)); breaks != "" {
		t.Errorf("an addition and an internal change were called a break: %s", breaks)
	}
	module.write(t, "a/a.go", "package a\nfunc F(string) {}\n")
	if breaks := goBreaks(t, r, string(module)); !strings.Contains(breaks, "F: changed") {
		t.Errorf("a changed parameter got %q", breaks)
	}
	if err := os.RemoveAll(module.path("a")); err != nil {
		t.Fatal(err)
	}
	if goBreaks(t, r, string(module)) == "" {
		t.Error("a removed package passed")
	}
}
