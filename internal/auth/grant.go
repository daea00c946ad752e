// Package auth turns credentials into grants, and grants decide all access.
package auth

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A Grant is what a client may do. The zero Grant allows nothing.
type Grant struct {
	Subject string
	// ExpiresAt is zero for a grant that does not expire.
	IssuedAt, ExpiresAt time.Time
	// Digest identifies the token. It leaves out the signature, which the holder
	// can rewrite into another that is valid too.
	Digest [sha256.Size]byte
	// FromLogin is set if the grant came from the application's login, and not from a token.
	FromLogin bool
	// Bytes is roughly the memory of its patterns.
	Bytes int

	publish, subscribe, ephemeral, erase, end protocol.Patterns
}

// allow takes lists of patterns, by the name of their right.
func (g *Grant) allow(lists map[string][]string) (err error) {
	rights := map[string]*protocol.Patterns{
		"publish": &g.publish, "subscribe": &g.subscribe, "ephemeral": &g.ephemeral, "erase": &g.erase, "end": &g.end,
	}
	for name, list := range lists {
		right, known := rights[name]
		if !known {
			return fmt.Errorf(`the rights have the unknown field %.64q; use "publish", "subscribe", "ephemeral", "erase" and "end"`, name)
		}
		if *right, err = protocol.ParsePatterns(list...); err != nil {
			return fmt.Errorf("%q: %s", name, protocol.AsError(err).Message)
		}
		for _, pattern := range list {
			g.Bytes += len(pattern) + 32
		}
	}
	return nil
}

// Everything is the grant of every client of a relay without tokens.
func Everything() *Grant {
	all, _ := protocol.ParsePatterns("*")
	return &Grant{publish: all, subscribe: all, erase: all, end: all}
}

// CanPublish returns nil if the grant allows such an event on the stream.
func (g *Grant) CanPublish(stream string, ephemeral bool) error {
	if g.publish.Match(stream) || ephemeral && g.ephemeral.Match(stream) {
		return nil
	}
	if g.FromLogin {
		return protocol.CodeForbidden.Errorf("this user may not publish to %q; have the application allow it, and connect again", stream)
	}
	claim := `"publish"`
	if ephemeral {
		claim += ` or "ephemeral"`
	}
	return protocol.CodeForbidden.Errorf("the token does not allow publishing to %q; get one that lists it under %s", stream, claim)
}

// CanErase returns nil if the grant allows erasing the stream's events.
func (g *Grant) CanErase(stream string) error {
	if g.erase.Match(stream) {
		return nil
	} else if g.FromLogin {
		return protocol.CodeForbidden.Errorf("this user may not erase from %q; have the application allow it, and connect again", stream)
	}
	return protocol.CodeForbidden.Errorf(`the token does not allow erasing from %q; get one that lists it under "erase"`, stream)
}

// CanEnd returns nil if the grant allows an event that it may publish to be the stream's final one.
func (g *Grant) CanEnd(stream string) error {
	if g.end.Match(stream) {
		return nil
	} else if g.FromLogin {
		return protocol.CodeForbidden.Errorf("this user may not end %q; have the application allow it, and connect again", stream)
	}
	return protocol.CodeForbidden.Errorf(`the token does not allow ending %q; get one that lists it under "end"`, stream)
}

// Readable returns the part of the patterns that the grant allows reading, or an error if there is none.
func (g *Grant) Readable(patterns protocol.Patterns) (protocol.Patterns, error) {
	// Two patterns either share no stream, or one lies inside the other.
	var inside []string
	for _, pair := range [][2]protocol.Patterns{{patterns, g.subscribe}, {g.subscribe, patterns}} {
		for pattern := range pair[0].All() {
			if pair[1].Match(pattern) {
				inside = append(inside, pattern)
			}
		}
	}
	if len(inside) == 0 {
		return protocol.Patterns{}, g.CanRead(patterns)
	}
	return protocol.ParsePatterns(inside...)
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
	if g.FromLogin {
		return protocol.CodeForbidden.Errorf("this user may not read all of %q; ask for less, or have the application allow it and connect again", refused)
	}
	return protocol.CodeForbidden.Errorf(`the token does not allow reading all of %q; ask for less, or get one that lists it under "subscribe"`, refused)
}
