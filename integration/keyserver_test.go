package integration

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

type jsonObject = map[string]any

// A signingKey is published in the forms that identity providers use.
type signingKey struct {
	private     crypto.Signer
	method      jwt.SigningMethod
	members     jsonObject
	certificate []byte
}

// rsaSigningKey is shared, since it is slow to make.
var rsaSigningKey = sync.OnceValue(func() signingKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		panic(err)
	}
	return signingKey{key, jwt.SigningMethodRS256, jsonObject{"kty": "RSA", "n": base64url(key.N.Bytes()), "e": "AQAB"}, certificate}
})

func newECSigningKey(t *testing.T) signingKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	point, err := key.PublicKey.Bytes()
	if err != nil {
		t.Fatal(err)
	}
	return signingKey{key, jwt.SigningMethodES256, jsonObject{"kty": "EC", "crv": "P-256", "x": base64url(point[1:33]), "y": base64url(point[33:])}, nil}
}

func base64url(b []byte) string { return base64.RawURLEncoding.EncodeToString(b) }

// changedObject returns a copy with the changes, where nil removes a member.
func changedObject(object, changes jsonObject) jsonObject {
	object = maps.Clone(object)
	maps.Copy(object, changes)
	maps.DeleteFunc(object, func(_ string, value any) bool { return value == nil })
	return object
}

func (k signingKey) jwk(id string, changes jsonObject) jsonObject {
	return changedObject(changedObject(k.members, jsonObject{"kid": id, "use": "sig", "alg": k.method.Alg()}), changes)
}

// hexThumbprint gives the certificate with an "x5t" that encodes hex digits, as older Auth0 keys have.
func (k signingKey) hexThumbprint() jsonObject {
	return jsonObject{"x5c": [][]byte{k.certificate}, "x5t": base64url(fmt.Appendf(nil, "%X", sha1.Sum(k.certificate)))}
}

func (k signingKey) certificatePEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.certificate}))
}

func (k signingKey) sign(t *testing.T, id string, claims jsonObject) string {
	t.Helper()
	return harness.SignWith(t, k.method, k.private, id, claims)
}

func keySetOf(keys ...any) jsonObject { return jsonObject{"keys": append([]any{}, keys...)} }

// A keyServer answers one path on loopback with a document that can be replaced.
type keyServer struct {
	origin   string
	document atomic.Value
}

func newKeyServer(t *testing.T, path string, document jsonObject) *keyServer {
	s, mux := new(keyServer), http.NewServeMux()
	s.document.Store(document)
	mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(s.document.Load()) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.origin = server.URL
	return s
}
