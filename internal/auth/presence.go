package auth

import (
	"slices"
	"strings"

	"github.com/gapless-relay/gapless/protocol"
)

// WithPresence adds to some streams those of their presence events, which the same right reads.
func WithPresence(streams protocol.Patterns) protocol.Patterns { return union(streams, streams) }

// union returns some streams, and the presence events of others.
func union(streams, watched protocol.Patterns) protocol.Patterns {
	if watched.Len() == 0 {
		return streams
	}
	list := slices.Collect(streams.All())
	for pattern := range watched.All() {
		list = append(list, protocol.PresencePrefix+pattern)
	}
	all, _ := protocol.ParsePatterns(list...) // each is valid
	return all
}

var allPresence, _ = protocol.ParsePatterns(protocol.PresencePrefix + "*")

// split is the reverse of union.
func split(patterns protocol.Patterns) (streams, watched protocol.Patterns) {
	var list []string
	for pattern := range patterns.Intersect(allPresence).All() {
		list = append(list, strings.TrimPrefix(pattern, protocol.PresencePrefix))
	}
	if len(list) == 0 {
		return patterns, watched
	}
	watched, _ = protocol.ParsePatterns(list...) // each is valid
	return patterns.Intersect(everyStream), watched
}
