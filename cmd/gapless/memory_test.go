package main

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

func TestMemoryDefaultsToMostOfTheContainersLimit(t *testing.T) {
	failing := func(err error) memlimit.Provider { return func() (uint64, error) { return 0, err } }
	for name, c := range map[string]struct {
		flag      *size
		container memlimit.Provider
		want      int64
		warning   string
	}{
		"given":           {new(size(512 << 20)), memlimit.Limit(1000 << 20), 512 << 20, ""},
		"a container":     {nil, memlimit.Limit(1000 << 20), 800 << 20, ""},
		"a tiny one":      {nil, memlimit.Limit(64 << 20), 128 << 20, "160MiB"},
		"no limit":        {nil, failing(memlimit.ErrNoLimit), 2 << 30, ""},
		"another system":  {nil, failing(memlimit.ErrCgroupsNotSupported), 2 << 30, ""},
		"a failed lookup": {nil, failing(errors.New("denied")), 2 << 30, "--memory"},
	} {
		var log strings.Builder
		got := memoryBound(c.flag, c.container, slog.New(slog.NewTextHandler(&log, nil)))
		if got != c.want || (log.Len() == 0) != (c.warning == "") || !strings.Contains(log.String(), c.warning) {
			t.Errorf("%s: got %d and the log %q, want %d and %q", name, got, log.String(), c.want, c.warning)
		}
	}
}
