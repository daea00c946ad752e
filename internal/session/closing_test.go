package session

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/internal/metrics"
)

func TestFloodOfClosesFillsNoLogAndHidesNoOtherReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		r := closeLog{log: slog.New(slog.NewTextHandler(&log, nil))}
		for range closeLines + 5000 {
			r.write(metrics.WebSocket, metrics.CloseNoHello)
			r.write(metrics.WebSocket, metrics.CloseClient)
		}
		r.write(metrics.SSE, metrics.CloseStalled, "conn", "mine")
		time.Sleep(closeLinePause)
		r.write(metrics.WebSocket, metrics.CloseNoHello)
		if got := log.String(); strings.Count(got, "\n") != closeLines+2 ||
			!strings.Contains(got, "conn=mine transport=sse reason=stalled\n") || !strings.HasSuffix(got, "reason=no_hello skipped=5000\n") {
			t.Errorf("the log is:\n%.4000s", got)
		}
	})
}
