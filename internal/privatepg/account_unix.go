//go:build unix

package privatepg

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
)

// account is who runs Postgres, which refuses to run as root.
type account struct {
	runAs *syscall.Credential // nil unless we are root
}

func accountFor(dataDir string) (account, error) {
	if os.Geteuid() != 0 {
		return account{}, nil
	}
	if info, err := os.Stat(dataDir); err == nil {
		owner, ok := info.Sys().(*syscall.Stat_t)
		if !ok || owner.Uid == 0 {
			return account{}, fmt.Errorf("%s belongs to root, and Postgres cannot run as root: give it to another user, as with chown -R nobody %[1]s", dataDir)
		}
		return account{&syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}}, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		found, err := user.Lookup(name)
		if err != nil {
			continue
		}
		// Signed, as macOS gives nobody the id -2.
		uid, uidErr := strconv.ParseInt(found.Uid, 10, 64)
		gid, gidErr := strconv.ParseInt(found.Gid, 10, 64)
		if uidErr == nil && gidErr == nil && uid != 0 {
			return account{&syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, nil
		}
	}
	return account{}, errors.New("there is no user postgres or nobody, and Postgres cannot run as root: add one, or run as a plain user")
}

func (a account) String() string {
	if a.runAs == nil {
		return "this user"
	}
	id := strconv.FormatUint(uint64(a.runAs.Uid), 10)
	if found, err := user.LookupId(id); err == nil {
		return "the user " + found.Username
	}
	return "the user " + id
}

func (a account) command(dir, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(dir, name), args...)
	cmd.Dir = "/"
	cmd.Env = environment()
	// In a session of its own, Postgres does not hear the terminal's Ctrl-C,
	// and stays up while the relay drains.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: a.runAs}
	return cmd
}

func (a account) chown(paths ...string) error {
	if a.runAs == nil {
		return nil
	}
	for _, path := range paths {
		if err := os.Lchown(path, int(a.runAs.Uid), int(a.runAs.Gid)); err != nil {
			return fmt.Errorf("cannot give a folder to %s, who runs Postgres for root (%w): choose a folder on a local disk, or run as a plain user", a, err)
		}
	}
	return nil
}

// accessiblePath returns a path by which cmd can get to dir, though dir may lie under a
// folder that only root can enter. Call release once cmd has started.
func (a account) accessiblePath(cmd *exec.Cmd, dir string) (path string, release func(), err error) {
	if a.runAs == nil {
		return dir, func() {}, nil
	}
	if _, err := os.Stat("/proc/self/fd"); err != nil || runtime.GOOS != "linux" {
		return dir, func() {}, a.checkAccessible(dir)
	}
	// Linux follows an inherited descriptor without asking the folders above it.
	handle, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	cmd.ExtraFiles = append(cmd.ExtraFiles, handle)
	return fmt.Sprintf("/proc/self/fd/%d", 2+len(cmd.ExtraFiles)), func() { _ = handle.Close() }, nil
}

func (a account) checkAccessible(dir string) error {
	if a.command("/bin", "sh", "-c", `cd "$0"`, dir).Run() != nil {
		return fmt.Errorf("%s, who runs Postgres for root, cannot reach %s: choose a folder whose parents all let others pass, such as one under /var/lib, or run as a plain user", a, filepath.Dir(dir))
	}
	return nil
}
