package torture

import (
	"fmt"
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// checkComplete: each watch got every match after its start, once and in order,
// unless that was erased or the watch was truly told why not. Ephemeral events pass the cursor by.
func checkComplete(h *history) error {
	for _, check := range []func(*subscriber, *watch) error{h.checkSequence, h.checkEphemerals} {
		if err := h.eachWatch(check); err != nil {
			return err
		}
	}
	for _, s := range h.Subscribers {
		last, _ := s.latest()
		if r, behind := h.owed(s); behind {
			return breach(s.Name+" never caught up", last, r)
		}
		if h.Probed && !s.Witness && !h.heardProbe(s) {
			return breach(s.Name+" gets no ephemeral events, though it has caught up", last)
		}
	}
	return nil
}

func (h *history) checkSequence(s *subscriber, w *watch) error {
	var at note // the position reached
	if w.After != nil {
		at = positionNote(*w.After)
	}
	started, p := false, newProgress(w)
	for _, n := range w.Notes {
		var err error
		switch {
		case n.Kind == gotClosed:
			err = h.checkReason(s, w, at, n)
		case n.Kind == gotSkipped:
			err = h.checkSkipped(s, w.Skips || p.wantsKept, at, n)
		case n.Kind == gotPosition && !started:
			err = h.checkStart(s, w, n)
			at, started = n, true
		case n.Kind == gotPosition || n.durable():
			err = h.checkStep(s, p, at, n)
			at = n
		}
		if err != nil {
			return err
		}
		p.pass(n)
	}
	return nil
}

func (h *history) checkStart(s *subscriber, w *watch, start note) error {
	if w.After != nil && start.ID != w.After.ID {
		return breach("it did not start at its cursor", *w.After, start)
	}
	if w.After == nil && !s.Witness && start.ID > h.floorBy(start.At) {
		return breach("it asked for the earliest, and started above the floor", start, h.Trims)
	}
	return nil
}

func (h *history) checkStep(s *subscriber, p *progress, at, n note) error {
	r, through := h.at(n.ID), n.ID
	if n.durable() {
		through--
	}
	switch {
	case through < at.ID:
		return breach("it was sent an event again, or its position went back", at, n)
	case n.durable() && r.event != n.event, n.ID != h.Base.ID && (r.ID != n.ID || r.TS != n.TS):
		return breach("it was sent what the log does not hold", n, r)
	case n.Notice && !s.Removal:
		return breach("it was sent a notice, and had not listed the feature", n)
	}
	if missed, ok := h.firstMissed(s, p, at.ID, through, n.At); ok {
		return breach("it was never sent an event", at, missed, n)
	}
	return nil
}

func (h *history) checkSkipped(s *subscriber, asked bool, at, skipped note) error {
	if !asked {
		return breach("it was carried past a loss, and had not asked for that", at, skipped)
	}
	if !h.lostAfter(s, at.ID, skipped.At) {
		return breach("it was told of a loss that is not true", at, skipped)
	}
	return nil
}

func (h *history) checkReason(s *subscriber, w *watch, at, closed note) error {
	switch code := closed.Code; {
	case code == protocol.CodeUnavailable, code == protocol.CodeUnauthorized, code == protocol.CodeForbidden && s.Witness:
		return nil
	case code == protocol.CodeCursorExpired && (at.ID < h.floorBy(closed.At) || !w.Skips && h.lostAfter(s, at.ID, closed.At)):
		return nil
	}
	return breach("it was closed for a reason that is not true", at, closed, h.Trims)
}

func (h *history) checkEphemerals(_ *subscriber, w *watch) error {
	seen := map[int64]note{}
	for _, n := range w.Notes {
		if n.Kind == interrupted {
			clear(seen)
		}
		if !n.ephemeral() {
			continue
		}
		if p := h.Publishes[n.Serial]; !p.is(n.event) || !p.Ephemeral {
			return breach("it was sent an ephemeral event that nobody published", n, p)
		}
		if first, again := seen[n.Serial]; again {
			return breach("it was sent an ephemeral event twice", first, n)
		}
		seen[n.Serial] = n
	}
	return nil
}

// checkSignalled: a gap brings one signal, whose bound is true, and then nothing
// durable until SYNC. A round ends with a gap and no more traffic, so a client
// that is left behind without a signal shows.
func checkSignalled(h *history) error {
	if err := h.eachWatch(h.checkSignals); err != nil {
		return err
	}
	for _, s := range h.Subscribers {
		if r, behind := h.owed(s); behind && s.Syncs {
			last, _ := s.latest()
			return breach(s.Name+" answers every signal, and was left behind", last, r)
		}
	}
	return nil
}

func (h *history) checkSignals(s *subscriber, w *watch) error {
	var at, pause note
	p := newProgress(w)
	for _, n := range w.Notes {
		switch {
		case n.Kind == sentSync:
			pause = note{}
		case pause.pauses() && (n.durable() || n.pauses()):
			return breach("it was paused, and was sent more", pause, n)
		case n.durable() || n.Kind == gotPosition:
			if missed, ok := h.firstMissed(s, p, at.ID, n.ID-1, n.At); ok && s.Syncs && at.Kind != "" {
				return breach("an event was dropped with no signal", at, missed, n)
			}
			at = n
		case n.Kind == gotSignal:
			if err := h.checkSignal(s, p, at, n); err != nil {
				return err
			}
			if n.pauses() {
				pause = n
			}
		}
		p.pass(n)
	}
	return nil
}

func (h *history) checkSignal(s *subscriber, p *progress, at, signal note) error {
	if !s.Syncs {
		return breach("it was sent a signal, and had not listed the feature", signal)
	}
	if signal.Dropped < 1 && signal.Reason != protocol.ReasonLimit {
		return breach("a signal counts no drop", signal)
	}
	if missed, ok := h.firstMissed(s, p, at.ID, signal.ID, signal.At); ok {
		return breach("a signal's bound is past an event that was not sent", at, missed, signal)
	}
	return nil
}

// checkIsolated: every node has a subscriber that reads nothing. Its queue stays
// small, and publishers and quick subscribers still finish.
func checkIsolated(h *history) error {
	for _, s := range h.Samples {
		// The gauges are not read at one instant, so allow for connections that have just left.
		if s.QueuedBytes > (s.Connections+4)*mostQueued {
			return breach(fmt.Sprintf("send buffers hold more than %d bytes each", mostQueued), s)
		}
	}
	for _, p := range h.inOrder() {
		if p.Probe && !p.Ephemeral && len(p.Answers) == 0 {
			return breach("a healthy node with a dead subscriber never answered a publish", p)
		}
	}
	for _, s := range h.Subscribers {
		if r, behind := h.owed(s); behind && !s.Slow {
			return breach(s.Name+" reads at once, and was held up", r)
		}
	}
	return nil
}

// checkAuthorized: nothing reached a watch outside its token's patterns, after
// its token was narrowed, or from after its token was known to be void.
func checkAuthorized(h *history) error { return h.eachWatch(h.checkAccess) }

func (h *history) checkAccess(s *subscriber, w *watch) error {
	var loss note
	for _, n := range w.Notes {
		switch p := h.Publishes[n.Serial]; {
		case n.Kind == narrowed || n.Kind == barred:
			loss = n
		case n.Kind != gotEvent:
		case !s.matches(n.Stream):
			return breach("it was sent an event outside its grant", n)
		case loss.Kind == narrowed, loss.Kind == barred && p != nil && p.Sent > loss.At:
			return breach("it was sent an event after it lost access", loss, n)
		}
	}
	if i := slices.IndexFunc(w.Notes, func(n note) bool { return n.Kind == outlived }); i >= 0 {
		return breach("its token was void, and the node never acted on that", w.Notes[i])
	}
	return nil
}
