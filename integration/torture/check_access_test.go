package torture

import (
	"slices"
	"testing"

	"github.com/gapless-relay/gapless/protocol"
)

// The ids of the log that [withGrants] makes. A transaction is sent at ten times the id of its change.
const (
	allowID = 6 + iota
	welcomeID
	disallowID
	secretID
	allowAgainID
	welcomeAgainID
)

// withGrants has ann allowed a room, disallowed and allowed again, each with an event. It adds her as a member with no watch.
func withGrants(h *history) {
	room := grant{"ann", "room.0"}
	for i, allows := range []bool{true, false, true} {
		id := int64(allowID + 2*i)
		a, e := announcement{grant: room, ID: id}, inRoom(id+1, 0).event
		if allows {
			a.Rights = []string{"subscribe"}
		}
		h.Access.Announcements = append(h.Access.Announcements, a)
		h.Log, h.Table = append(h.Log, row{event: event{ID: id, TS: 100 + id, Stream: accessStream}}, row{event: e}), append(h.Table, e)
		h.Publishes[e.Serial] = &publish{Serial: e.Serial, Stream: e.Stream, Sent: moment(10 * id), Change: &change{grant: room, Allows: allows}}
	}
	h.Access.Members = []*member{{subscriber: subscriber{Name: "member", Patterns: []string{"room.*"}}, account: account{Subject: "ann"}, Allowed: true, Told: true}}
}

func inRoom(id int64, at moment) note {
	return note{Kind: gotEvent, At: at, event: event{ID: id, TS: 100 + id, Stream: "room.0", Serial: 100 + id}}
}

// live is an event of the room that arrives before the next transaction is sent.
func live(id int64) note { return inRoom(id, moment(10*id)) }

func liveAt(id int64) note {
	n := syncedAt(id)
	n.At = moment(10 * id)
	return n
}

func told(id int64, c protocol.AccessChange) note {
	c.ID = id
	n := accessNote(c)
	n.At = moment(10 * id)
	return n
}

func reset(id int64, patterns ...string) note {
	return told(id, protocol.AccessChange{Added: patterns, Reset: true})
}

func added(id int64, patterns ...string) note {
	return told(id, protocol.AccessChange{Added: patterns})
}

func removed(id int64, patterns ...string) note {
	return told(id, protocol.AccessChange{Removed: patterns})
}

func forbiddenAt(at moment) note { return note{Kind: gotClosed, At: at, Code: protocol.CodeForbidden} }

// visited gives the member a watch that starts after the fifth event.
func visited(notes ...note) func(*history) {
	return steps(withGrants, func(h *history) {
		h.Access.Members[0].Watches = []*watch{{After: &protocol.Cursor{ID: 5}, Node: new(0), Notes: append([]note{reached(5)}, notes...)}}
	})
}

func untold(h *history) { h.Access.Members[0].Told = false }

func strict(h *history) {
	h.Access.Members[0].Allowed, h.Access.Members[0].Patterns = false, []string{"room.0"}
}

// nodeShowed has the member's node show a position to another client before the member asks.
func nodeShowed(id int64) func(*history) {
	return func(h *history) {
		witnessed(reached(id))(h)
		h.Subscribers[len(h.Subscribers)-1].Watches[0].Node, h.Access.Members[0].Watches[0].Asked = new(0), 1
	}
}

// ownInbox lets every subject read its own inbox, and has the member, who is now ann.x, told of one.
func ownInbox(pattern string) func(*history) {
	return steps(visited(reset(5, pattern), liveAt(5)), func(h *history) {
		m := h.Access.Members[0]
		h.Access.Standing, m.account, m.Patterns = map[grant]bool{{"", "inbox.{sub}.*"}: true}, accounts[1], []string{"inbox.*"}
	})
}

var welcomed = []note{reset(5), added(allowID, "room.0"), live(welcomeID)}

func afterWelcome(notes ...note) func(*history) { return visited(slices.Concat(welcomed, notes)...) }

