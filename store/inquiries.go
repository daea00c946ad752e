package store

import (
	"time"

	"github.com/gapless-relay/gapless/internal/inquiry"
)

// Inquiries is for this module's own packages, which ask the nodes for their connections, or answer.
// They take turns with the revocations, whose lane is nearly always free.
func (s *Store) Inquiries() inquiry.Database {
	return inquiry.Database{Node: s.node, Lane: s.lanes.revocations, Due: s.inquiriesDue}
}

// Now returns the time by the database's clock, which dates the events. It errs early, by up to the length of a poll.
func (s *Store) Now() time.Time {
	return time.Now().Add(time.Duration(s.follower.clockOffset.Load()))
}
