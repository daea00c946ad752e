package store

import "github.com/gapless-relay/gapless/internal/pgpool"

// ConsumerLanes is what the store lends to the relay's consumers. Other programs cannot use it.
type ConsumerLanes struct {
	Node                        int64
	Polls, Writes, Opens, Reads *pgpool.Lane
	OnError                     func(error)
}

// Consumers is for the relay. The store must be started, so that the node has its lease.
func (s *Store) Consumers() ConsumerLanes {
	return ConsumerLanes{
		Node: s.node, Polls: s.lanes.lease, Writes: s.lanes.outbox, Opens: s.lanes.upkeep, Reads: s.lanes.history,
		OnError: func(err error) { s.logBackgroundFailure(err, "consumers could not be updated; retrying") },
	}
}
