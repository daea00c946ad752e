package integration

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// A wayIn tries a token on a stream or pattern. It returns the refusal, which is empty on success.
type wayIn struct {
	name, needs string
	try         func(t *testing.T, relay *harness.Relay, token, stream string) protocol.Error
}

var waysIn = []wayIn{
	{"publish", "publish", overSocket(`{"type":"PUBLISH","ref":1,"stream":%q,"data":1}`, protocol.TypeOK)},
	{"ephemeral", "ephemeral", overSocket(`{"type":"PUBLISH","ref":1,"stream":%q,"data":1,"ephemeral":true}`, protocol.TypeOK)},
	{"subscribe", "subscribe", overSocket(`{"type":"SUBSCRIBE","sub":1,"streams":[%q]}`, protocol.TypeSubscribed)},
	{"replay", "subscribe", overSocket(`{"type":"SUBSCRIBE","sub":1,"streams":["chat.b",%q],"after":0}`, protocol.TypeSubscribed)},
	{"history", "subscribe", overSocket(`{"type":"HISTORY","ref":1,"streams":["chat.b",%q]}`, protocol.TypePage)},
	{"POST", "publish", overPost(`{"stream":%q,"data":1}`)},
	{"POST array", "publish", overPost(`[{"stream":"chat.b","data":1},{"stream":%q,"data":1}]`)},
	{"POST ephemeral", "ephemeral", overPost(`{"stream":%q,"data":1,"ephemeral":true}`)},
	{"GET", "subscribe", func(t *testing.T, relay *harness.Relay, token, stream string) protocol.Error {
		return refusalIn(t, relay.Page("stream=chat.b&stream="+stream, harness.Bearer(token)))
	}},
	{"SSE", "subscribe", func(_ *testing.T, relay *harness.Relay, token, stream string) (closed protocol.Error) {
		follower := relay.SSE("from=earliest&stream=" + stream + "&access_token=" + token)
		defer follower.Cut()
		if follower.LastID == "" {
			if ids, refusal := follower.Rest(); len(ids) == 0 && follower.Retry >= time.Hour {
				return refusal
			}
			closed.Code = "a refusal with events, or that invites a retry"
		}
		return closed
	}},
}

// overSocket sends the request along with HELLO, so that it does not wait for WELCOME.
func overSocket(request string, success protocol.Type) func(*testing.T, *harness.Relay, string, string) protocol.Error {
	return func(t *testing.T, relay *harness.Relay, token, stream string) protocol.Error {
		client := harness.Dial(t, relay.Addr)
		defer client.Cut()
		client.SendText(fmt.Sprintf(`[{"type":"HELLO","token":%q},`+request+`]`, token, stream))
		answer := client.Next()
		if answer.Type == protocol.TypeWelcome {
			answer = client.Next()
		} else if code := closeCodeFor(answer.Message); len(client.ExpectClose(code)) > 0 {
			t.Errorf("frames followed %s", harness.Show(answer))
		}
		if answer.Code == "" && answer.Type != success {
			t.Errorf("got %s, want %s or a refusal", harness.Show(answer), success)
		}
		return protocol.Error{Code: answer.Code, Message: answer.Message}
	}
}

func closeCodeFor(message string) int {
	if strings.Contains(message, "revoked") {
		return protocol.CloseRevoked
	}
	return protocol.CloseUnauthorized
}

func overPost(body string) func(*testing.T, *harness.Relay, string, string) protocol.Error {
	return func(t *testing.T, relay *harness.Relay, token, stream string) protocol.Error {
		return refusalIn(t, relay.Post(fmt.Sprintf(body, stream), harness.Bearer(token)))
	}
}

var statusOfCode = map[protocol.Code]int{
	"": 200, protocol.CodeBadRequest: 400, protocol.CodeUnauthorized: 401, protocol.CodeForbidden: 403, protocol.CodeKeyConflict: 409,
	protocol.CodeCursorExpired: 410, protocol.CodeCursorInvalid: 410, protocol.CodeTooLarge: 413, protocol.CodeRateLimited: 429,
	protocol.CodeUnavailable: 503, protocol.CodeConflict: 409, protocol.CodeStreamEnded: 409,
}

// refusalIn also checks that the status and the headers suit the code.
func refusalIn(t *testing.T, answer harness.Answer) protocol.Error {
	t.Helper()
	refusal, passing := answer.Refusal(), answer.Status == http.StatusTooManyRequests || answer.Status == http.StatusServiceUnavailable
	if answer.Status != statusOfCode[refusal.Code] || passing != (answer.Header.Get("Retry-After") != "") {
		t.Errorf("got %d %.300s with the headers %v", answer.Status, answer.Body, answer.Header)
	}
	return refusal
}

// wantAnswer checks for a refusal that mentions a word, or with no code for success.
func wantAnswer(t *testing.T, answer harness.Answer, code protocol.Code, word string) {
	t.Helper()
	if got := refusalIn(t, answer); got.Code != code || !strings.Contains(got.Message, word) {
		t.Errorf("got %d %.300s, want %q that mentions %q", answer.Status, answer.Body, code, word)
	}
}

