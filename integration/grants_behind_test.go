package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestAReaderThatIsBehindGetsNothingOfARoomThatItHasLost(t *testing.T) {
	t.Parallel()
	// The filler is more than a socket holds. It fits one node's send buffer, and overflows the other's.
	const fillers, fillerBytes = 28, 250_000
	filler := dataWord([]byte(jsonOfSize(fillerBytes)))
	databaseURL := harness.NewDatabase(t)
	roomy, tight := harness.StartRelay(t, databaseURL, storedGrantFlags...), harness.StartRelay(t, databaseURL, append([]string{"--send-buffer", "512KiB"}, storedGrantFlags...)...)
	conn, token, admin := harness.Connect(t, databaseURL), bareToken(t, "bob"), harness.Token(t, "admin", "*")
	harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', room, '{subscribe}') FROM unnest('{room.1,room.2}'::text[]) room; SELECT gapless.allow('bob', 'asked', '{publish}')`)
	stalled := append(allowedReaders(t, roomy, token, "room.*"), allowedReaders(t, tight, token, "room.*")...)
	stalled = append(stalled, socketReader(t, followAllowed(tight, token, "room.*", protocol.FeatureSync)))
	for _, reader := range stalled {
		reader.want("=room.1,room.2")
	}
	publisher, watcher := roomy.ClientWith(admin), roomy.ClientWith(admin)
	publisher.PublishMany("room.1", jsonOfSize(fillerBytes), fillers)
	publisher.Publish("room.2", `"earlier"`)
	awaitListed(t, roomy, token, "room.2")

	// These stall in a replay, and with pages of history in their queue of answers.
	replaying, pager := tight.ClientWith(token, protocol.FeatureAccess), roomy.ClientWith(token)
	replaying.Subscribe(protocol.Frame{Sub: 1, Streams: []string{"room.*"}, Allowed: true, From: protocol.FromEarliest})
	stalled = append(stalled, socketReader(t, replaying))
	watcher.Follow(1, "asked", "room.2")
	var requests []protocol.Frame
	for ref := range int64(fillers) {
		requests = append(requests, protocol.Frame{Type: protocol.TypeHistory, Ref: ref + 1, Streams: []string{"room.1"}, Limit: 1})
	}
	pager.Send(append(requests,
		protocol.Frame{Type: protocol.TypeHistory, Ref: 100, Streams: []string{"room.2"}},
		protocol.Frame{Type: protocol.TypeHistory, Ref: 101, Streams: []string{"room.2"}, Allowed: true},
		protocol.Frame{Type: protocol.TypeStreams, Ref: 102, Streams: []string{"room.*"}},
		publishFrame(103, "asked", `"asked"`))...)
	socketReader(t, watcher).want("asked")

	harness.ExecSQL(t, conn, `SELECT gapless.disallow('bob', 'room.2'), gapless.publish('room.2', '"secret"'),
		gapless.allow('bob', 'room.7', '{subscribe}'), gapless.publish('room.7', '"welcome"'), gapless.publish('room.1', '"last"')`)
	socketReader(t, watcher).want("secret")

	for i, reader := range stalled {
		seen := reader.through("last")
		if told := seen["-room.2"] + seen["=room.1,room.7"]; seen[filler] != fillers || seen["welcome"] != 1 || seen["secret"] > 0 || told == 0 {
			t.Errorf("reader %d, %s, got %v", i, reader.name, seen)
		}
	}
	answers := readAnswers(t, pager, fillers+4)
	wantWords(t, "the pages and the list that waited", strings.Join([]string{frameWords(answers[100]), frameWords(answers[101]), frameWords(answers[102])}, "/"), "forbidden//unavailable")
	wantWords(t, "a page of another room", frameWords(answers[fillers]), filler)
}

func TestAStalledReaderDoesNotKeepTheBacklogOfALostRoom(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, storedGrantFlags...)
	conn, token, admin := harness.Connect(t, relay.DatabaseURL), bareToken(t, "bob"), harness.Token(t, "admin", "*")
	harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', 'room.2', '{subscribe}')`)
	fixed, publisher := relay.ClientWith(token), relay.ClientWith(admin)
	fixed.Follow(1, "room.2")
	readers := allowedReaders(t, relay, token, "room.*")
	publisher.PublishMany("room.2", jsonOfSize(250_000), 28)
	awaitFanOut(publisher, publisher.Publish("room.2", `"stale"`).ID)
	harness.ExecSQL(t, conn, `SELECT gapless.disallow('bob', 'room.2')`)
	harness.Eventually(t, "the queues to hold no event", func() bool { return relay.Metric("gapless_queued_bytes") < 1000 })
	for i, seen := range []map[string]int{readers[0].through("-room.2"), readers[1].through("-room.2"), socketReader(t, fixed).through("forbidden")} {
		if seen["stale"] > 0 {
			t.Errorf("reader %d got %v", i, seen)
		}
	}
	fixed.RoundTrip()
}