func TestSoundHistoriesOfAccessPass(t *testing.T) {
	for name, change := range map[string]func(*history){
		"a member follows each change": afterWelcome(removed(disallowID, "room.0"), liveAt(secretID), added(allowAgainID, "room.0"), live(welcomeAgainID)),
		"a resume brings the secret once it is allowed again": steps(
			visited(inRoom(welcomeID, 200), inRoom(secretID, 200), inRoom(welcomeAgainID, 200)), untold, nodeShowed(welcomeAgainID)),
		"a disallow overtakes a queued welcome":   steps(visited(liveAt(secretID)), untold),
		"a disallow closes one without allowed":   steps(visited(live(welcomeID), forbiddenAt(80)), strict),
		"a node loads a disallow that has no id":  steps(visited(forbiddenAt(80)), strict, nodeShowed(welcomeID)),
		"a grant to all gives each its own inbox": ownInbox("inbox.ann%2Ex.*"),
	} {
		h := soundHistory()
		change(h)
		if breaches := judge(h); len(breaches) > 0 {
			t.Errorf("%s: %v", name, breaches)
		}
	}
}

var badAccessHistories = map[string][]badHistory{
	"Authorized": {
		{"* takes the reserved stream", "outside its grant", func(h *history) {
			h.Subscribers[0].Patterns = []string{"*"}
			saw(reached(0), note{Kind: gotEvent, event: event{ID: 1, Stream: accessStream}})(h)
		}},
	},
	"Granted": {
		{"a disallow is not announced", "not preceded", steps(withGrants, func(h *history) {
			h.Access.Announcements = slices.Delete(h.Access.Announcements, 1, 2)
		})},
		{"a rolled-back change is announced", "nobody committed", steps(withGrants, func(h *history) { h.Log = h.Log[:len(h.Log)-1] })},
	},
	"NoLeak": {
		{"a node applies a disallow late", "may not read", afterWelcome(live(secretID))},
		{"a resume under rights that are gone", "may not read", steps(visited(inRoom(welcomeID, 95)), nodeShowed(disallowID))},
		{"another subject's grant", "may not read", steps(afterWelcome(), func(h *history) { h.Access.Members[0].Subject = "bob" })},
	},
	"NoLoss": {
		{"a node applies an allow late", "never sent an event", visited(liveAt(welcomeID))},
		{"a resume under the rights of its cursor", "never sent an event", steps(visited(live(welcomeAgainID)), nodeShowed(allowAgainID))},
		{"a filter in place of forbidden", "never sent an event", steps(visited(live(welcomeID), live(welcomeAgainID)), strict)},
		{"a change repeats an event", "again", afterWelcome(live(welcomeID))},
		{"a change expires the cursor", "not true", afterWelcome(closed(protocol.CodeCursorExpired))},
		{"stuck", "never caught up", steps(afterWelcome(), func(h *history) { h.Goal = welcomeAgainID })},
	},
	"Told": {
		{"no reset", "at the start", visited(liveAt(5))},
		{"a change before the reset", "at the start", visited(added(allowID, "room.0"))},
		{"an allow is not told", "not true", visited(reset(5), liveAt(allowID))},
		{"a disallow is not told", "not true", afterWelcome(liveAt(secretID))},
		{"a set that is too wide", "not true", visited(reset(allowID, "room.*"))},
		{"{sub} is not escaped", "not true", ownInbox("inbox.ann.x.*")},
		{"an event before its ACCESS", "outside the set", visited(reset(5), live(welcomeID))},
		{"a change jumps the queue", "before an earlier event", visited(reset(5), added(allowAgainID, "room.0"), live(welcomeID))},
		{"a pattern twice", "overlaps", afterWelcome(added(allowAgainID, "room.0"))},
		{"a removal of nothing", "not in the set", visited(reset(5), removed(disallowID, "room.0"))},
		{"the grant in place of the subscription's part", "outside the subscription", visited(reset(5, "*"))},
		{"ACCESS to a released client", "had not asked", steps(afterWelcome(), untold)},
	},
	"Forbidden": {
		{"allowed is closed", "what it may read", afterWelcome(forbiddenAt(80))},
		{"a node that cannot load guesses", "what it may read", steps(visited(forbiddenAt(75)), strict, nodeShowed(allowID))},
		{"a disallow closes nothing", "stayed open", steps(visited(live(welcomeID), liveAt(disallowID)), strict)},
	},
}
