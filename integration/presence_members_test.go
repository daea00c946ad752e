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

func TestThreeTabsOnTwoNodesMakeOneJoinAndOneLeave(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2, "--presence-grace", "50ms")
	watcher, db := nodes[1].Client(), harness.Connect(t, databaseURL)
	watcher.Follow(1, "$presence.room")
	first := wantOK(t, nodes[0].Client(), joinFrame("room", "ann", "1", "1"))
	second := wantOK(t, nodes[0].Client(), joinFrame("room", "ann", "2", "1"))
	third := wantOK(t, nodes[1].Client(), joinFrame("room", "ann", "3", "1"))
	joined := wantPresence(t, watcher, "join room ann 1")

	wantOK(t, third, joinFrame("room", "ann", "3", `{"away": "\u0000"}`))
	wantOK(t, first, joinFrame("room", "ann", "1", "1"))
	updated := wantPresence(t, watcher, `update room ann {"away":"\u0000"}`, "update room ann 1")
	if roster := wantRoster(t, first, "room", "ann=1"); roster.Members[0].Since != joined.TS || roster.Cursor != updated.Cursor() {
		t.Errorf("got %+v, want the time of the join and the position of the last update", roster)
	}

	wantOK(t, first, leaveFrame("room", "ann", "1"), leaveFrame("room", "ann", "unknown"))
	third.Cut()
	harness.AwaitSQL(t, db, "count(*) = 1 FROM gapless.sessions")
	wantOK(t, first, joinFrame("room", "bob", "1", ""))
	second.Cut()
	wantPresence(t, watcher, "join room bob null", "leave room ann 1")
	wantOK(t, nodes[1].Client(), leaveFrame("room", "bob", "1"))
	wantPresence(t, watcher, "leave room bob null")
	wantRoster(t, first, "room", "")
}

func TestSessionsThatComeBackMakeNoEvent(t *testing.T) {
	t.Parallel()
	databaseURL, nodes := startNodes(t, 2, "--presence-grace", "1h")
	db := harness.Connect(t, databaseURL)
	tabs := []protocol.Frame{joinFrame("room", "ann", "1", "1"), joinFrame("room", "ann", "2", "2")}
	wantOK(t, nodes[0].Client(), tabs...).Cut()
	harness.AwaitSQL(t, db, "count(leaves_at) = 2 FROM gapless.sessions")
	stale := wantOK(t, nodes[1].Client(), tabs...)

	// The old connection ends only after the new one has joined.
	fresh := wantOK(t, nodes[1].Client(), tabs...)
	stale.Cut()
	nodes[1].WaitForMetric("gapless_connections", 1)
	wantOK(t, fresh, joinFrame("other", "ann", "1", ""))
	wantMetric(t, nodes[1], "gapless_presence_sessions", 3)
	if !harness.SelectOne[bool](t, db, "SELECT count(*) = 3 AND count(leaves_at) = 0 FROM gapless.sessions") {
		t.Error("a session that is connected is in its grace")
	}
	watcher := nodes[0].Client()
	watcher.Subscribe(subscribeFrame(1, 0, "$presence.*"))
	wantPresence(t, watcher, "join room ann 1", "update room ann 2", "join other ann null")
}

func TestAFencedNodeMakesOnlyItsMembersJoinAgain(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	db, bystander := harness.Connect(t, relay.DatabaseURL), relay.Client()
	member, late := wantOK(t, relay.Client(), joinFrame("room", "ann", "1", "1")), relay.Client()
	harness.ExecSQL(t, db, "UPDATE gapless.holders SET node = NULL")
	ghost := joinFrame("room", "ghost", "1", "")
	ghost.Ref = 9
	member.Send(ghost)
	member.ExpectClose(protocol.CloseTryAgain)
	late.Send(ghost)
	late.ExpectClose(protocol.CloseTryAgain)
	wantOK(t, relay.Client(), joinFrame("room", "ann", "1", "1"))
	if roster := wantRoster(t, bystander, "room", "ann=1"); roster.Cursor.ID != 1 {
		t.Errorf("the log is at %d, want only the first join", roster.Cursor.ID)
	}
	wantMetric(t, relay, "gapless_presence_fences_total", 1)
}

