package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/protocol"
)

// errStreamEnded ends a sub on one stream, which then has nothing more to wait for.
var errStreamEnded = errors.New("the stream has ended")

// isOneStream reports whether the patterns can match only one stream.
func (s selection) isOneStream() bool {
	return len(s.Patterns) == 1 && !strings.HasSuffix(s.Patterns[0], "*")
}

// endedBy reports whether a stream has a final event at or before the cursor. A
// subscription from there never gets that event, and would wait for ever.
func endedBy(ctx context.Context, client *clientsdk.Client, stream string, cursor protocol.Cursor) bool {
	for query := (clientsdk.Query{Patterns: []string{stream}, Reverse: true, Limit: 1}); ; {
		page, err := client.History(ctx, query)
		switch {
		case errors.Is(err, protocol.CodeUnavailable), errors.Is(err, protocol.CodeRateLimited):
			notify.Sleep(ctx, time.Second)
		case err != nil:
			return false // the subscription has the same rights and context, and reports their end
		case len(page.Events) > 0:
			return page.Events[0].Final && page.Events[0].ID <= cursor.ID
		case !page.More:
			return false
		default:
			query = query.Next(page)
		}
	}
}
