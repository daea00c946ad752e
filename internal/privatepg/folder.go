package privatepg

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// What a server keeps in its folder. Anything else there is left alone.
const (
	dataName      = "pgdata"
	loginName     = "gapless-access.json"
	logName       = "gapless-postgres.log"
	lockName      = "gapless.lock"
	stagingPrefix = "gapless-unfinished-"
)

// ErrInUse means that another process has the folder open.
var ErrInUse = errors.New("in use by another process")

type folder struct {
	dir  string
	lock *os.File // the system releases it if we are killed
}

func openFolder(dir string) (*folder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f := &folder{dir: dir}
	if _, err := os.Stat(f.path("PG_VERSION")); err == nil {
		return nil, fmt.Errorf("%s is the data directory of another Postgres: choose an empty folder, or start that Postgres and connect to it by URL", dir)
	}
	// Others may pass through, as the account that root drops to must on some
	// systems. Everything inside is closed to them.
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return nil, unusableDirError(dir, err)
	}
	if f.lock, err = os.OpenFile(f.path(lockName), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, unusableDirError(dir, err)
	}
	if err := tryLock(f.lock); err != nil {
		_ = f.lock.Close()
		return nil, fmt.Errorf("data folder %s: %w", dir, err)
	}
	// One earlier log is kept, for the run that went wrong. There may be none.
	_ = os.Rename(f.path(logName), f.path(logName+".old"))
	return f, nil
}

func unusableDirError(dir string, err error) error {
	return fmt.Errorf("cannot keep data in %s (%w): choose a folder that you can write to", dir, err)
}

func (f *folder) path(names ...string) string {
	return filepath.Join(f.dir, filepath.Join(names...))
}

// close unlocks first: a process being forked shares the file until it execs.
func (f *folder) close() error { return errors.Join(unlock(f.lock), f.lock.Close()) }

// major is the version of Postgres that made the cluster, or 0 if there is none.
func (f *folder) major() (int, error) {
	if _, err := os.Lstat(f.path(dataName)); errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	text, err := os.ReadFile(f.path(dataName, "PG_VERSION"))
	if err != nil {
		return 0, fmt.Errorf("%s is not a Postgres cluster that you can read (%w): move it elsewhere, or choose another folder", f.path(dataName), err)
	}
	version := strings.TrimSpace(string(text))
	major, err := strconv.Atoi(version)
	if err != nil || major < oldestMajor || major > newestMajor {
		return 0, fmt.Errorf("%s was made by Postgres %q, and only %d to %d are supported: choose another folder", f.path(dataName), version, oldestMajor, newestMajor)
	}
	return major, nil
}

// login is what keeps a server's URL the same between runs.
type login struct {
	Port     int    `json:"port"`
	Password string `json:"password"`
}

func (f *folder) login(clusterExists bool) (login, error) {
	if !clusterExists {
		return login{Password: rand.Text()}, nil
	}
	var saved login
	text, err := os.ReadFile(f.path(loginName))
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	if err != nil {
		return login{}, fmt.Errorf("cannot read the password of %s (%w): restore %s, or choose another folder", f.path(dataName), err, f.path(loginName))
	}
	// A copy of the folder may have lost the mode.
	return saved, os.Chmod(f.path(loginName), 0o600)
}

// saveLogin comes before the cluster exists, so a torn write loses nothing.
func (f *folder) saveLogin(l login) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	// A file that is already there may be open to others.
	if err := os.Remove(f.path(loginName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(f.path(loginName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(text, '\n'))
	return errors.Join(err, file.Sync(), file.Close())
}

// tail is the end of a log, for an error message.
func tail(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-8):], "\n")
}
