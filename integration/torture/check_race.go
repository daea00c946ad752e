package torture

import (
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// checkConditional: an event that was stored with expect names the newest kept event before
// it. A conflict is true and stored nothing, and a resent success never meets one.
func checkConditional(h *history) error {
	streams := h.byStream()
	for _, r := range h.Log {
		if p := h.Publishes[r.Serial]; p != nil && p.Expect != nil {
			if err := h.checkPredecessor(r, p, streams[r.Stream]); err != nil {
				return err
			}
		}
	}
	return h.eachDefeat(protocol.CodeConflict, func(p *publish, d defeat) ([]row, error) {
		named := h.at(d.Newest)
		switch {
		case p.Expect == nil || d.Newest == *p.Expect:
			return nil, breach("a publish met a conflict with nothing", p.describe(), p)
		case d.Newest != 0 && (named.Stream != p.Stream || named.Notice):
			return nil, breach("a conflict names no event of its stream", p, named)
		case d.Newest < *p.Expect && !h.goneBy(h.at(*p.Expect), d.At):
			return nil, breach("a conflict overlooks the event that was expected", p.describe(), p)
		}
		return []row{named}, nil
	})
}

func (h *history) checkPredecessor(r row, p *publish, stream []row) error {
	for _, between := range stream {
		if *p.Expect < between.ID && between.ID < r.ID && !h.goneBefore(between, r) {
			return breach("an event does not name its true predecessor", p.describe(), between, r)
		}
	}
	if *p.Expect <= h.Base.ID {
		return nil // none, or one of an earlier round
	}
	named := h.at(*p.Expect)
	if n, erased := h.noticeOf(named.event); named.Stream != r.Stream || named.Notice || named.ID >= r.ID || erased && n.ID < r.ID {
		return breach("an event names a predecessor that its stream did not hold", p.describe(), named, r)
	}
	return nil
}

// checkEnded: no event follows a final one while that is kept. stream_ended is true
// and stored nothing, and a resent success never meets it.
func checkEnded(h *history) error {
	finals := map[string][]row{}
	for _, r := range h.Log {
		for _, final := range finals[r.Stream] {
			if !r.Notice && !h.goneBefore(final, r) {
				return breach("an event follows a final one", final, r)
			}
		}
		if r.Final {
			finals[r.Stream] = append(finals[r.Stream], r)
		}
	}
	stored := h.stored()
	for _, p := range h.inOrder() {
		if p.Contested && p.Committed && stored[p.Serial] == nil && finals[p.Stream] == nil {
			return breach("a committed SQL publish was dropped from a stream that never ended", p)
		}
	}
	return h.eachDefeat(protocol.CodeStreamEnded, func(p *publish, d defeat) ([]row, error) {
		if ends := finals[p.Stream]; len(ends) == 0 || ends[0].Stored > d.At {
			return nil, breach("a stream was said to have ended, and had no final event", p)
		}
		return finals[p.Stream], nil
	})
}

// eachDefeat has explain check each defeat of one kind, and name the rows that can have
// caused it. It then checks that the publish is not in the log, with two exceptions. Its
// key may have been freed before a resend. Or a delayed attempt may have come once the cause was gone.
func (h *history) eachDefeat(code protocol.Code, explain func(*publish, defeat) ([]row, error)) error {
	stored := h.stored()
	for _, p := range h.inOrder() {
		for _, d := range p.Defeats {
			if d.Code != code {
				continue
			}
			causes, err := explain(p, d)
			if err != nil {
				return err
			}
			for _, r := range stored[p.Serial] {
				switch {
				case h.keyFreedBy(r, d.At):
				case slices.ContainsFunc(p.Answers, func(a answer) bool { return a.ID == r.ID && a.At < d.At }):
					return breach("a resent success was not a duplicate", p, r)
				case !slices.ContainsFunc(causes, func(cause row) bool { return cause.ID < r.ID && h.goneBefore(cause, r) }):
					return breach("a publish was refused, and is stored", p, r)
				}
			}
		}
	}
	return nil
}

// goneBefore reports whether a row can have been trimmed, erased or removed when a later one was stored.
func (h *history) goneBefore(r, later row) bool {
	d, deleted := h.Deletions[r.ID]
	n, erased := h.noticeOf(r.event)
	return deleted && d.Head < later.ID || erased && n.ID < later.ID || r.ID > 0 && r.ID <= h.floorBy(later.Seen)
}

// goneBy is goneBefore for a moment.
func (h *history) goneBy(r row, at moment) bool {
	return r.ID <= h.floorBy(at) || h.erasedBy(r.event, at) || h.lostBy(r.event, at)
}

func (h *history) keyFreedBy(r row, at moment) bool {
	return r.ID <= h.floorBy(at) || slices.ContainsFunc(h.Notices[r.Stream], func(n notice) bool { return n.Through >= r.ID && n.At <= at })
}
