//go:build !linux

package pgconfig

import "syscall"

// setUserTimeout does nothing where the system has no such option, as in libpq.
func setUserTimeout(int) func(network, address string, socket syscall.RawConn) error { return nil }
