package torture

import (
	"fmt"
	"slices"

	"github.com/gapless-relay/gapless/protocol"
)

// checkLatest: at each SYNCED, a mirror holds the newest event up to there of each of its
// streams. It is never expired, or told of a loss, because a replaced event was removed.
func checkLatest(h *history) error {
	streams := h.byStream()
	for _, s := range h.Mirrors {
		state := &mirrorState{history: h, subscriber: s, streams: streams, held: map[string]event{}}
		for _, w := range s.Watches {
			if err := state.follow(w); err != nil {
				return fmt.Errorf("%s %v: %w", s.Name, s.Patterns, err)
			}
		}
		if h.shortOfGoal(s) {
			last, _ := s.latest()
			return breach(s.Name+" never caught up", last, h.Goal)
		}
	}
	return nil
}

// shortOfGoal reports whether a mirror has yet to be told SYNCED at the goal.
func (h *history) shortOfGoal(s *subscriber) bool {
	return !slices.ContainsFunc(s.Watches, func(w *watch) bool {
		return slices.ContainsFunc(w.Notes, func(n note) bool { return n.Synced && n.ID >= h.Goal })
	})
}

// A mirrorState is what a mirror holds, as its notes are gone through.
type mirrorState struct {
	*history
	*subscriber
	streams map[string][]row

	held     map[string]event
	position int64
}

func (m *mirrorState) follow(w *watch) error {
	if w.After == nil {
		clear(m.held)
		m.position = m.Base.ID
	}
	for _, n := range w.Notes {
		if err := m.take(n); err != nil {
			return fmt.Errorf("on node %d, from %v: %w", *w.Node, w.After, err)
		}
	}
	return nil
}

func (m *mirrorState) take(n note) error {
	switch {
	case n.Kind == gotSkipped && !m.lostUnreplaced(n.At):
		return breach("it was told of a loss, and only replaced events were removed", m.position, n)
	case n.Code == protocol.CodeCursorExpired:
		if m.position >= m.floorBy(n.At) && !m.lostUnreplaced(n.At) {
			return breach("it was expired, and only replaced events were removed", m.position, n)
		}
	case n.Kind == gotClosed && n.Code != protocol.CodeUnavailable:
		return breach("it was closed for a reason that is not true", n)
	case n.durable() && n.ID <= m.position, n.Kind == gotPosition && n.ID < m.position:
		return breach("it was sent an event again, or its position went back", m.position, n)
	case n.durable():
		if r := m.at(n.ID); r.event != n.event || !m.matches(n.Stream) {
			return breach("it was sent what its streams do not hold", n, r)
		}
		if m.position = n.ID; !n.Notice {
			m.held[n.Stream] = n.event
		}
	case n.Kind == gotPosition:
		if m.position = n.ID; n.Synced {
			return m.checkHeld(n)
		}
	}
	return nil
}

func (m *mirrorState) checkHeld(synced note) error {
	for stream, rows := range m.streams {
		count := countThrough(rows, synced.ID)
		if count == 0 || !m.matches(stream) {
			continue
		}
		switch newest, held := rows[count-1], m.held[stream]; {
		case held == newest.event:
		case m.erasedBy(newest.event, synced.At): // a client reads such a stream again
		case held.ID == 0 && newest.ID <= m.floorBy(synced.At):
		default:
			return breach("it does not hold a stream's newest event at SYNCED", synced, held, newest, rows[count:min(count+1, len(rows))])
		}
	}
	return nil
}

// lostUnreplaced reports whether retention can have removed a match after the position, which
// no newer event had replaced. Under keep_last that is a notice, or an event whose successors were erased.
func (m *mirrorState) lostUnreplaced(at moment) bool {
	return slices.ContainsFunc(m.after(m.position), func(r row) bool {
		if !m.matches(r.Stream) || !m.lostBy(r.event, at) {
			return false
		}
		d := m.Deletions[r.ID]
		return r.Notice || !slices.ContainsFunc(m.streams[r.Stream], func(newer row) bool {
			return r.ID < newer.ID && newer.ID <= d.Head && !m.erasedBy(newer.event, d.At)
		})
	})
}
