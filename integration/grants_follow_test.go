package integration

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestOneSubscriptionFollowsThousandsOfRoomsAsTheyAreAllowed(t *testing.T) {
	t.Parallel()
	const rooms = 2000
	databaseURL, nodes := startNodes(t, 2, storedGrantFlags...)
	conn, token := harness.Connect(t, databaseURL), bareToken(t, "bob")
	early := allowedReaders(t, nodes[0], token, "room.*")
	// A long name makes the whole set too large to be copied into a batch.
	prefix := "room." + strings.Repeat("x", 40)
	var names, welcomes, greetings []string
	for n := range rooms {
		name := fmt.Sprintf("%s%04d", prefix, n)
		names, welcomes, greetings = append(names, name), append(welcomes, fmt.Sprintf("+%s %d", name, n)), append(greetings, fmt.Sprint(n))
	}
	for _, reader := range early {
		reader.want("=")
	}
	harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', name, '{subscribe}'), gapless.publish(name, to_json(n - 1)) FROM unnest($1::text[]) WITH ORDINALITY r(name, n)`, names)
	for _, reader := range early {
		reader.want(strings.Join(welcomes, " "))
	}

	late := allowedReaders(t, nodes[1], token, "room.*")
	harness.ExecSQL(t, conn, `SELECT gapless.publish('room.other', '"private"')`)
	harness.ExecSQL(t, conn, `SELECT gapless.publish(name, to_json(n - 1)) FROM unnest($1::text[]) WITH ORDINALITY r(name, n)`, names)
	for _, reader := range late {
		reader.want("=" + strings.Join(names, ","))
	}
	for _, reader := range slices.Concat(early, late) {
		reader.want(strings.Join(greetings, " "))
	}
}

func TestAChangeOfAccessFallsExactlyBetweenTheEventsAroundIt(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2, storedGrantFlags...)
	conn, token := harness.Connect(t, databaseURL), bareToken(t, "bob")
	harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', 'room.1', '{subscribe}'), gapless.allow('bob', 'room.2', '{subscribe}')`)
	fixed := nodes[1].ClientWith(token)
	fixed.Follow(1, "room.1", "room.2")
	fixed.Follow(2, "room.1")
	fixedSSE := sseReader(t, nodes[1].SSE("stream=room.2", harness.Bearer(token)))
	readers := append(allowedReaders(t, nodes[0], token, "room.*"), allowedReaders(t, nodes[1], token, "*")...)
	for _, reader := range readers {
		reader.want("=room.1,room.2")
	}
	released := nodes[1].ClientWith(token)
	start := released.Subscribe(protocol.Frame{Sub: 1, Streams: []string{"room.*"}, Allowed: true}).Cursor()
	released.Expect(protocol.TypeSynced)

	harness.ExecSQL(t, conn, `BEGIN; SELECT gapless.disallow('bob', 'room.1'), gapless.allow('bob', 'room.9', '{subscribe}'); ROLLBACK`)
	harness.ExecSQL(t, conn, `SELECT gapless.publish('room.7', '"before"'), gapless.allow('bob', 'room.7', '{subscribe}'), gapless.publish('room.7', '"welcome"'),
		gapless.publish('room.2', '"goodbye"'), gapless.disallow('bob', 'room.2'), gapless.publish('room.2', '"secret"'),
		gapless.allow('ann', 'room.9', '{subscribe}'), gapless.allow('bob', 'room.9', '{publish}'), gapless.publish('room.9', '"secret"'), gapless.publish('room.1', '"last"')`)
	for _, reader := range readers {
		reader.want("+room.7 welcome goodbye -room.2 last")
	}
	events, _ := readUntil(released, func(f *protocol.Frame) bool { return f.Stream == "room.1" })
	if len(events) != 3 {
		t.Errorf("a client that did not list the feature got the events %v, want three and no other frame", events)
	}
	socketReader(t, fixed).want("goodbye forbidden last")
	fixed.RoundTrip()
	fixedSSE.want("goodbye forbidden")
	nodes[1].WaitForMetric(`gapless_closes_total{reason="forbidden",transport="sse"}`, 1)

	// A resume and a page have all that the rights of that moment allow.
	resumed := nodes[0].ClientWith(token, protocol.FeatureAccess)
	resumed.Subscribe(protocol.Frame{Sub: 1, Streams: []string{"room.*"}, Allowed: true, After: &start})
	socketReader(t, resumed).want("=room.1,room.7 before welcome last")
	sseReader(t, nodes[1].SSE("stream=room.*&allowed=1&features=access&last=2", harness.Bearer(token))).want("=room.1,room.7 welcome last")
	for query, want := range map[string]string{
		"stream=*&allowed=true": "before welcome last", "stream=*&allowed=true&latest=true": "welcome last", "stream=*&allowed=true&reverse=true": "last welcome before",
		"stream=room.2&allowed=true": "", "stream=room.2&allowed=true&latest=true": "", "stream=room.2&allowed=true&reverse=true": "",
		"stream=room.7": "before welcome", "stream=room.2": "forbidden", "stream=room.*": "forbidden", "stream=*&allowed=maybe": "bad_request",
	} {
		wantWords(t, query, pageWords(t, nodes[1].Page(query, harness.Bearer(token))), want)
	}
	wantAnswer(t, nodes[1].Page("stream=room.2", harness.Bearer(token)), protocol.CodeForbidden, "gapless.allow")

	// A wider grant hides the narrower ones, which count again once it is gone.
	harness.ExecSQL(t, conn, `SELECT gapless.allow(NULL, 'room.*', '{subscribe}'), gapless.disallow('bob', 'room.7'), gapless.publish('room.7', '"open"'),
		gapless.disallow(NULL, 'room.*'), gapless.publish('room.7', '"secret"'), gapless.publish('room.1', '"last"')`)
	for _, reader := range readers {
		reader.want("+room.*-room.1,room.7 open +room.1-room.* last")
	}
}

