package integration

import (
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

const keysGauge = "gapless_jwks_keys"

func readWith(relay *harness.Relay, token string) harness.Answer {
	return relay.Page("stream=a", harness.Bearer(token))
}

func TestAKeyWorksWhateverComesWithIt(t *testing.T) {
	t.Parallel()
	key := rsaSigningKey()
	extras := map[string]jsonObject{
		"a thumbprint in hex":     key.hexThumbprint(),
		"a broken certificate":    {"x5c": []string{"not base64"}},
		"a certificate's address": {"x5u": "not an address"},
		"an unknown operation":    {"key_ops": []string{"verify", "attest"}},
	}
	var keys []any
	for id, extra := range extras {
		keys = append(keys, key.jwk(id, extra))
	}
	relay := harness.NewRelay(t, "--jwks-url", newKeyServer(t, "/", keySetOf(keys...)).origin)
	for id := range extras {
		t.Run(id, func(t *testing.T) {
			wantAnswer(t, readWith(relay, key.sign(t, id, harness.Claims("ann", "a"))), "", "")
		})
	}
}

func TestEveryKeyWithATokensIDIsTried(t *testing.T) {
	t.Parallel()
	first, second, third := newECSigningKey(t), newECSigningKey(t), rsaSigningKey()
	server := newKeyServer(t, "/", keySetOf(first.jwk("same", nil), second.jwk("same", nil), third.jwk("same", nil), first.jwk("other", nil)))
	relay, claims := harness.NewRelay(t, "--jwks-url", server.origin), harness.Claims("ann", "a")
	for _, key := range []signingKey{first, second, third} {
		wantAnswer(t, readWith(relay, key.sign(t, "same", claims)), "", "")
	}
	wantAnswer(t, readWith(relay, second.sign(t, "other", claims)), protocol.CodeUnauthorized, "signature")
}

func TestSkippedKeysAreLoggedOnceAndAnEmptySetShows(t *testing.T) {
	t.Parallel()
	key, claims := newECSigningKey(t), harness.Claims("ann", "a")
	unusable := []any{
		key.jwk("for-encryption", jsonObject{"use": "enc"}),
		key.jwk("new\nlevel=ERROR", jsonObject{"kty": "future"}),
		key.jwk("mistyped", jsonObject{"x": 7}),
	}
	server := newKeyServer(t, "/", keySetOf(unusable...))
	relay := harness.NewRelay(t, "--jwks-url", server.origin)
	relay.WaitForOutput("no usable key")
	if _, metrics := harness.Get(t, "http://"+relay.AdminAddr+"/metrics"); !strings.Contains(metrics, "\n"+keysGauge+" 0\n") {
		t.Errorf("%s is not 0", keysGauge)
	}

	server.document.Store(keySetOf(append(unusable, key.jwk("good", nil))...))
	wantAnswer(t, readWith(relay, key.sign(t, "good", claims)), "", "")
	wantMetric(t, relay, keysGauge, 1)
	log := relay.Stop().Stderr
	for _, id := range []string{"for-encryption", `"new\nlevel=ERROR"`, "mistyped"} {
		if got := strings.Count(log, "kid="+id+" reason="); got != 1 {
			t.Errorf("the key %s is logged %d times, want once:\n%s", id, got, log)
		}
	}
}

func TestKeysWithNeitherIssuerNorAudienceDrawAWarning(t *testing.T) {
	t.Parallel()
	databaseURL, jwks := harness.NewDatabase(t), harness.NewJWKS(t)
	for flag, want := range map[string]bool{"--log-level=warn": true, "--jwt-issuer=us": false, "--jwt-audience=relay": false} {
		log := harness.StartRelay(t, databaseURL, "--jwks-url", jwks.URL, flag).Stop().Stderr
		if strings.Contains(log, "another tenant") != want {
			t.Errorf("with %s, want a warning: %t, but the log is:\n%s", flag, want, log)
		}
	}
}
