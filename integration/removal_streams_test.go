package integration

import (
	"net/http"
	"reflect"
	"slices"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

func TestStreamsAreListedByNameWithinTheTokensRights(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret)
	publisher, token := relay.ClientWith(harness.Token(t, "app", "*")), harness.Token(t, "ann", "chat.*")
	publisher.Publish("chat.b", "1")
	publisher.Publish("private", "1")
	b, a := publisher.Publish("chat.b", "22"), publisher.Publish("chat.a", "4444")
	all := []protocol.StreamInfo{
		{Stream: "chat.a", Events: 1, Bytes: 4, Newest: a.ID, NewestTS: a.TS}, {Stream: "chat.b", Events: 2, Bytes: 3, Newest: b.ID, NewestTS: b.TS},
	}
	get := func(query string) harness.Answer {
		return harness.Do(t, http.MethodGet, relay.URL()+"/v1/streams?"+query, "", harness.Bearer(token))
	}
	harness.Eventually(t, "the list to catch up", func() bool {
		return slices.Equal(decodeAnswer[protocol.StreamList](t, get("stream=*")).Streams, all)
	})
	client := relay.ClientWith(token)
	for after, want := range map[string]protocol.StreamList{
		"": {Streams: all[:1], More: true, Next: "chat.a"}, "chat.a": {Streams: all[1:], Next: "chat.b"}, "chat.b": {Streams: all[:0], Next: "chat.b"},
	} {
		page := decodeAnswer[protocol.StreamList](t, get("stream=*&limit=1&after="+after))
		frame := client.Request(protocol.Frame{Type: protocol.TypeStreams, Streams: []string{"*"}, AfterStream: after, Limit: 1})
		if !reflect.DeepEqual(page, want) || !reflect.DeepEqual(frame.List, &want) {
			t.Errorf("after %q got %+v and %s, want %+v", after, page, harness.Show(frame), want)
		}
	}
	wantAnswer(t, get("stream=private"), protocol.CodeForbidden, "private")
	for _, query := range []string{"", "stream=a*", "stream=*&limit=1001", "stream=*&after=%00", "stream=*&after=%ff"} {
		wantAnswer(t, get(query), protocol.CodeBadRequest, "")
	}
}

func TestRemovalIsUnlistedAndRefusedUntilTheUpgradeIsFinished(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.NewDatabase(t)
	harness.MustRunRelease(t, "migrate", "up", "--database-url", databaseURL)
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL)
	relay := harness.StartRelay(t, databaseURL)
	listed := func() bool {
		client := relay.Client(protocol.FeatureRemoval)
		defer client.Cut()
		return slices.Contains(client.Welcome.Features, protocol.FeatureRemoval)
	}
	if listed() {
		t.Error("removal is listed while released nodes may run")
	}
	const remedy = "gapless migrate finish"
	client, streams := relay.Client(protocol.FeatureRemoval), []string{"a"}
	requests := []protocol.Frame{
		{Type: protocol.TypeErase, Stream: "a"}, {Type: protocol.TypeStreams, Streams: streams}, {Type: protocol.TypeHistory, Streams: streams, SkipRemoved: true},
	}
	for _, request := range requests {
		wantRefusal(t, client.Request(request), protocol.TypeError, protocol.CodeBadRequest, remedy)
	}
	client.Send(protocol.Frame{Type: protocol.TypeSubscribe, Sub: 1, Streams: streams, SkipRemoved: true})
	wantRefusal(t, client.Next(), protocol.TypeClosed, protocol.CodeBadRequest, remedy)
	wantAnswer(t, deleteEvents(t, relay, "stream=a"), protocol.CodeBadRequest, remedy)
	for _, route := range []string{"events", "sse", "streams"} {
		wantAnswer(t, harness.Do(t, http.MethodGet, relay.URL()+"/v1/"+route+"?stream=a&skip_removed=true", ""), protocol.CodeBadRequest, remedy)
	}

	harness.MustRun(t, "migrate", "finish", "--database-url", databaseURL)
	harness.Eventually(t, "removal to be listed", listed)
	for _, request := range requests {
		if answer := client.Request(request); answer.Type == protocol.TypeError {
			t.Errorf("after the upgrade, %s on an open connection got %s", request.Type, harness.Show(answer))
		}
	}
}