func TestNoSubjectReachesAnothersStreamsByItsName(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2, storedGrantFlags...)
	conn := harness.Connect(t, databaseURL)
	subjects := []string{"a", "a.b", "a%2Eb", "a.", ".", "*", "a.*", "%", "%2A", "$access", "{sub}", "a b", "é,", "A", "auth0|5f"}
	overlong := strings.Repeat(".", 90)
	var readers []roomReader
	for i, subject := range subjects {
		readers = append(readers, socketReader(t, followAllowed(nodes[i%2], bareToken(t, subject), "*")))
		readers[i].want("=")
	}
	harness.ExecSQL(t, conn, `SELECT gapless.allow(NULL, 'user.{sub}.*', '{subscribe,publish}'), gapless.allow(NULL, 'lobby', '{subscribe}')`)
	harness.ExecSQL(t, conn, `SELECT gapless.publish('user.' || gapless.escape(name) || '.b.inbox', to_json(n - 1)) FROM unnest($1::text[]) WITH ORDINALITY s(name, n)`, subjects)
	harness.ExecSQL(t, conn, `SELECT gapless.publish('user.{sub}.inbox', '"literal"'), gapless.publish('lobby', '"last"')`)
	for i, subject := range subjects {
		own := "user." + harness.SelectOne[string](t, conn, "SELECT gapless.escape($1)", subject)
		readers[i].want(fmt.Sprintf("+%s.* +lobby %d last", own, i))
		// The other node has yet to load this subject.
		other, bearer := nodes[1-i%2], harness.Bearer(bareToken(t, subject))
		wantWords(t, subject, pageWords(t, other.Page("stream=*&allowed=true", bearer)), fmt.Sprint(i, " last"))
		wantAnswer(t, other.Post(fmt.Sprintf(`{"stream":%q,"data":1,"ephemeral":true}`, own+".x"), bearer), "", "")
		if subject != "a" {
			wantAnswer(t, other.Page("stream="+url.QueryEscape("user.a.b.*"), bearer), protocol.CodeForbidden, "")
			wantAnswer(t, other.Post(eventBody("user.a.b.inbox", "1"), bearer), protocol.CodeForbidden, "")
		}
		readers[i].want("1")
	}
	socketReader(t, followAllowed(nodes[0], bareToken(t, overlong), "*")).want("=lobby")
}

