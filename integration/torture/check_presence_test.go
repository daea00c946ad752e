package torture

import "testing"

var annInHall = seat{"hall.0", "ann"}

// moved adds a presence event of ann.
func moved(kind, data string) func(*history) {
	return func(h *history) {
		id := int64(len(h.Presence.Moves) + 1)
		h.Presence.Moves = append(h.Presence.Moves, move{seat: annInHall, ID: id, From: "ann", Type: kind, Data: data})
	}
}

func answeredMembers(at int64, members roster) func(*history) {
	return func(h *history) {
		h.Presence.Readings = append(h.Presence.Readings, reading{Hall: annInHall.Hall, At: at, Roster: members})
	}
}

// counted adds a census. Ann had the data 1 and then 2 in a tab that has gone, and has another that stays. Bob has gone.
func counted(rosters ...roster) func(*history) {
	return func(h *history) {
		h.Presence.Tabs = []*tab{
			{seat: annInHall, Joins: []*joinRequest{{"1", true, 10, 20}, {"2", true, 30, 40}}},
			{seat: annInHall, Stays: true, Joins: []*joinRequest{{"0", true, 1, 2}}},
			{seat: seat{annInHall.Hall, "bob"}, Joins: []*joinRequest{{"3", true, 10, 20}}},
		}
		h.Presence.Census = new(census)
		for _, members := range rosters {
			h.Presence.Census.Readings = append(h.Presence.Census.Readings, reading{Hall: annInHall.Hall, Roster: members})
		}
	}
}

func firstJoinUnanswered(h *history) { h.Presence.Tabs[0].Joins[0].Confirmed = 0 }

var presenceEvent = event{ID: 6, TS: 106, Stream: presencePrefix + "a.1", From: "ann"}

func logPresence(h *history) {
	h.Log, h.Table = append(h.Log, row{presenceEvent, 15, 40}), append(h.Table, presenceEvent)
}

// followedPresence adds a witness of a pattern, which starts before the presence event.
func followedPresence(pattern string, n note) func(*history) {
	return steps(logPresence, witnessed(reached(5), n), func(h *history) { h.Subscribers[1].Patterns = []string{pattern} })
}

func TestSoundPresenceHistoriesPass(t *testing.T) {
	for name, change := range map[string]func(*history){
		"a member comes twice": steps(moved("join", "1"), moved("update", "2"), moved("leave", "2"), moved("join", "2")),
		"a member of the round before leaves": steps(moved("join", "1"),
			func(h *history) { h.Presence = h.Presence.next() }, moved("leave", "1"), answeredMembers(0, roster{"ann": "1"})),
		"rosters at their cursors":     steps(moved("join", "1"), moved("leave", "1"), answeredMembers(2, nil), answeredMembers(1, roster{"ann": "1"})),
		"rosters converge":             counted(roster{"ann": "2"}, roster{"ann": "2"}),
		"an unanswered JOIN came late": steps(counted(roster{"ann": "1"}), firstJoinUnanswered),
		"* passes over presence":       followedPresence("*", reached(6)),
		"a backend follows presence":   followedPresence(presencePrefix+"*", note{Kind: gotEvent, event: presenceEvent}),
	} {
		h := soundHistory()
		change(h)
		if breaches := judge(h); len(breaches) > 0 {
			t.Errorf("%s: %v", name, breaches)
		}
	}
}

var badPresenceHistories = map[string][]badHistory{
	"Alternating": {
		{"a second tab joins", "who was present", steps(moved("join", "1"), moved("join", "2"))},
		{"two nodes each write a leave", "who was absent", steps(moved("join", "1"), moved("leave", "1"), moved("leave", "1"))},
		{"a thawed node updates a ghost", "who was absent", steps(moved("join", "1"), moved("leave", "1"), moved("update", "2"))},
		{"a reconnect is an update", "changed nothing", steps(moved("join", "1"), moved("update", "1"))},
		{"a leave with old data", "last data", steps(moved("join", "1"), moved("update", "2"), moved("leave", "1"))},
		{"another sender", "wrong sender", steps(moved("join", "1"), func(h *history) { h.Presence.Moves[0].From = "" })},
	},
	"Rosters": {
		{"the cursor is read after the members", "at its cursor", steps(moved("join", "1"), answeredMembers(1, nil))},
		{"the cursor is read before them", "at its cursor", steps(moved("join", "1"), moved("update", "2"), answeredMembers(1, roster{"ann": "2"}))},
	},
	"Converged": {
		{"a dead node's member stays", "ghost", counted(roster{"ann": "2", "bob": "3"})},
		{"a member of the round before stays", "ghost", counted(roster{"ann": "2", "eve": "3"})},
		{"an old connection's end takes the new one", "lacks a member", counted(roster{"ann": "2"}, nil)},
		{"an update is lost", "latest JOIN", counted(roster{"ann": "1"})},
		{"a watcher misses an update", "disagree", steps(counted(roster{"ann": "1"}, roster{"ann": "2"}), firstJoinUnanswered)},
		{"a grace never ends", "never ended", steps(counted(roster{"ann": "2"}), func(h *history) { h.Presence.Census.Doomed = 1 })},
		{"a node never answers", "never all be read", steps(counted(), func(h *history) { h.Presence.Census = nil })},
	},
	"Authorized": {{"* gets a presence event", "outside its grant", followedPresence("*", note{Kind: gotEvent, event: presenceEvent})}},
	"Complete":   {{"a presence event is left out", "never sent an event", followedPresence(presencePrefix+"*", reached(6))}},
	"Durable":    {{"a presence event is taken back", "not in the final table", steps(logPresence, func(h *history) { h.Table = h.Table[:5] })}},
	"Retained": {{"the rule for * removes a presence event", "no rule made due", steps(logPresence, func(h *history) {
		h.Rules, h.Deletions[6] = []*rule{{Pattern: "*", MaxAge: 1}}, deletion{At: 45, Head: 6}
	})}},
}
