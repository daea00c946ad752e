package session

import (
	"testing"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

func TestTheWorstReportCountsUntilItIsOld(t *testing.T) {
	second := func(n int64) time.Time { return time.Unix(1000+n, 0) }
	var reports lagReports
	want := func(at int64, behind time.Duration) {
		t.Helper()
		if got := reports.worst(second(at)).behind; got != behind {
			t.Errorf("at second %d it is %v behind, want %v", at, got, behind)
		}
	}
	reports.add(second(0), time.Hour, protocol.Patterns{})
	reports.add(second(0), time.Second, protocol.Patterns{})
	reports.add(second(2), time.Minute, protocol.Patterns{})
	want(4, time.Hour)
	want(5, time.Minute)
	want(7, 0)
	reports.add(second(10), time.Second, protocol.Patterns{})
	want(10, time.Second)
}
