package torture

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A moment is a time since the run began. Checkers only ask which of two came
// first, so a process that stalls cannot make them fail.
type moment = time.Duration

// A history is all that was seen in one round.
type history struct {
	// Base is the head before the round, and the floor too.
	Base protocol.Cursor
	// Log is what a reader of the table saw as it went, notices and deleted rows included.
	Log []row
	// Notices has those of each stream, in order.
	Notices map[string][]notice
	// Deletions is by id. It is read at the end.
	Deletions map[int64]deletion
	// Overdue counts the events that the last rules made due, and that stayed.
	Overdue int64
	// Table and Floor are what the database held at the end.
	Table []event
	Floor int64
	// Goal is the head once publishing had stopped. Every subscriber must get there.
	Goal int64
	// Probed is set if ephemeral probes were then sent until everyone had one.
	Probed bool

	Publishes   map[int64]*publish
	Subscribers []*subscriber
	// Mirrors read with latest, so they may pass over events that Subscribers may not.
	Mirrors []*subscriber
	Trims   []trim
	Rules   []*rule
	Erases  []*erase
	Samples []sample
	// In Stalls the standby heard nothing, so that no commit could finish. In Outages Postgres was down.
	Stalls, Outages []span

	Transactions []transaction
	Inspections  []inspection

	Access    accessRecord
	Presence  presenceRecord
	Consumers []*consumer
}

// An event stands for its data by a checksum, and by the serial of its publish. A notice has no serial.
type event struct {
	ID, TS        int64
	Stream, From  string
	Serial        int64
	Sum           uint32
	Notice, Final bool
}

// reserved reports whether the relay wrote it, and no publisher.
func (e event) reserved() bool { return strings.HasPrefix(e.Stream, "$") }

func digest(e protocol.Event) event {
	digits, _, _ := bytes.Cut(bytes.TrimPrefix(e.Data, []byte(`{"n":`)), []byte(","))
	serial, _ := strconv.ParseInt(string(digits), 10, 64) // no publish has the serial 0
	return event{ID: e.ID, TS: e.TS, Stream: e.Stream, From: e.From, Serial: serial, Sum: crc32.ChecksumIEEE(e.Data), Final: e.Final}
}

type row struct {
	event
	// Stored is its ts.
	Stored, Seen moment
}

// A publish is one event, however often it was sent.
type publish struct {
	Serial       int64
	Stream, From string
	Sum          uint32

	Keyed, Ephemeral bool
	// Probe marks what was sent after the faults, to see that it gets through.
	Probe bool
	// Those on one Line must be stored in the order of their serials, and those of
	// one Batch all or not at all. Zero promises nothing.
	Line, Batch int64
	terms
	// Change is made before it, in its transaction.
	Change *change

	Sent    moment
	Answers []answer
	// Committed and RolledBack are the known outcomes in SQL.
	Committed, RolledBack bool
	// Refusal is an error that sending again would not cure.
	Refusal protocol.Code
	// Defeats are the answers conflict and stream_ended, which only one that is Contested may get.
	Defeats []defeat
}

type answer struct {
	ID, TS    int64
	Duplicate bool
	At        moment
}

func (p *publish) is(e event) bool {
	return p != nil && p.Serial == e.Serial && p.Stream == e.Stream && p.From == e.From && p.Sum == e.Sum && p.Final == e.Final
}

// A subscriber is one client. Its token allows its patterns and no more.
type subscriber struct {
	Name     string
	Patterns []string
	// Syncs is set if it lists the feature, and records the signals.
	Syncs bool
	// Removal is set if it lists that feature, and records notices and SKIPPED.
	Removal bool
	Slow    bool
	// Witness marks one that is there to lose its access or to read a little, and need not reach the goal.
	Witness bool
	Watches []*watch
}

func (s *subscriber) matches(stream string) bool {
	return slices.ContainsFunc(s.Patterns, func(pattern string) bool { return matchesPattern(pattern, stream) })
}

// matchesPattern is written apart from the product's matcher, which is on trial.
func matchesPattern(pattern, stream string) bool {
	prefix, wild := strings.CutSuffix(pattern, "*")
	return pattern == stream || wild && strings.HasPrefix(stream, prefix) && (prefix != "" || !strings.HasPrefix(stream, "$"))
}

// A watch is one subscription: on one connection, or on as many as an SDK needed.
type watch struct {
	// After is the start that was asked for. Without it, that is the floor, or for a witness any.
	After *protocol.Cursor
	// Skips is set if it asked for skip_removed, and Page if it is a page of history.
	Skips, Page bool
	// Node is the one that serves it, unless an SDK chooses.
	Node *int
	// Asked, for a member, comes before its request.
	Asked moment
	Notes []note
}

type kind string

