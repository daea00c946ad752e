package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// MaxTokenBytes bounds a token.
	MaxTokenBytes = 64 << 10
	// minSecretBytes is the size of the hash, which RFC 7518 asks of an HS256 key.
	minSecretBytes = 32
	// clockSkew is allowed for "nbf" and "iat". Expiry gets none.
	clockSkew = time.Minute
)

// Config says whose tokens to accept.
type Config struct {
	Secrets          []string
	JWKSURL          string
	Issuer, Audience string
	// Claim names the claim that holds the rights. Empty means "gapless".
	Claim string
	// ClaimOptional accepts a token without that claim, which then has no rights of its own.
	ClaimOptional bool
	Names         setting.Names
}

// ErrExpired refuses a token, or ends the session that had it.
var ErrExpired = protocol.CodeUnauthorized.Errorf("the token has expired; get a new one")

var errCritical = protocol.CodeUnauthorized.Errorf(`the token's header has "crit", and this relay knows no extension; sign it without`)

// A Verifier checks tokens.
type Verifier struct {
	parser        *jwt.Parser
	claim         string
	claimOptional bool
	names         setting.Names
	secrets       jwt.VerificationKeySet
	keys          *keySet // nil without a JWKS address
}

// NewVerifier returns a Verifier, which the caller must close.
func NewVerifier(config Config, log *slog.Logger) (*Verifier, error) {
	claim, err := config.claimName()
	if err = cmp.Or(err, config.checkSecrets()); err != nil {
		return nil, err
	}
	v := &Verifier{claim: claim, claimOptional: config.ClaimOptional, names: config.Names}
	algorithms := []string{}
	for _, secret := range config.Secrets {
		v.secrets.Keys = append(v.secrets.Keys, []byte(secret))
	}
	if len(config.Secrets) > 0 {
		algorithms = append(algorithms, "HS256", "HS384", "HS512")
	}
	if config.JWKSURL != "" {
		algorithms = append(algorithms, publicAlgorithms...)
		if v.keys, err = newKeySet(config.JWKSURL, config.Names.Of(setting.JWKSURL), log); err != nil {
			return nil, err
		}
		if config.Issuer == "" && config.Audience == "" {
			log.Warn(fmt.Sprintf("INSECURE: any token that the keys of %s sign is accepted, even one for another tenant or application; set %s and %s",
				v.names.Of(setting.JWKSURL), v.names.Of(setting.JWTIssuer), v.names.Of(setting.JWTAudience)))
		}
	}
	// "iat" is checked because a token from the future could not be revoked.
	options := []jwt.ParserOption{jwt.WithValidMethods(algorithms), jwt.WithLeeway(clockSkew), jwt.WithIssuedAt(), jwt.WithIssuer(config.Issuer)}
	if config.Audience != "" {
		options = append(options, jwt.WithAudience(config.Audience))
	}
	v.parser = jwt.NewParser(options...)
	return v, nil
}

func (c Config) checkSecrets() error {
	for _, secret := range c.Secrets {
		if len(secret) < minSecretBytes {
			return fmt.Errorf("a secret of %s is too short, at %d bytes; give %d or more, such as the output of `openssl rand -hex 32`",
				c.Names.Of(setting.JWTSecrets), len(secret), minSecretBytes)
		}
	}
	return nil
}

// Close stops refreshing keys.
func (v *Verifier) Close() {
	if v.keys != nil {
		v.keys.close()
	}
}

// PublishedKeys counts the usable keys of the JWKS address. It reports false if
// there is no such address, as for a nil Verifier.
func (v *Verifier) PublishedKeys() (count int, configured bool) {
	if v == nil || v.keys == nil {
		return 0, false
	}
	if keys := v.keys.current(); keys != nil {
		count = len(keys.usable)
	}
	return count, true
}

// Verify returns the token's grant. It fails with [protocol.CodeUnauthorized], or
// with [protocol.CodeUnavailable] if the keys cannot be had. No error quotes the token.
func (v *Verifier) Verify(ctx context.Context, token string) (*Grant, error) {
	if token == "" {
		return nil, protocol.CodeUnauthorized.Errorf(
			`this relay needs a token; send it in HELLO, as "Authorization: Bearer", or as a client's token option`)
	} else if len(token) > MaxTokenBytes {
		return nil, protocol.CodeUnauthorized.Errorf("the token is over %d bytes; grant prefixes in place of many names", MaxTokenBytes)
	}
	var c claims
	_, err := v.parser.ParseWithClaims(token, &c, func(t *jwt.Token) (any, error) {
		// RFC 7515 voids a token with a critical extension that its reader does not know.
		if _, critical := t.Header["crit"]; critical {
			return nil, errCritical
		}
		// An HMAC is checked against secrets alone, so a public key can never serve as one.
		if _, hmac := t.Method.(*jwt.SigningMethodHMAC); hmac {
			return v.secrets, nil
		}
		return v.keys.find(ctx, t)
	})
	if err != nil {
		return nil, v.explain(err)
	}
	grant, err := c.grant(v, token)
	if err != nil {
		return nil, protocol.CodeUnauthorized.Errorf("the token is invalid: %v", err)
	} else if !time.Now().Before(grant.ExpiresAt) {
		return nil, ErrExpired
	}
	return grant, nil
}

// explain drops the library's text, which may quote parts of the token.
func (v *Verifier) explain(err error) error {
	refuse := protocol.CodeUnauthorized.Errorf
	switch {
	case errors.Is(err, errKeysUnreachable):
		return errKeysUnreachable
	case errors.Is(err, errCritical):
		return errCritical
	case errors.Is(err, jwt.ErrTokenMalformed):
		return refuse(`the token is not a JWT with a string as "sub" and numbers as "iat" and "exp"; make one with "gapless token"`)
	case errors.Is(err, jwt.ErrTokenExpired):
		return ErrExpired
	case errors.Is(err, jwt.ErrTokenNotValidYet):
		return refuse(`the token is not valid yet; check its "nbf" and the clocks`)
	case errors.Is(err, jwt.ErrTokenUsedBeforeIssued):
		return refuse(`the token's "iat" is in the future; give it in seconds, not milliseconds, and check the clocks`)
	case errors.Is(err, jwt.ErrTokenInvalidClaims):
		return refuse(`the token is not meant for this relay; its "iss" must match %s, and its "aud" (without one, "client_id") %s`,
			v.names.Of(setting.JWTIssuer), v.names.Of(setting.JWTAudience))
	}
	return refuse("the token's signature is not by a key and algorithm that this relay accepts; check %s or %s",
		v.names.Of(setting.JWTSecrets), v.names.Of(setting.JWKSURL))
}
