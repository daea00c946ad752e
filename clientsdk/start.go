package clientsdk

import (
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A Start says where a subscription begins. The zero Start is [Now].
type Start struct {
	after *Cursor
	since *int64
	last  *int64
	from  string

	latest, allowed, skipRemoved, firstReplay bool
}

// Now starts with the next event.
func Now() Start { return Start{} }

// Earliest starts with the oldest event that is kept.
func Earliest() Start { return Start{from: protocol.FromEarliest, firstReplay: true} }

// Last starts with the newest n matching events, at most 1,000.
func Last(n int) Start { return Start{last: new(int64(n)), firstReplay: true} }

// After starts with the event that follows the cursor.
func After(cursor Cursor) Start { return Start{after: &cursor} }

// Since starts with the first event at or after t, by the database's clock. A time
// that retention has passed is [protocol.CodeCursorExpired], and one in the future is [Now].
func Since(t time.Time) Start { return Start{since: microseconds(t)} }

// Latest starts with the newest kept event of each stream. See [Start.Latest].
func Latest() Start { return Earliest().Latest() }

// Latest returns a start whose replays, the first and every later one, leave out each
// event that a newer one of its stream has replaced. Live events all come.
// After(cursor).Latest() resumes such a subscription. It does not go with [Last].
func (s Start) Latest() Start {
	s.latest = true
	return s
}

// Allowed returns a start that takes what the subject may read within the patterns, where
// the rest is otherwise [protocol.CodeForbidden]. The subscription follows those rights
// as they change. See [Subscription.OnAccess].
func (s Start) Allowed() Start {
	s.allowed = true
	return s
}

// SkipRemoved returns a start that carries on where retention has removed a match,
// which is otherwise [protocol.CodeCursorExpired]. See [Subscription.OnSkipped].
func (s Start) SkipRemoved() Start {
	s.skipRemoved = true
	return s
}

// FirstReplay returns a start that skips what retention has removed until it first
// goes live, as [Earliest], [Last] and [Latest] do. It is for a cursor that was saved
// while [Subscription.FirstReplay] was true.
func (s Start) FirstReplay() Start {
	s.firstReplay = true
	return s
}

func (s Start) isNow() bool { return s.after == nil && s.since == nil && s.last == nil && s.from == "" }

func (s Start) check() error {
	switch {
	case s.last == nil:
		return nil
	case *s.last < 0 || *s.last > protocol.MaxPageEvents:
		return protocol.CodeBadRequest.Errorf(
			"cannot start with the last %d events; ask for 0 to %d, and read older ones from history", *s.last, protocol.MaxPageEvents)
	case s.latest:
		return protocol.CodeBadRequest.Errorf("Latest does not go with Last; drop one of the two")
	}
	return nil
}

// setPosition puts the start in a first SUBSCRIBE.
func (s Start) setPosition(f *protocol.Frame) {
	f.After, f.Since, f.Last, f.From = s.after, s.since, s.last, s.from
	if s.latest && s.isNow() {
		f.From = protocol.FromNow // with no start at all, latest begins with what is kept
	}
}

// microseconds returns a time as the wire has it. No event is older than the epoch,
// and the wire has no negative times.
func microseconds(t time.Time) *int64 { return new(max(t.UnixMicro(), 0)) }
