// Package auth turns tokens into grants, and grants decide all access.
package auth

import (
	"crypto/sha256"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A Grant is what a token allows. The zero Grant allows nothing.
type Grant struct {
	Subject string
	// ExpiresAt is zero for a grant that needs no token.
	IssuedAt, ExpiresAt time.Time
	// Digest identifies the token. It leaves out the signature, which the holder
	// can rewrite into another that is valid too.
	Digest [sha256.Size]byte

	publish, subscribe, ephemeral protocol.Patterns
}

// Everything is the grant of every client of a relay without tokens.
func Everything() *Grant {
	all, _ := protocol.ParsePatterns("*")
	return &Grant{publish: all, subscribe: all}
}

// CanPublish returns nil if the grant allows such an event on the stream.
func (g *Grant) CanPublish(stream string, ephemeral bool) error {
	if g.publish.Match(stream) || ephemeral && g.ephemeral.Match(stream) {
		return nil
	}
	claim := `"publish"`
	if ephemeral {
		claim += ` or "ephemeral"`
	}
	return protocol.CodeForbidden.Errorf("the token does not allow publishing to %q; get one that lists it under %s", stream, claim)
}

// CanRead returns nil if the grant allows every stream that the patterns could match.
func (g *Grant) CanRead(patterns protocol.Patterns) error {
	// AUTH calls this for every subscription, so the usual answer allocates nothing.
	if g.subscribe.Covers(patterns) {
		return nil
	}
	var refused string
	for pattern := range patterns.All() {
		if one, _ := protocol.ParsePatterns(pattern); !g.subscribe.Covers(one) {
			refused = pattern
			break
		}
	}
	return protocol.CodeForbidden.Errorf(`the token does not allow reading all of %q; ask for less, or get one that lists it under "subscribe"`, refused)
}