const (
	gotEvent    kind = "event"
	gotPosition kind = "position" // the start, SYNCED, a checkpoint or an SSE id
	gotSignal   kind = "signal"
	gotSkipped  kind = "skipped"
	gotAccess   kind = "access"
	gotClosed   kind = "closed"
	sentSync    kind = "sync"
	interrupted kind = "interrupted" // an SDK may have moved to another node
	narrowed    kind = "narrowed"    // the relay confirmed a token that forbids this watch
	barred      kind = "barred"      // the node has shown that it knows the token to be void
	outlived    kind = "outlived"    // the node never acted on a void token
)

// A note is one thing that happened to a watch. Positions use ID and TS.
type note struct {
	Kind kind
	At   moment
	// WrittenAfter is a time at which the relay had not yet put it in the socket.
	WrittenAfter moment
	event
	// Synced marks a position that is known to be SYNCED.
	Synced  bool
	Reason  protocol.Reason
	Dropped int64
	Code    protocol.Code
	Access  *protocol.AccessChange
}

func (n note) durable() bool   { return n.Kind == gotEvent && n.ID > 0 }
func (n note) ephemeral() bool { return n.Kind == gotEvent && n.ID <= 0 }
func (n note) pauses() bool    { return n.Kind == gotSignal && n.Reason != protocol.ReasonEphemeral }

func (n note) String() string {
	if n.Kind == gotEvent {
		return fmt.Sprintf("at %v: event %+v", n.At, n.event)
	}
	if n.Kind == gotAccess {
		return fmt.Sprintf("at %v: access %+v", n.At, *n.Access)
	}
	return fmt.Sprintf("at %v: %s %d-%d %s%s", n.At, n.Kind, n.ID, n.TS, n.Reason, string(n.Code))
}

func positionNote(at protocol.Cursor) note {
	return note{Kind: gotPosition, event: event{ID: at.ID, TS: at.TS}}
}

func skippedNote(through protocol.Cursor) note {
	return note{Kind: gotSkipped, event: event{ID: through.ID, TS: through.TS}}
}

func accessNote(c protocol.AccessChange) note {
	return note{Kind: gotAccess, event: event{ID: c.ID, TS: c.TS}, Access: &c}
}

type trim struct {
	Through int64
	Began   moment
}

type span struct{ From, To moment }

func (s span) overlaps(other span) bool { return s.From <= other.To && other.From <= s.To }

// A transaction is one of the application's, on its own table. With no Failure, it committed.
type transaction struct {
	span
	Failure string
}

// An inspection is a look at how the application fared while a fault was in place.
type inspection struct {
	span
	Fault                string
	HarnessHoldsSnapshot bool
	// Brief is set if the fault was not kept until a vacuum had worked.
	Brief bool
	// BytesAfterVacuum is the size of a table that has only dead rows.
	BytesAfterVacuum int64
	// Backends are those of one node, if they were counted.
	Backends int
}

// A sample is one reading of a node's gauges.
type sample struct {
	Node                     int
	QueuedBytes, Connections int64
}

// A recorder lets many goroutines write one history.
type recorder struct {
	began time.Time

	mu sync.Mutex
	h  *history
}

func (r *recorder) now() moment { return time.Since(r.began) }

func (r *recorder) with(do func(*history)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do(r.h)
}

func (r *recorder) watch(s *subscriber, w watch) *watch {
	r.with(func(*history) { s.Watches = append(s.Watches, &w) })
	return &w
}

func (r *recorder) note(w *watch, n note) {
	r.with(func(*history) {
		n.At = r.now()
		w.Notes = append(w.Notes, n)
	})
}

// head is the last position that the reader of the table has seen.
func (h *history) head() protocol.Cursor {
	if len(h.Log) == 0 {
		return h.Base
	}
	last := h.Log[len(h.Log)-1]
	return protocol.Cursor{ID: last.ID, TS: last.TS}
}

func newHistory(base protocol.Cursor) *history {
	return &history{
		Base: base, Publishes: map[int64]*publish{}, Notices: map[string][]notice{}, Deletions: map[int64]deletion{},
		Rules: append(standingRules(), &rule{Pattern: "*", MaxAge: nodeRetention}),
	}
}

// next returns the history of the round that follows, once the log is trimmed to
// its head. It knows of the publishes and erases that a delayed attempt may yet carry out.
func (h *history) next() *history {
	next, stored := newHistory(h.head()), h.stored()
	next.Access, next.Presence = h.Access.next(), h.Presence.next()
	for _, e := range h.Erases {
		if carried := e.Sent == 0; !carried && !e.Confirmed {
			next.Erases = append(next.Erases, &erase{ID: e.ID, Stream: e.Stream, Sender: e.Sender})
		}
	}
	for serial, p := range h.Publishes {
		if carried := p.Sent == 0; !carried && (p.Keyed || stored[serial] == nil) {
			next.Publishes[serial] = &publish{
				Serial: serial, Stream: p.Stream, From: p.From, Sum: p.Sum, Keyed: p.Keyed, Ephemeral: p.Ephemeral, RolledBack: p.RolledBack,
				terms: p.terms, Change: p.Change,
			}
		}
	}
	return next
}
