package torture

import (
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

const probeSerial = 9

func storedEvent(id int64) event {
	stream := "a.1"
	if id == 3 {
		stream = "ab.0"
	}
	return event{ID: id, TS: 100 + id, Stream: stream, From: "writer", Serial: id, Sum: uint32(id)}
}

func got(id int64) note { return note{Kind: gotEvent, At: 50, event: storedEvent(id)} }

func reached(id int64) note {
	if id == 0 {
		return positionNote(protocol.Cursor{})
	}
	return positionNote(protocol.Cursor{ID: id, TS: 100 + id})
}

func gap(after int64) note {
	return note{Kind: gotSignal, event: event{ID: after}, Reason: protocol.ReasonBackpressure, Dropped: 1}
}

func closed(code protocol.Code) note { return note{Kind: gotClosed, At: 50, Code: code} }

var (
	synced = note{Kind: sentSync}
	probe  = note{Kind: gotEvent, event: event{ID: -1, Stream: "a.1", Serial: probeSerial}}
)

// soundHistory has five events, of which the third is not for its one subscriber, who repairs a gap.
func soundHistory() *history {
	h := &history{Goal: 5, Probed: true, Samples: []sample{{QueuedBytes: sendBuffer, Connections: 1}}}
	h.Notices, h.Deletions = map[string][]notice{}, map[int64]deletion{}
	h.Publishes = map[int64]*publish{probeSerial: {Serial: probeSerial, Stream: "a.1", Ephemeral: true, Probe: true}}
	for id := int64(1); id <= 5; id++ {
		e := storedEvent(id)
		h.Log, h.Table = append(h.Log, row{e, 15, 40}), append(h.Table, e)
		h.Publishes[id] = &publish{
			Serial: id, Stream: e.Stream, From: e.From, Sum: e.Sum, Line: 1, Sent: 10, Answers: []answer{{ID: id, TS: e.TS, At: 20}},
		}
	}
	h.Transactions = []transaction{{span: span{20, 30}}}
	h.Inspections = []inspection{{span: span{10, 40}, Backends: mostBackends}}
	h.Subscribers = []*subscriber{{Name: "reader", Patterns: []string{"a.*"}, Syncs: true, Watches: []*watch{{After: &protocol.Cursor{}}}}}
	saw(reached(0), got(1), gap(1), synced, got(2), got(4), got(5), reached(5), probe)(h)
	return h
}

// saw replaces what the subscriber saw.
func saw(notes ...note) func(*history) {
	return func(h *history) { h.Subscribers[0].Watches[0].Notes = notes }
}

// witnessed adds a witness.
func witnessed(notes ...note) func(*history) {
	return func(h *history) {
		h.Subscribers = append(h.Subscribers, &subscriber{Patterns: []string{"a.*"}, Witness: true, Watches: []*watch{{Notes: notes}}})
	}
}

// failed adds a transaction of the application that failed, and an outage from 60 to 70.
func failed(during span, failure string) func(*history) {
	return func(h *history) {
		h.Transactions, h.Outages = append(h.Transactions, transaction{during, failure}), []span{{60, 70}}
	}
}

// storeAgain appends a second copy of the third event.
func storeAgain(h *history) {
	again := storedEvent(3)
	again.ID, again.TS = 6, 106
	h.Log, h.Table = append(h.Log, row{again, 15, 40}), append(h.Table, again)
}

func steps(changes ...func(*history)) func(*history) {
	return func(h *history) {
		for _, change := range changes {
			change(h)
		}
	}
}

func skips(h *history)        { h.Subscribers[0].Watches[0].Skips = true }
func listsRemoval(h *history) { h.Subscribers[0].Removal = true }

func skipped(through int64) note { return note{Kind: gotSkipped, At: 50, event: event{ID: through}} }

// expireSecond has a rule remove the second event, at an age of 30.
func expireSecond(h *history) {
	h.Rules, h.Deletions[2] = []*rule{{Pattern: "a.*", MaxAge: 30}}, deletion{At: 45, Head: 5}
	h.Table = slices.Delete(h.Table, 1, 2)
}

var (
	fourthErased = protocol.Erasure{ID: 6, TS: 106, Stream: "a.1", IDs: []int64{4}}
	gotNotice    = note{Kind: gotEvent, At: 50, event: digestNotice(fourthErased)}
)

func eraseFourth(h *history) {
	h.Erases, h.Deletions[4] = []*erase{{ID: 4, Sent: 41, Confirmed: true}}, deletion{At: 42, Head: 5}
	h.Log, h.Notices["a.1"] = append(h.Log, row{gotNotice.event, 42, 43}), []notice{{fourthErased, 42}}
	h.Table = slices.Delete(h.Table, 3, 4)
}

// servedAfter has node 0 show the notice's position at 45, and a node serve the fourth event.
func servedAfter(node int, written moment) func(*history) {
	return func(h *history) {
		shown, served := reached(6), got(4)
		shown.At, served.WrittenAfter = 45, written
		h.Subscribers = append(h.Subscribers, &subscriber{Patterns: []string{"a.*"}, Witness: true, Watches: []*watch{
			{Node: new(0), Notes: []note{shown}}, {Node: &node, Notes: []note{reached(3), served}},
		}})
	}
}

// expects has an event's publish name a predecessor.
func expects(id, predecessor int64) func(*history) {
	return func(h *history) { h.Publishes[id].terms = terms{Contested: true, Expect: &predecessor} }
}

// defeated refuses a publish to a.1 that expects the first event. Unless it is in the log, it is a new one.
func defeated(serial int64, code protocol.Code, newest int64) func(*history) {
	return func(h *history) {
		if h.Publishes[serial] == nil {
			h.Publishes[serial] = &publish{Serial: serial, Stream: "a.1"}
		}
		expects(serial, 1)(h)
		h.Publishes[serial].Defeats = []defeat{{Code: code, Newest: newest, At: 30}}
	}
}

func unanswered(id int64) func(*history) {
	return func(h *history) { h.Publishes[id].Answers = nil }
}

// ends makes an event final. The subscriber leaves, since what it saw was not.
func ends(id int64) func(*history) {
	return func(h *history) {
		h.Log[id-1].Final, h.Table[id-1].Final, h.Publishes[id].Final, h.Subscribers = true, true, true, nil
	}
}

// mirrored adds a watch to a mirror of a.1 and ab.0. It resumes unless it starts at 0.
func mirrored(start int64, notes ...note) func(*history) {
	return func(h *history) {
		if h.Mirrors == nil {
			h.Mirrors = []*subscriber{{Name: "mirror", Patterns: []string{"a.1", "ab.0"}}}
		}
		w := &watch{Node: new(0), Notes: append([]note{reached(start)}, notes...)}
		if start > 0 {
			w.After = &protocol.Cursor{ID: start}
		}
		h.Mirrors[0].Watches = append(h.Mirrors[0].Watches, w)
	}
}

func syncedAt(id int64) note {
	n := reached(id)
	n.Synced, n.At = true, 50
	return n
}

func TestSoundHistoriesPass(t *testing.T) {
	for name, change := range map[string]func(*history){
		"as it is": func(*history) {},
		"a key stores again after a trim": func(h *history) {
			storeAgain(h)
			h.Publishes[3].Keyed, h.Trims = true, []trim{{Through: 3, Began: 30}}
		},
		"a trim overtakes a subscriber": func(h *history) {
			h.Trims, h.Floor, h.Table = []trim{{Through: 4, Began: 30}}, 4, h.Table[4:]
			saw(reached(0), got(1), closed(protocol.CodeCursorExpired))(h)
			start := reached(4)
			start.At = 50
			h.Subscribers[0].Watches = append(h.Subscribers[0].Watches, &watch{Notes: []note{start, got(5), probe}})
		},
		"a publish with no answer is not stored":  func(h *history) { h.Publishes[7] = &publish{Serial: 7, Line: 1} },
		"an OK that was on its way meets a stall": func(h *history) { h.Stalls = []span{{From: 15, To: 30}} },
		"an event was on its way at a revocation": witnessed(reached(0), note{Kind: barred, At: 30}, got(1)),
		"a crash ends a transaction":              failed(span{55, 65}, "unexpected EOF"),
		"the harness holds back vacuum": func(h *history) {
			h.Inspections[0].HarnessHoldsSnapshot, h.Inspections[0].BytesAfterVacuum = true, 8192
		},
		"an erased event gives way to its notice": steps(eraseFourth, listsRemoval, saw(reached(0), got(1), got(2), got(5), gotNotice, probe)),
		"a released client gets neither":          steps(eraseFourth, saw(reached(0), got(1), got(2), got(5), probe)),
		"an erased event was in the socket":       steps(eraseFourth, servedAfter(0, 44)),
		"a node has not heard of an erase":        steps(eraseFourth, servedAfter(1, 46)),
		"a rule expires a reader":                 steps(expireSecond, witnessed(reached(0), got(1), closed(protocol.CodeCursorExpired))),
		"a reader skips, and is told":             steps(expireSecond, skips, saw(reached(0), got(1), skipped(2), got(4), got(5), probe)),
		"a released client asks for what is kept": steps(expireSecond, witnessed(reached(0), got(1), got(4))),

		"each event names its predecessor":      steps(expects(1, 0), expects(2, 1), expects(4, 2), defeated(7, protocol.CodeConflict, 2)),
		"a removed event is no predecessor":     steps(expireSecond, expects(4, 1), func(h *history) { h.Deletions[2], h.Subscribers = deletion{At: 45, Head: 3}, nil }),
		"a final event refuses a publish":       steps(ends(5), defeated(7, protocol.CodeStreamEnded, -1)),
		"removing a final event reopens":        steps(ends(2), expireSecond, func(h *history) { h.Deletions[2] = deletion{At: 45, Head: 3} }),
		"a mirror passes over what is replaced": steps(expireSecond, mirrored(0, got(1), syncedAt(1)), mirrored(1, got(3), got(5), syncedAt(5))),
		"a trim expires a mirror": steps(mirrored(0, got(1), closed(protocol.CodeCursorExpired)), mirrored(0, got(5), syncedAt(5)), func(h *history) {
			h.Trims = []trim{{Through: 3, Began: 30}}
		}),
	} {
		h := soundHistory()
		change(h)
		if breaches := judge(h); len(breaches) > 0 {
			t.Errorf("%s: %v", name, breaches)
		}
	}
}

type badHistory struct {
	name, want string
	spoil      func(*history)
}

var badHistories = map[string][]badHistory{
	"Durable": {
		{"an acknowledged event is lost", "not where its OK said", func(h *history) { h.Log, h.Table = h.Log[:4], h.Table[:4] }},
		{"it is stored again after its OK", "not where its OK said", func(h *history) { h.Publishes[2].Answers[0].TS-- }},
		{"OK before commit", "before the standby", func(h *history) { h.Stalls = []span{{From: 5, To: 30}} }},
		{"a failover takes a row back", "not in the final table", func(h *history) { h.Table = h.Table[:4] }},
		{"the outbox loses a row", "never reached the log", func(h *history) { h.Publishes[7] = &publish{Serial: 7, Committed: true} }},
		{"half a batch", "part of a batch", func(h *history) { h.Publishes[5].Batch, h.Publishes[7] = 5, &publish{Serial: 7, Batch: 5} }},
		{"a trim takes too much", "above every trim", func(h *history) { h.Trims, h.Floor = []trim{{Through: 1}}, 2 }},
	},
	"Retained": {
		{"no rule", "no rule made due", steps(expireSecond, func(h *history) { h.Rules = nil })},
		{"too young", "no rule made due", steps(expireSecond, func(h *history) { h.Rules[0].MaxAge = 31 })},
		{"too few", "no rule made due", steps(expireSecond, func(h *history) { h.Rules[0] = &rule{Pattern: "a.*", MaxEvents: 4} })},
		{"the last", "no rule made due", steps(expireSecond, func(h *history) { h.Rules[0].KeepLast, h.Deletions[5] = true, h.Deletions[2] })},
		{"a rule that is long unset", "no rule made due", steps(expireSecond, func(h *history) {
			h.Rules[0].Replaced, h.Deletions[2] = 1, deletion{At: 2 * ruleOutlasts, Head: 5}
		})},
		{"an erase takes another event", "nobody asked", steps(eraseFourth, func(h *history) { h.Erases[0].ID = 5 })},
		{"a due event stays", "never removed", func(h *history) { h.Overdue = 1 }},
	},
	"Erased": {
		{"an erase misses an event", "still stored", func(h *history) { h.Erases = []*erase{{Sender: "writer", Sent: 41, Confirmed: true}} }},
		{"the ring keeps an erased event", "knew to be erased", steps(eraseFourth, servedAfter(0, 46))},
	},
	"Ordered": {
		{"ids from a plain sequence", "the one before it was not", func(h *history) { h.Log = slices.Delete(h.Log, 2, 3) }},
		{"time goes back", "ts went back", func(h *history) { h.Log[2].TS = 1 }},
		{"a publish overtakes", "out of order", func(h *history) { h.Log[0].Serial, h.Log[1].Serial = 2, 1 }},
	},
	"Once": {
		{"a retry stores twice", "stored twice", storeAgain},
		{"a kept key stores twice", "stored twice", func(h *history) {
			storeAgain(h)
			h.Publishes[3].Keyed, h.Trims = true, []trim{{Through: 2, Began: 30}, {Through: 3, Began: 45}}
		}},
		{"a resend revives an erased event", "stored twice", steps(eraseFourth, func(h *history) {
			again := h.Log[3]
			again.ID, h.Publishes[4].Keyed = 7, true
			h.Log = append(h.Log, again)
		})},
		{"a rollback is stored", "nobody asked", func(h *history) { h.Publishes[2].RolledBack = true }},
		{"data is changed", "nobody asked", func(h *history) { h.Log[1].Sum++ }},
		{"a repeat conflicts with itself", "was refused", func(h *history) { h.Publishes[2].Refusal = protocol.CodeKeyConflict }},
		{"a repeat passes for new", `"duplicate" is wrong`, func(h *history) { h.Publishes[2].Answers = slices.Repeat(h.Publishes[2].Answers, 2) }},
	},
	"Complete": {
		{"a hole", "never sent an event", saw(reached(0), got(1), got(4), got(5), probe)},
		{"SYNCED passes over an event", "never sent an event", saw(reached(0), got(1), got(2), got(4), reached(5), probe)},
		{"a repeat", "again", saw(reached(0), got(1), got(2), got(2), got(4), got(5), probe)},
		{"an event that a failover took back", "does not hold", func(h *history) { h.Subscribers[0].Watches[0].Notes[1].TS++ }},
		{"a late start", "did not start at its cursor", saw(reached(1), got(2), got(4), got(5), probe)},
		{"a false expiry", "not true", saw(reached(0), got(1), closed(protocol.CodeCursorExpired))},
		{"a loss in silence", "never sent an event", steps(expireSecond, saw(reached(0), got(1), got(4), got(5), probe))},
		{"SKIPPED ends too early", "never sent an event", steps(expireSecond, skips, saw(reached(0), skipped(1), got(1), got(4), got(5), probe))},
		{"SKIPPED hides a kept event", "never sent an event", steps(expireSecond, skips, saw(reached(0), skipped(2), got(4), got(5), probe))},
		{"SKIPPED unasked", "had not asked", steps(expireSecond, saw(reached(0), got(1), skipped(2), got(4), got(5), probe))},
		{"a false SKIPPED", "not true", steps(skips, saw(reached(0), skipped(2)))},
		{"a loss before the cursor expires it", "not true", steps(expireSecond, saw(reached(0), got(1), got(2), closed(protocol.CodeCursorExpired)))},
		{"another stream's loss expires it", "not true", steps(saw(reached(0), closed(protocol.CodeCursorExpired)), func(h *history) {
			h.Deletions[3] = deletion{At: 45, Head: 5}
		})},
		{"an erase expires it", "not true", steps(eraseFourth, saw(reached(0), closed(protocol.CodeCursorExpired)))},
		{"a notice is left out", "never sent an event", steps(eraseFourth, listsRemoval, saw(reached(0), got(1), got(2), got(5), reached(6), probe))},
		{"a notice to a released client", "had not listed", steps(eraseFourth, saw(reached(0), got(1), got(2), got(5), gotNotice, probe))},
		{"an invalid cursor", "not true", saw(reached(0), got(1), closed(protocol.CodeCursorInvalid))},
		{"stuck", "never caught up", saw(reached(0), got(1), probe)},
		{"ephemeral events are compared with the cursor", "no ephemeral events", saw(reached(0), got(1), got(2), got(4), got(5))},
		{"an ephemeral event moves the cursor", "went back", saw(reached(0), got(1), probe, reached(-1))},
		{"an ephemeral event is replayed", "twice", saw(reached(0), probe, got(1), got(2), got(4), got(5), probe)},
	},
	"Signalled": {
		{"a drop with no signal", "no signal", saw(reached(0), got(1), got(4), got(5))},
		{"a last drop with no signal", "left behind", saw(reached(0), got(1), got(2), got(4))},
		{"a bound that newer events move", "bound is past", saw(reached(0), got(1), gap(4), synced, got(2), got(4), got(5))},
		{"an event while paused", "was paused", saw(reached(0), got(1), gap(1), got(2), synced, got(4), got(5))},
		{"two signals for one gap", "was paused", saw(reached(0), got(1), gap(1), gap(1))},
		{"a drop that is not counted", "counts no drop", func(h *history) { h.Subscribers[0].Watches[0].Notes[2].Dropped = 0 }},
		{"a signal to a bare client", "had not listed", func(h *history) { h.Subscribers[0].Syncs = false }},
	},
	"Isolated": {
		{"a queue with no bound", "send buffers hold more", func(h *history) { h.Samples[0].QueuedBytes = 1 << 20 }},
		{"a publisher is held up", "never answered", func(h *history) { h.Publishes[7] = &publish{Serial: 7, Probe: true} }},
		{"a quick subscriber is held up", "held up", saw(reached(0), got(1))},
	},
	"Authorized": {
		{"a prefix matches too much", "outside its grant", saw(reached(0), got(1), got(2), got(3))},
		{"a replay under the old token", "after it lost access", witnessed(reached(0), note{Kind: narrowed, At: 30}, got(1))},
		{"a new event under a void token", "after it lost access", witnessed(reached(0), note{Kind: barred, At: 5}, got(1))},
		{"a void token is never refused", "never acted", witnessed(reached(0), note{Kind: outlived})},
	},
	"Harmless": {
		{"no backend is left", "failed while Postgres was up", failed(span{71, 72}, "too many clients already")},
		{"the notification queue is full", "failed while Postgres was up", failed(span{50, 59}, "too many notifications")},
		{"a commit waits for the fault to end", "committed nothing", func(h *history) { h.Transactions[0].To = 41 }},
		{"the last commit began before the fault", "committed nothing", func(h *history) { h.Transactions[0].From = 9 }},
		{"a stuck listener holds a snapshot", "dead rows", func(h *history) { h.Inspections[0].BytesAfterVacuum = 8192 }},
		{"abandoned reads keep their backends", "more than 13", func(h *history) { h.Inspections[0].Backends++ }},
	},
	"Conditional": {
		{"two racers both win", "true predecessor", steps(expects(2, 1), expects(4, 1))},
		{"expect 0 on a stream with events", "true predecessor", expects(2, 0)},
		{"a predecessor that was removed only later", "true predecessor", steps(expireSecond, expects(4, 1))},
		{"another stream's event is expected", "did not hold", expects(4, 3)},
		{"an erased event is expected", "did not hold", steps(expects(5, 4), func(h *history) {
			h.Notices["a.1"] = []notice{{Erasure: protocol.Erasure{ID: 4, Stream: "a.1", IDs: []int64{4}}}}
		})},
		{"expect is judged before the key", "not a duplicate", defeated(2, protocol.CodeConflict, 2)},
		{"a conflict stores its event", "refused, and is stored", steps(unanswered(2), defeated(2, protocol.CodeConflict, 4))},
		{"a conflict with what was expected", "with nothing", defeated(7, protocol.CodeConflict, 1)},
		{"a conflict names another stream's event", "names no event", defeated(7, protocol.CodeConflict, 3)},
		{"a conflict has no newest", "names no event", defeated(7, protocol.CodeConflict, -1)},
		{"a conflict from a stale view", "overlooks", defeated(7, protocol.CodeConflict, 0)},
	},
	"Ended": {
		{"a node has not heard of the end", "follows a final", ends(4)},
		{"a final event that was removed only later", "follows a final", steps(ends(2), expireSecond)},
		{"the end is judged before the key", "not a duplicate", steps(ends(5), defeated(5, protocol.CodeStreamEnded, -1))},
		{"stream_ended stores its event", "refused, and is stored", steps(ends(5), unanswered(2), defeated(2, protocol.CodeStreamEnded, -1))},
		{"an open stream refuses", "had no final", defeated(7, protocol.CodeStreamEnded, -1)},
		{"the outbox drops a row of an open stream", "never ended", func(h *history) {
			h.Publishes[7] = &publish{Serial: 7, Stream: "a.1", Committed: true, terms: terms{Contested: true}}
		}},
	},
	"Latest": {
		{"a quiet stream is left out", "newest event at SYNCED", mirrored(0, got(5), syncedAt(5))},
		{"a stale event", "newest event at SYNCED", mirrored(0, got(3), got(4), syncedAt(5))},
		{"live before the event that replaced one", "newest event at SYNCED", mirrored(0, got(3), syncedAt(4), got(5), syncedAt(5))},
		{"a move to a node that lags", "newest event at SYNCED", steps(mirrored(0, got(3)), mirrored(3, syncedAt(3), got(4), got(5), syncedAt(5)))},
		{"a new start leaves out what was sent before", "newest event at SYNCED", steps(mirrored(0, got(3)), mirrored(0, got(5), syncedAt(5)))},
		{"a replay by name", "went back", mirrored(0, got(5), got(3), syncedAt(5))},
		{"a changed event", "do not hold", steps(mirrored(0, got(3)), func(h *history) { h.Mirrors[0].Watches[0].Notes[1].Sum++ })},
		{"a replaced event expires it", "it was expired", steps(expireSecond, mirrored(1, closed(protocol.CodeCursorExpired)))},
		{"a replaced event is a loss", "told of a loss", steps(expireSecond, mirrored(0, skipped(2)))},
		{"an invalid cursor", "not true", mirrored(1, closed(protocol.CodeCursorInvalid))},
		{"stuck", "never caught up", mirrored(0, got(1), syncedAt(1))},
	},
}

func TestEachCheckerRejectsBadHistories(t *testing.T) {
	for _, promise := range promises {
		cases := slices.Concat(badHistories[promise.name], badAccessHistories[promise.name], badPresenceHistories[promise.name], badConsumerHistories[promise.name])
		if len(cases) == 0 {
			t.Errorf("%s has no bad history", promise.name)
		}
		for _, bad := range cases {
			t.Run(promise.name+"/"+bad.name, func(t *testing.T) {
				h := soundHistory()
				bad.spoil(h)
				if err := judge(h)[promise.name]; err == nil || !strings.Contains(err.Error(), bad.want) {
					t.Errorf("got %v, want a breach with %q", err, bad.want)
				}
			})
		}
	}
}

func TestOnlyUnsettledPublishesMayBeStoredInTheNextRound(t *testing.T) {
	h := soundHistory()
	h.Publishes[7] = &publish{Serial: 7, Sent: 10}
	next := h.next()
	next.Log = []row{{event: event{ID: 6, TS: 106, Serial: 7}}}
	if err := checkOnce(next); err != nil {
		t.Errorf("a delayed publish: %v", err)
	}
	next.Log[0].event = storedEvent(5)
	if checkOnce(next) == nil {
		t.Error("a publish without a key was stored in two rounds, and passed")
	}
}

func TestRunWithNoGapFails(t *testing.T) {
	s := newSummary()
	if s.check() == nil {
		t.Error("a run with no gap passed")
	}
	s.add(soundHistory())
	s.noteProcess(process{}, counters{drops: 1, repairs: 1})
	if err := s.check(); err != nil {
		t.Error(err)
	}
}
