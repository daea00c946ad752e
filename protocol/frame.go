package protocol

import "encoding/json"

// A Type names a kind of frame.
type Type string

// Frames that a client sends. HEARTBEAT goes both ways.
const (
	TypeHello       Type = "HELLO"
	TypePublish     Type = "PUBLISH"
	TypeSubscribe   Type = "SUBSCRIBE"
	TypeSync        Type = "SYNC"
	TypeUnsubscribe Type = "UNSUBSCRIBE"
	TypeHistory     Type = "HISTORY"
	TypeAuth        Type = "AUTH"
	TypeHeartbeat   Type = "HEARTBEAT"
	TypeErase       Type = "ERASE"
	TypeStreams     Type = "STREAMS"
	TypeJoin        Type = "JOIN"
	TypeLeave       Type = "LEAVE"
	TypeMembers     Type = "MEMBERS"
)

// Frames that a relay sends.
const (
	TypeWelcome      Type = "WELCOME"
	TypeOK           Type = "OK"
	TypeError        Type = "ERROR"
	TypePage         Type = "PAGE"
	TypeSubscribed   Type = "SUBSCRIBED"
	TypeEvent        Type = "EVENT"
	TypeSynced       Type = "SYNCED"
	TypeSyncRequired Type = "SYNC_REQUIRED"
	TypeClosed       Type = "CLOSED"
	TypeErased       Type = "ERASED"
	TypeSkipped      Type = "SKIPPED"
	TypeProgress     Type = "PROGRESS"
	TypeStreamList   Type = "STREAM_LIST"
	TypeAccess       Type = "ACCESS"
	TypeRoster       Type = "ROSTER"
)

// FeatureSync is listed by a client that answers SYNC_REQUIRED itself.
const FeatureSync = "sync"

// The values of a SUBSCRIBE frame's From.
const (
	FromNow      = "now"
	FromEarliest = "earliest"
)

// A Reason says why SYNC_REQUIRED was sent.
type Reason string

// The reasons of SYNC_REQUIRED.
const (
	// ReasonBackpressure means that a durable event was dropped. The subscription is paused.
	ReasonBackpressure Reason = "backpressure"
	// ReasonLimit means that a replay has sent its max_bytes. The subscription is paused.
	ReasonLimit Reason = "limit"
	// ReasonEphemeral means that ephemeral events were dropped. It needs no answer.
	ReasonEphemeral Reason = "ephemeral"
)

// A Frame is one request, answer or delivery. Its Type decides which of the
// other fields are written and read. An optional field is absent when it is
// zero, or nil where zero has a meaning.
type Frame struct {
	Type Type
	Ref  int64 // pairs an answer with its request
	Sub  int64 // names a subscription

	Token       string   // HELLO, AUTH
	Features    []string // HELLO, WELCOME
	HeartbeatMS int64    // HELLO
	Conn        string   // WELCOME
	Limits      *Limits  // WELCOME

	ID        int64           // OK, EVENT, SUBSCRIBED, SYNCED, ERASED, SKIPPED, PROGRESS, ERASE
	TS        int64           // likewise, but not ERASE
	Stream    string          // PUBLISH, EVENT, ERASE, ERASED
	Data      json.RawMessage // PUBLISH, EVENT: valid JSON, which is written as it is
	From      string          // EVENT: the publisher; SUBSCRIBE: FromNow or FromEarliest
	Key       string          // PUBLISH
	Ephemeral bool            // PUBLISH
	Duplicate bool            // OK

	Streams  []string // SUBSCRIBE, HISTORY, STREAMS
	After    *Cursor  // SUBSCRIBE, SYNC, HISTORY, SYNC_REQUIRED: after and after_ts
	Last     *int64   // SUBSCRIBE
	MaxBytes int64    // SUBSCRIBE, SYNC
	Before   *int64   // HISTORY
	Reverse  bool     // HISTORY
	Limit    int64    // HISTORY, STREAMS
	Page     *Page    // PAGE: events, erased, skipped, more, next and next_ts

	Reason  Reason // SYNC_REQUIRED
	Dropped int64  // SYNC_REQUIRED

	Code    Code   // ERROR, CLOSED
	Message string // ERROR, CLOSED

	SkipRemoved bool        // SUBSCRIBE, HISTORY
	IDs         []int64     // ERASED
	Through     int64       // ERASED
	AfterStream string      // STREAMS
	List        *StreamList // STREAM_LIST: list, more and next_stream

	Expect *int64 // PUBLISH
	Final  bool   // PUBLISH, EVENT
	Latest bool   // SUBSCRIBE, HISTORY
	Since  *int64 // SUBSCRIBE, HISTORY: microseconds since the Unix epoch; BEHIND: since the subscription began
	Newest *int64 // ERROR

	Allowed        bool     // SUBSCRIBE, HISTORY
	Added, Removed []string // ACCESS
	Reset          bool     // ACCESS

	Session, Member string  // JOIN, LEAVE; Member also in their OK
	AfterMember     string  // MEMBERS
	Roster          *Roster // ROSTER: members, count, more, id and ts

	Name        string // CONSUME
	Partitions  int64  // CONSUME, CONSUMING
	MaxAttempts int64  // CONSUME
	Partition   int64  // ASSIGNED, JOB, REVOKE, ACK, NACK, RELEASE
	Receipt     string // ASSIGNED, ACK, NACK, RELEASE: what the receipts of the partition's jobs start with
	Attempt     int64  // JOB: zero stands for the first
	Lost        bool   // REVOKE
}

// Event returns the event that an EVENT frame carries.
func (f *Frame) Event() Event {
	return Event{ID: f.ID, TS: f.TS, Stream: f.Stream, Data: f.Data, From: f.From, Final: f.Final}
}

// Erasure returns the notice that an ERASED frame carries.
func (f *Frame) Erasure() Erasure {
	return Erasure{ID: f.ID, TS: f.TS, Stream: f.Stream, IDs: f.IDs, Through: f.Through}
}

// Access returns the change that an ACCESS frame carries.
func (f *Frame) Access() AccessChange {
	return AccessChange{ID: f.ID, TS: f.TS, Added: f.Added, Removed: f.Removed, Reset: f.Reset}
}

// Cursor returns the position in an OK, EVENT, SUBSCRIBED, SYNCED, ERASED, SKIPPED or PROGRESS frame.
func (f *Frame) Cursor() Cursor { return Cursor{ID: f.ID, TS: f.TS} }
