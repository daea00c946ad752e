package main

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
)

// releaseCommit is named by its hash, since a clone may have no tags.
const releaseCommit = "e1ae171ab11c2cae2e4abe543c96a2127829542d"

// The release is spoken to as today's relay is, on a schema of its own migrations.
var release = &system{name: "v0.1.0", label: "Gapless v0.1.0", binary: releaseBinary, usesPostgres: true, start: startRelease}

const releaseBinary = "gapless-v0.1.0"

func startRelease(t *trial) (server, error) {
	migrate := exec.CommandContext(t.ctx, t.lab.binaries[releaseBinary], "migrate", "up")
	migrate.Env = serverEnv("GAPLESS_DATABASE_URL=" + t.databaseURL)
	if output, err := migrate.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", migrate, err, output)
	}
	return startRelays(t, releaseBinary)
}

func isRelease(c benchCase) bool { return c.system == release }

// releasePath has the compiler's version in it, so that both builds are always of the same one.
func releasePath() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "gapless-bench", slug(releaseCommit[:7]+" "+runtime.Version()), releaseBinary), err
}

// withoutMissingRelease takes the release out of the plan if git does not have it.
func withoutMissingRelease(ctx context.Context, plan []workload) []workload {
	wanted := slices.ContainsFunc(plan, func(w workload) bool { return slices.ContainsFunc(w.cases, isRelease) })
	if !wanted || exec.CommandContext(ctx, "git", "cat-file", "-e", releaseCommit).Run() == nil {
		return plan
	}
	progress("Going on without %s, as git cannot read the commit %.7s. Use a clone with its history, or in a shallow one run: git fetch --unshallow\n",
		release.label, releaseCommit)
	for i := range plan {
		plan[i].cases = slices.DeleteFunc(plan[i].cases, isRelease)
	}
	return slices.DeleteFunc(plan, func(w workload) bool { return len(w.cases) == 0 })
}

// buildRelease compiles the release from the repository's history, unless an earlier run has.
func (l *lab) buildRelease(ctx context.Context) error {
	path, err := releasePath()
	if err != nil {
		return err
	}
	l.binaries[releaseBinary] = path
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	progress("Building %s\n", releaseBinary)
	source := filepath.Join(l.root, "release")
	if err := extractRelease(ctx, source); err != nil {
		return fmt.Errorf("reading the commit %.7s from git: %w", releaseCommit, err)
	}
	// Another run must never find half a file.
	unfinished := path + "." + filepath.Base(l.root)
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", unfinished, "./cmd/gapless")
	build.Dir = source
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", build, err, output)
	}
	return os.Rename(unfinished, path)
}

func extractRelease(ctx context.Context, dir string) error {
	git := exec.CommandContext(ctx, "git", "-c", "core.autocrlf=false", "archive", "--format=zip", "-0", releaseCommit)
	git.Dir, git.Stderr = "../..", os.Stderr
	archive, err := git.Output()
	if err != nil {
		return err
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return err
	}
	return os.CopyFS(dir, files)
}
