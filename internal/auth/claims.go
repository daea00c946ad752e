package auth

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/protocol"
)

// defaultClaim holds a token's rights, unless [Config.Claim] names another.
const defaultClaim = "gapless"

// Access lists the patterns that a token allows.
type Access struct {
	Publish   []string `json:"publish,omitempty"`
	Subscribe []string `json:"subscribe,omitempty"`
	Ephemeral []string `json:"ephemeral,omitempty"`
	Erase     []string `json:"erase,omitempty"`
	End       []string `json:"end,omitempty"`
	Presence  []string `json:"presence,omitempty"`
	Consume   []string `json:"consume,omitempty"`
}

// claims finds each claim by its exact name, as RFC 7519 asks. Decoding into a
// struct would also take "GAPLESS" or "Sub", which an issuer may let its users set.
type claims struct {
	jwt.RegisteredClaims
	all map[string]json.RawMessage
}

func (c *claims) UnmarshalJSON(payload []byte) error {
	if err := json.Unmarshal(payload, &c.all); err != nil {
		return err
	}
	for name, field := range map[string]any{
		"iss": &c.Issuer, "sub": &c.Subject, "aud": &c.Audience, "exp": &c.ExpiresAt, "nbf": &c.NotBefore, "iat": &c.IssuedAt,
	} {
		if value, present := c.all[name]; present {
			if err := json.Unmarshal(value, field); err != nil {
				return err
			}
		}
	}
	return nil
}

// GetAudience lets "client_id" stand in for a missing "aud". Beside an "aud" it
// does not count, since that token was made for another service.
func (c *claims) GetAudience() (jwt.ClaimStrings, error) {
	var client string
	if _, present := c.all["aud"]; !present && json.Unmarshal(c.all["client_id"], &client) == nil {
		return jwt.ClaimStrings{client}, nil
	}
	return c.Audience, nil
}

// claimName returns the name of the claim that holds the rights.
func (c Config) claimName() (string, error) {
	if slices.Contains([]string{"iss", "sub", "aud", "exp", "nbf", "iat", "jti", "client_id"}, c.Claim) {
		return "", fmt.Errorf("%s cannot be %q, which has a meaning of its own; name the claim that holds the rights, such as %q",
			c.Names.Of(setting.JWTClaim), c.Claim, defaultClaim)
	}
	return cmp.Or(c.Claim, defaultClaim), nil
}

// Sign returns a token for the subject. Of config it uses the first secret, the
// issuer, the audience and the claim's name.
func Sign(config Config, subject string, access Access, ttl time.Duration) (string, error) {
	claim, err := config.claimName()
	if err = cmp.Or(err, config.checkSecrets(), checkSubject(subject)); err != nil {
		return "", err
	}
	rights, _ := json.Marshal(access) // strings cannot fail
	if err := new(Grant).readRights(claim, rights); err != nil {
		return "", err
	}
	now := time.Now()
	payload := jwt.MapClaims{"sub": subject, "iat": now.Unix(), "exp": now.Add(ttl).Unix(), claim: access}
	if config.Issuer != "" {
		payload["iss"] = config.Issuer
	}
	if config.Audience != "" {
		payload["aud"] = []string{config.Audience}
	}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, payload).SignedString([]byte(config.Secrets[0]))
}

func checkSubject(subject string) error {
	if protocol.CheckKey(subject) != nil {
		return errors.New(`"sub" must be 1 to 255 bytes of UTF-8 with no control character`)
	}
	return nil
}

// grant reads the claims of a verified token.
func (c *claims) grant(v *Verifier, token string) (*Grant, error) {
	if c.IssuedAt == nil || c.ExpiresAt == nil {
		return nil, errors.New(`"iat" or "exp" is missing; set both`)
	}
	if err := checkSubject(c.Subject); err != nil {
		return nil, err
	}
	rights, present := c.all[v.claim]
	if v.claimOptional && (!present || string(rights) == "null") {
		rights = []byte("{}")
	} else if !present {
		return nil, fmt.Errorf(`it has no %q claim; add one such as {"subscribe":["chat.*"]}, name yours with %s, or keep rights in the database with %s`,
			v.claim, v.names.Of(setting.JWTClaim), v.names.Of(setting.StoredGrants))
	}
	signed := token[:strings.LastIndexByte(token, '.')]
	g := &Grant{Subject: c.Subject, IssuedAt: c.IssuedAt.Time, ExpiresAt: c.ExpiresAt.Time, Digest: sha256.Sum256([]byte(signed))}
	return g, g.readRights(v.claim, rights)
}

// readRights takes an object of lists, or a string that holds one, since some issuers have only strings.
func (g *Grant) readRights(claim string, rights []byte) error {
	var text string
	if json.Unmarshal(rights, &text) == nil {
		rights = []byte(text)
	}
	// A map, because a struct would also take "Publish" for "publish".
	var lists map[string][]string
	if json.Unmarshal(rights, &lists) != nil || lists == nil {
		return fmt.Errorf(`%q must be an object of lists, as in {"subscribe":["chat.*"]}, or that JSON in a string`, claim)
	}
	return g.allow(lists)
}
