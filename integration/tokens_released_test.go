package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestOddTokensAndKeysThatTheReleaseTookStillWork(t *testing.T) {
	t.Parallel()
	key, now := rsaSigningKey(), time.Now().Unix()
	cases := map[string]struct{ jwk, claims jsonObject }{
		"a key with no alg or use":     {jwk: jsonObject{"alg": nil, "use": nil}},
		"a key with empty members":     {jwk: jsonObject{"alg": "", "use": "", "key_ops": []string{}}},
		"a padded modulus":             {jwk: jsonObject{"n": key.members["n"].(string) + "=="}},
		"a key for signing only":       {jwk: jsonObject{"key_ops": []string{"sign"}}},
		"fractions of a second":        {claims: jsonObject{"iat": float64(now) + 0.5, "exp": float64(now) + 600.5}},
		"times in strings":             {claims: jsonObject{"iat": "1700000000", "exp": "4000000000"}},
		"an iat that is a little fast": {claims: jsonObject{"iat": now + 30, "nbf": now + 30}},
		"a null nbf":                   {claims: jsonObject{"nbf": (*int)(nil)}},
		"one aud among several":        {claims: jsonObject{"aud": []string{"other", "relay"}, "client_id": "app"}},
		"a right that is null":         {claims: jsonObject{"gapless": jsonObject{"subscribe": []string{"a"}, "publish": nil}}},
		"other claims of any shape":    {claims: jsonObject{"scope": []any{1, nil}, "roles": jsonObject{"GAPLESS": strings.Repeat("x", 9000)}}},
	}
	var keys []any
	for name, c := range cases {
		keys = append(keys, key.jwk(name, c.jwk))
	}
	databaseURL := harness.NewUpgradedDatabase(t)
	flags := []string{"--jwks-url", newKeyServer(t, "/", keySetOf(keys...)).origin, "--jwt-audience", "relay"}
	relays := map[string]*harness.Relay{"released": harness.StartReleaseRelay(t, databaseURL, flags...), "current": harness.StartRelay(t, databaseURL, flags...)}
	good := changedObject(harness.Claims("ann", "a"), jsonObject{"aud": "relay"})
	for version, relay := range relays {
		for name, c := range cases {
			t.Run(version+"/"+name, func(t *testing.T) {
				wantAnswer(t, readWith(relay, key.sign(t, name, changedObject(good, c.claims))), "", "")
			})
		}
		t.Run(version+"/a token with no kid", func(t *testing.T) { wantAnswer(t, readWith(relay, key.sign(t, "", good)), "", "") })
	}
}
