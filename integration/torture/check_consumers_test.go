package torture

import (
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

// consumed adds a consumer of "a.*", whose one term started at 20 and handled these events at 50.
func consumed(inTransaction bool, ids ...int64) func(*history) {
	return func(h *history) {
		h.Consumers = []*consumer{{Pattern: "a.*", InTransaction: inTransaction}}
		resetAt(20, ids...)(h)
	}
}

func committed(ids ...int64) func(*history) { return consumed(true, ids...) }
func returned(ids ...int64) func(*history)  { return consumed(false, ids...) }

func resetAt(started moment, ids ...int64) func(*history) {
	return func(h *history) {
		t := &term{Asked: started - 1, Started: started}
		for _, id := range ids {
			t.Handled = append(t.Handled, handling{storedEvent(id), 50})
		}
		h.Consumers[0].Terms = append(h.Consumers[0].Terms, t)
	}
}

func inLastTerm(change func(*term)) func(*history) {
	return func(h *history) { change(h.Consumers[0].Terms[len(h.Consumers[0].Terms)-1]) }
}

func refusedAt(at moment, code protocol.Code) func(*history) {
	return inLastTerm(func(t *term) { t.Refusal, t.Refused = code.Errorf("refused"), at })
}

func expiredAt(at moment) func(*history) { return refusedAt(at, protocol.CodeCursorExpired) }

func trimmedAt(began moment) func(*history) {
	return func(h *history) { h.Trims = []trim{{Through: 2, Began: began}} }
}

func TestSoundConsumerHistoriesPass(t *testing.T) {
	for name, change := range map[string]func(*history){
		"each event once":                 committed(1, 2, 4, 5),
		"a plain handler goes back":       returned(1, 2, 4, 2, 4, 5, 1),
		"an erased event is passed":       steps(eraseFourth, committed(1, 2, 5)),
		"one in hand is erased":           steps(eraseFourth, committed(1, 2, 4, 5)),
		"it starts above a trim":          steps(trimmedAt(10), committed(4, 5)),
		"it is overtaken, and then reset": steps(expireSecond, committed(1), expiredAt(46), resetAt(48, 1, 4, 5)),
	} {
		h := soundHistory()
		change(h)
		if breaches := judge(h); len(breaches) > 0 {
			t.Errorf("%s: %v", name, breaches)
		}
	}
}

// skippingHistories are bad for either kind of consumer.
func skippingHistories(handled func(...int64) func(*history)) []badHistory {
	return []badHistory{
		{"a failed event is passed", "skipped an event", handled(1, 4, 5)},
		{"it is made up for too late", "skipped an event", steps(handled(1, 2, 5), resetAt(60, 1, 2, 4, 5))},
		{"retention overtakes it in silence", "skipped an event", steps(expireSecond, handled(1, 4, 5))},
		{"a trim overtakes it in silence", "skipped an event", steps(trimmedAt(30), handled(4, 5))},
		{"an event is passed before its erase", "skipped an event", steps(eraseFourth, handled(1, 2, 5), inLastTerm(func(t *term) { t.Handled[2].At = 30 }))},
		{"a partition is stuck", "never handled", handled(1, 2, 4)},
		{"no worker is accepted", "never started", steps(handled(), inLastTerm(func(t *term) { t.Started = 0 }))},
		{"another stream's event", "no event of its streams", handled(1, 2, 3, 4, 5)},
		{"other data", "no event of its streams", steps(handled(1, 2, 4, 5), inLastTerm(func(t *term) { t.Handled[0].Sum++ }))},
	}
}

var badConsumerHistories = map[string][]badHistory{
	"ExactlyOnce": append(skippingHistories(committed),
		badHistory{"a thawed worker commits", "twice", committed(1, 2, 2, 4, 5)},
		badHistory{"two holders at once", "out of order", committed(1, 4, 2, 5)}),
	"AtLeastOnce": append(skippingHistories(returned),
		badHistory{"a retry comes after its successor", "skipped an event", returned(1, 4, 2, 5)}),
	"Overtaken": {
		{"nothing was removed", "lost nothing", steps(returned(1), expiredAt(46))},
		{"an erase expires it", "lost nothing", steps(eraseFourth, returned(1), expiredAt(46))},
		{"an expiry outlasts the reset", "lost nothing", steps(expireSecond, returned(1), resetAt(48), expiredAt(49))},
		{"an outage ends it", "sound worker", steps(returned(1), refusedAt(46, protocol.CodeUnavailable))},
	},
}
