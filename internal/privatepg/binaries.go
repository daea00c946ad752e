package privatepg

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"time"
)

const oldestMajor, newestMajor = 15, 18

// usualPlaces are where packages keep the server's binaries, off PATH.
var usualPlaces = map[string][]string{
	"linux": {
		"/usr/lib/postgresql/*/bin", // Debian, Ubuntu
		"/usr/pgsql-*/bin",          // Red Hat and its kin
		"/usr/lib/postgresql*/bin",  // SUSE
		"/usr/libexec/postgresql*",  // Alpine
		"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
		"/usr/local/pgsql/bin", // built from source
	},
	"darwin": {
		"/opt/homebrew/opt/postgresql*/bin",
		"/usr/local/opt/postgresql*/bin",
		"/Applications/Postgres.app/Contents/Versions/*/bin",
		"/opt/local/lib/postgresql*/bin", // MacPorts
		"/Library/PostgreSQL/*/bin",
		"/usr/local/pgsql/bin",
	},
	"windows": {`C:\Program Files\PostgreSQL\*\bin`},
}

// binaries finds a folder of binaries of the given major version, or of any
// supported one if that is 0.
func (s *Server) binaries(ctx context.Context, major int) (string, error) {
	if s.cfg.BinDir != "" {
		dir, err := filepath.Abs(s.cfg.BinDir)
		if err != nil {
			return "", err
		}
		if err := s.account.checkBinaries(dir, major); err != nil {
			return "", fmt.Errorf("%w: point GAPLESS_POSTGRES_BIN at a folder with initdb and postgres of %s, or unset it", err, describeVersion(major))
		}
		return dir, nil
	}
	source := source{installed: installedDirs(), mirror: s.cfg.Mirror, cache: cacheDir(), log: s.cfg.Log}
	return source.find(ctx, s.account, major)
}

// installedDirs lists PATH, and then the usual places, newest version first.
func installedDirs() []string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	for _, pattern := range usualPlaces[runtime.GOOS] {
		matches, _ := filepath.Glob(pattern) // the patterns are well formed
		slices.Reverse(matches)
		dirs = append(dirs, matches...)
	}
	return dirs
}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// checkBinaries runs postgres as the account will: root may have binaries on
// its PATH that nobody else can reach.
func (a account) checkBinaries(dir string, major int) error {
	for _, name := range []string{"initdb", "postgres"} {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("there is no %s in %s", name, dir)
		}
	}
	cmd := a.command(dir, "postgres", "--version")
	output, err := outputWithin(cmd, 30*time.Second)
	if err != nil {
		return fmt.Errorf("%s cannot run %s (%w) %s", a, cmd.Path, err, output)
	}
	match := versionLine.FindStringSubmatch(output)
	if match == nil {
		return fmt.Errorf("%s does not tell its version", cmd.Path)
	}
	found, _ := strconv.Atoi(match[1])
	if found < oldestMajor || found > newestMajor || (major != 0 && found != major) {
		return fmt.Errorf("%s holds Postgres %d", dir, found)
	}
	return nil
}

func describeVersion(major int) string {
	if major == 0 {
		return fmt.Sprintf("Postgres %d to %d", oldestMajor, newestMajor)
	}
	return fmt.Sprintf("Postgres %d (which made this data folder)", major)
}
