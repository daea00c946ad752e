package torture

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// checkExactlyOnce: what committed with gapless.ack happened once for each event, in the order of its stream.
func checkExactlyOnce(h *history) error {
	err := h.eachTerm(func(c *consumer, t *term) error {
		if !c.InTransaction {
			return nil
		}
		latest, seen := map[string]handling{}, map[int64]handling{}
		for _, done := range t.Handled {
			if first, again := seen[done.ID]; again {
				return breach("an event took effect twice", t, first, done)
			}
			if before := latest[done.Stream]; before.ID > done.ID {
				return breach("a stream's events took effect out of order", t, before, done)
			}
			latest[done.Stream], seen[done.ID] = done, done
		}
		return nil
	})
	if err != nil {
		return err
	}
	return h.checkNoneSkipped(true)
}

// checkAtLeastOnce: a plain handler may get events again, but none before those ahead of it in its stream have succeeded.
func checkAtLeastOnce(h *history) error { return h.checkNoneSkipped(false) }

// checkNoneSkipped judges the consumers of one kind. Each must also have reached the goal in some term.
func (h *history) checkNoneSkipped(inTransaction bool) error {
	for _, c := range h.Consumers {
		if c.InTransaction != inTransaction {
			continue
		}
		unfinished, finished := errors.New("it never started"), false
		for _, t := range c.Terms {
			owed, err := h.owedAfter(c, t)
			switch {
			case err != nil:
				return fmt.Errorf("consumer %s: %w", c.Name, err)
			case t.Started == 0:
			case len(owed) == 0:
				finished = true
			default:
				unfinished = breach("an event was never handled", t, owed[0])
			}
		}
		if !finished {
			return fmt.Errorf("consumer %s: %w", c.Name, unfinished)
		}
	}
	return nil
}

// owedAfter follows a term through what it handled, and returns the events up to the goal that it has yet to.
func (h *history) owedAfter(c *consumer, t *term) (owed []row, err error) {
	ahead := h.byStream()
	for _, done := range t.Handled {
		if r := h.at(done.ID); r.event != done.event || !matchesPattern(c.Pattern, done.Stream) {
			return nil, breach("it handled what is no event of its streams", t, done, r)
		}
		passed := countThrough(ahead[done.Stream], done.ID)
		for _, r := range ahead[done.Stream][:passed] {
			if r.ID != done.ID && !h.excused(t, r.event, done.At) {
				return nil, breach("it skipped an event", t, r, done)
			}
		}
		ahead[done.Stream] = ahead[done.Stream][passed:]
	}
	for _, rows := range ahead {
		for _, r := range rows {
			if r.ID <= h.Goal && matchesPattern(c.Pattern, r.Stream) && !h.excused(t, r.event, math.MaxInt64) {
				owed = append(owed, r)
			}
		}
	}
	return owed, nil
}

// excused reports whether a term may pass an event at a moment: it was erased, or had gone before the
// term began. One that is removed later is no excuse, since the consumer must then expire.
func (h *history) excused(t *term, e event, at moment) bool {
	return h.erasedBy(e, at) || e.ID <= h.floorBy(t.Started) || h.lostBy(e, t.Started)
}

// checkOvertaken: only cursor_expired ended a worker, and only once an event of its streams had been removed.
func checkOvertaken(h *history) error {
	return h.eachTerm(func(c *consumer, t *term) error {
		if t.Refusal == nil {
			return nil
		}
		if !errors.Is(t.Refusal, protocol.CodeCursorExpired) {
			return breach("a sound worker was ended", t)
		}
		if !slices.ContainsFunc(h.Log, func(r row) bool {
			return !r.Notice && matchesPattern(c.Pattern, r.Stream) && h.lostBy(r.event, t.Refused) && !h.lostBy(r.event, t.Asked)
		}) {
			return breach("it was expired, and had lost nothing", t)
		}
		return nil
	})
}
