package torture

import (
	"context"
	"math/rand/v2"
	"slices"
)

// A workload puts one feature to the test. Its clients work on streams of their own, but
// share the log, the faults and the history with all others, so trims and erases hit them
// too. Each has a file workload_NAME.go, and its checkers in check_NAME.go.
type workload interface {
	// rules are in force for the whole run.
	rules() []*rule
	// writers end soon after the round's load, and readers with their context.
	writers(*round) []job
	readers(*round) []job
	// caughtUp reports whether its readers have reached the goal.
	caughtUp(*history) bool
	// tally counts what was put to the test. A long run fails if a count stays at zero.
	tally(*history) map[string]int64
}

// A job is the work of one client in one round.
type job func(context.Context, *rand.Rand)

var workloads = []workload{raceWorkload{}, latestWorkload{}, accessWorkload{}, presenceWorkload{}, consumerWorkload{}}

func standingRules() (rules []*rule) {
	for _, w := range workloads {
		rules = append(rules, w.rules()...)
	}
	return rules
}

func (r *round) workloadsCaughtUp() (all bool) {
	r.with(func(h *history) {
		all = !slices.ContainsFunc(workloads, func(w workload) bool { return !w.caughtUp(h) })
	})
	return all
}
