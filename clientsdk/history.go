package clientsdk

import (
	"bytes"
	"context"
	"iter"
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// A Query selects stored events. Its bounds are exclusive.
type Query struct {
	// Patterns are stream names, "*", or prefixes such as "chat.*".
	Patterns []string
	// After is the lower bound. Nil takes whatever is kept.
	After *Cursor
	// Before is the upper bound, an id. Zero reads up to the newest event.
	Before int64
	// Reverse reads from the newest event back.
	Reverse bool
	// Limit bounds one page, to at most 1,000 events. Zero means 100 for
	// [Client.History], and 1,000 for [Client.HistoryEvents].
	Limit int
}

// History returns one page, which may be short or empty although More is set.
func (c *Client) History(ctx context.Context, query Query) (Page, error) {
	f, err := query.frame()
	if err != nil {
		return Page{}, err
	}
	return c.page(ctx, f)
}

// HistoryEvents yields every event that the query selects, page after page.
// An error is the last thing that it yields.
func (c *Client) HistoryEvents(ctx context.Context, query Query) iter.Seq2[Event, error] {
	if query.Limit == 0 {
		query.Limit = protocol.MaxPageEvents
	}
	return func(yield func(Event, error) bool) {
		f, err := query.frame()
		for err == nil {
			var page Page
			if page, err = c.page(ctx, f); err != nil {
				break
			}
			for _, event := range page.Events {
				if !yield(event, nil) {
					return
				}
			}
			if !page.More {
				return
			}
			if query.Reverse {
				f.Before = &page.Next.ID
			} else {
				f.After = &page.Next
			}
		}
		yield(Event{}, err)
	}
}

func (c *Client) page(ctx context.Context, f *protocol.Frame) (Page, error) {
	r, err := c.submit(ctx, f)
	if err != nil {
		return Page{}, err
	}
	if err := r.await(ctx); err != nil {
		c.cancelRequest(r, err)
		return Page{}, err
	}
	return r.page, nil
}

func (q Query) frame() (*protocol.Frame, error) {
	patterns, err := checkSelection(q.Patterns, q.After)
	switch {
	case err != nil:
		return nil, err
	case q.Limit < 0 || q.Limit > protocol.MaxPageEvents:
		return nil, protocol.CodeBadRequest.Errorf("Limit is %d; use 1 to %d, or zero for the default", q.Limit, protocol.MaxPageEvents)
	case q.Before < 0:
		return nil, protocol.CodeBadRequest.Errorf("Before is %d; use a durable event's id, or zero for no bound", q.Before)
	}
	f := &protocol.Frame{Type: protocol.TypeHistory, Streams: patterns, After: q.After, Reverse: q.Reverse, Limit: int64(q.Limit)}
	if q.Before > 0 {
		f.Before = &q.Before
	}
	return f, nil
}

// checkSelection returns a copy of the patterns if they and the cursor are valid.
func checkSelection(patterns []string, after *Cursor) ([]string, error) {
	switch {
	case len(patterns) == 0:
		return nil, protocol.CodeBadRequest.Errorf(`no pattern was given; give at least one, or "*" for all streams`)
	case after != nil && (after.ID < 0 || after.TS < 0):
		return nil, protocol.CodeBadRequest.Errorf("cursor %v is negative; use a durable event's, as an ephemeral one has none", *after)
	}
	_, err := protocol.ParsePatterns(patterns...)
	return slices.Clone(patterns), err
}

// clonePage copies the events' data out of the read buffer.
func clonePage(page *Page) Page {
	for i := range page.Events {
		page.Events[i].Data = bytes.Clone(page.Events[i].Data)
	}
	return *page
}
