package main

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// unsentBytes keeps the kernel from holding megabytes more for each stalled client,
// which no budget counts, and which answers and heartbeats would wait behind.
const unsentBytes = 256 << 10

// tuneTCP sets options that accepted connections inherit. The timeout drops one
// whose data stays unacknowledged: an SSE client never speaks, so nothing else
// shows that a quiet one has vanished.
func tuneTCP(timeout time.Duration) func(network, address string, conn syscall.RawConn) error {
	return func(_, _ string, conn syscall.RawConn) error {
		return conn.Control(func(fd uintptr) {
			// Some sandboxes lack these, and the relay works without them.
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(min(timeout, 24*time.Hour).Milliseconds()))
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
		})
	}
}
