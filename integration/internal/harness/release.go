package harness

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// releaseCommit is v0.1.0. It is named by its hash, since a clone may have no tags.
const releaseCommit = "e1ae171ab11c2cae2e4abe543c96a2127829542d"

// ReleaseBinary returns the path of gapless v0.1.0, which is built on first use
// from the repository's history. GAPLESS_TEST_BINARY does not replace it.
func ReleaseBinary(t testing.TB) string {
	t.Helper()
	path, err := buildReleaseOnce()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// ReleaseCommand is [Command] with [ReleaseBinary].
func ReleaseCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return command(ReleaseBinary(t), args...)
}

// MustRunRelease is [MustRun] with [ReleaseBinary].
func MustRunRelease(t testing.TB, args ...string) Result {
	t.Helper()
	return mustRun(t, ReleaseCommand(t, args...))
}

// StartReleaseRelay is [StartRelay] with [ReleaseBinary], which its restarts use too.
func StartReleaseRelay(t testing.TB, databaseURL string, flags ...string) *Relay {
	t.Helper()
	return startRelay(t, ReleaseBinary(t), databaseURL, flags)
}

// ReleaseSource returns a folder with the files of v0.1.0. Do not change them.
func ReleaseSource(t testing.TB) string {
	t.Helper()
	source, err := extractReleaseOnce()
	if err != nil {
		t.Fatal(err)
	}
	return source
}

var extractReleaseOnce = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	source := filepath.Join(buildDir, "release")
	return source, extractCommit(root, releaseCommit, source)
})

var buildReleaseOnce = sync.OnceValues(func() (string, error) {
	source, err := extractReleaseOnce()
	if err != nil {
		return "", err
	}
	return build(source, "gapless-v0.1.0", "-buildvcs=false")
})

func extractCommit(repository, commit, dir string) error {
	var stderr bytes.Buffer
	// A migration's bytes must not depend on the user's settings.
	git := exec.Command("git", "-c", "core.autocrlf=false", "archive", "--format=zip", "-0", commit)
	git.Dir, git.Stderr = repository, &stderr
	archive, err := git.Output()
	if err != nil {
		return fmt.Errorf("this test builds the released commit %.7s, which git cannot read (%w: %s); "+
			"use a clone with its history, or in a shallow one run: git fetch --unshallow", commit, err, bytes.TrimSpace(stderr.Bytes()))
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return fmt.Errorf("read git's archive of %.7s: %w", commit, err)
	}
	return os.CopyFS(dir, files)
}
