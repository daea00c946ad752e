package clientsdk

import (
	"context"

	"github.com/gapless-relay/gapless/protocol"
)

// Erase erases one event, and returns once that is in the log, across any
// reconnects. If ctx ends first, the event may or may not be erased.
func (c *Client) Erase(ctx context.Context, stream string, id int64) error {
	if id < 1 {
		return protocol.CodeBadRequest.Errorf("%d is not a durable event's id; give one, or call EraseStream for all of a stream", id)
	}
	return c.erase(ctx, stream, id)
}

// EraseStream erases all that a stream holds, and returns once that is in the log.
//
// It is never sent twice, since the second could erase newer events. If the
// connection is lost before the answer, it fails with [protocol.CodeUnavailable].
// Then, as when ctx ends first, the stream may or may not be erased.
func (c *Client) EraseStream(ctx context.Context, stream string) error {
	return c.erase(ctx, stream, 0)
}

func (c *Client) erase(ctx context.Context, stream string, id int64) error {
	if err := protocol.CheckStream(stream); err != nil {
		return err
	}
	f := &protocol.Frame{Type: protocol.TypeErase, Stream: stream, ID: id}
	_, err := c.call(ctx, f, sendRules{feature: protocol.FeatureRemoval, once: id == 0})
	return err
}

// A StreamQuery selects streams.
type StreamQuery struct {
	// Patterns are stream names, "*", or prefixes such as "chat.*".
	Patterns []string
	// After leaves out the names up to this one. For the next page, set it to the last one's Next.
	After string
	// Limit bounds one page. Zero leaves that to the relay.
	Limit int
}

// Streams returns one page of the streams that match, by name. The figures may lag by 5 s.
func (c *Client) Streams(ctx context.Context, query StreamQuery) (StreamList, error) {
	patterns, err := checkSelection(query.Patterns, nil)
	if err != nil {
		return StreamList{}, err
	}
	f := &protocol.Frame{Type: protocol.TypeStreams, Streams: patterns, AfterStream: query.After, Limit: int64(query.Limit)}
	r, err := c.call(ctx, f, sendRules{feature: protocol.FeatureRemoval})
	if err != nil {
		return StreamList{}, err
	}
	return r.list, nil
}
