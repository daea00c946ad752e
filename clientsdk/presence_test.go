package clientsdk_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

// A roomScript plays the relay for one presence on the stream "r".
type roomScript struct {
	*peer
	relay   *fakeRelay
	client  *clientsdk.Client
	room    *clientsdk.Presence
	session any
	sub     any
	changes chan string
}

func withRoom(t *testing.T, data any, pages [][]string, play func(*testing.T, *roomScript)) {
	synctest.Test(t, func(t *testing.T) {
		s := &roomScript{relay: newFakeRelay(t), changes: make(chan string, 100)}
		dialed := s.relay.dial("relay.invalid", clientsdk.Options{})
		s.accept()
		s.client, _ = dialed()
		onChange := func(c clientsdk.MemberChange) { s.changes <- c.Type + " " + c.Member }
		opened := start(t, func() (*clientsdk.Presence, error) {
			return s.client.Presence(t.Context(), "r", &clientsdk.PresenceOptions{Data: data, OnChange: onChange})
		})
		if data != nil {
			s.session = s.answer("JOIN", "")["session"]
		}
		s.load(10, pages...)
		var err error
		s.room, err = opened()
		must(t, err)
		play(t, s)
	})
}

func (s *roomScript) accept() {
	s.peer = s.relay.attempt().upgrade()
	s.next()
	s.welcome(nil, "removal", "presence")
}

func (s *roomScript) expect(kind string) object {
	s.t.Helper()
	frame := s.next()
	if frame["type"] != kind {
		s.t.Fatalf("got %v, want %s", frame, kind)
	}
	return frame
}

// answer accepts the next request, or with a code refuses it.
func (s *roomScript) answer(kind, code string) object {
	s.t.Helper()
	frame := s.expect(kind)
	if code == "" {
		s.send(object{"type": "OK", "ref": frame["ref"], "member": "me"})
	} else {
		s.send(object{"type": "ERROR", "ref": frame["ref"], "code": code, "message": "scripted"})
	}
	return frame
}

// load answers with these pages of names, of which the first has the cursor id.
func (s *roomScript) load(id int, pages ...[]string) {
	s.t.Helper()
	var last any
	for i, names := range pages {
		frame, members := s.expect("MEMBERS"), []object{}
		if frame["after_member"] != last {
			s.t.Fatalf("got %v, want the page after %v", frame, last)
		}
		for _, name := range names {
			members, last = append(members, object{"member": name, "data": nil, "since": 1}), name
		}
		s.send(object{"type": "ROSTER", "ref": frame["ref"], "members": members, "count": 9, "more": i < len(pages)-1, "id": id + i, "ts": 7})
	}
	frame := s.expect("SUBSCRIBE")
	if got := fmt.Sprint(frame["streams"], frame["after"]); got != fmt.Sprint("[$presence.r] ", id) {
		s.t.Fatalf("subscribed with %v, want the first page's cursor", frame)
	}
	s.sub = frame["sub"]
	s.send(object{"type": "SUBSCRIBED", "sub": s.sub, "id": id, "ts": 7}, object{"type": "SYNCED", "sub": s.sub, "id": id, "ts": 7})
}

func (s *roomScript) change(id int, kind, member string, data any) {
	s.send(object{"type": "EVENT", "sub": s.sub, "id": id, "ts": 1, "stream": "$presence.r", "data": object{"type": kind, "member": member, "data": data}})
}

// wantRoster also checks the changes since the last call, in any order.
func (s *roomScript) wantRoster(names string, changes ...string) {
	s.t.Helper()
	synctest.Wait()
	var got, heard []string
	for _, m := range s.room.Members() {
		got = append(got, m.Member)
	}
	for len(s.changes) > 0 {
		heard = append(heard, <-s.changes)
	}
	if slices.Sort(heard); strings.Join(got, " ") != names || !slices.Equal(heard, changes) {
		s.t.Fatalf("got %q after %q, want %q after %q", got, heard, names, changes)
	}
}

