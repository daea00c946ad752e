package integration

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// backlogEvents of 64 KiB are more than a socket's buffers hold, so a reader that
// stops reading is in the middle of them.
const backlogEvents = 112

func TestAccessEndsInTheMiddleOfARepair(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret)
	publisher := relay.ClientWith(harness.Token(t, "backend", "*"))
	publisher.PublishMany("a", jsonOfSize(64<<10), backlogEvents)

	// The token that expires is handed out first, so that the others run while it lasts.
	short, expiry := harness.ShortToken(t, 3*time.Second, "ann", "a")
	expiring := stallEveryReader(t, relay, short)
	narrowWhileStalled(t, relay, publisher)

	revoked := stallEveryReader(t, relay, harness.Token(t, "eve", "a"))
	harness.ExecSQL(t, harness.Connect(t, relay.DatabaseURL), "SELECT gapless.revoke('eve')")
	revoked.wantEnd(t, protocol.CloseRevoked, "revoked")

	expiring.wantEnd(t, protocol.CloseUnauthorized, "expired")
	if time.Now().Before(expiry) {
		t.Error("the token's connections were ended before its expiry")
	}
	publisher.RoundTrip()
}

func stalledInRepair(relay *harness.Relay, token string) *harness.Client {
	client := relay.ClientWith(token, protocol.FeatureSync)
	client.Subscribe(protocol.Frame{Sub: 1, Streams: []string{"a"}, From: protocol.FromEarliest, MaxBytes: 1})
	_, signal := client.EventsUntil(protocol.TypeSyncRequired)
	client.Send(syncFrame(signal))
	client.Expect(protocol.TypeEvent)
	return client
}

// wantPartOfBacklog checks that ids run on from first, and stop short of the end.
func wantPartOfBacklog(t *testing.T, what string, ids []int64, first int64) {
	t.Helper()
	// A reader whose token still lasts may get the ephemeral event that is meant for another's check.
	ids = slices.DeleteFunc(ids, func(id int64) bool { return id < 0 })
	last := first + int64(len(ids)) - 1
	if wantIDs(t, what, ids, idRange(first, last)); last >= backlogEvents {
		t.Errorf("%s got the whole backlog, though its access had ended", what)
	}
}

func narrowWhileStalled(t *testing.T, relay *harness.Relay, publisher *harness.Client) {
	client := stalledInRepair(relay, harness.Token(t, "bob", "a", "b"))
	client.Send(
		protocol.Frame{Type: protocol.TypeAuth, Ref: 1, Token: harness.Token(t, "bob", "b")},
		publishFrame(2, "b", `"narrowed"`))
	harness.AwaitSQL(t, harness.Connect(t, relay.DatabaseURL), "EXISTS (SELECT FROM gapless.events WHERE stream = 'b')")
	events, closed := client.EventsUntil(protocol.TypeClosed)
	wantPartOfBacklog(t, "a narrowed socket", eventIDs(events), 3)
	wantRefusal(t, closed, protocol.TypeClosed, protocol.CodeForbidden, `"a"`)
	client.Expect(protocol.TypeOK)
	client.Expect(protocol.TypeOK)

	client.Send(protocol.Frame{Type: protocol.TypeSync, Sub: 1, After: &protocol.Cursor{}})
	client.Follow(2, "b")
	wantRefusal(t, client.Request(protocol.Frame{Type: protocol.TypeAuth, Token: harness.Token(t, "mallory", "*")}),
		protocol.TypeError, protocol.CodeUnauthorized, "another subject")
	wantRefusal(t, client.Request(protocol.Frame{Type: protocol.TypeAuth, Token: "junk"}), protocol.TypeError, protocol.CodeUnauthorized, "JWT")
	publisher.PublishEphemeral("a", "1")
	publisher.PublishEphemeral("b", "2")
	if event := client.Expect(protocol.TypeEvent); event.Stream != "b" {
		t.Errorf("got %s after access to it had ended", harness.Show(event))
	}
}

// stalledReaders hold one token. All but idle are in the middle of the backlog.
type stalledReaders struct {
	idle, socket *harness.Client
	sse          *harness.SSE
	sub          *clientsdk.Subscription
}

func stallEveryReader(t *testing.T, relay *harness.Relay, token string) stalledReaders {
	return stalledReaders{
		idle:   relay.ClientWith(token),
		sub:    subscribeSlowly(t, dialGoClient(t, relay.Addr, &clientsdk.Options{Token: token, BufferBytes: 1})),
		sse:    relay.SSE("stream=a&after=0", harness.Bearer(token)),
		socket: stalledInRepair(relay, token),
	}
}

// subscribeSlowly starts a replay of the stream "a" whose events nobody takes yet.
func subscribeSlowly(t *testing.T, client *clientsdk.Client) *clientsdk.Subscription {
	t.Helper()
	sub, err := client.Subscribe(harness.Context(t), clientsdk.Earliest(), "a")
	if err != nil {
		t.Fatal(err)
	}
	return sub
}

