//go:build unix

package privatepg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// postmasterLockName is a file whose lock every Postgres process inherits, and which
// holds the id of their postmaster. Postgres's own postmaster.pid cannot tell a
// live server from a zombie, or from a stranger that got the same id.
const postmasterLockName = "gapless-postgres.lock"

func tryLock(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrInUse
	}
	return err
}

func unlock(file *os.File) error { return syscall.Flock(int(file.Fd()), syscall.LOCK_UN) }

// lockPostmaster ends what is left of an earlier Postgres of ours. It returns the
// lock file, locked, for the next postmaster to inherit.
func (f *folder) lockPostmaster(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	postmasterLock, err := os.OpenFile(f.path(postmasterLockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = tryLock(postmasterLock)
	if pid := f.ourPostmaster(); pid != 0 && errors.Is(err, ErrInUse) {
		_ = syscall.Kill(pid, syscall.SIGQUIT) // it may be gone, and its children going
	}
	for errors.Is(err, ErrInUse) && ctx.Err() == nil {
		time.Sleep(pollInterval)
		err = tryLock(postmasterLock)
	}
	if err == nil && f.ourPostmaster() != 0 {
		err = os.Remove(f.path(dataName, "postmaster.pid"))
	}
	if err != nil {
		_ = postmasterLock.Close()
		return nil, fmt.Errorf("the Postgres of an earlier run is still in %s (%w): end its processes and try again", f.dir, err)
	}
	return postmasterLock, nil
}

// ourPostmaster is the process that postmaster.pid names, if we started it, or
// else 0. A server that someone started by hand is not ours to end.
func (f *folder) ourPostmaster() int {
	if pid := readPID(f.path(postmasterLockName)); pid > 1 && pid == readPID(f.path(dataName, "postmaster.pid")) {
		return pid
	}
	return 0
}

func readPID(path string) int {
	text, _ := os.ReadFile(path)
	line, _, _ := strings.Cut(string(text), "\n")
	pid, _ := strconv.Atoi(line)
	return pid
}

func startPostmaster(cmd *exec.Cmd, postmasterLock *os.File) (*child, error) {
	cmd.ExtraFiles = append(cmd.ExtraFiles, postmasterLock)
	postgres, err := startChild(cmd)
	if err != nil {
		return nil, err
	}
	if _, err := postmasterLock.WriteAt(fmt.Appendln(nil, cmd.Process.Pid), 0); err != nil {
		postgres.kill()
		return nil, err
	}
	return postgres, nil
}

// startSupervised starts cmd so that it ends when this process does. Call release
// once cmd has ended.
//
// Cleanup code does not run after SIGKILL, and only Linux has a signal for a parent's
// death. So a small shell, the watchdog, reads a pipe from this process. The system
// closes the pipe however we die, and the watchdog then stops cmd's process group.
func startSupervised(cmd *exec.Cmd) (release func(), err error) {
	watchdog := account{}.command("/bin", "sh", "-c", `read pid && { read _; kill -s QUIT -- "-$pid"; }`)
	watchdogPipe, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, err
	}
	release = func() {
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
	}
	if err := cmd.Start(); err != nil {
		release()
		return nil, err
	}
	// Should someone have killed the watchdog, lockPostmaster cleans up at the next run.
	_, _ = fmt.Fprintln(watchdogPipe, cmd.Process.Pid)
	return release, nil
}

// shutDown asks for Postgres's fast shutdown.
func shutDown(postgres *exec.Cmd) error {
	return postgres.Process.Signal(syscall.SIGINT)
}
