//go:build long

package integration

import (
	"net/http"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

func TestKilledPostgresLosesNothingAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	server := migratedServer(t)
	// With this default, a commit that the relay did not make durable itself would be lost.
	harness.ExecSQL(t, harness.Connect(t, server.URL()), "ALTER DATABASE postgres SET synchronous_commit = off")
	load := harness.NewLoad(t)
	for range 2 {
		node := harness.StartRelay(t, server.URL())
		load.AddGoClient(node.Addr)
		load.AddSocket(node)
	}
	for range 2 {
		load.Advance()
		server.Kill()
		server.Start()
	}
	load.Finish(server.URL())
}

func TestLongOutageClosesOnlyWaitingPublishers(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	proxy, proxied := harness.ProxyDatabase(t, databaseURL)
	relay := harness.StartRelay(t, proxied)
	publisher, idle, subscriber := relay.Client(), relay.Client(), followAll(relay)
	publisher.Publish("a", "1")
	wantEvents(t, subscriber, "1 a 1")

	began := time.Now()
	proxy.OnLink((*harness.Link).Cut)
	proxy.Cut()
	publisher.Send(keyedFrame(100, "a", "k", "3"))
	relay.WaitForMetric(databaseGauge, 0)
	wantReadyz(t, relay, http.StatusServiceUnavailable, "unreachable")
	if status, _ := harness.Get(t, relay.URL()+"/healthz"); status != http.StatusOK {
		t.Errorf("/healthz answered %d, want 200: a restart would not help", status)
	}

	wantRefusal(t, publisher.Next(), protocol.TypeError, protocol.CodeUnavailable, "same keys")
	if waited := time.Since(began); waited < 9*time.Second {
		t.Errorf("the relay gave up after %s, want 10 s", waited)
	}
	publisher.ExpectClose(protocol.CloseTryAgain)
	answer := idle.Request(protocol.Frame{Type: protocol.TypeHistory, Streams: []string{"a"}})
	wantRefusal(t, answer, protocol.TypeError, protocol.CodeUnavailable, "")
	subscriber.RoundTrip()

	harness.ExecSQL(t, harness.Connect(t, databaseURL), "SELECT gapless.publish('a', '2')")
	proxy.OnLink(nil)
	wantEvents(t, subscriber, "2 a 2")
	harness.Eventually(t, "the relay to find, with no publish, that it can write again", relay.Ready)
	idle.Request(keyedFrame(0, "a", "k", "3"))
	wantEvents(t, subscriber, "3 a 3")
}

// eitherServer returns a URL that leads to whichever of the two is the primary.
func eitherServer(t *testing.T, primary, standby *pgtest.Server) string {
	t.Helper()
	first, second := harness.ParseURL(t, primary.URL()), harness.ParseURL(t, standby.URL())
	// The standby comes first, so that a relay has to pass it over.
	first.Host = second.Host + "," + first.Host
	return first.String()
}

func TestSynchronousFailoverLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	primary := migratedServer(t)
	// With this default, a commit would not wait for the standby unless the relay made it.
	harness.ExecSQL(t, harness.Connect(t, primary.URL()), "ALTER DATABASE postgres SET synchronous_commit = off")
	standby := primary.NewStandby()
	primary.Set("synchronous_standby_names", "*")
	admin := harness.Connect(t, primary.URL())
	harness.AwaitSQL(t, admin, "EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')")

	relay, load := harness.StartRelay(t, eitherServer(t, primary, standby)), harness.NewLoad(t)
	load.AddGoClient(relay.Addr)
	load.AddSocket(relay)
	load.Advance()

	// The primary dies with a commit that the standby never got.
	standby.Stop()
	harness.AwaitSQL(t, admin, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')")
	primary.Kill()
	standby.Start()
	standby.Promote()
	load.Finish(standby.URL())
}