func (r stalledReaders) wantEnd(t *testing.T, closeCode int, why string) {
	t.Helper()
	r.idle.ExpectClose(closeCode)
	// These two are cut if they do not read their last words in time, so any end will do.
	ids, _ := readUntil(r.socket, func(event *protocol.Frame) bool { return event.ID == backlogEvents })
	wantPartOfBacklog(t, "a socket", ids, 3)
	ids = nil
	for message, err := r.sse.Read(); err == nil && message.Name == "" && len(ids) < backlogEvents; message, err = r.sse.Read() {
		var event protocol.Event
		_ = json.Unmarshal([]byte(message.Data), &event)
		ids = append(ids, event.ID)
	}
	wantPartOfBacklog(t, "an SSE stream", ids, 1)
	wantShortReplay(t, r.sub, protocol.CodeUnauthorized, why)
}

// wantShortReplay waits for a subscription to end, and then takes what it holds.
func wantShortReplay(t *testing.T, sub *clientsdk.Subscription, code protocol.Code, why string) {
	t.Helper()
	awaitState(t, sub, clientsdk.Closed)
	var ids []int64
	for event, err := range sub.Events(harness.Context(t)) {
		if err == nil {
			ids = append(ids, event.ID)
		} else if !errors.Is(err, code) || !strings.Contains(err.Error(), why) {
			t.Errorf("the Go client ended with %v, want %s that mentions %q", err, code, why)
		}
	}
	wantPartOfBacklog(t, "the Go client", ids, 1)
}

func TestGoClientRefreshesNarrowsAndResumesByItsCallback(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret)
	proxy, publisher := harness.NewProxy(t, relay.Addr), relay.ClientWith(harness.Token(t, "backend", "*"))
	head := publisher.PublishMany("a", jsonOfSize(100), backlogEvents)

	var calls atomic.Int64
	var narrow, failOnce atomic.Bool
	client := dialGoClient(t, proxy.Addr, &clientsdk.Options{BufferBytes: 1 << 10, TokenFunc: func(context.Context) (string, error) {
		if calls.Add(1); failOnce.Swap(false) {
			return "", errors.New("the login service is unreachable")
		}
		patterns := []string{"a", "b"}
		if narrow.Load() {
			patterns = patterns[1:]
		}
		token, _ := harness.ShortToken(t, 3*time.Second, "ann", patterns...)
		return token, nil
	}})
	replaying := subscribeSlowly(t, client)
	other, err := client.Subscribe(harness.Context(t), clientsdk.Now(), "b")
	if err != nil {
		t.Fatal(err)
	}

	narrow.Store(true)
	wantShortReplay(t, replaying, protocol.CodeForbidden, `"a"`)
	head = max(head, publisher.Publish("b", "1").ID)
	wantIDs(t, "the other subscription", takeThrough(t, other, head), []int64{head})
	if got := proxy.Accepted(); got != 1 {
		t.Errorf("the client connected %d times, want once: it should have refreshed in time", got)
	}

	// Frozen, it cannot refresh, so the relay ends its connection.
	proxy.BlackHole()
	relay.WaitForMetric(subscriptionsGauge, 0)
	publisher.PublishMany("b", "2", 3)
	failOnce.Store(true)
	proxy.Heal()
	wantIDs(t, "after the expiry", takeThrough(t, other, head+3), idRange(head+1, head+3))
	if failOnce.Load() || proxy.Accepted() < 2 {
		t.Errorf("after %d calls for a token and %d connections, the client has not met both faults", calls.Load(), proxy.Accepted())
	}
}

func TestRevocationReachesAnotherNodeEvenWithNoNotification(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	notifications, notifyURL := harness.ProxyDatabase(t, databaseURL)
	relay := harness.StartRelay(t, databaseURL, "--jwt-secret", harness.Secret, "--notify-url", notifyURL)
	bystander, db := relay.ClientWith(harness.Token(t, "Ann", "a")), harness.Connect(t, databaseURL)
	for _, subject := range []string{"ann", "o'brien"} {
		token := harness.Token(t, subject, "a")
		socket, stream := relay.ClientWith(token), relay.SSE("stream=a", harness.Bearer(token))
		if subject == "ann" {
			harness.MustRun(t, "revoke", subject, "--database-url", databaseURL)
		} else {
			notifications.OnLink((*harness.Link).BlackHole)
			notifications.BlackHole()
			harness.ExecSQL(t, db, "SELECT gapless.revoke($1)", subject)
		}
		began := time.Now()
		socket.ExpectClose(protocol.CloseRevoked)
		if _, closed := stream.Rest(); closed.Code != protocol.CodeUnauthorized || !strings.Contains(closed.Message, "revoked") {
			t.Errorf("the stream of %s ended with %+v", subject, closed)
		}
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("revoking %s took %s, over the promised 5 s", subject, took)
		}

		claims := harness.Claims(subject, "a")
		through := harness.SelectOne[int64](t, db, "SELECT through FROM gapless.revocations WHERE subject = $1", subject)
		for issued, code := range map[int64]protocol.Code{through: protocol.CodeUnauthorized, through + 1: ""} {
			claims["iat"] = issued
			wantAnswer(t, relay.Page("stream=a", harness.Bearer(harness.Sign(t, claims))), code, "")
		}
	}
	bystander.RoundTrip()
}
