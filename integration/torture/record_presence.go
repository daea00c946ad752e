package torture

import (
	"encoding/json"
	"maps"
	"strings"
)

// presencePrefix goes before a stream's name, to name its joins, updates and leaves.
const presencePrefix = "$presence."

// A seat is one member's place in one hall, which is a stream with members.
type seat struct{ Hall, Member string }

// A roster has the data of each member of a hall.
type roster map[string]string

// A presenceRecord is a history's part about presence.
type presenceRecord struct {
	// Standing has the data of those who were present at the round's base.
	Standing map[seat]string
	// Moves are the log's presence events, in order.
	Moves []move
	Tabs  []*tab
	// Readings are answers to MEMBERS, from while the faults lasted too.
	Readings []reading
	// Census is the last one that was taken after the faults.
	Census *census
}

// A move is a row of a presence stream.
type move struct {
	seat
	ID               int64
	From, Type, Data string
}

func parseMove(e event, data []byte) (move, error) {
	var body struct {
		Type, Member string
		Data         json.RawMessage
	}
	err := json.Unmarshal(data, &body)
	return move{seat{strings.TrimPrefix(e.Stream, presencePrefix), body.Member}, e.ID, e.From, body.Type, string(body.Data)}, err
}

func (m move) apply(present map[seat]string) {
	if present[m.seat] = m.Data; m.Type == "leave" {
		delete(present, m.seat)
	}
}

// A tab has one session at a time for its member.
type tab struct {
	seat
	Joins []*joinRequest
	// Settled is set when it has made its last change. It then Stays connected, or away.
	Settled, Stays bool
}

// A joinRequest is one JOIN. Until it is confirmed, it may take effect at any later time.
type joinRequest struct {
	Data string
	// Fresh is set if no earlier one had this data. Only then must it replace the member's.
	Fresh           bool
	Sent, Confirmed moment
}

// A reading is a hall's roster as some source had it. Only MEMBERS says At which id.
type reading struct {
	Source, Hall string
	At           int64
	Roster       roster
}

// A census has a reading of each hall from each source.
type census struct {
	Readings []reading
	// Doomed counts the sessions that are in their grace, or whose node has no lease.
	Doomed int
}

func (p *presenceRecord) standing() map[seat]string {
	present := map[seat]string{}
	maps.Copy(present, p.Standing)
	return present
}

func (p *presenceRecord) next() presenceRecord {
	present := p.standing()
	for _, m := range p.Moves {
		m.apply(present)
	}
	return presenceRecord{Standing: present}
}