func TestANodeThatIsHeldBackReadsNothingAheadOfItsRights(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 1, storedGrantFlags...)
	proxy, proxied := harness.ProxyDatabase(t, databaseURL)
	behind := harness.StartRelay(t, proxied, storedGrantFlags...)
	conn, token := harness.Connect(t, databaseURL), bareToken(t, "bob")
	harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', 'room.1', '{subscribe}'), gapless.allow('bob', 'room.2', '{subscribe}')`)
	current := socketReader(t, followAllowed(nodes[0], token, "room.*"))
	readers := allowedReaders(t, behind, token, "room.*")
	harness.ExecSQL(t, conn, `SELECT gapless.publish('room.1', '"first"')`)
	for _, reader := range append(readers, current) {
		reader.want("=room.1,room.2 first")
	}
	requests := map[string]protocol.Frame{
		"forbidden":          {Type: protocol.TypeHistory, Streams: []string{"room.2"}},
		"welcome":            {Type: protocol.TypeHistory, Streams: []string{"room.7"}},
		"first welcome last": {Type: protocol.TypeHistory, Streams: []string{"room.*"}, Allowed: true},
		"last welcome first": {Type: protocol.TypeHistory, Streams: []string{"room.*"}, Allowed: true, Reverse: true},
		"list":               {Type: protocol.TypeStreams, Streams: []string{"room.*"}},
	}
	clients := map[string]*harness.Client{}
	for want := range requests {
		clients[want] = behind.ClientWith(token)
	}
	// A page of the past does not wait for the node. Its answer shows that the queries sent before it have had their turn.
	prober, past := behind.ClientWith(token), protocol.Frame{Type: protocol.TypeHistory, Streams: []string{"room.1"}, Limit: 1}

	release := holdLanes(t, proxy, "follow")
	harness.ExecSQL(t, conn, `SELECT gapless.disallow('bob', 'room.2'), gapless.publish('room.2', '"secret"'),
		gapless.allow('bob', 'room.7', '{subscribe}'), gapless.publish('room.7', '"welcome"'), gapless.publish('room.1', '"last"')`)
	current.want("-room.2 +room.7 welcome last")
	awaitListed(t, nodes[0], token, "room.7")
	for want, request := range requests {
		request.Ref = 1
		clients[want].Send(request)
	}
	for range 20 {
		wantWords(t, "a page of the past", frameWords(prober.Request(past)), "first")
	}
	release()

	for want, client := range clients {
		if answer := client.Next(); want != "list" {
			wantWords(t, "a page", frameWords(answer), want)
		} else if answer.List == nil || len(answer.List.Streams) != 2 || answer.List.Streams[1].Stream != "room.7" {
			t.Errorf("got %s, want a list of room.1 and room.7", harness.Show(answer))
		}
	}
	for _, reader := range readers {
		reader.want("-room.2 +room.7 welcome last")
	}
}

func TestANodeThatCannotLoadGrantsSaysUnavailable(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, storedGrantFlags...)
	conn, token := harness.Connect(t, relay.DatabaseURL), harness.Token(t, "bob", "own")
	harness.ExecSQL(t, conn, `SELECT gapless.allow(name, 'room.1', '{subscribe}') FROM unnest('{ann,bob}'::text[]) name`)
	served := harness.Bearer(bareToken(t, "ann"))
	wantAnswer(t, relay.Page("stream=room.1", served), "", "")

	harness.ExecSQL(t, conn, `ALTER TABLE gapless.stored_grants RENAME TO private_detail`)
	client := harness.Dial(t, relay.Addr)
	client.Send(protocol.Frame{Type: protocol.TypeHello, Token: token})
	wantRefusal(t, client.Next(), protocol.TypeError, protocol.CodeUnavailable, "stored grants")
	client.ExpectClose(protocol.CloseTryAgain)
	wantAnswer(t, relay.Page("stream=own", harness.Bearer(token)), protocol.CodeUnavailable, "stored grants")
	stream := relay.SSE("stream=room.*&allowed=true", harness.Bearer(token))
	if ids, closed := stream.Rest(); len(ids) > 0 || closed.Code != "" || stream.Retry > time.Minute {
		t.Errorf("SSE got %v and %+v, with a retry after %s; want to be told to come back soon", ids, closed, stream.Retry)
	}
	relay.WaitForOutput("load stored grants")
	wantAnswer(t, relay.Page("stream=room.1", served), "", "") // it needs no query

	harness.ExecSQL(t, conn, `ALTER TABLE gapless.private_detail RENAME TO stored_grants`)
	wantAnswer(t, relay.Page("stream=room.1", harness.Bearer(token)), "", "")
}

func TestANodeThatMayHaveMissedAChangeLoadsItsGrantsAgain(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 1, storedGrantFlags...)
	proxy, proxied := harness.ProxyDatabase(t, databaseURL)
	behind := harness.StartRelay(t, proxied, storedGrantFlags...)
	conn, token := harness.Connect(t, databaseURL), bareToken(t, "bob")
	harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', 'room.1', '{subscribe}'), gapless.allow('bob', 'room.2', '{subscribe}')`)
	current, client := socketReader(t, followAllowed(nodes[0], token, "room.*")), followAllowed(behind, token, "room.*")
	harness.ExecSQL(t, conn, `SELECT gapless.publish('room.1', '"first"')`)
	current.want("=room.1,room.2 first")
	socketReader(t, client).want("=room.1,room.2 first")

	release := holdLanes(t, proxy, "follow", "outbox") // a drain of its own would hand it the change
	harness.ExecSQL(t, conn, `SELECT gapless.disallow('bob', 'room.2'), gapless.publish('room.2', '"secret"')`)
	current.want("-room.2")
	harness.MustRun(t, "trim", "--through", "4", "--database-url", databaseURL)
	proxy.Cut() // the poll that was held may have seen the change
	release()

	if ids := eventIDs(client.ExpectClose(protocol.CloseTryAgain)); len(ids) > 0 {
		t.Errorf("got the events %v", ids)
	}
	wantWords(t, "a page", pageWords(t, behind.Page("stream=room.2", harness.Bearer(token))), "forbidden")
}
