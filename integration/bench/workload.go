package main

import "math"

// A workload is one table of the report.
type workload struct {
	name    string
	title   string
	about   string
	bar     bool // part of the comparison with the peers
	long    bool // gets fewer rounds
	columns []metric
	cases   []benchCase
}

// A benchCase is one row: a system, and what it does once freshly started.
type benchCase struct {
	label  string
	system *system
	setup  setup
	run    func(*trial) (sample, error)
}

func workloads(s size) []workload {
	return []workload{
		publishWorkload(s), fanOutWorkload(s), catchUpWorkload(s), coldWorkload(s), latencyWorkload(s), memoryWorkload(s),
		transactionsWorkload(s), loneWorkload(s), roomsWorkload(s), reconnectWorkload(s),
		isolationWorkload(s), resumeWorkload(s), distantWorkload(s), sqlWorkload(s), nodesWorkload(s), ceilingWorkload(s),
		sdkWorkload(s), jsWorkload(s), consumeWorkload(s), workersWorkload(s),
		// These come last, as they leave the disk busy.
		stalledWorkload(s), tenfoldWorkload(s), pagingWorkload(s), removalWorkload(s),
	}
}

func workloadNames() []string {
	names := []string{"all", "bars"}
	for _, w := range workloads(1) {
		names = append(names, w.name)
	}
	return names
}

// casesFor gives each of the systems the same work.
func casesFor(run func(*trial) (sample, error), players ...*system) []benchCase {
	var cases []benchCase
	for _, s := range players {
		cases = append(cases, benchCase{label: s.label, system: s, run: run})
	}
	return cases
}

func gaplessCase(label string, how setup, run func(*trial) (sample, error)) benchCase {
	return benchCase{label: label, system: gapless, setup: how, run: run}
}

// size is the factor of -scale.
type size float64

func (s size) of(n int) int { return max(1, int(math.Round(float64(s)*float64(n)))) }
