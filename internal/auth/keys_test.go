package auth

import (
	"strings"
	"testing"
)

func TestEachUnusableKeyIsSkippedWithItsReason(t *testing.T) {
	const x = `"x":"11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"`
	for key, word := range map[string]string{
		`"a string"`:                   "RFC 7517",
		`{"kty":"future"}`:             "future",
		`{"kty":"oct","k":"c2VjcmV0"}`: "is a secret",
		`{"kty":"RSA","e":"AQAB"}`:     `"n"`,
		`{"kty":"RSA","e":"AQAB","n":"` + strings.Repeat("_", 64) + `"}`: "384 bits",
		`{"kty":"OKP","crv":"X25519",` + x + `}`:                         "not an RSA",
		`{"kty":"OKP","crv":"Ed25519","alg":"HS256",` + x + `}`:          "HS256",
		`{"kty":"OKP","crv":"Ed25519","key_ops":["encrypt"],` + x + `}`:  "not for signatures",
	} {
		keys := must(parseKeys([]byte(`{"keys":[` + key + `,{"kty":"OKP","crv":"Ed25519",` + x + `}]}`)))
		if len(keys.usable) != 1 || len(keys.skipped) != 1 || !strings.Contains(keys.skipped[0].reason, word) {
			t.Errorf("%s left %d usable and skipped %q, want only it skipped for %q", key, len(keys.usable), keys.skipped, word)
		}
	}
}

// Such an answer is an outage, in which the known keys stay in use.
func TestAnotherDocumentIsNotAnEmptySet(t *testing.T) {
	for document, word := range map[string]string{
		`{}`: "neither", `[]`: "neither", `null`: "neither", `{"error":"busy"}`: "neither", `{"keys":null}`: "neither",
		`{"issuer":"us","jwks_uri":"elsewhere"}`: "jwks_uri",
	} {
		if _, err := parseKeys([]byte(document)); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("%s got %v, want an error that mentions %q", document, err, word)
		}
	}
}
