package main

import "fmt"

// A ratio holds one figure against another of the same run.
type ratio struct {
	work         string
	metric       metric
	ours, theirs cell
	// The bar is one of these, or none.
	atLeast, atMost float64
}

func against(work, workload string, m metric, peer *system) ratio {
	return ratio{work: work, metric: m, ours: cell{workload, gapless.label}, theirs: cell{workload, peer.label}}
}

func (r ratio) least(bar float64) ratio { r.atLeast = bar; return r }
func (r ratio) most(bar float64) ratio  { r.atMost = bar; return r }

func peerRatios() []ratio {
	return []ratio{
		against("Durable publishes", "publish", perSecond, jetStreamSync).least(4),
		against("Durable publishes", "publish", perSecond, centrifugoPostgres).least(25),
		against("Fan-out", "fanout", perSecond, centrifugoMemory).least(3),
		against("Catch-up", "catchup", perSecond, centrifugoMemory).least(1),
		against("Catch-up after a restart", "cold", perSecond, jetStreamLazy).least(1),
		against("Many small rooms", "rooms", perCPUSecond, centrifugoMemory).least(2),
		against("One publish to a transaction", "transactions", perSecond, plainInsert).least(0.5),
		against("Publish to delivery", "latency", medianMS, jetStreamSync).most(1),
		against("Publish to delivery", "latency", p99MS, jetStreamSync).most(1),
		against("Quiet connections", "memory", perConnectionKiB, centrifugoPostgres).most(0.7),
		against("One worker", "consume", perSecond, jetStreamLazy).least(1),
		{work: "One worker", metric: perSecond, ours: cell{"consume", gapless.label}, theirs: cell{"consume", jetStreamRoomy}, atLeast: 1},
	}
}

func releaseRatios() []ratio {
	const slower, costlier = 0.95, 1.05
	return []ratio{
		against("One publish to a transaction", "transactions", perSecond, release),
		against("A lone publish from SQL", "lone", medianMS, release).most(1),
		against("Durable publishes", "publish", perSecond, release).least(1.25),
		against("Catch-up after a restart", "cold", perSecond, release),
		against("Resuming from far back", "reconnect", cpuSeconds, release).most(0.2),
		against("Resuming from far back", "reconnect", queries, release),
		against("Many small rooms", "rooms", perCPUSecond, release),
		against("Fan-out", "fanout", perSecond, release).least(slower),
		against("Catch-up", "catchup", perSecond, release).least(slower),
		against("Publish to delivery", "latency", medianMS, release).most(costlier),
		against("Publish to delivery", "latency", p99MS, release).most(costlier),
		against("Quiet connections", "memory", perConnectionKiB, release).most(costlier),
	}
}

// ownRatios hold Gapless against itself. A cost counts as flat up to half as much again.
func ownRatios() []ratio {
	const flat = 1.5
	grown := func(label, workload string, m metric) ratio {
		return ratio{work: "Ten times the size: " + label, metric: m, ours: cell{"tenfold", label}, theirs: cell{workload, gapless.label}, atMost: flat}
	}
	paged := func(m metric) ratio {
		return ratio{work: "A page of the large log", metric: m, ours: cell{"paging", largeLog}, theirs: cell{"paging", smallLog}, atMost: flat}
	}
	publishes := cell{"publish", gapless.label}
	return []ratio{
		grown(tenfoldPublish, "publish", totalCPU),
		grown(tenfoldSubscribers, "fanout", totalCPU),
		grown(tenfoldEvents, "fanout", totalCPU),
		grown(tenfoldCatchUp, "catchup", totalCPU),
		grown(tenfoldCold, "cold", totalCPU),
		grown(tenfoldLatency, "latency", totalCPU),
		grown(tenfoldMemory, "memory", perConnectionKiB),
		{work: disturbed, metric: p99MS, ours: cell{"isolation", disturbed}, theirs: cell{"isolation", undisturbed}, atMost: 2},
		paged(rareStreamMS), paged(rarePrefixMS), paged(everythingMS),
		{work: fourWorkers, metric: perSecond, ours: cell{"workers", fourWorkers}, theirs: cell{"workers", oneWorker}, atLeast: 3.5},
		{work: "Publishes with a distant database", metric: perSecond, ours: cell{"distant", gapless.label}, theirs: publishes},
		{work: "Share of Postgres's ceiling", metric: perSecond, ours: publishes, theirs: cell{"ceiling", ceilingInOrder}},
		{work: "Share of Postgres's ceiling", metric: perSecond, ours: publishes, theirs: cell{"ceiling", ceilingAnyOrder}},
	}
}

// ratioSection leaves out each ratio for which a figure is missing, and is empty if all are.
func ratioSection(title string, ratios []ratio, measured results) string {
	var rows [][]string
	for _, r := range ratios {
		ours, theirs := values(measured[r.ours], r.metric), values(measured[r.theirs], r.metric)
		if len(ours) == 0 || len(theirs) == 0 || median(theirs) <= 0 {
			continue
		}
		other := r.theirs.label
		if other == gapless.label {
			other = "The usual workload"
		}
		value := median(ours) / median(theirs)
		bar, met := r.judge(value)
		rows = append(rows, []string{r.work, string(r.metric), other, number(median(ours)), number(median(theirs)), fmt.Sprintf("%.2f×", value), bar, met})
	}
	if len(rows) == 0 {
		return ""
	}
	return fmt.Sprintf("\n### %s\n\n%s", title, table([]string{"Work", "Figure", "Against", "Gapless", "The other", "Ratio", "Bar", "Met"}, 3, rows))
}

func (r ratio) judge(value float64) (bar, met string) {
	verdicts := map[bool]string{true: "yes", false: "**no**"}
	switch {
	case r.atLeast > 0:
		return fmt.Sprintf("≥ %g×", r.atLeast), verdicts[value >= r.atLeast]
	case r.atMost > 0:
		return fmt.Sprintf("≤ %g×", r.atMost), verdicts[value <= r.atMost]
	}
	return "", ""
}
