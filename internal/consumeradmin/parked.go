package consumeradmin

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/gapless-relay/gapless/protocol"
)

// AllStreams matches every stream that a consumer can have.
var AllStreams, _ = protocol.ParsePatterns("*", protocol.PresencePrefix+"*")

// Parked is an event that a consumer has given up on, as gapless.read_parked returns it.
type Parked struct {
	ID, TS       int64
	Stream, From string
	// Text is the event's data. It travels as a string, which keeps it token for token.
	Text     string
	Attempts int
	Error    string
	ParkedAt int64 `json:"parked_at"` // in microseconds, as TS is
}

// AppendJSON appends the event as it is everywhere else, with three more fields.
func (p Parked) AppendJSON(dst []byte) []byte {
	dst = protocol.Event{ID: p.ID, TS: p.TS, Stream: p.Stream, From: p.From, Data: []byte(p.Text)}.AppendJSON(dst)
	message, _ := json.Marshal(p.Error) // a string cannot fail
	return fmt.Appendf(dst[:len(dst)-1], `,"attempts":%d,"error":%s,"parked_at":%d}`, p.Attempts, message, p.ParkedAt)
}

// A ParkedPage is in the order of the log. While More is set, the next starts after the id Next.
type ParkedPage struct {
	Parked []Parked
	More   bool
	Next   int64
}

// AppendJSON appends the page as one object.
func (p *ParkedPage) AppendJSON(dst []byte) []byte {
	dst = append(dst, `{"parked":[`...)
	for i, event := range p.Parked {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = event.AppendJSON(dst)
	}
	return fmt.Appendf(dst, `],"more":%t,"next":%d}`, p.More, p.Next)
}

// Parked reads a page of a consumer's parked events after an id, on the streams that match. It may be shorter than the limit.
func (c Client) Parked(ctx context.Context, name string, streams protocol.Patterns, after int64, limit int) (page *ParkedPage, err error) {
	names, prefixes := streams.Split()
	err = c.query(ctx, `SELECT gapless.read_parked($1, $2, $3, $4, $5)`, []any{name, names, prefixes, after, pageSize(limit)}, &page)
	if err == nil && page == nil {
		return nil, unknown(name)
	}
	return page, err
}