func TestARosterOfSeveralPagesTakesEventsAsUpsertsAndDeletes(t *testing.T) {
	withRoom(t, nil, [][]string{{"a", "b"}, {"c"}}, func(_ *testing.T, s *roomScript) {
		s.wantRoster("a b c", "join a", "join b", "join c")
		s.change(11, "join", "c", nil)
		s.change(12, "leave", "z", nil)
		s.change(13, "leave", "a", nil)
		s.change(14, "update", "b", 2)
		s.wantRoster("b c", "leave a", "update b")
	})
}

func TestARosterIsLoadedAgainWhenItsEventsCannotMendIt(t *testing.T) {
	for _, frame := range []object{
		{"type": "ERASED", "id": 11, "ts": 1, "stream": "$presence.r", "ids": []int{3}},
		{"type": "CLOSED", "code": "cursor_expired", "message": "scripted"},
		{"type": "CLOSED", "code": "cursor_invalid", "message": "scripted"},
	} {
		withRoom(t, nil, [][]string{{"a", "b"}}, func(_ *testing.T, s *roomScript) {
			s.wantRoster("a b", "join a", "join b")
			frame["sub"] = s.sub
			if s.send(frame); frame["type"] == "ERASED" {
				s.expect("UNSUBSCRIBE")
			}
			s.answer("MEMBERS", "unavailable")
			s.load(20, []string{"b", "c"})
			s.wantRoster("b c", "join c", "leave a")
		})
	}
}

func TestAMemberRetriesEveryThreeSecondsWithItsSessionAndAcceptedData(t *testing.T) {
	withRoom(t, "first", [][]string{{"me"}}, func(t *testing.T, s *roomScript) {
		for _, step := range [][2]string{{"second", ""}, {"refused", "too_large"}} {
			updated := start(t, func() (any, error) { return nil, s.room.Update(t.Context(), step[0]) })
			s.answer("JOIN", step[1])
			if _, err := updated(); (err == nil) != (step[1] == "") {
				t.Fatalf("the update to %q gave %v", step[0], err)
			}
		}
		soon := func(step func()) {
			began := time.Now()
			if step(); time.Since(began) > 3*time.Second {
				t.Fatalf("a retry came after %v", time.Since(began))
			}
		}
		_ = s.socket.CloseNow()
		for range 20 {
			soon(func() { s.relay.attempt().refuse(http.StatusBadGateway, "", "") })
		}
		s.accept()
		s.expect("SUBSCRIBE")
		for _, code := range append(slices.Repeat([]string{"unavailable"}, 20), "") {
			soon(func() {
				if join := s.answer("JOIN", code); join["session"] != s.session || join["data"] != "second" {
					t.Fatalf("joined again with %v", join)
				}
			})
		}
		if time.Sleep(10 * time.Second); len(s.frames) > 0 {
			t.Errorf("also sent %v", s.next())
		}
	})
}

func TestAMemberThatItsRosterLacksLearnsOfALostRight(t *testing.T) {
	withRoom(t, 1, [][]string{{"me"}}, func(t *testing.T, s *roomScript) {
		s.change(11, "leave", "me", 1)
		s.change(12, "join", "me", 1)
		if time.Sleep(10 * time.Second); len(s.frames) > 0 {
			t.Fatalf("sent %v although it was back", s.next())
		}
		s.change(13, "leave", "me", 1)
		s.answer("JOIN", "forbidden")
		if receive(t, s.room.Done(), "the end"); !errors.Is(s.room.Err(), protocol.CodeForbidden) {
			t.Errorf("it ended with %v", s.room.Err())
		}
	})
}

func TestPresenceIsNotSentToARelayThatLacksIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, p := newFakeRelay(t).connect(clientsdk.Options{})
		for _, options := range []*clientsdk.PresenceOptions{nil, {Data: 1}} {
			if _, err := c.Presence(t.Context(), "r", options); err == nil || !strings.Contains(err.Error(), `does not offer "presence"`) {
				t.Errorf("got %v", err)
			}
		}
		if synctest.Wait(); len(p.frames) > 0 {
			t.Errorf("sent %v", p.next())
		}
	})
}
