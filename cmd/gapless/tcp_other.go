//go:build !linux

package main

import (
	"syscall"
	"time"
)

// tuneTCP leaves the system's defaults as they are.
func tuneTCP(time.Duration) func(network, address string, conn syscall.RawConn) error { return nil }
