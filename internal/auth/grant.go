// Package auth turns credentials into grants, and grants decide all access.
package auth

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A Right is one thing that may be done with a stream.
type Right uint8

// The rights that a node knows.
const (
	Subscribe Right = iota
	Publish
	Ephemeral
	Erase
	End
	Presence
	// Consume goes by a consumer's name, and not by a stream's.
	Consume

	rightCount
)

var rightNames = [rightCount]string{"subscribe", "publish", "ephemeral", "erase", "end", "presence", "consume"}

func (r Right) String() string { return rightNames[r] }

// ParseRight takes a right's name in a token or in the database.
func ParseRight(name string) (right Right, known bool) {
	i := slices.Index(rightNames[:], name)
	return Right(i), i >= 0
}

// Stored are the rights that a subject has in the database. They may change at any time.
type Stored interface {
	// Allows reports whether the right holds for a stream, or for all of a pattern.
	Allows(right Right, pattern string) bool
	// AppendReadable appends valid patterns that together are the part of these that may be read.
	AppendReadable(dst []string, patterns protocol.Patterns) []string
}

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
	// Stored, unless nil, adds to its own rights.
	Stored Stored

	own [rightCount]protocol.Patterns
}

// allow takes lists of patterns, by the name of their right.
func (g *Grant) allow(lists map[string][]string) (err error) {
	for name, list := range lists {
		right, known := ParseRight(name)
		if !known {
			return fmt.Errorf(`the rights have the unknown field %.64q; use "publish", "subscribe", "ephemeral", "erase", "end", "presence" and "consume"`, name)
		}
		if g.own[right], err = protocol.ParsePatterns(list...); err != nil {
			return fmt.Errorf("%q: %s", name, protocol.AsError(err).Message)
		}
		for _, pattern := range list {
			if protocol.IsReserved(pattern) {
				return fmt.Errorf(`%q: pattern %.64q is reserved; leave it out, since the right to read a stream covers its presence events`, name, pattern)
			}
			g.Bytes += len(pattern) + 32
		}
	}
	return nil
}

var everyStream, _ = protocol.ParsePatterns("*")

// Everything is the grant of every client of a relay without tokens.
func Everything() *Grant {
	g := new(Grant)
	for right := range g.own {
		g.own[right] = everyStream
	}
	return g
}

// Allows reports whether the right holds for a stream, or for all of a pattern.
func (g *Grant) Allows(right Right, pattern string) bool {
	if right == Subscribe {
		pattern = strings.TrimPrefix(pattern, protocol.PresencePrefix)
	}
	return g.own[right].Match(pattern) || g.Stored != nil && g.Stored.Allows(right, pattern)
}

// CanPublish returns nil if the grant allows such an event on the stream.
func (g *Grant) CanPublish(stream string, ephemeral bool) error {
	if g.Allows(Publish, stream) || ephemeral && g.Allows(Ephemeral, stream) {
		return nil
	}
	rights := `"publish"`
	if ephemeral {
		rights += ` or "ephemeral"`
	}
	return g.refuse("publish to", "publishing to", stream, "", rights)
}

// CanErase returns nil if the grant allows erasing the stream's events.
func (g *Grant) CanErase(stream string) error {
	if g.Allows(Erase, stream) {
		return nil
	}
	return g.refuse("erase from", "erasing from", stream, "", `"erase"`)
}

// CanEnd returns nil if the grant allows an event that it may publish to be the stream's final one.
func (g *Grant) CanEnd(stream string) error {
	if g.Allows(End, stream) {
		return nil
	}
	return g.refuse("end", "ending", stream, "", `"end"`)
}

// CanJoin returns nil if the grant allows being present on the stream.
func (g *Grant) CanJoin(stream string) error {
	if g.Allows(Presence, stream) {
		return nil
	}
	return g.refuse("join", "joining", stream, "", `"presence"`)
}

// CanConsume returns nil if the grant allows working for the consumer of this name.
func (g *Grant) CanConsume(name string) error {
	if g.Allows(Consume, name) {
		return nil
	}
	return g.refuse("consume as", "consuming as", name, "", `"consume"`)
}

// CanRead returns nil if the grant allows every stream that the patterns could match.
func (g *Grant) CanRead(patterns protocol.Patterns) error {
	for pattern := range patterns.All() {
		if !g.Allows(Subscribe, pattern) {
			return g.refuse("read all of", "reading all of", strings.TrimPrefix(pattern, protocol.PresencePrefix), "ask for less, or ", `"subscribe"`)
		}
	}
	return nil
}

// refuse names the remedy that suits where the grant's rights come from.
func (g *Grant) refuse(do, doing, pattern, otherRemedy, rights string) error {
	refuse := protocol.CodeForbidden.Errorf
	switch {
	case g.Stored != nil:
		return refuse("this user may not %s %q; %shave the application grant %s with gapless.allow", do, pattern, otherRemedy, rights)
	case g.FromLogin:
		return refuse("this user may not %s %q; %shave the application allow it, and connect again", do, pattern, otherRemedy)
	}
	return refuse("the token does not allow %s %q; %sget one that lists it under %s", doing, pattern, otherRemedy, rights)
}

// Readable returns the part of the patterns that the grant allows reading.
func (g *Grant) Readable(patterns protocol.Patterns) protocol.Patterns {
	streams, watched := split(patterns)
	return union(g.readable(streams), g.readable(watched))
}

func (g *Grant) readable(patterns protocol.Patterns) protocol.Patterns {
	own := g.own[Subscribe].Intersect(patterns)
	if g.Stored == nil {
		return own
	}
	all, _ := protocol.ParsePatterns(g.Stored.AppendReadable(slices.Collect(own.All()), patterns)...) // each is valid
	return all
}

// ReadsDiffer returns patterns outside which the two grants' own rights allow the same reads.
func (g *Grant) ReadsDiffer(other *Grant) protocol.Patterns {
	_, added, removed := g.own[Subscribe].Replace(everyStream, other.own[Subscribe])
	within, _ := protocol.ParsePatterns(append(added, removed...)...) // each is valid
	return within
}
