package store

import (
	"strconv"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
)

// A survey is what a poll learns of the server, beside the log.
type survey struct {
	taken      bool
	now        time.Time
	holders    []int64
	queueUsage float64
	upgraded   bool
	unnoticed  int64
	finalsUsed bool
	// inquired is set if an inquiry waits for this node, whose listener may not have heard of it.
	inquired bool
}

// addTo makes the query of a page take the survey too.
func (s *survey) addTo(q pgpool.Query, node int64) pgpool.Query {
	q.SQL = "SELECT clock_timestamp(), gapless.lease_holders('0'), pg_notification_queue_usage(), " +
		"gapless.upgrade_finished(), gapless.unnoticed_erases(), gapless.finals_used(), " +
		"gapless.unanswered_inquiries($" + strconv.Itoa(len(q.Args)+1) + ") IS NOT NULL, " + pageSQL
	q.Args = append(q.Args, node)
	q.Into = append([]any{&s.now, &s.holders, &s.queueUsage, &s.upgraded, &s.unnoticed, &s.finalsUsed, &s.inquired}, q.Into...)
	return q
}
