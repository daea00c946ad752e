package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestClaimsAndHeadersAreReadAsTheRFCsSay(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret, "--jwt-audience", "relay")
	good := changedObject(harness.Claims("ann", "a"), jsonObject{"aud": "relay"})
	for name, c := range map[string]struct {
		claims, header jsonObject
		refusal        string
	}{
		"rights in a string":           {claims: jsonObject{"gapless": `{"subscribe":["a"]}`}},
		"a string that is no object":   {claims: jsonObject{"gapless": "a"}, refusal: "object of lists"},
		"client_id for aud":            {claims: jsonObject{"aud": nil, "client_id": "relay"}},
		"another client_id":            {claims: jsonObject{"aud": nil, "client_id": "other"}, refusal: "--jwt-audience"},
		"client_id beside another aud": {claims: jsonObject{"aud": "other", "client_id": "relay"}, refusal: "--jwt-audience"},
		"aud beside any client_id":     {claims: jsonObject{"client_id": 7}},
		"GAPLESS":                      {claims: jsonObject{"gapless": nil, "GAPLESS": good["gapless"]}, refusal: "--jwt-claim"},
		"SUB":                          {claims: jsonObject{"sub": nil, "SUB": "ann"}, refusal: `"sub"`},
		"Aud":                          {claims: jsonObject{"aud": nil, "Aud": "relay"}, refusal: "--jwt-audience"},
		"Exp beside exp":               {claims: jsonObject{"Exp": "ignored"}},
		"an unknown crit":              {header: jsonObject{"crit": []string{"bound"}, "bound": true}, refusal: `"crit"`},
		"an empty crit":                {header: jsonObject{"crit": []string{}}, refusal: `"crit"`},
		"an unknown header":            {header: jsonObject{"bound": true}},
	} {
		t.Run(name, func(t *testing.T) {
			token := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims(changedObject(good, c.claims)))
			token.Header = changedObject(token.Header, c.header)
			signed, err := token.SignedString([]byte(harness.Secret))
			if err != nil {
				t.Fatal(err)
			}
			var code protocol.Code
			if c.refusal != "" {
				code = protocol.CodeUnauthorized
			}
			wantAnswer(t, readWith(relay, signed), code, c.refusal)
		})
	}
}

func TestServeAndTokenAgreeOnTheNamedClaim(t *testing.T) {
	t.Parallel()
	flags := []string{"--jwt-secret", harness.Secret, "--jwt-claim", "https://example.com/gapless"}
	relay := harness.NewRelay(t, flags...)
	token := harness.MustRun(t, append([]string{"token", "ann", "--subscribe", "a"}, flags...)...).Stdout
	wantAnswer(t, readWith(relay, strings.TrimSpace(token)), "", "")
	wantAnswer(t, readWith(relay, harness.Token(t, "ann", "a")), protocol.CodeUnauthorized, `no "https://example.com/gapless" claim`)
	wantExit(t, harness.Run(t, "token", "ann", "--jwt-secret", harness.Secret, "--jwt-claim", "sub"), 2, "--jwt-claim cannot be")
}

func TestAWebSocketsTokenMayComeWithTheUpgrade(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret, "--log-level", "debug")
	token := harness.Token(t, "ann", "a")
	bearer := func(token string) http.Header { return http.Header{"Authorization": {"Bearer " + token}} }
	wantAccess := func(query string, header http.Header, inHello string) {
		client := harness.DialWith(t, relay.Addr, query, header).Hello(protocol.Frame{Token: inHello})
		client.Follow(1, "a")
		client.Cut()
	}
	wantAccess("", bearer(token), "")
	wantAccess("access_token="+token, nil, "")
	// A proxy may add a token of its own, so that of HELLO comes first.
	wantAccess("", bearer("the proxy's"), token)

	refused := harness.DialWith(t, relay.Addr, "", bearer(token+"x"))
	refused.Send(protocol.Frame{Type: protocol.TypeHello})
	wantRefusal(t, refused.Next(), protocol.TypeError, protocol.CodeUnauthorized, "signature")
	refused.ExpectClose(protocol.CloseUnauthorized)
	wantNoSecrets(t, allOutputOf(t, relay), token)
}