func TestBadPresenceRequestsNameTheirCause(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	client := relay.Client()
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for word, request := range map[string]protocol.Frame{
		`"member" must say`: joinFrame("room", "", "1", ""),
		"255 bytes":         joinFrame("room", strings.Repeat("m", 256), "1", ""),
		"1 to 64 bytes":     joinFrame("room", "ann", strings.Repeat("s", 65), ""),
		`"session"`:         leaveFrame("room", "ann", "\x00"),
		"reserved":          joinFrame("$presence.room", "ann", "1", ""),
		"nested":            joinFrame("room", "ann", "1", nested(128)),
		"'*'":               membersFrame("room.*"),
		`"after_member"`:    {Type: protocol.TypeMembers, Stream: "room", AfterMember: "\x00"},
		"'$'":               publishFrame(0, "$presence.room", "1"),
	} {
		wantRefusal(t, client.Request(request), protocol.TypeError, protocol.CodeBadRequest, word)
	}
	wantRefusal(t, client.Request(joinFrame("room", "ann", "1", jsonOfSize(4097))), protocol.TypeError, protocol.CodeTooLarge, "4096")
	wantAnswer(t, getRoster(t, relay, ""), protocol.CodeBadRequest, `"stream" is missing`)
	wantAnswer(t, getRoster(t, relay, "stream=room&limit=1001"), protocol.CodeBadRequest, "1 to 1000")

	// What is just within every bound reaches a watcher and a roster.
	stream, member, watcher := strings.Repeat("r", 255), strings.Repeat(`"`, 255), relay.Client()
	watcher.Follow(1, protocol.PresencePrefix+stream)
	wantOK(t, client, joinFrame(stream, member, strings.Repeat("s", 64), nested(127)))
	wantPresence(t, watcher, fmt.Sprintf("join %s %s %s", stream, member, nested(127)))
	wantRoster(t, client, stream, member+"="+nested(127))
}

func TestAConnectionHoldsAThousandPresencesAndTheirRosterComesInPages(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	client := relay.Client()
	var joins []protocol.Frame
	var names []string
	for i := range client.Welcome.Limits.MaxPresences {
		names = append(names, fmt.Sprintf(" %04d ", i))
		joins = append(joins, joinFrame("room", names[i], "1", jsonOfSize(max(2, 4096-40*i))))
		joins[i].Ref = int64(i + 1)
	}
	client.Send(joins...)
	for range joins {
		client.Expect(protocol.TypeOK)
	}
	if commits := harness.Query[int64](t, relay.DatabaseURL, "SELECT count(DISTINCT ts) FROM gapless.events")[0]; commits > 100 {
		t.Errorf("%d joins took %d commits", len(joins), commits)
	}
	extra := joinFrame("other", "ann", "1", "")
	wantRefusal(t, client.Request(extra), protocol.TypeError, protocol.CodeTooMany, "1000 presences")
	wantOK(t, client, joins[0])
	if roster := client.Request(membersFrame("room")).Roster; len(roster.Members) != 100 || !roster.More {
		t.Errorf("the default page has %d members", len(roster.Members))
	}

	var got []string
	pages := 0
	for after, more := "", true; more; pages++ {
		answer := getRoster(t, relay, "stream=room&limit=1000&after_member="+url.QueryEscape(after))
		page := decodeAnswer[struct {
			Members []protocol.Member
			Count   int
			More    bool
			Cursor  string
		}](t, answer)
		if page.Count != len(names) || !strings.HasPrefix(page.Cursor, "1000") || len(answer.Body) > 256<<10 {
			t.Fatalf("a page of %d bytes has the count %d and the cursor %q", len(answer.Body), page.Count, page.Cursor)
		}
		for _, m := range page.Members {
			got, after = append(got, m.Member), m.Member
		}
		more = page.More
	}
	if !slices.Equal(got, names) || pages != 2 {
		t.Errorf("%d pages had %d members", pages, len(got))
	}
	wantOK(t, client, leaveFrame("room", names[0], "1"), extra)
}

func TestAJoinCountsAgainstThePublishRate(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret, "--publish-rate", "1")
	claims := harness.Claims("ann")
	claims["gapless"] = map[string][]string{"publish": {"room"}, "presence": {"room"}}
	token := harness.Sign(t, claims)
	// Whenever the first is stored, the second has taken the next second's allowance by then, or waits for it.
	first, second := joinFrame("room", "", "1", ""), joinFrame("room", "", "2", "")
	first.Ref, second.Ref = 1, 2
	client := relay.ClientWith(token)
	client.Send(first, second)
	client.Expect(protocol.TypeOK)
	wantAnswer(t, relay.Post(eventBody("room", "1"), harness.Bearer(token)), protocol.CodeRateLimited, "publish rate")
	client.Expect(protocol.TypeOK)
}

func TestPresenceWaitsForTheUpgradeToBeFinished(t *testing.T) {
	t.Parallel()
	relay := harness.StartRelay(t, harness.NewUpgradedDatabase(t))
	client, join := relay.Client(), joinFrame("room", "ann", "1", "")
	for _, request := range []protocol.Frame{join, leaveFrame("room", "ann", "1"), membersFrame("room")} {
		wantRefusal(t, client.Request(request), protocol.TypeError, protocol.CodeBadRequest, "gapless migrate finish")
	}
	wantAnswer(t, getRoster(t, relay, "stream=room"), protocol.CodeBadRequest, "gapless migrate finish")
	listed := func() bool { return slices.Contains(relay.Client().Welcome.Features, protocol.FeaturePresence) }
	if listed() {
		t.Error("presence is listed")
	}
	harness.MustRun(t, "migrate", "finish", "--database-url", relay.DatabaseURL)
	harness.Eventually(t, "presence to be listed", listed)
	wantRoster(t, wantOK(t, client, join), "room", "ann=null")
}
