package integration

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestALoneNodeKeepsEphemeralEventsToItselfUntilAnotherIsReady(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	proxy, proxied := harness.ProxyDatabase(t, databaseURL)
	var broadcasts atomic.Int64
	proxy.OnData(func(_ *harness.Link, direction harness.Direction, data []byte) {
		if direction == harness.ToServer && bytes.Contains(data, []byte("typing")) {
			broadcasts.Add(1)
		}
	})
	publisher := harness.StartRelay(t, proxied).Client()
	harness.Eventually(t, "100 ephemeral events to pass with no transaction", func() bool {
		before := broadcasts.Load()
		for range 100 {
			publisher.PublishEphemeral("typing", "0")
		}
		return broadcasts.Load() == before
	})

	subscriber := followAll(harness.StartRelay(t, databaseURL))
	for n := range 3 {
		publisher.PublishEphemeral("typing", fmt.Sprint(n))
		wantEphemeral(t, subscriber.Next(), fmt.Sprint(n))
	}
}

func TestAClockThatRanAheadIsReported(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	harness.ExecSQL(t, harness.Connect(t, relay.DatabaseURL),
		`INSERT INTO gapless.log (id, ts, stream, data) VALUES (1, gapless.micros(now() + interval '1 year'), 'a', '1')`)
	if _, warnings := readStatus(t, relay.DatabaseURL); !strings.Contains(warnings, "clock") {
		t.Fatalf("got the warnings %s", warnings)
	}
	relay.WaitForOutput("gapless trim --through")
	if ahead := relay.Metric("gapless_log_ahead_seconds"); ahead < 360*24*3600 {
		t.Errorf("the log is said to be %d s ahead", ahead)
	}
}
