// Package revocation decides which tokens a node refuses as revoked.
//
// A revocation refuses a subject's tokens with an "iat" up to its second. That
// misses a token whose issuer's clock is fast. But a token that a node saw before
// the revocation was signed before it, whatever it claims. The node lists such a
// token by its digest, and the database passes that on to every node.
package revocation

import (
	"crypto/sha256"
	"maps"
	"time"
)

// maxSightings is the size of each of a [List]'s two generations of sightings.
const maxSightings = 5000

// A Subject is the latest revocation of one subject.
type Subject struct {
	Name string
	// Through is the last second of issue that is refused.
	Through int64
	// Stamp tells a new revocation from one that is read again.
	Stamp int64
	// At is when it was made, by this node's clock.
	At time.Time
}

// A Token identifies one token. Its times are seconds since the Unix epoch.
type Token struct {
	Digest  [sha256.Size]byte
	Subject string
	// IssuedAt is unknown, and 0, for a token that was read from the database.
	IssuedAt, ExpiresAt int64
}

// A Sighting says that a node had a token by some time.
type Sighting struct {
	Token
	At time.Time
}

// Misses reports whether the token was signed before the revocation, and yet has a later "iat".
func (s Subject) Misses(seen Sighting) bool { return seen.At.Before(s.At) && seen.IssuedAt > s.Through }

// A List is what one node knows to be revoked. It is not safe for concurrent use.
type List struct {
	subjects map[string]subjectEntry
	// tokenExpiries has the tokens that are refused one by one.
	tokenExpiries map[[sha256.Size]byte]int64
	// pruneAt is the size of expiries at which its expired tokens are next removed.
	pruneAt int
	// recent and older have the latest tokens that were seen before their own "iat", so
	// that a revocation finds them after their request or connection has ended. When
	// recent is full it replaces older, which bounds them with no timer.
	recent, older map[[sha256.Size]byte]Sighting
}

type subjectEntry struct{ through, stamp int64 }

// NewList returns a list that refuses nothing.
func NewList() *List {
	return &List{subjects: map[string]subjectEntry{}, tokenExpiries: map[[sha256.Size]byte]int64{}, recent: map[[sha256.Size]byte]Sighting{}}
}

// Refuses reports whether the token is revoked.
func (l *List) Refuses(token Token) bool {
	subject, revoked := l.subjects[token.Subject]
	_, listed := l.tokenExpiries[token.Digest]
	return listed || revoked && token.IssuedAt <= subject.through
}

// AddSubject reports whether the revocation is new.
func (l *List) AddSubject(s Subject) bool {
	before, had := l.subjects[s.Name]
	l.subjects[s.Name] = subjectEntry{max(before.through, s.Through), s.Stamp}
	return !had || before.stamp != s.Stamp || before.through < s.Through
}

// AddToken refuses a token until it expires, and reports whether that is new.
func (l *List) AddToken(token Token) bool {
	now := time.Now().Unix()
	if _, listed := l.tokenExpiries[token.Digest]; listed || token.ExpiresAt < now {
		return false
	}
	if len(l.tokenExpiries) >= l.pruneAt {
		maps.DeleteFunc(l.tokenExpiries, func(_ [sha256.Size]byte, expiry int64) bool { return expiry < now })
		l.pruneAt = 2 * len(l.tokenExpiries)
	}
	l.tokenExpiries[token.Digest] = token.ExpiresAt
	return true
}

// Observe remembers the first sighting of a token whose "iat" has not yet come.
func (l *List) Observe(seen Sighting) {
	if _, remembered := l.recent[seen.Digest]; remembered || seen.IssuedAt <= seen.At.Unix() {
		return
	}
	if first, remembered := l.older[seen.Digest]; remembered {
		seen = first
	}
	if len(l.recent) >= maxSightings {
		l.recent, l.older = map[[sha256.Size]byte]Sighting{}, l.recent
	}
	l.recent[seen.Digest] = seen
}

// Missed returns the observed tokens that the revocations, given by subject, miss.
func (l *List) Missed(revocations map[string]Subject) (missed []Token) {
	if len(revocations) == 0 {
		return nil
	}
	for _, generation := range []map[[sha256.Size]byte]Sighting{l.older, l.recent} {
		for _, seen := range generation {
			if subject, revoked := revocations[seen.Subject]; revoked && subject.Misses(seen) {
				missed = append(missed, seen.Token)
			}
		}
	}
	return missed
}
