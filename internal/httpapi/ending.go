package httpapi

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// endedSuffix follows the cursor in the id of the "closed" that says stream_ended.
	endedSuffix = "-ended"
	// endedRetry is how soon an EventSource that nobody closes comes back, to be stopped.
	endedRetry = time.Second
)

var errStreamEnded = protocol.CodeStreamEnded.Errorf("the stream has had its final event; close the connection")

// An ending decides when SSE on exactly one stream is over. The zero ending never is.
//
// An EventSource connects again after any 200, and only another status stops it. But
// it can read nothing from such an answer, and a page that resumes at the final event
// has yet to learn of the end. So the end is always told in a 200, under an id with
// [endedSuffix]. The request that comes back with that id gets 204.
type ending struct {
	oneStream bool
	// finalID is that of the stream's final event, if the client has it or starts past it. Otherwise it is 0.
	finalID int64
	// synced is set once the first replay is over. That may hold notices which follow the final event.
	synced bool
	// told is set if the client has had its "closed" on an earlier connection.
	told bool
}

// findEnding must follow the subscription. A final event is then either found here, or delivered.
func findEnding(ctx context.Context, s *session.Session, streams []string) (ending, error) {
	patterns, err := protocol.ParsePatterns(streams...)
	names, prefixes := patterns.Split()
	if len(names) != 1 || len(prefixes) > 0 {
		return ending{}, err
	}
	finalID, err := s.FinalID(ctx, names[0])
	return ending{oneStream: true, finalID: finalID}, err
}

// reachedWith takes each delivery in turn, and reports whether it is the last to be sent.
func (e *ending) reachedWith(d fanout.Delivery) bool {
	switch {
	case !e.oneStream, d.Event != nil && d.Event.IsAccess():
		return false
	case d.Event == nil && d.Frame.Type == protocol.TypeSubscribed && d.Frame.ID < e.finalID:
		e.finalID = 0 // until it is delivered, since it may be erased first
	case d.Event == nil:
		e.synced = e.synced || d.Frame.Type == protocol.TypeSynced
	case d.Event.IsFinal():
		e.finalID = d.Event.Cursor.ID
	case d.Event.Cursor.ID > 0 && !d.Event.IsNotice():
		e.finalID = 0 // any final event before this one was removed
	}
	return e.synced && e.finalID != 0
}

// endForGood tells the client that its stream has ended.
func (o *stream) endForGood() {
	body, _ := json.Marshal(errStreamEnded) // strings cannot fail
	o.retry(endedRetry)
	o.pending = fmt.Appendf(o.pending, "id: %v%s\nevent: closed\ndata: %s\n\n", o.cursor, endedSuffix, body)
}
