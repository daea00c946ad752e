//go:build unix

package harness

import (
	"syscall"
)

// Freeze suspends the process with SIGSTOP. Its sockets stay open.
// A busy machine may run it for a moment longer, so this waits until it has stopped.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	awaitStop(p.PID())
}

// Thaw lets a frozen process go on.
func (p *Process) Thaw() {
	p.t.Helper()
	p.Signal(syscall.SIGCONT)
}

// narrowSocket also asks for small segments, because the peer's kernel sizes
// its send buffer by them: on loopback that buffer would start at megabytes.
func narrowSocket(fd uintptr) error {
	// Not every system lets the segment size be set. Tests then only need more data.
	_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400)
	return syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, narrowBytes)
}
