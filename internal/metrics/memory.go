package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-relay/gapless/internal/memory"
)

func (s sink) memory(budget *memory.Budget) {
	s.gauge("memory_limit_bytes", "The bound of the whole process.", float64(budget.Process()))
	s.gauge("memory_budget_bytes", "The part of that bound which all uses together may have.", float64(budget.Limit()))
	used := describe("memory_bytes", "Bytes of the budget, by use.", "use")
	for use := range memory.Uses {
		s <- prometheus.MustNewConstMetric(used, prometheus.GaugeValue, float64(budget.Used(use)), use.String())
	}
}