func TestWithoutTheFlagTheTableChangesNobodysRights(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret)
	conn, token := harness.Connect(t, relay.DatabaseURL), harness.Token(t, "bob", "room.1", "room.2")
	client := followAllowed(relay, token, "room.*")
	readers := []roomReader{socketReader(t, client), sseReader(t, relay.SSE("stream=*&allowed=true&features=access", harness.Bearer(token)))}
	admin := relay.ClientWith(harness.Token(t, "admin", "*"))
	admin.Follow(1, "*")
	harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', 'room.7', '{subscribe,publish}'), gapless.allow(NULL, '*', '{subscribe}'), gapless.publish('room.7', '"secret"'),
		gapless.allow('bob', 'room.1', '{subscribe}'), gapless.disallow('bob', 'room.1'), gapless.publish('room.1', '"last"')`)
	for _, reader := range readers {
		reader.want("=room.1,room.2 last")
	}
	socketReader(t, admin).want("secret last")
	admin.Send(subscribeFrame(2, 0, "*"))
	socketReader(t, admin).want("secret last")
	wantAnswer(t, relay.Page("stream=room.7", harness.Bearer(token)), protocol.CodeForbidden, "the token")
	wantAnswer(t, relay.Post(eventBody("room.7", "1"), harness.Bearer(token)), protocol.CodeForbidden, "the token")
	wantAnswer(t, relay.Page("stream=room.7", harness.Bearer(bareToken(t, "bob"))), protocol.CodeUnauthorized, "--stored-grants")

	// What is allowed still follows the token.
	client.Send(protocol.Frame{Type: protocol.TypeAuth, Ref: 1, Token: harness.Token(t, "bob", "room.2", "room.7", "other")})
	readers[0].want("+room.7-room.1")
	harness.ExecSQL(t, conn, `SELECT gapless.publish('room.1', '"secret"'), gapless.publish('room.7', '"welcome"')`)
	readers[0].want("welcome")
}

func TestAllowedIsUnlistedAndRefusedUntilTheUpgradeIsFinished(t *testing.T) {
	t.Parallel()
	relay := harness.StartRelay(t, harness.NewUpgradedDatabase(t), storedGrantFlags...)
	token := harness.Token(t, "bob", "own")
	if features := relay.ClientWith(token).Welcome.Features; slices.Contains(features, protocol.FeatureAccess) {
		t.Errorf("WELCOME lists %v", features)
	}
	wantAnswer(t, relay.Page("stream=own", harness.Bearer(token)), "", "")
	wantAnswer(t, relay.Page("stream=own&allowed=true", harness.Bearer(token)), protocol.CodeBadRequest, "migrate finish")
}

func TestSSETellsTheEndOfAStreamOnlyToThoseWhoMayReadIt(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, storedGrantFlags...)
	conn, bearer := harness.Connect(t, relay.DatabaseURL), harness.Bearer(bareToken(t, "bob"))
	harness.ExecSQL(t, conn, `SELECT gapless.allow('ann', 'run', '{publish,end}')`)
	wantAnswer(t, relay.Post(`{"stream":"run","data":"done","final":true}`, harness.Bearer(bareToken(t, "ann"))), "", "")
	const query = "stream=run&allowed=true&features=access"
	outsider := sseReader(t, relay.SSE(query, bearer))
	outsider.want("=")
	harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', 'run', '{subscribe}')`)
	outsider.want("+run")
	sseReader(t, relay.SSE(query+"&from=earliest", bearer)).want("=run done stream_ended")
}

func TestStoredGrantsNeedAWayToAuthenticate(t *testing.T) {
	t.Parallel()
	const nowhere = "postgres://127.0.0.1:1/none"
	for _, args := range [][]string{{"serve"}, {"serve", "--no-auth"}, {"dev"}} {
		result := harness.Run(t, append(args, "--stored-grants", "--database-url", nowhere, "--listen", "127.0.0.1:0")...)
		if result.Code != 2 || !strings.Contains(result.Stderr, "--stored-grants needs") || !strings.Contains(result.Stderr, "--jwt-secret") {
			t.Errorf("%v ended with %+v", args, result)
		}
	}
	address, databaseURL := harness.FreeAddress(t), harness.NewDatabase(t)
	dev := harness.Start(t, harness.Command(t, append([]string{"dev", "--database-url", databaseURL, "--listen", address}, storedGrantFlags...)...))
	dev.WaitForOutput("asks for tokens")
	harness.ExecSQL(t, harness.Connect(t, databaseURL), `SELECT gapless.allow('bob', 'a', '{publish}')`)
	harness.Dial(t, address).Hello(protocol.Frame{Token: bareToken(t, "bob")}).Publish("a", "1")
}

func TestAGrantThatWasJustCommittedCountsForEveryRight(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, storedGrantFlags...)
	conn, token := harness.Connect(t, relay.DatabaseURL), harness.Token(t, "bob", "own")
	client := relay.ClientWith(token)
	final := func(stream string) protocol.Frame {
		frame := publishFrame(0, stream, "1")
		frame.Final = true
		return frame
	}
	for i, test := range []struct {
		rights  string
		request func(stream string) protocol.Frame
	}{
		{"{subscribe}", func(s string) protocol.Frame { return protocol.Frame{Type: protocol.TypeHistory, Streams: []string{s}} }},
		{"{subscribe}", func(s string) protocol.Frame { return protocol.Frame{Type: protocol.TypeStreams, Streams: []string{s}} }},
		{"{publish}", func(s string) protocol.Frame { return publishFrame(0, s, "1") }},
		{"{publish,end}", final},
		{"{erase}", func(s string) protocol.Frame { return protocol.Frame{Type: protocol.TypeErase, Stream: s} }},
		{"{ephemeral}", func(s string) protocol.Frame {
			return protocol.Frame{Type: protocol.TypePublish, Stream: s, Data: []byte("1"), Ephemeral: true}
		}},
	} {
		stream := fmt.Sprint("room.", i)
		harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', $1, '{presence,consume}')`, stream)
		wantRefusal(t, client.Request(test.request(stream)), protocol.TypeError, protocol.CodeForbidden, "gapless.allow")
		harness.ExecSQL(t, conn, `SELECT gapless.allow('bob', $1, $2)`, stream, test.rights)
		if answer := client.Request(test.request(stream)); answer.Type == protocol.TypeError {
			t.Errorf("with %s got %s", test.rights, harness.Show(answer))
		}
	}
	client.Publish("own", "1")
}