func TestEveryWayInWithEveryKindOfToken(t *testing.T) {
	t.Parallel()
	jwks, databaseURL := harness.NewJWKS(t), harness.NewDatabase(t)
	key, good := jwks.Rotate(), harness.Claims("ann", "chat.*")
	changed := func(claim string, value any) string {
		claims := harness.Claims("ann", "chat.*")
		claims[claim] = value
		return harness.Sign(t, claims)
	}
	only := func(field string) string { return changed("gapless", map[string][]string{field: {"chat.*"}}) }
	const all, unauthorized = "publish ephemeral subscribe", protocol.CodeUnauthorized
	kinds := []struct {
		name, token, stream, allows string
		code                        protocol.Code // by default, forbidden
		word                        string
	}{
		{name: "none", code: unauthorized, word: "needs a token"},
		{name: "garbage", token: "not-a-token-at-all", code: unauthorized, word: "JWT"},
		{name: "expired", token: changed("exp", time.Now().Unix()), code: unauthorized, word: "expired"},
		{name: "wrong secret", token: harness.SignWith(t, jwt.SigningMethodHS256, []byte(harness.Secret+"x"), "", good), code: unauthorized, word: "signature"},
		{name: "wrong key", token: namedAs(harness.NewJWKS(t).Rotate(), key).Sign(good), code: unauthorized, word: "signature"},
		{name: "alg none", token: harness.SignWith(t, jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, key.ID, good), code: unauthorized, word: "algorithm"},
		{name: "HMAC by the public key", token: harness.SignWith(t, jwt.SigningMethodHS256, []byte(key.Public), key.ID, good), code: unauthorized, word: "signature"},
		{name: "revoked", token: harness.Token(t, "eve", "*"), code: unauthorized, word: "revoked"},
		{name: "too narrow", token: harness.Token(t, "ann", "chat.b"), word: "chat.a"},
		{name: "chat.* for chat", token: harness.Sign(t, good), stream: "chat"},
		{name: "chat.* for chatter.a", token: harness.Sign(t, good), stream: "chatter.a"},
		{name: "chat.* for *", token: harness.Sign(t, good), stream: "*"},
		{name: "only publish", token: only("publish"), allows: "publish ephemeral"},
		{name: "only ephemeral", token: only("ephemeral"), allows: "ephemeral"},
		{name: "only subscribe", token: only("subscribe"), allows: "subscribe"},
		{name: "good secret", token: harness.Sign(t, good), allows: all},
		{name: "good key", token: key.Sign(good), allows: all},
	}
	harness.MustRun(t, "revoke", "eve", "--database-url", databaseURL)
	relay := harness.StartRelay(t, databaseURL, "--jwt-secret", harness.Secret, "--jwks-url", jwks.URL, "--log-level", "debug")

	said, secrets := "", []string{harness.Secret}
	for _, kind := range kinds {
		for _, way := range waysIn {
			want := cmp.Or(kind.code, protocol.CodeForbidden)
			if strings.Contains(kind.allows, way.needs) {
				want = ""
			} else if kind.stream == "*" && way.needs != "subscribe" {
				want = protocol.CodeBadRequest
			}
			got := way.try(t, relay, kind.token, cmp.Or(kind.stream, "chat.a"))
			if said += got.Message; got.Code != want || !strings.Contains(got.Message, kind.word) {
				t.Errorf("%s with the token %q: got %+v, want %q that mentions %q", way.name, kind.name, got, want, kind.word)
			}
		}
		secrets = append(secrets, strings.FieldsFunc(kind.token, func(r rune) bool { return r == '.' })...)
	}
	// Three kinds may publish, each in three ways, and the array has two events.
	stored := harness.Query[string](t, databaseURL, "SELECT format('%s %s %s', count(*), sender, stream) FROM gapless.events GROUP BY sender, stream ORDER BY stream")
	if got := strings.Join(stored, ", "); got != "9 ann chat.a, 3 ann chat.b" {
		t.Errorf("the log holds %s", got)
	}
	wantNoSecrets(t, said+allOutputOf(t, relay), secrets...)
}

func namedAs(impostor, key *harness.Key) *harness.Key {
	impostor.ID = key.ID
	return impostor
}

// allOutputOf returns what a relay shows on its admin address, and then stops it and adds its log.
func allOutputOf(t *testing.T, relay *harness.Relay) (output string) {
	t.Helper()
	for _, path := range []string{"/metrics", "/readyz", "/debug/pprof/cmdline"} {
		_, body := harness.Get(t, "http://"+relay.AdminAddr+path)
		output += body
	}
	result := relay.Stop()
	return output + result.Stdout + result.Stderr
}

func wantNoSecrets(t *testing.T, text string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if at := strings.Index(text, secret); at >= 0 {
			t.Errorf("a secret shows in %q", text[max(0, at-100):at+len(secret)])
		}
	}
}
