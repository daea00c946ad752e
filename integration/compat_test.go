package integration

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

const releasesDir = "testdata/releases"

// A release is the folder of what one version said and stored.
type release string

func (r release) name() string { return filepath.Base(string(r)) }

func (r release) path(name string) string { return filepath.Join(string(r), name) }

func (r release) read(t *testing.T, name string) string {
	t.Helper()
	return strings.ReplaceAll(harness.ReadFile(t, r.path(name)), "\r\n", "\n") // Git may have converted it.
}

func (r release) write(t *testing.T, name, content string) {
	t.Helper()
	harness.WriteFile(t, r.path(name), content)
}

// recordedReleases lists the oldest first. A folder with only a transcript has yet to be recorded.
func recordedReleases(t *testing.T) (releases []release) {
	t.Helper()
	dirs, _ := filepath.Glob(releasesDir + "/v*") // The pattern is valid.
	for _, dir := range dirs {
		if files, _ := filepath.Glob(dir + "/*"); !slices.Equal(files, []string{release(dir).path("wire.txt")}) {
			releases = append(releases, release(dir))
		}
	}
	if len(releases) == 0 {
		t.Fatalf("%s holds no release", releasesDir)
	}
	slices.SortFunc(releases, func(a, b release) int { return slices.Compare(a.version(), b.version()) })
	return releases
}

func (r release) version() []int {
	v := make([]int, 3)
	_, _ = fmt.Sscanf(r.name(), "v%d.%d.%d", &v[0], &v[1], &v[2]) // checkRecordable checks the name.
	return v
}

func TestReleasesStayCompatible(t *testing.T) {
	t.Parallel()
	for _, r := range recordedReleases(t) {
		for name, check := range map[string]func(*testing.T, release){
			"answers": wantSameAnswers, "data": wantDataToOpen, "migrations": wantSameMigrations,
		} {
			t.Run(r.name()+"/"+name, func(t *testing.T) {
				t.Parallel()
				check(t, r)
			})
		}
	}
}

// migrationSums is in the format of sha256sum.
func migrationSums(t *testing.T) string {
	const dir = release("../migrations/sql")
	paths, _ := filepath.Glob(dir.path("*.sql")) // The pattern is valid.
	var sums strings.Builder
	for _, path := range paths {
		name := filepath.Base(path)
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256([]byte(dir.read(t, name))), name)
	}
	return sums.String()
}

func wantSameMigrations(t *testing.T, r release) {
	now := migrationSums(t)
	for line := range strings.SplitSeq(strings.TrimSpace(r.read(t, "migrations.sha256")), "\n") {
		if name := strings.Fields(line)[1]; !strings.Contains(now, line+"\n") {
			t.Errorf("%s has changed since %s; put it back, and add a migration", name, r.name())
		}
	}
}
