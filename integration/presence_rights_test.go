package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestATokenDecidesWhoJoinsAndWhoWatches(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret, "--presence-grace", "1h")
	db, readerToken := harness.Connect(t, relay.DatabaseURL), harness.Token(t, "reader", "room.*")
	watcher, reader := relay.ClientWith(readerToken), relay.ClientWith(readerToken)
	watcher.Follow(1, "$presence.room.*")
	eve := wantOK(t, relay.ClientWith(presenceToken(t, "eve", "room.1")), joinFrame("room.1", "", "1", ""))
	expiring := harness.Claims("eve")
	expiring["exp"], expiring["gapless"] = time.Now().Unix()+3, map[string][]string{"presence": {"room.1"}}
	wantOK(t, eve, protocol.Frame{Type: protocol.TypeAuth, Token: harness.Sign(t, expiring)})

	wantRefusal(t, reader.Request(joinFrame("room.1", "", "1", "")), protocol.TypeError, protocol.CodeForbidden, `"presence"`)
	wantRefusal(t, reader.Request(membersFrame("hall")), protocol.TypeError, protocol.CodeForbidden, `"subscribe"`)
	wantAnswer(t, getRoster(t, relay, "stream=hall", harness.Bearer(readerToken)), protocol.CodeForbidden, `"hall"`)
	wantAnswer(t, getRoster(t, relay, "stream=room.1"), protocol.CodeUnauthorized, "")
	for _, pattern := range []string{"$presence.hall", "$presence.*"} {
		wantAnswer(t, relay.Page("stream="+pattern, harness.Bearer(readerToken)), protocol.CodeForbidden, `"subscribe"`)
	}
	wantAnswer(t, relay.Page("stream=a", harness.Bearer(harness.Token(t, "odd", "$presence.a"))), protocol.CodeUnauthorized, "reserved")

	ann := wantOK(t, relay.ClientWith(presenceToken(t, "ann", "room.*")), joinFrame("room.1", "", "1", ""), joinFrame("room.2", "", "1", ""))
	for _, request := range []protocol.Frame{joinFrame("room.1", "eve", "1", ""), leaveFrame("room.1", "eve", "1")} {
		wantRefusal(t, ann.Request(request), protocol.TypeError, protocol.CodeBadRequest, "your subject")
	}
	narrower := harness.Claims("ann")
	narrower["gapless"] = map[string][]string{"subscribe": {"room.*"}, "presence": {"room.2"}}
	wantOK(t, ann, protocol.Frame{Type: protocol.TypeAuth, Token: harness.Sign(t, narrower)})
	wantPresence(t, watcher, "join room.1 eve null", "join room.1 ann null", "join room.2 ann null", "leave room.1 ann null")
	harness.ExecSQL(t, db, "SELECT gapless.revoke('ann')")
	wantPresence(t, watcher, "leave room.2 ann null")

	eve.ExpectClose(protocol.CloseUnauthorized)
	harness.AwaitSQL(t, db, "count(leaves_at) = 1 FROM gapless.sessions")
	wantRoster(t, reader, "room.1", "eve=null")
	watcher.Send(protocol.Frame{Type: protocol.TypeAuth, Ref: 1, Token: harness.Token(t, "reader", "room.1")})
	wantRefusal(t, watcher.Next(), protocol.TypeClosed, protocol.CodeForbidden, "room.*")
}

func TestStoredGrantsDecideWhoJoinsAndWhoWatches(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2, append([]string{"--presence-grace", "1h"}, storedGrantFlags...)...)
	db := harness.Connect(t, databaseURL)
	wantSQLError(t, db, "SELECT gapless.allow('bob', '$presence.a', '{subscribe}')", "22023", "bad pattern")
	ann, strict := nodes[0].ClientWith(bareToken(t, "ann")), nodes[1].ClientWith(bareToken(t, "bob"))
	following := followAllowed(nodes[1], bareToken(t, "bob"), "$presence.*")
	wantAccess := func(want string) {
		t.Helper()
		wantWords(t, "the change", strings.ReplaceAll(socketReader(t, following).next(), protocol.PresencePrefix, "$"), want)
	}
	wantAccess("=")
	wantRefusal(t, ann.Request(joinFrame("a", "", "1", "")), protocol.TypeError, protocol.CodeForbidden, "gapless.allow")

	harness.ExecSQL(t, db, "SELECT gapless.allow('ann', name, '{presence}') FROM unnest('{a,b}'::text[]) name; SELECT gapless.allow('bob', 'a', '{subscribe}')")
	wantAccess("+$a")
	strict.Follow(1, "$presence.a")
	wantOK(t, ann, joinFrame("b", "", "1", ""), joinFrame("a", "", "1", ""))
	harness.ExecSQL(t, db, "SELECT gapless.disallow('ann', 'a')")
	for _, watcher := range []*harness.Client{following, strict} {
		wantPresence(t, watcher, "join a ann null", "leave a ann null")
	}
	if streams := harness.Query[string](t, databaseURL, "SELECT stream FROM gapless.presence"); strings.Join(streams, " ") != "b" {
		t.Errorf("ann is present on %q, want only b", streams)
	}

	harness.ExecSQL(t, db, "SELECT gapless.disallow('bob', 'a')")
	wantAccess("-$a")
	wantRefusal(t, strict.Next(), protocol.TypeClosed, protocol.CodeForbidden, `"a"`)
	wantRefusal(t, strict.Request(membersFrame("a")), protocol.TypeError, protocol.CodeForbidden, `"a"`)
}
