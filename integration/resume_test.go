package integration

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestGoClientResumesAllItsSubscriptionsWithOneQuery(t *testing.T) {
	t.Parallel()
	const streams, farBack = 20, 17_000 // further than the ring is extended
	databaseURL := harness.NewDatabase(t)
	database, proxiedURL := harness.ProxyDatabase(t, databaseURL)
	relay := harness.StartRelay(t, proxiedURL)
	publisher, client := relay.Client(), dialGoClient(t, relay.Addr, nil)
	head := publisher.Publish("other", "1").ID
	var subs []*clientsdk.Subscription
	for i := range streams {
		sub, err := client.Subscribe(harness.Context(t), clientsdk.Now(), fmt.Sprint("mine.", i))
		if err != nil {
			t.Fatal(err)
		}
		awaitState(t, sub, clientsdk.Live)
		subs = append(subs, sub)
	}
	// Half of them move on, each to a cursor of its own.
	for i, sub := range subs[:streams/2] {
		head = publisher.Publish(fmt.Sprint("mine.", i), "1").ID
		takeThrough(t, sub, head)
	}

	relay.Kill()
	harness.ExecSQL(t, harness.Connect(t, databaseURL), `INSERT INTO gapless.log (id, ts, stream, data)
		SELECT $1::bigint + 1 + n, (SELECT max(ts) FROM gapless.log), CASE WHEN n < $2::int THEN 'mine.' || n ELSE 'other' END, '1'
		FROM generate_series(0, $3::int) n`, head, streams, farBack)
	var queries atomic.Int64
	database.OnData(func(_ *harness.Link, direction harness.Direction, data []byte) {
		if direction == harness.ToServer && bytes.Contains(data, []byte("mine.")) {
			queries.Add(1)
		}
	})
	relay.Restart()
	for i, sub := range subs {
		missed := head + 1 + int64(i)
		wantIDs(t, "events", takeThrough(t, sub, missed), []int64{missed})
		awaitState(t, sub, clientsdk.Live)
	}
	if n := queries.Load(); n != 1 {
		t.Errorf("%d subscriptions resumed with %d queries of their streams, want 1", streams, n)
	}
}
