//go:build unix && !linux

package harness

import "time"

// awaitStop can only allow some time, since x/sys has waitid for Linux alone.
func awaitStop(int) { time.Sleep(100 * time.Millisecond) }
