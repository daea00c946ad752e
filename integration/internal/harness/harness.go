// Package harness runs the gapless binary for tests: commands, relays on real
// Postgres, raw WebSocket clients, and links that can be broken.
//
// A helper that is given a test fails it on any surprise, and releases what it
// started when the test ends.
package harness

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/internal/pgtest"
)

// Patience bounds every wait. Only a failing test uses it up.
const Patience = 60 * time.Second

// buildDir holds the binary. Main sets it before any test runs.
var buildDir string

// Main runs a package's tests, and returns the code for TestMain to exit with.
func Main(m *testing.M) int {
	if dir := os.Getenv(reaperVariable); dir != "" {
		reap(os.Stdin, dir)
		return 0
	}
	var err error
	if buildDir, err = os.MkdirTemp("", "gapless-integration-"); err != nil {
		fmt.Fprintln(os.Stderr, "make a folder for the binary:", err)
		return 1
	}
	stopReaper, err := startReaper(buildDir)
	if err != nil {
		fmt.Fprintln(os.Stderr, "start the process that cleans up after the tests:", err)
		return 1
	}
	defer stopReaper()
	return pgtest.Main(m)
}

// Binary returns the path of gapless, which is built on first use, with the
// race detector if the tests have it. GAPLESS_TEST_BINARY names another one, such
// as an earlier release, to see that a test fails without its fix.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("GAPLESS_TEST_BINARY"); path != "" {
		return path
	}
	path, err := buildOnce()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var buildOnce = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	visitSources(root)
	return build(root, "gapless")
})

func moduleRoot() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(goMod))), nil
}

// build compiles the command of the module in source, and returns its path.
func build(source, name string, flags ...string) (string, error) {
	path := filepath.Join(buildDir, name)
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	// Built as the tests were, the dependencies are in Go's cache already.
	args := append([]string{"build", fmt.Sprintf("-race=%t", raceEnabled()), "-o", path}, flags...)
	cmd := exec.Command("go", append(args, "./cmd/gapless")...)
	cmd.Dir = source
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, output)
	}
	// A test may run the binary as another user.
	return path, os.Chmod(buildDir, 0o755)
}

// visitSources lists the module's folders. That is how "go test" learns that a
// cached result depends on the binary's sources, which the tests do not import.
func visitSources(root string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name()[0] == '.' || entry.Name() == "node_modules") {
			return filepath.SkipDir
		}
		return nil
	})
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Eventually polls until done reports true. The text completes "waiting for".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("gave up waiting for %s after %s", what, Patience)
	}
}

func poll(done func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Context returns a context that ends with the test, or after [Patience].
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}
