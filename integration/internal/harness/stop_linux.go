package harness

import (
	"errors"

	"golang.org/x/sys/unix"
)

// awaitStop returns when every thread of a child has stopped, or it has ended. It leaves the exit code to be collected.
func awaitStop(pid int) {
	var info unix.Siginfo
	for {
		if err := unix.Waitid(unix.P_PID, pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
