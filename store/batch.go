package store

import (
	"fmt"
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// A batch is the appends of one commit, laid out as the rows of gapless.store_rows.
// The database judges them all in that one call, and names the rows that it did not store.
type batch struct {
	appends []Append
	rows    []*Entry
}

// A verdict says why a row was not stored, as the type gapless.verdict describes.
type verdict struct {
	Row    int    `json:"n"` // counting from 1
	Reason string `json:"reason"`
	ID     int64  `json:"id"`
	TS     int64  `json:"ts"`
}

// An answer is the outcome of one append.
type answer struct {
	receipts []Receipt
	err      error
}

func newBatch(appends []Append) *batch {
	b := &batch{appends: appends, rows: make([]*Entry, 0, len(appends))}
	for _, a := range appends {
		for i := range a.Entries {
			b.rows = append(b.rows, &a.Entries[i])
		}
	}
	return b
}

// conditions returns the arguments finals, expects, group_ends and repeats. Each is
// null unless a row needs it, which spares the usual batch the judging.
func (b *batch) conditions() []any {
	var finals []bool
	if slices.ContainsFunc(b.rows, func(e *Entry) bool { return e.Final }) {
		finals = column(b.rows, func(e *Entry) bool { return e.Final })
	}
	var expects []*int64
	if slices.ContainsFunc(b.rows, func(e *Entry) bool { return e.Expect != nil }) {
		expects = column(b.rows, func(e *Entry) *int64 { return e.Expect })
	}
	return []any{finals, expects, b.groupEnds(), b.repeats()}
}

func (b *batch) groupEnds() (ends []int32) {
	if slices.ContainsFunc(b.appends, func(a Append) bool { return len(a.Entries) > 1 }) {
		for _, a := range b.appends {
			end := int32(len(ends) + len(a.Entries))
			for range a.Entries {
				ends = append(ends, end)
			}
		}
	}
	return ends
}

// repeats lists the rows that share their key with another, some more than once.
func (b *batch) repeats() (rows []int32) {
	type streamKey struct{ stream, key string }
	firstRows := make(map[streamKey]int32, len(b.rows))
	for i, e := range b.rows {
		if e.Key == "" {
			continue
		}
		key, row := streamKey{e.Stream, e.Key}, int32(i+1)
		if first, repeated := firstRows[key]; repeated {
			rows = append(rows, first, row)
		} else {
			firstRows[key] = row
		}
	}
	return rows
}

// settle returns the events that were stored, and an answer for each append.
func (b *batch) settle(r appendResult) ([]protocol.Event, []answer) {
	events := make([]protocol.Event, 0, len(b.rows)-len(r.verdicts))
	receipts, answers := make([]Receipt, 0, len(b.rows)), make([]answer, len(b.appends))
	for i, a := range b.appends {
		first := len(receipts)
		for _, e := range a.Entries {
			if len(r.verdicts) == 0 || r.verdicts[0].Row != len(receipts)+1 {
				event := protocol.Event{ID: r.prev.ID + int64(len(events)) + 1, TS: r.ts, Stream: e.Stream, Data: e.Data, From: e.From, Final: e.Final}
				events, receipts = append(events, event), append(receipts, Receipt{Cursor: event.Cursor()})
				continue
			}
			v := r.verdicts[0]
			r.verdicts, receipts = r.verdicts[1:], append(receipts, Receipt{Cursor: protocol.Cursor{ID: v.ID, TS: v.TS}, Duplicate: true})
			if err := v.refusal(e); err != nil {
				answers[i].err = err
			}
		}
		if answers[i].err == nil {
			answers[i].receipts = slices.Clip(receipts[first:])
		}
	}
	return events, answers
}

// refusal returns nil for a duplicate, and for a row that was only withdrawn with its append.
func (v verdict) refusal(e Entry) error {
	switch code := protocol.Code(v.Reason); code {
	case protocol.CodeKeyConflict:
		return code.Errorf("key %q was already used on stream %q with other data or by another publisher; give each event a key of its own", e.Key, e.Stream)
	case protocol.CodeStreamEnded:
		return code.Errorf("stream %q has ended with a final event; publish to another stream", e.Stream)
	case protocol.CodeConflict:
		expected := "at the resent event of this array"
		if e.Expect != nil {
			expected = fmt.Sprint("at ", *e.Expect)
		}
		conflict := code.Errorf("stream %q is at %d, and not %s as expected, where 0 means empty; read what is new, and publish again", e.Stream, v.ID, expected)
		conflict.Newest = &v.ID
		return conflict
	}
	return nil
}
