package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func eventBody(stream, data string) string { return `{"stream":"` + stream + `","data":` + data + `}` }

func arrayOf(bodies ...string) string { return "[" + strings.Join(bodies, ",") + "]" }

type httpPage struct {
	Events []protocol.Event
	More   bool
	Next   string
}

func decodeAnswer[T any](t *testing.T, answer harness.Answer) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(answer.Body), &value); err != nil || answer.Status != http.StatusOK {
		t.Fatalf("got %d %.300s: %v", answer.Status, answer.Body, err)
	}
	return value
}

func TestBadBodiesGetTheirCodeAndStoreNothing(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--max-event-size", "1KiB")
	const bad, large = protocol.CodeBadRequest, protocol.CodeTooLarge
	good := eventBody("a", `"\u0000"`)
	wantAnswer(t, relay.Post(`{"stream":"a","key":"taken","data":1}`), "", "")
	for _, c := range []struct {
		body string
		code protocol.Code
		word string
	}{
		{`7`, bad, "object"},
		{`{"stream":"a"}`, bad, "data"},
		{`{"stream":"a","data":1,"Key":"k"}`, bad, "unknown field"},
		{`{"stream":"a","data":1,"from":"root"}`, bad, "unknown field"},
		{`{"stream":"a","data":1,"key":"k","ephemeral":true}`, bad, "key"},
		{`{"stream":"a","data":1,"key":"k\u0000"}`, bad, "control"},
		{`{"stream":"a","data":2,"key":"taken"}`, protocol.CodeKeyConflict, "taken"},
		{eventBody(`a\u0000`, "1"), bad, "control"},
		{eventBody(`a\r\nX-Forged:1`, "1"), bad, "control"},
		{eventBody("$sys", "1"), bad, "reserved"},
		{eventBody("a", "\"\x00\""), bad, "control"},
		{eventBody("a\xff", "1"), bad, "UTF-8"},
		{eventBody("a", "\"\xc3\x28\""), bad, "UTF-8"},
		{eventBody("a", "1,\"key\":\"\xff\""), bad, "UTF-8"},
		{eventBody("a", strings.Repeat("[", 129)+strings.Repeat("]", 129)), bad, "128"},
		{eventBody("a", jsonOfSize(1025)), large, "1024"},
		{eventBody("a", jsonOfSize(1025)+`,"ephemeral":true`), large, "1024"},
	} {
		neighbours := slices.Repeat([]string{good}, 50)
		wantAnswer(t, relay.Post(c.body), c.code, c.word)
		wantAnswer(t, relay.Post(arrayOf(slices.Concat(neighbours, []string{c.body}, neighbours)...)), c.code, c.word)
	}
	wantAnswer(t, relay.Post(""), bad, "JSON")
	wantAnswer(t, relay.Post(good+"\n"+good), bad, "array")
	wantAnswer(t, relay.Post("\xff\xfe{\x00}\x00"), bad, "UTF-8")
	wantAnswer(t, relay.Post(arrayOf(good, eventBody("a", `1,"ephemeral":true`))), bad, "event 2")
	wantAnswer(t, relay.Post(arrayOf(slices.Repeat([]string{good}, 10_001)...)), large, "10000")
	wantIDs(t, "stored", storedIDs(t, relay), []int64{1})

	const exact = `{"b":1e400,"a":["\u0000","\ud83d","<é>"],"b":12345678901234567890}`
	sent := []string{exact, jsonOfSize(1023), jsonOfSize(1024)}
	for _, data := range sent {
		wantAnswer(t, relay.Post("\ufeff"+eventBody("a", data), "Transfer-Encoding: chunked"), "", "")
	}
	var got []string
	for _, event := range decodeAnswer[httpPage](t, relay.Page("stream=a&after=1")).Events {
		got = append(got, string(event.Data))
	}
	if !slices.Equal(got, sent) {
		t.Errorf("history holds %.80q, want %.80q", got, sent)
	}
}

func TestHTTPPagesBothWaysAndRefusesBadQueries(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	if empty := relay.Post("[]"); empty.Body != "[]\n" {
		t.Errorf("an empty array got %s", empty.Body)
	}
	var bodies []string
	var want []int64
	for id := int64(1); id <= 250; id++ {
		stream := []string{"other", "a.x", "b"}[id%3]
		if bodies = append(bodies, eventBody(stream, fmt.Sprint(id))); stream != "other" {
			want = append(want, id)
		}
	}
	if receipts := decodeAnswer[[]protocol.Event](t, relay.Post(arrayOf(bodies...))); len(receipts) != 250 || receipts[249].ID != 250 {
		t.Fatalf("got %d receipts, want 250 in order", len(receipts))
	}
	for _, goOn := range []string{"&after=", "&reverse=true&limit=60&before="} {
		var ids []int64
		for page, pages := (httpPage{More: true}), 0; page.More && pages < 10; pages++ {
			page = decodeAnswer[httpPage](t, relay.Page("stream=a.*&stream=b"+goOn+page.Next))
			for _, event := range page.Events {
				ids = append(ids, event.ID)
			}
		}
		wantIDs(t, goOn, ids, want)
		slices.Reverse(want)
	}

	trimThrough(t, relay, 10)
	for _, c := range []struct {
		query string
		code  protocol.Code
		word  string
	}{
		{"", protocol.CodeBadRequest, "stream"},
		{"stream=a,b", protocol.CodeBadRequest, "a,b"},
		{"stream=a%00", protocol.CodeBadRequest, "control"},
		{"stream=a%0Aid:%207", protocol.CodeBadRequest, "control"},
		{"stream=%ff", protocol.CodeBadRequest, "UTF-8"},
		{"stream=%zz", protocol.CodeBadRequest, "percent"},
		{"stream=a&after=-1", protocol.CodeBadRequest, "cursor"},
		{"stream=a&after=20&after=30", protocol.CodeBadRequest, "once"},
		{"stream=a&limit=1001&last=1001", protocol.CodeBadRequest, "1000"},
		{"stream=a&reverse=maybe&from=maybe", protocol.CodeBadRequest, "maybe"},
		{"stream=a&after=9", protocol.CodeCursorExpired, "removed"},
		{"stream=a&after=251", protocol.CodeCursorInvalid, "restored"},
		{"stream=a&after=20-1", protocol.CodeCursorInvalid, "restored"},
	} {
		wantAnswer(t, relay.Page(c.query), c.code, c.word)
		wantAnswer(t, harness.Do(t, http.MethodGet, relay.URL()+"/v1/sse?"+c.query, ""), c.code, c.word)
		stream := relay.SSE(c.query)
		if _, closed := stream.Rest(); closed.Code != c.code || stream.LastID != "" {
			t.Errorf("an EventSource on %q ended with %+v and the id %q, want %s and none", c.query, closed, stream.LastID, c.code)
		}
	}
	for route, status := range map[string]int{"PUT /v1/events": 405, "GET /v2/events": 404, "GET /metrics": 404} {
		method, path, _ := strings.Cut(route, " ")
		if answer := harness.Do(t, method, relay.URL()+path, ""); answer.Status != status || answer.Refusal().Code != protocol.CodeBadRequest {
			t.Errorf("%s got %+v, want %d with a refusal", route, answer, status)
		}
	}
}
