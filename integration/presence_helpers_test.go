package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// joinFrame takes an empty member on a relay with tokens, and empty data for none.
func joinFrame(stream, member, session, data string) protocol.Frame {
	return protocol.Frame{Type: protocol.TypeJoin, Stream: stream, Member: member, Session: session, Data: []byte(data)}
}

func leaveFrame(stream, member, session string) protocol.Frame {
	return protocol.Frame{Type: protocol.TypeLeave, Stream: stream, Member: member, Session: session}
}

func membersFrame(stream string) protocol.Frame {
	return protocol.Frame{Type: protocol.TypeMembers, Stream: stream}
}

// wantOK makes the requests one after another, and returns the client.
func wantOK(t *testing.T, client *harness.Client, requests ...protocol.Frame) *harness.Client {
	t.Helper()
	for _, request := range requests {
		if answer := client.Request(request); answer.Type != protocol.TypeOK {
			t.Fatalf("%s got %s", harness.Show(&request), harness.Show(answer))
		}
	}
	return client
}

// presenceToken lets the subject read and join what the patterns match.
func presenceToken(t *testing.T, subject string, patterns ...string) string {
	claims := harness.Claims(subject)
	claims["gapless"] = map[string][]string{"subscribe": patterns, "presence": patterns}
	return harness.Sign(t, claims)
}

// wantPresence reads presence events, each written as "join room ann 1". It passes over the frames that only move the cursor.
func wantPresence(t *testing.T, watcher *harness.Client, want ...string) (last *protocol.Frame) {
	t.Helper()
	for _, want := range want {
		for last = watcher.Next(); last.Type == protocol.TypeSynced || last.Type == protocol.TypeProgress; {
			last = watcher.Next()
		}
		var change struct {
			Type, Member string
			Data         json.RawMessage
		}
		err := json.Unmarshal(last.Data, &change)
		got := fmt.Sprintf("%s %s %s %s", change.Type, strings.TrimPrefix(last.Stream, protocol.PresencePrefix), change.Member, change.Data)
		if err != nil || got != want || last.From != change.Member {
			t.Fatalf("got %s, want %s", harness.Show(last), want)
		}
	}
	return last
}

func getRoster(t *testing.T, node *harness.Relay, query string, headers ...string) harness.Answer {
	t.Helper()
	return harness.Do(t, http.MethodGet, node.URL()+"/v1/presence?"+query, "", headers...)
}

// wantRoster compares a stream's first page with words such as "ann=1 bob=null".
func wantRoster(t *testing.T, client *harness.Client, stream, want string) *protocol.Roster {
	t.Helper()
	answer := client.Request(membersFrame(stream))
	if answer.Type != protocol.TypeRoster {
		t.Fatalf("MEMBERS got %s", harness.Show(answer))
	}
	var words []string
	for _, m := range answer.Roster.Members {
		words = append(words, m.Member+"="+string(m.Data))
	}
	if got := strings.Join(words, " "); got != want || answer.Roster.Count != int64(len(words)) {
		t.Fatalf("%s has %d members, %q; want %q", stream, answer.Roster.Count, got, want)
	}
	return answer.Roster
}
