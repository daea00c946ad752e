package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"

	"github.com/gapless-relay/gapless/protocol"
)

const secret, oldSecret = "the-secret-of-today-0123456789abcdef", "the-secret-of-yesterday-0123456789ab"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newVerifier(t *testing.T, config Config) *Verifier {
	verifier := must(NewVerifier(config, slog.New(slog.DiscardHandler)))
	t.Cleanup(verifier.Close)
	return verifier
}

// tokenWith returns a good token but for the changes, where nil removes a claim.
func tokenWith(method jwt.SigningMethod, changes jwt.MapClaims) *jwt.Token {
	now := time.Now().Unix()
	claims := jwt.MapClaims{"sub": "ann", "iat": now, "exp": now + 600, "iss": "us", "aud": "relay", "gapless": struct{}{}}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return jwt.NewWithClaims(method, claims)
}

// wantVerdict expects a refusal that mentions a word, or with no word a grant.
func wantVerdict(t *testing.T, verifier *Verifier, what any, token, word string) {
	t.Helper()
	_, err := verifier.Verify(t.Context(), token)
	if word == "" && err != nil || word != "" && (!errors.Is(err, protocol.CodeUnauthorized) || !strings.Contains(err.Error(), word)) {
		t.Errorf("%.200v: got %v, want %q", what, err, word)
	}
}

func TestEachFlawInTheClaimsIsNamed(t *testing.T) {
	verifier := newVerifier(t, Config{Secrets: []string{secret}, Issuer: "us", Audience: "relay"})
	now := time.Now().Unix()
	type lists = map[string]any
	for _, c := range []struct {
		claim string
		value any
		word  string
	}{
		{"aud", []string{"other", "relay"}, ""},
		{"iat", now + 30, ""},
		{"nbf", now + 30, ""},
		{"exp", float64(now) + 600.5, ""},
		{"role", "unknown claims are ignored", ""},
		{"exp", now, "expired"},
		{"exp", now - 3600, "expired"},
		{"exp", nil, `"exp"`},
		{"iat", nil, `"iat"`},
		{"iat", now * 1000, "milliseconds"}, // no revocation would ever reach it
		{"nbf", now + 300, `"nbf"`},
		{"sub", nil, `"sub"`},
		{"sub", 42, `"sub"`},
		{"sub", "a\nb", `"sub"`},
		{"sub", strings.Repeat("a", 256), `"sub"`},
		{"iss", "them", "Config.JWTIssuer"},
		{"iss", nil, "Config.JWTIssuer"},
		{"aud", "other", "Config.JWTAudience"},
		{"aud", nil, "Config.JWTAudience"},
		{"gapless", nil, `"gapless"`},
		{"gapless", lists{"subscribe": "a"}, "lists"},
		{"gapless", lists{"Subscribe": []string{"a"}}, "unknown field"},
		{"gapless", lists{"publish": []string{"a*"}}, "a*"},
		{"gapless", lists{"subscribe": []string{"$sys"}}, "reserved"},
		{"padding", strings.Repeat("x", MaxTokenBytes), "65536"},
	} {
		token := must(tokenWith(jwt.SigningMethodHS256, jwt.MapClaims{c.claim: c.value}).SignedString([]byte(secret)))
		wantVerdict(t, verifier, c, token, c.word)
	}
}

func TestEverySecretVerifiesAndNoneMayBeShort(t *testing.T) {
	verifier := newVerifier(t, Config{Secrets: []string{secret, oldSecret}})
	for key, word := range map[string]string{secret: "", oldSecret: "", secret + "x": "signature", "": "signature"} {
		wantVerdict(t, verifier, key, must(tokenWith(jwt.SigningMethodHS512, nil).SignedString([]byte(key))), word)
	}
	if _, err := NewVerifier(Config{Secrets: []string{secret, secret[:31]}}, nil); err == nil || strings.Contains(err.Error(), secret[:31]) {
		t.Errorf("got %v, want a refusal that does not quote the short secret", err)
	}
}

func TestAlgorithmIsBoundToTheKey(t *testing.T) {
	rsaKey, ecKey := must(rsa.GenerateKey(rand.Reader, 2048)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	set := jwkset.NewMemoryStorage()
	for metadata, key := range map[*jwkset.JWKMetadataOptions]any{
		{KID: "rsa", ALG: jwkset.AlgRS256}: rsaKey, {KID: "ec"}: ecKey, {KID: "enc", USE: jwkset.UseEnc}: ecKey, {KID: "oct"}: []byte(secret),
	} {
		options := jwkset.JWKOptions{Metadata: *metadata, Marshal: jwkset.JWKMarshalOptions{Private: metadata.KID == "oct"}}
		if err := set.KeyWrite(t.Context(), must(jwkset.NewJWKFromKey(key, options))); err != nil {
			t.Fatal(err)
		}
	}
	published := must(set.JSON(t.Context()))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(published) }))
	defer server.Close()
	verifier := newVerifier(t, Config{JWKSURL: server.URL})
	for _, c := range []struct {
		method    jwt.SigningMethod
		key       any
		kid, word string
	}{
		{jwt.SigningMethodRS256, rsaKey, "rsa", ""},
		{jwt.SigningMethodRS256, rsaKey, "", ""},
		{jwt.SigningMethodES256, ecKey, "ec", ""},
		{jwt.SigningMethodPS256, rsaKey, "rsa", "algorithm"},
		{jwt.SigningMethodRS256, rsaKey, "ec", "algorithm"},
		{jwt.SigningMethodES256, ecKey, "enc", "algorithm"},
		{jwt.SigningMethodHS256, []byte(secret), "oct", "algorithm"},
		{jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "rsa", "algorithm"},
	} {
		token := tokenWith(c.method, nil)
		if c.kid != "" {
			token.Header["kid"] = c.kid
		}
		wantVerdict(t, verifier, token.Header, must(token.SignedString(c.key)), c.word)
	}
}
