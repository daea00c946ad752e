package store

import "github.com/gapless-relay/gapless/internal/presence"

// Presence is for the relay, and other programs cannot name its type. The store must be started, so that the node has its lease.
func (s *Store) Presence() presence.Database {
	return presence.Database{
		Node: s.node, Polls: s.lanes.lease, Writes: s.lanes.outbox, Reads: s.lanes.history, OnAppended: s.noteAppended, Log: s.log,
		OnError: func(err error) { s.logBackgroundFailure(err, "presence could not be updated; retrying") },
	}
}
