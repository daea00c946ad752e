package privatepg

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"unsafe"

	"golang.org/x/sys/windows"
)

func tryLock(file *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrInUse
	}
	return err
}

func unlock(file *os.File) error {
	return windows.UnlockFileEx(windows.Handle(file.Fd()), 0, 1, 0, new(windows.Overlapped))
}

// lockPostmaster finds nothing to end, and so needs no lock: the job of startSupervised takes
// every Postgres process with it.
func (*folder) lockPostmaster(context.Context) (*os.File, error) { return os.Open(os.DevNull) }

func startPostmaster(cmd *exec.Cmd, _ *os.File) (*child, error) { return startChild(cmd) }

// startSupervised starts cmd in a job that Windows ends when we die, however we die.
// Call release once cmd has ended.
func startSupervised(cmd *exec.Cmd) (release func(), err error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	release = func() { _ = windows.CloseHandle(job) }
	if err := cmd.Start(); err != nil {
		release()
		return nil, err
	}
	if err := assignToJob(job, cmd.Process); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		release()
		return nil, err
	}
	return release, nil
}

func assignToJob(job windows.Handle, process *os.Process) error {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return err
	}
	handleErr := process.WithHandle(func(handle uintptr) {
		err = windows.AssignProcessToJobObject(job, windows.Handle(handle))
	})
	return errors.Join(handleErr, err)
}

// shutDown asks for Postgres's fast shutdown, by the signals that it emulates.
func shutDown(postgres *exec.Cmd) error {
	return account{}.command(filepath.Dir(postgres.Path), "pg_ctl", "kill", "INT", strconv.Itoa(postgres.Process.Pid)).Run()
}
