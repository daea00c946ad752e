package main

import (
	"context"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// mostSuggestions is the longest list of patterns that is taken for typed by hand.
	mostSuggestions = 3
	suggestTimeout  = 2 * time.Second
)

// suggestPrefixes says so if a name has no event, and streams under it do. It is only
// advice, so it keeps quiet about what it may not read or cannot find out.
func (s selection) suggestPrefixes(ctx context.Context, client *clientsdk.Client) {
	if len(s.Patterns) > mostSuggestions {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, suggestTimeout)
	defer cancel()
	newest := func(pattern string) (stream string, err error) {
		page, err := client.History(ctx, clientsdk.Query{Patterns: []string{pattern}, Reverse: true, Limit: 1})
		if len(page.Events) > 0 {
			stream = page.Events[0].Stream
		}
		return stream, err
	}
	for _, name := range s.Patterns {
		if strings.HasSuffix(name, "*") {
			continue
		} else if own, err := newest(name); err != nil || own != "" {
			continue
		}
		if under, _ := newest(name + ".*"); under != "" && !s.matches(under) {
			notef("%s has no events, but %s has; for the streams under it, give '%s.*'", quoteIfUnclear(name), quoteIfUnclear(under), name)
		}
	}
}

func (s selection) matches(stream string) bool {
	patterns, err := protocol.ParsePatterns(s.Patterns...)
	return err == nil && patterns.Match(stream)
}
