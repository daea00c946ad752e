package session

import (
	"sync"
	"time"

	"github.com/gapless-relay/gapless/internal/inquiry"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// stalledAfter is how long a write must have waited for its connection to be called stalled.
	stalledAfter = time.Second
	// reportSeconds is how long a client's report counts. Our clients repeat theirs every 2 s.
	reportSeconds = 5
	// maxReportedLag bounds what a client may claim.
	maxReportedLag = 7 * 24 * time.Hour
	// reportPatterns bounds the patterns that are kept of a report, and reportsBytes covers them all.
	reportPatterns, reportsBytes = 4, 6 << 10
)

// stateIdle is that of a connection with no subscription.
const stateIdle = "idle"

// lagReports holds what a client has lately said of its application.
//
// The node cannot see a stuck application behind a client that reads its socket, or that has
// unsubscribed to save memory. So the client says so, again and again for as long as it lasts. A report
// names no subscription and is never withdrawn, so nothing is left over when a subscription
// or a tab goes. Each second keeps only its worst, which bounds them however many come.
type lagReports struct {
	mu sync.Mutex
	// Guarded by mu.
	bySecond [reportSeconds]lagReport
}

type lagReport struct {
	second   int64
	behind   time.Duration
	patterns protocol.Patterns
}

func (r *lagReports) add(now time.Time, behind time.Duration, patterns protocol.Patterns) {
	r.mu.Lock()
	defer r.mu.Unlock()
	second := now.Unix()
	if kept := &r.bySecond[second%reportSeconds]; kept.second != second || kept.behind < behind {
		*kept = lagReport{second, behind, patterns}
	}
}

// worst returns the zero report if none counts, or if r is nil.
func (r *lagReports) worst(now time.Time) (worst lagReport) {
	if r == nil {
		return worst
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, report := range r.bySecond {
		if age := now.Unix() - report.second; 0 <= age && age < reportSeconds && report.behind > worst.behind {
			worst = report
		}
	}
	return worst
}

// ReportLag takes a BEHIND. It changes nothing but what operators are shown.
func (s *Session) ReportLag(f *protocol.Frame) error {
	patterns, err := protocol.ParsePatterns(f.Streams[:min(len(f.Streams), reportPatterns)]...)
	if err != nil {
		return err
	} else if err := s.checkUpgraded("BEHIND"); err != nil {
		return err
	}
	if s.reports.Load() == nil {
		s.account.Add(memory.Connections, reportsBytes)
		s.reports.Store(new(lagReports))
	}
	micros := min(s.node.Store.Now().UnixMicro()-f.TS, *f.Since, maxReportedLag.Microseconds())
	s.reports.Load().add(time.Now(), time.Duration(max(micros, 0))*time.Microsecond, patterns)
	return nil
}

// subscriberLag returns how far the session's subscriptions are behind, and the state that explains it.
func (s *Session) subscriberLag(logTime time.Time) (behind time.Duration, state string) {
	feed, reported := s.feed.Standing(logTime), s.reports.Load().worst(time.Now()).behind
	var blocked time.Duration
	if feed.Live+feed.Replaying+feed.Paused > 0 {
		// The events of a write in progress have left the feed, and have waited at least as long as the write.
		blocked = s.account.WriteWait()
	}
	switch {
	case blocked >= stalledAfter:
		state = "stalled"
	case reported > 0:
		state = "slow"
	case feed.Paused > 0:
		state = "paused"
	case feed.Replaying > 0:
		state = "replaying"
	case feed.Live > 0:
		state = "live"
	default:
		state = stateIdle
	}
	return max(feed.Behind, blocked, reported), state
}

// Lag returns how many connections have subscriptions that are behind, and by how much the furthest is.
func (n *Node) Lag() (connections int, furthest time.Duration) {
	for _, s := range n.identified(nil) {
		behind, _ := s.subscriberLag(n.Store.Now())
		if furthest = max(furthest, behind); behind >= inquiry.Behind {
			connections++
		}
	}
	return connections, furthest
}