func TestNothingIsShownOrReadyWithoutTheSynchronousStandby(t *testing.T) {
	t.Parallel()
	server := migratedServer(t)
	relay := harness.StartRelay(t, server.URL())
	publisher, subscriber, admin := relay.Client(), followAll(relay), harness.Connect(t, server.URL())
	server.Set("synchronous_standby_names", "absent")
	harness.AwaitSQL(t, admin, "current_setting('synchronous_standby_names') = 'absent'")
	// Commits start to wait a moment after sessions see the setting.
	var answer *protocol.Frame
	for answer = publisher.Request(publishFrame(0, "a", "1")); answer.Type == protocol.TypeOK; answer = publisher.Request(publishFrame(0, "a", "1")) {
		subscriber.Expect(protocol.TypeEvent)
	}
	wantRefusal(t, answer, protocol.TypeError, protocol.CodeUnavailable, "same keys")
	wantReadyz(t, relay, http.StatusServiceUnavailable, "commits nothing")
	harness.AwaitSQL(t, admin, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')")
	subscriber.RoundTrip()

	server.Set("synchronous_standby_names", "")
	subscriber.Expect(protocol.TypeEvent)
	harness.Eventually(t, "the relay to be ready again", relay.Ready)
}

func TestAsynchronousFailoverInvalidatesCursorsThatSawMore(t *testing.T) {
	t.Parallel()
	primary := migratedServer(t)
	standby := primary.NewStandby()
	relay := harness.StartRelay(t, eitherServer(t, primary, standby))
	publisher, subscriber := relay.Client(), followAll(relay)
	sub := subscribeLive(t, dialGoClient(t, relay.Addr, nil), clientsdk.Now())
	kept := publisher.Publish("a", "1").Cursor()
	harness.AwaitSQL(t, harness.Connect(t, standby.URL()), "count(*) = 1 FROM gapless.events")

	standby.Stop()
	lost := publisher.Publish("a", "2").Cursor()
	wantEvents(t, subscriber, "1 a 1", "2 a 2")
	takeThrough(t, sub, lost.ID)
	primary.Kill()
	standby.Start()
	standby.Promote()

	subscriber.ExpectClose(protocol.CloseTryAgain)
	wantCursorRefused(t, relay, lost, protocol.CodeCursorInvalid)
	head := relay.Client().PublishMany("a", "3", 3)
	wantCursorRefused(t, relay, lost, protocol.CodeCursorInvalid)
	wantSubscriptionToEnd(t, sub, protocol.CodeCursorInvalid)
	wantResume(t, relay, kept, head)
}

func TestRestoredBackupIsNeverResumedInSilence(t *testing.T) {
	t.Parallel()
	server := migratedServer(t)
	// One node watches the restore. One misses it, and next sees a log that has
	// already passed its head. The third starts only then.
	running, frozen := harness.StartRelay(t, server.URL()), harness.StartRelay(t, server.URL())
	publisher := running.Client()
	publisher.PublishMany("a", `"old"`, 99)
	kept := publisher.Publish("a", `"old"`).Cursor()
	restore := server.Backup()

	publisher.PublishMany("a", `"lost"`, 49)
	lost := publisher.Publish("a", `"lost"`).Cursor()
	var subscribers []*harness.Client
	for _, node := range []*harness.Relay{running, frozen} {
		subscriber := resumeAt(node, kept)
		subscriber.Expect(protocol.TypeSubscribed)
		readThrough(t, subscriber, 150)
		subscribers = append(subscribers, subscriber)
	}
	frozen.Freeze()
	restore()
	harness.ExecSQL(t, harness.Connect(t, server.URL()), `SELECT gapless.publish('a', '"new"') FROM generate_series(101, 200)`)
	harness.AwaitSQL(t, harness.Connect(t, server.URL()), "count(*) = 200 FROM gapless.events")
	frozen.Thaw()

	for _, subscriber := range subscribers {
		wantIDs(t, "after the restore", eventIDs(subscriber.ExpectClose(protocol.CloseTryAgain)), nil)
	}
	for _, node := range []*harness.Relay{running, frozen, harness.StartRelay(t, server.URL())} {
		wantCursorRefused(t, node, lost, protocol.CodeCursorInvalid)
		for _, event := range wantResume(t, node, kept, 200) {
			if string(event.Data) != `"new"` {
				t.Fatalf("got %s, want an event of the restored log", harness.Show(event))
			}
		}
	}
}

func TestAGrantThatAFailoverLostIsForgotten(t *testing.T) {
	t.Parallel()
	primary := migratedServer(t)
	standby := primary.NewStandby()
	primary.Set("synchronous_standby_names", "*")
	admin := harness.Connect(t, primary.URL())
	harness.AwaitSQL(t, admin, "EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')")
	relay := harness.StartRelay(t, eitherServer(t, primary, standby), storedGrantFlags...)
	harness.ExecSQL(t, admin, `SELECT gapless.allow('bob', 'room.1', '{subscribe}')`)
	bob := socketReader(t, followAllowed(relay, bareToken(t, "bob"), "room.*"))
	bob.want("=room.1")
	// A refusal waits for a drain and a poll, so the node has then followed all that bob's load saw.
	wantWords(t, "a page", pageWords(t, relay.Page("stream=room.2", harness.Bearer(bareToken(t, "bob")))), "forbidden")

	// A commit whose wait for the standby is cancelled shows just as early as this one.
	standby.Stop()
	harness.ExecSQL(t, admin, `SET synchronous_commit = local`)
	harness.ExecSQL(t, admin, `SELECT gapless.allow('ann', 'room.1', '{subscribe}')`)
	token := bareToken(t, "ann")
	ann := relay.ClientWith(token)
	primary.Kill()
	standby.Start()
	standby.Promote()

	ann.ExpectClose(protocol.CloseTryAgain)
	wantWords(t, "a page", pageWords(t, relay.Page("stream=room.1", harness.Bearer(token))), "forbidden")
	harness.ExecSQL(t, harness.Connect(t, standby.URL()), `SELECT gapless.publish('room.1', '"after"')`)
	bob.want("after")
}
