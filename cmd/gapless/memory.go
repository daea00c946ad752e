package main

import (
	"errors"
	"log/slog"
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/gapless-relay/gapless/internal/memory"
)

// memoryBound returns --memory, or its default. The rest of a container's limit is
// for the kernel's socket buffers, which count toward it.
func memoryBound(flag *size, container memlimit.Provider, log *slog.Logger) int64 {
	if flag != nil {
		return int64(*flag)
	}
	bound, err := memlimit.ApplyRatio(container, 0.8)()
	switch {
	case errors.Is(err, memlimit.ErrNoLimit), errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, memlimit.ErrCgroupsNotSupported):
		return memory.Default
	case err != nil:
		log.Warn("cannot read the container's memory limit, so the bound is 2GiB; set --memory", "error", err)
		return memory.Default
	case bound < memory.Minimum:
		log.Warn("the container has too little memory, and may be killed under load; give it 160MiB or more")
		return memory.Minimum
	}
	return int64(min(bound, math.MaxInt64))
}

// limitRuntime makes the garbage collector keep the process within its bound. Go's
// limit is soft, and leaves out the program's code, so it is set somewhat lower.
// A GOMEMLIMIT that is lower still stays.
func limitRuntime(bound int64) {
	const codeBytes = 24 << 20
	debug.SetMemoryLimit(min(bound-bound/10-codeBytes, debug.SetMemoryLimit(-1)))
}
