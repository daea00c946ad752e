package clientsdk

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/pageorder"
	"github.com/gapless-relay/gapless/protocol"
)

// A Query selects stored events. After and Before are exclusive.
type Query struct {
	// Patterns are stream names, "*", or prefixes such as "chat.*".
	Patterns []string
	// After is the lower bound. Nil takes whatever is kept.
	After *Cursor
	// Since is the lower bound if After is nil: the first event at or after this time,
	// by the database's clock. It expires as a cursor does. Zero means no bound.
	Since time.Time
	// Before is the upper bound, an id. Zero reads up to the newest event.
	Before int64
	// Reverse reads from the newest event back.
	Reverse bool
	// Latest leaves out each event that a newer one of its stream has replaced.
	// It does not go with Before or Reverse.
	Latest bool
	// Allowed takes what the subject may read within Patterns, where the rest is otherwise
	// [protocol.CodeForbidden]. Each page goes by the rights of its own moment.
	Allowed bool
	// Limit bounds one page, to at most 1,000 events. Zero means 100 for
	// [Client.History], and 1,000 for [Client.HistoryEvents].
	Limit int
	// SkipRemoved reads on where retention has removed a match after After, which is
	// otherwise [protocol.CodeCursorExpired].
	SkipRemoved bool
	// OnErased is called by [Client.HistoryEvents] with each notice of an erase, in
	// order with the events. A page has them in Erased.
	OnErased func(Erasure)
	// OnSkipped is called by [Client.HistoryEvents] before each page from which
	// retention may have removed matches. Such a page has Skipped set.
	OnSkipped func()

	continuesKept bool // see Next
}

// Next returns the query for the page that follows. A read that began with no lower bound
// asked for whatever is kept, so its later pages too pass over what retention removes.
func (q Query) Next(page Page) Query {
	if q.Reverse {
		q.Before = max(page.Next.ID, 1) // 0 means no bound
	} else {
		q.continuesKept = q.continuesKept || q.After == nil && q.Since.IsZero()
		q.After = &page.Next
	}
	return q
}

// History returns one page, which may be short or empty although More is set.
// [Query.Next] leads to the one that follows.
func (c *Client) History(ctx context.Context, query Query) (Page, error) {
	f, err := query.frame()
	if err != nil {
		return Page{}, err
	}
	var rules sendRules
	switch {
	case query.Allowed:
		rules.feature = protocol.FeatureAccess // a relay that offers it offers state and removal too
	case usesState(f):
		rules.feature = protocol.FeatureState // a relay that offers it offers removal too
	case query.SkipRemoved:
		rules.feature = protocol.FeatureRemoval
	case query.continuesKept:
		rules = sendRules{feature: protocol.FeatureRemoval, fallback: new(*f)}
	}
	f.SkipRemoved = query.SkipRemoved || query.continuesKept
	r, err := c.call(ctx, f, rules)
	if err != nil {
		return Page{}, err
	}
	return r.page, nil
}

// HistoryEvents yields every event that the query selects, page after page.
// An error is the last thing that it yields.
func (c *Client) HistoryEvents(ctx context.Context, query Query) iter.Seq2[Event, error] {
	if query.Limit == 0 {
		query.Limit = protocol.MaxPageEvents
	}
	return func(yield func(Event, error) bool) {
		for q := query; ; {
			page, err := c.History(ctx, q)
			if err != nil {
				yield(Event{}, err)
				return
			}
			if !q.yieldPage(page, yield) || !page.More {
				return
			}
			q = q.Next(page)
		}
	}
}

// yieldPage calls the hooks in order with the events. It returns false if the loop was left.
func (q Query) yieldPage(page Page, yield func(Event, error) bool) bool {
	if page.Skipped && q.OnSkipped != nil {
		q.OnSkipped()
	}
	for event, erasure := range pageorder.Entries(page, q.Reverse) {
		if event != nil && !yield(*event, nil) {
			return false
		}
		if erasure != nil && q.OnErased != nil {
			q.OnErased(*erasure)
		}
	}
	return true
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
	case q.Latest && (q.Before > 0 || q.Reverse):
		return nil, protocol.CodeBadRequest.Errorf("Latest does not go with Before or Reverse; drop those, or Latest")
	}
	f := &protocol.Frame{Type: protocol.TypeHistory, Streams: patterns, After: q.After, Reverse: q.Reverse, Limit: int64(q.Limit), Latest: q.Latest}
	f.Allowed = q.Allowed
	if q.After == nil && !q.Since.IsZero() {
		f.Since = microseconds(q.Since)
	}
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
