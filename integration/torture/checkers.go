package torture

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"
)

// promises has one checker for each promise. A checker returns the first breach that it finds.
var promises = []struct {
	name  string
	check func(*history) error
}{
	{"Durable", checkDurable},
	{"Ordered", checkOrdered},
	{"Once", checkOnce},
	{"Complete", checkComplete},
	{"Signalled", checkSignalled},
	{"Isolated", checkIsolated},
	{"Authorized", checkAuthorized},
	{"Retained", checkRetained},
	{"Erased", checkErased},
	{"Harmless", checkHarmless},
	{"Conditional", checkConditional},
	{"Ended", checkEnded},
	{"Latest", checkLatest},
	{"Granted", checkGranted},
	{"NoLeak", checkNoLeak},
	{"NoLoss", checkNoLoss},
	{"Told", checkTold},
	{"Forbidden", checkForbidden},
	{"Alternating", checkAlternating},
	{"Rosters", checkRosters},
	{"Converged", checkConverged},
	{"ExactlyOnce", checkExactlyOnce},
	{"AtLeastOnce", checkAtLeastOnce},
	{"Overtaken", checkOvertaken},
}

// judge returns the breaches by the name of the promise.
func judge(h *history) map[string]error {
	breaches := map[string]error{}
	for _, promise := range promises {
		if err := promise.check(h); err != nil {
			breaches[promise.name] = err
		}
	}
	return breaches
}

// breach says what went wrong, above the records that show it.
func breach(what string, records ...any) error {
	var lines strings.Builder
	for _, record := range records {
		fmt.Fprintf(&lines, "\n    %s %+v", strings.TrimPrefix(strings.TrimPrefix(fmt.Sprintf("%T", record), "*"), "torture."), record)
	}
	return fmt.Errorf("%s%s", what, lines.String())
}

// after returns the rows with a greater id.
func (h *history) after(id int64) []row { return h.Log[countThrough(h.Log, id):] }

// countThrough counts the rows up to an id, among rows in order.
func countThrough(rows []row, id int64) int {
	return sort.Search(len(rows), func(i int) bool { return rows[i].ID > id })
}

// byStream returns each stream's events, without notices.
func (h *history) byStream() map[string][]row {
	streams := map[string][]row{}
	for _, r := range h.Log {
		if !r.Notice {
			streams[r.Stream] = append(streams[r.Stream], r)
		}
	}
	return streams
}

// at returns the row with this id, or a zero one.
func (h *history) at(id int64) row {
	if rest := h.after(id - 1); len(rest) > 0 && rest[0].ID == id {
		return rest[0]
	}
	return row{}
}

// stored returns the rows by the serial of their publish.
func (h *history) stored() map[int64][]row {
	rows := make(map[int64][]row, len(h.Log))
	for _, r := range h.Log {
		rows[r.Serial] = append(rows[r.Serial], r)
	}
	return rows
}

// floorBy is the highest that the floor can have been at a moment.
func (h *history) floorBy(at moment) int64 {
	floor := h.Base.ID
	for _, t := range h.Trims {
		if t.Began <= at {
			floor = max(floor, t.Through)
		}
	}
	return floor
}

func (h *history) inOrder() []*publish {
	publishes := make([]*publish, 0, len(h.Publishes))
	for _, serial := range slices.Sorted(maps.Keys(h.Publishes)) {
		publishes = append(publishes, h.Publishes[serial])
	}
	return publishes
}

// eachWatch stops at the first breach, and names its subscriber.
func (h *history) eachWatch(check func(*subscriber, *watch) error) error {
	for _, s := range h.Subscribers {
		for _, w := range s.Watches {
			if err := check(s, w); err != nil {
				return fmt.Errorf("%s %v: %w", s.Name, s.Patterns, err)
			}
		}
	}
	return nil
}

// latest returns the subscriber's newest note of an event or a position.
func (s *subscriber) latest() (note, bool) {
	for _, w := range slices.Backward(s.Watches) {
		for _, n := range slices.Backward(w.Notes) {
			if n.durable() || n.Kind == gotPosition {
				return n, true
			}
		}
	}
	return note{}, false
}

// owed returns the first event up to the goal that a subscriber has yet to get.
func (h *history) owed(s *subscriber) (row, bool) {
	if s.Witness {
		return row{}, false
	}
	last, _ := s.latest()
	return h.firstMissed(s, new(progress), last.ID, h.Goal, math.MaxInt64)
}

func (h *history) caughtUp(s *subscriber) bool {
	_, behind := h.owed(s)
	return !behind
}

// heardProbe reports whether the subscriber got an ephemeral probe.
func (h *history) heardProbe(s *subscriber) bool {
	for _, w := range slices.Backward(s.Watches) {
		for _, n := range slices.Backward(w.Notes) {
			if p := h.Publishes[n.Serial]; n.ephemeral() && p != nil && p.Probe {
				return true
			}
		}
	}
	return false
}
