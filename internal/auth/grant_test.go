package auth

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gapless-relay/gapless/protocol"
)

func naiveMatch(patterns []string, stream string) bool {
	return stream[0] != '$' && slices.ContainsFunc(patterns, func(pattern string) bool {
		return pattern == "*" || pattern == stream || strings.HasSuffix(pattern, ".*") && strings.HasPrefix(stream, pattern[:len(pattern)-1])
	})
}

func TestGrantsAgreeWithANaiveMatcher(t *testing.T) {
	verifier := newVerifier(t, Config{Secrets: []string{secret}})
	// So few letters make names overlap. "-" sorts just before ".", and "!" before "*".
	names := rapid.StringMatching(`[ab][ab.!-]{0,3}`)
	pattern := rapid.OneOf(names, rapid.Map(names, func(name string) string { return name + ".*" }), rapid.SampledFrom([]string{"*", "a.*", "a."}))
	patterns := rapid.SliceOfN(pattern, 0, 5)
	rapid.Check(t, func(rt *rapid.T) {
		access := Access{
			patterns.Draw(rt, "publish"), patterns.Draw(rt, "subscribe"), patterns.Draw(rt, "ephemeral"), patterns.Draw(rt, "erase"), patterns.Draw(rt, "end"),
			patterns.Draw(rt, "presence"), patterns.Draw(rt, "consume"),
		}
		token, err := Sign(Config{Secrets: []string{secret}}, "ann", access, time.Hour)
		if err != nil {
			rt.Fatal(err)
		}
		grant, err := verifier.Verify(t.Context(), token)
		if err != nil {
			rt.Fatal(err)
		}
		agree := func(what string, err error, allowed bool) {
			if allowed && err != nil || !allowed && !errors.Is(err, protocol.CodeForbidden) {
				rt.Fatalf("%s: got %v, but allowed is %t", what, err, allowed)
			}
		}
		for _, stream := range append(rapid.SliceOfN(names, 10, 10).Draw(rt, "streams"), "$sys") {
			durable := naiveMatch(access.Publish, stream)
			agree("publish "+stream, grant.CanPublish(stream, false), durable)
			agree("ephemeral "+stream, grant.CanPublish(stream, true), durable || naiveMatch(access.Ephemeral, stream))
			agree("erase "+stream, grant.CanErase(stream), naiveMatch(access.Erase, stream))
			agree("end "+stream, grant.CanEnd(stream), naiveMatch(access.End, stream))
			agree("join "+stream, grant.CanJoin(stream), naiveMatch(access.Presence, stream))
		}
		for _, wanted := range rapid.SliceOfN(rapid.SliceOfN(pattern, 1, 3), 10, 10).Draw(rt, "wanted") {
			// No grant names "z", so it stands for every stream that a wildcard could bring.
			leaks := slices.ContainsFunc(wanted, func(p string) bool { return !naiveMatch(access.Subscribe, strings.ReplaceAll(p, "*", "z")) })
			parsed, _ := protocol.ParsePatterns(wanted...)
			agree("read "+strings.Join(wanted, ","), grant.CanRead(parsed), !leaks)
			_, watched, _ := protocol.Patterns{}.Replace(allPresence, WithPresence(parsed))
			presenceOnly, _ := protocol.ParsePatterns(watched...)
			agree("read "+strings.Join(watched, ","), grant.CanRead(presenceOnly), !leaks)
			readable, both := grant.Readable(parsed), grant.Readable(WithPresence(parsed))
			for _, p := range slices.Concat(wanted, access.Subscribe) {
				stream := strings.ReplaceAll(p, "*", "z")
				if want := naiveMatch(wanted, stream) && naiveMatch(access.Subscribe, stream); readable.Match(stream) != want {
					rt.Fatalf("of %q, %s is listed: want %t", wanted, stream, want)
				} else if events := protocol.PresencePrefix + stream; readable.Match(events) || both.Match(events) != want || both.Match(stream) != want {
					rt.Fatalf("of %q and their presence, %s is listed: want %t", wanted, events, want)
				}
			}
		}
	})
}
