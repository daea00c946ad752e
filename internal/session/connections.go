package session

import (
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/inquiry"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/protocol"
)

// An origin is how a connection came, and what the client and the log call it.
type origin struct {
	transport metrics.Transport
	id, peer  string
}

// Identify lets operators see the session's connection, once it is authenticated. A transport calls it once.
func (s *Session) Identify(transport metrics.Transport, id, peer string) {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	s.origin = origin{transport, id, peer}
}

// identified returns the connections of a subject, or with nil of all. Their subject and origin no longer change.
func (n *Node) identified(name *string) (sessions []*Session) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, sub := range n.subjects {
		if name != nil && *name != sub.name {
			continue
		}
		for s := range sub.sessions {
			if s.origin.id != "" {
				sessions = append(sessions, s)
			}
		}
	}
	return sessions
}

// Connections describes those that pass the filter, as they are now.
func (n *Node) Connections(filter inquiry.Filter) (matches []inquiry.Connection) {
	for _, s := range n.identified(filter.Subject) {
		if c, matched := s.describe(filter.Behind); matched {
			matches = append(matches, c)
		}
	}
	return matches
}

func (s *Session) describe(onlyIfBehind bool) (c inquiry.Connection, matched bool) {
	logTime := s.node.Store.Now()
	behind, state := s.subscriberLag(logTime)
	consumers, consumed, jobsBehind := s.workers.Describe(logTime)
	if behind = max(behind, jobsBehind); onlyIfBehind && behind < inquiry.Behind {
		return c, false
	}
	if len(consumers) > 0 && s.account.WriteWait() >= stalledAfter {
		state = "stalled"
	} else if len(consumers) > 0 && state == stateIdle {
		state = "working"
	}
	slices.Sort(consumers)
	consumers = slices.Compact(consumers)
	c = inquiry.Connection{
		Conn: s.origin.id, Subject: s.subject.name, Transport: string(s.origin.transport), Peer: s.origin.peer,
		Consumers: slices.Clone(consumers[:min(len(consumers), inquiry.MaxNames)]), State: state, BehindSeconds: behind.Round(100 * time.Millisecond).Seconds(),
	}
	// Those that the client has reported go first, since they are the ones that are behind.
	c.Patterns, c.MorePatterns = firstPatterns(s.reports.Load().worst(time.Now()).patterns, append(s.feed.Patterns(), consumed...))
	return c, true
}

// firstPatterns lists a few distinct patterns, and counts the others. It does not
// look for repeats among those, since a connection may have thousands.
func firstPatterns(reported protocol.Patterns, sets []protocol.Patterns) (listed []string, more int) {
	listed = slices.AppendSeq([]string{}, reported.All())
	for _, set := range sets {
		left := set.Len()
		for pattern := range set.All() {
			if len(listed) == inquiry.MaxNames {
				break
			} else if left--; !slices.Contains(listed, pattern) {
				listed = append(listed, pattern)
			}
		}
		more += left
	}
	slices.Sort(listed[reported.Len():])
	return listed, more
}
