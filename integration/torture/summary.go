package torture

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// A summary counts what a run has done.
type summary struct {
	reconnects, lostReplies, accessLost atomic.Int64

	// From the histories, between rounds.
	events, duplicates, deliveries, ephemerals, signals, expired, commits int64
	erased, lost, notices, skips                                          int64
	// tallies are the workloads' counts, by what they count.
	tallies map[string]int64

	mu     sync.Mutex
	faults map[string]int
	// recent lists the latest faults, for a failure to show.
	recent []string
	// processes has the last reading of each, so it misses a little of one that is killed.
	processes     map[process]counters
	mostBackends  int
	longestVacuum time.Duration
}

type process struct {
	node    int
	started float64
}

type counters struct{ drops, repairs int64 }

func newSummary() *summary {
	return &summary{tallies: map[string]int64{}, faults: map[string]int{}, processes: map[process]counters{}}
}

func (s *summary) noteFault(at moment, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[name]++
	s.recent = append(s.recent, fmt.Sprintf("%v %s", at.Round(time.Millisecond), name))
}

// takeRecent returns the faults since its last call.
func (s *summary) takeRecent() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	recent := strings.Join(s.recent, "; ")
	s.recent = nil
	return recent
}

func (s *summary) noteProcess(p process, c counters) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes[p] = c
}

func (s *summary) noteBackends(count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mostBackends = max(s.mostBackends, count)
}

func (s *summary) noteVacuum(took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.longestVacuum = max(s.longestVacuum, took)
}

func (s *summary) add(h *history) {
	for _, w := range workloads {
		for what, count := range w.tally(h) {
			s.tallies[what] += count
		}
	}
	for _, tx := range h.Transactions {
		if tx.Failure == "" {
			s.commits++
		}
	}
	for _, r := range h.Log {
		if r.Notice || r.reserved() {
			continue
		}
		if s.events++; h.lostBy(r.event, math.MaxInt64) && r.ID > h.floorBy(h.Deletions[r.ID].At) {
			s.lost++
		} else if h.erasedBy(r.event, math.MaxInt64) {
			s.erased++
		}
	}
	for _, p := range h.Publishes {
		for _, a := range p.Answers {
			if a.Duplicate {
				s.duplicates++
			}
		}
	}
	for _, subscriber := range h.Subscribers {
		for _, w := range subscriber.Watches {
			for _, n := range w.Notes {
				s.addNote(n)
			}
		}
	}
}

func (s *summary) addNote(n note) {
	switch {
	case n.Notice:
		s.notices++
	case n.Kind == gotSkipped:
		s.skips++
	case n.durable():
		s.deliveries++
	case n.ephemeral():
		s.ephemerals++
	case n.Reason == protocol.ReasonBackpressure:
		s.signals++
	case n.Code == protocol.CodeCursorExpired:
		s.expired++
	}
}

func (s *summary) totals() (faults int, sum counters) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, count := range s.faults {
		faults += count
	}
	for _, c := range s.processes {
		sum.drops, sum.repairs = sum.drops+c.drops, sum.repairs+c.repairs
	}
	return faults, sum
}

// check refuses a run that has put nothing to the test.
func (s *summary) check() error {
	if _, sum := s.totals(); sum.drops == 0 || sum.repairs == 0 || s.signals == 0 {
		return errors.New("no gap was made, signalled and repaired, so the run proves nothing")
	}
	// A short run may end before a rule or an erase has had its turn.
	if s.events > 50_000 && (s.lost == 0 || s.notices == 0) {
		return errors.New("no rule removed an event, or no notice was delivered, so the run proves nothing of removal")
	}
	for what, count := range s.tallies {
		if s.events > 50_000 && count == 0 {
			return fmt.Errorf("there were no %s, so the run proves nothing of them", what)
		}
	}
	return nil
}

func (s *summary) brief() string {
	faults, sum := s.totals()
	return fmt.Sprintf("%d events, %d faults, %d drops, %d repairs, %d reconnects", s.events, faults, sum.drops, sum.repairs, s.reconnects.Load())
}

func (s *summary) String() string {
	var text strings.Builder
	line := func(count int64, what string) { fmt.Fprintf(&text, "%10d %s\n", count, what) }
	faults, sum := s.totals()
	line(s.events, "events stored")
	line(s.deliveries, "durable deliveries checked")
	line(s.ephemerals, "ephemeral deliveries checked")
	line(s.duplicates, "repeated keys answered as duplicates")
	line(sum.drops, "drops counted by the relays")
	line(sum.repairs, "repairs counted by the relays")
	line(s.signals, "gap signals checked on the wire")
	line(s.reconnects.Load(), "reconnects, failed attempts included")
	line(s.lostReplies.Load(), "replies lost after their commit")
	line(s.lost, "events removed by a rule")
	line(s.erased, "events erased")
	line(s.notices, "deliveries of notices checked")
	line(s.expired, "cursors overtaken by a trim or a rule")
	line(s.skips, "SKIPPED frames checked")
	line(s.accessLost.Load(), "losses of access checked")
	for _, what := range slices.Sorted(maps.Keys(s.tallies)) {
		line(s.tallies[what], what)
	}
	line(s.commits, "commits of the application")
	s.mu.Lock()
	defer s.mu.Unlock()
	line(int64(s.longestVacuum.Seconds()), "seconds, at most, until vacuum removed its dead rows")
	line(int64(s.mostBackends), "backends, at most, of a node under a lock")
	line(int64(faults), "faults")
	for _, name := range slices.Sorted(maps.Keys(s.faults)) {
		line(int64(s.faults[name]), "  "+name)
	}
	return text.String()
}
