package session

import (
	"bytes"
	"time"

	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// Entry checks a PUBLISH frame that was decoded without error. The entry does
// not share the frame's memory.
func (s *Session) Entry(f *protocol.Frame) (store.Entry, error) {
	if err := protocol.CheckStream(f.Stream); err != nil {
		return store.Entry{}, err
	}
	grant, err := s.access()
	if err != nil {
		return store.Entry{}, err
	}
	if err := grant.CanPublish(f.Stream, f.Ephemeral); err != nil {
		return store.Entry{}, err
	}
	if limit := s.node.Limits.MaxEventBytes; len(f.Data) > limit {
		return store.Entry{}, protocol.CodeTooLarge.Errorf(
			"data is %d bytes, over this relay's limit of %d; split it, or raise --max-event-size", len(f.Data), limit)
	}
	if f.Ephemeral && f.Key != "" {
		return store.Entry{}, protocol.CodeBadRequest.Errorf("an ephemeral event cannot have a key, since it is never stored; leave out one of the two")
	}
	return store.Entry{Stream: f.Stream, Key: f.Key, From: grant.Subject, Data: bytes.Clone(f.Data)}, nil
}

// EntryBytes is the memory that a publish takes until it is answered.
func EntryBytes(f *protocol.Frame) int { return len(f.Data) + len(f.Stream) + len(f.Key) + 256 }

// Publish queues entries that came from [Session.Entry], behind the session's earlier ones.
func (s *Session) Publish(appends ...store.Append) { s.publisher.Publish(appends...) }

// PublishEphemeral sends an entry that came from [Session.Entry] to every node.
func (s *Session) PublishEphemeral(entry store.Entry, done func(protocol.Cursor)) {
	s.node.Store.PublishEphemeral(entry, done)
}

// Pace counts one event against the publish rate, and returns how long to hold it back.
func (s *Session) Pace() time.Duration {
	now := time.Now()
	return s.pace.ReserveN(now, 1).DelayFrom(now)
}

// TryPace counts the events if the rate allows them now, and else returns how long
// until it will. More than a second's worth is let in on credit, or it never could be.
func (s *Session) TryPace(events int) time.Duration {
	now, burst := time.Now(), s.pace.Burst()
	first := s.pace.ReserveN(now, min(events, burst))
	if wait := first.DelayFrom(now); wait > 0 {
		first.CancelAt(now)
		s.node.Metrics.Refused(metrics.RefusedPublishRate)
		return wait
	}
	for events -= burst; events > 0; events -= burst {
		s.pace.ReserveN(now, min(events, burst))
	}
	return 0
}
