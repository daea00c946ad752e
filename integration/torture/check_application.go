package torture

import (
	"fmt"
	"slices"
)

// mostBackends is what the manual allows a node.
const mostBackends = 13

// checkHarmless: the application's transactions failed only while Postgres was down.
// Under each lock, snapshot and frozen listener it committed, its dead rows were
// removed unless the harness held a snapshot, and no node took too many backends.
func checkHarmless(h *history) error {
	for _, tx := range h.Transactions {
		if tx.Failure != "" && !slices.ContainsFunc(h.Outages, tx.overlaps) {
			return breach("a transaction of the application failed while Postgres was up", tx)
		}
	}
	for _, in := range h.Inspections {
		switch {
		case !h.committedIn(in.span):
			return breach("the application committed nothing", in)
		case in.BytesAfterVacuum > 0 && !in.HarnessHoldsSnapshot:
			return breach("vacuum could not remove the application's dead rows", in)
		case in.Backends > mostBackends:
			return breach(fmt.Sprintf("a node held more than %d backends", mostBackends), in)
		}
	}
	return nil
}

// committedIn reports whether a transaction of the application both began and committed in a span.
func (h *history) committedIn(s span) bool {
	return slices.ContainsFunc(h.Transactions, func(tx transaction) bool {
		return tx.Failure == "" && s.From <= tx.From && tx.To <= s.To
	})
}
