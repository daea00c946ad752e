package auth

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"
)

// minRSABits is the least that crypto/rsa verifies with.
const minRSABits = 1024

var publicAlgorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}

// publishedKeys is what one answer of the key server holds. A key that cannot be
// used is skipped, so that one of a new kind does not spoil the set.
type publishedKeys struct {
	usable  []publicKey
	skipped []skippedKey
}

type publicKey struct {
	id string
	// algorithm is empty if the key may verify any of its kind.
	algorithm string
	key       any
}

type skippedKey struct{ id, reason string }

// parseKeys reads a JSON Web Key Set, or an object of PEM certificates by key id.
func parseKeys(document []byte) (*publishedKeys, error) {
	keys := new(publishedKeys)
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(document, &set) == nil && set.Keys != nil {
		for _, member := range set.Keys {
			keys.add(parseJWK(member))
		}
		return keys, nil
	}
	var members map[string]any
	_ = json.Unmarshal(document, &members) // anything else has no members
	if members["jwks_uri"] != nil {
		return nil, errors.New(`its answer is an OpenID configuration; give the address that it lists as "jwks_uri"`)
	}
	for _, id := range slices.Sorted(maps.Keys(members)) {
		text, _ := members[id].(string)
		if block, _ := pem.Decode([]byte(text)); block != nil {
			keys.add(parseCertificate(id, block.Bytes))
		}
	}
	if len(keys.usable)+len(keys.skipped) == 0 {
		return nil, errors.New("its answer is neither a JSON Web Key Set nor an object of PEM certificates; check the address")
	}
	return keys, nil
}

// parseJWK reads only the key and what it is for. Its certificates and thumbprints
// add nothing to the trust in the key server, and issuers get them wrong.
func parseJWK(member []byte) (publicKey, error) {
	var jwk struct {
		Kid, Alg, Use, Kty, Crv, N, E, X, Y string
		Operations                          []string `json:"key_ops"`
	}
	err := json.Unmarshal(member, &jwk)
	key := publicKey{id: jwk.Kid, algorithm: jwk.Alg}
	switch {
	case err != nil:
		return key, errors.New("it is not an object with the members and types of RFC 7517")
	case jwk.Use != "" && jwk.Use != "sig",
		len(jwk.Operations) > 0 && !slices.Contains(jwk.Operations, "verify") && !slices.Contains(jwk.Operations, "sign"):
		return key, errors.New(`its "use" or "key_ops" says that it is not for signatures`)
	case jwk.Kty == "oct":
		return key, errors.New("it is a secret, which a published key set must not hold")
	case jwk.Alg != "" && !slices.Contains(publicAlgorithms, jwk.Alg):
		return key, fmt.Errorf(`its "alg" is %.32q, and not one of %v`, jwk.Alg, publicAlgorithms)
	}
	parsed, err := jwkset.NewJWKFromMarshal(
		jwkset.JWKMarshal{KTY: jwkset.KTY(jwk.Kty), CRV: jwkset.CRV(jwk.Crv), N: jwk.N, E: jwk.E, X: jwk.X, Y: jwk.Y},
		jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{})
	key.key = parsed.Key()
	return key, err
}

// parseCertificate ignores dates and signers: the key server says which keys are current.
func parseCertificate(id string, der []byte) (publicKey, error) {
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return publicKey{id: id}, err
	}
	return publicKey{id: id, key: certificate.PublicKey}, nil
}

func (p *publishedKeys) add(key publicKey, err error) {
	if err == nil {
		err = checkKind(key.key)
	}
	if err != nil {
		p.skipped = append(p.skipped, skippedKey{fmt.Sprintf("%.128s", key.id), fmt.Sprintf("%.256s", err)})
		return
	}
	p.usable = append(p.usable, key)
}

func checkKind(key any) error {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if key.N.BitLen() < minRSABits {
			return fmt.Errorf("it has %d bits; use an RSA key of 2048 or more", key.N.BitLen())
		}
	case *ecdsa.PublicKey, ed25519.PublicKey:
	default:
		return errors.New("it is not an RSA, ECDSA or Ed25519 key")
	}
	return nil
}

// match returns every key that may have signed a token, since RFC 7517 lets keys
// share an id. It reports false if the token names an id that no key has.
func (p *publishedKeys) match(token *jwt.Token) (matches jwt.VerificationKeySet, known bool) {
	id, named := token.Header["kid"]
	for _, key := range p.usable {
		if named && id != key.id {
			continue
		}
		known = true
		if key.algorithm == "" || key.algorithm == token.Method.Alg() {
			matches.Keys = append(matches.Keys, key.key)
		}
	}
	return matches, known || !named
}
