package removal

import (
	"context"
	"fmt"

	"github.com/gapless-relay/gapless/protocol"
)

// A Ranking asks for the first streams in some order.
type Ranking struct {
	// Patterns is nil for every stream, those of presence too.
	Patterns *protocol.Patterns
	// Order is "name", "bytes", "events" or "recent".
	Order string
	Limit int
}

// Ranked has the first streams, and the sums over all that match.
type Ranked struct {
	First                  []protocol.StreamInfo
	Streams, Events, Bytes int64
}

var rankingOrders = map[string]string{"name": "stream", "bytes": "bytes DESC, stream", "events": "events DESC, stream", "recent": "newest DESC"}

// RankStreams reads the catalog and the log past it in one snapshot, so its figures are exact.
func (c *Client) RankStreams(ctx context.Context, ranking Ranking) (r Ranked, err error) {
	order, known := rankingOrders[ranking.Order]
	if !known {
		return r, fmt.Errorf("streams cannot be sorted by %q", ranking.Order)
	}
	var names, prefixes []string
	if ranking.Patterns != nil {
		names, prefixes = ranking.Patterns.Split()
	}
	err = c.admin(ctx, `WITH matching AS (SELECT * FROM gapless.streams WHERE $1 OR gapless.matches(stream, $2, $3))
		SELECT (SELECT coalesce(json_agg(s), '[]') FROM (SELECT * FROM matching ORDER BY `+order+` LIMIT $4) s),
			count(*), coalesce(sum(events), 0)::bigint, coalesce(sum(bytes), 0)::bigint FROM matching`,
		[]any{ranking.Patterns == nil, names, prefixes, ranking.Limit}, &r.First, &r.Streams, &r.Events, &r.Bytes)
	return r, err
}
