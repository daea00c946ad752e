package privatepg

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const (
	centralMirror   = "https://repo1.maven.org/maven2"
	downloadTimeout = 15 * time.Minute
	maxDownload     = 256 << 20
)

// releases are the builds of the embedded-postgres-binaries project that we
// fetch, by major version.
var releases = map[int]string{15: "15.13.0", 16: "16.9.0", 17: "17.5.0", 18: "18.3.0"}

// source is everywhere that binaries may come from.
type source struct {
	installed []string
	mirror    string
	cache     string
	log       *slog.Logger
}

func (s source) find(ctx context.Context, a account, major int) (string, error) {
	for _, dir := range s.installed {
		if a.checkBinaries(dir, major) == nil {
			return dir, nil
		}
	}
	dir, err := s.downloaded(ctx, releases[cmp.Or(major, newestMajor)])
	if err == nil {
		err = a.checkBinaries(dir, major)
	}
	if err != nil {
		return "", fmt.Errorf("found no %s that %s can run, and a download did not help: %w; "+
			"install it (apt install postgresql, brew install postgresql@%d), or set GAPLESS_POSTGRES_BIN to the folder of its initdb",
			describeVersion(major), a, err, cmp.Or(major, newestMajor))
	}
	return dir, nil
}

// downloaded returns a release's folder of binaries, fetching it the first time.
func (s source) downloaded(ctx context.Context, release string) (string, error) {
	if s.cache == "" {
		return "", errors.New("there is no cache folder, as HOME is not set")
	}
	home := filepath.Join(s.cache, "postgres-"+release+"-"+platform())
	if _, err := os.Stat(home); err != nil {
		s.log.Info("downloading Postgres, as none is installed", "version", release, "to", home)
		jar, err := s.fetch(ctx, release)
		if err != nil {
			return "", err
		}
		if err := install(jar, home); err != nil {
			return "", fmt.Errorf("unpack into %s: %w", home, err)
		}
	}
	return filepath.Join(home, "bin"), nil
}

// fetch returns a release's archive, if it matches the checksum published beside it.
func (s source) fetch(ctx context.Context, release string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	mirror, err := url.Parse(cmp.Or(s.mirror, centralMirror))
	if err != nil {
		return nil, errors.New("the mirror is not a URL") // the parser would quote a password
	}
	artifact := "embedded-postgres-binaries-" + platform()
	folder := mirror.JoinPath("io/zonky/test/postgres", artifact, release)
	name := artifact + "-" + release + ".jar"

	published, err := get(ctx, folder.JoinPath(name+".sha256"), 1024)
	if err != nil {
		return nil, err
	}
	jar, err := get(ctx, folder.JoinPath(name), maxDownload)
	if err != nil {
		return nil, err
	}
	want, _, _ := strings.Cut(string(bytes.TrimSpace(published)), " ")
	if sum := sha256.Sum256(jar); !strings.EqualFold(want, hex.EncodeToString(sum[:])) {
		return nil, fmt.Errorf("%s does not match its checksum", folder.JoinPath(name).Redacted())
	}
	return jar, nil
}

func get(ctx context.Context, from *url.URL, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, from.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", from.Redacted(), response.Status)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, limit))
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", from.Redacted(), err)
	}
	return body, nil
}

// platform is this system, as the releases name it.
func platform() string {
	name := runtime.GOOS + "-" + runtime.GOARCH
	if runtime.GOARCH == "arm64" {
		name += "v8"
	}
	if _, err := os.Stat("/etc/alpine-release"); err == nil {
		name += "-alpine"
	}
	return name
}
