package integration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

var storedGrantFlags = []string{"--jwt-secret", harness.Secret, "--stored-grants"}

// bareToken has no claim of rights, like one from a provider.
func bareToken(t *testing.T, subject string) string {
	t.Helper()
	claims := harness.Claims(subject)
	delete(claims, "gapless")
	return harness.Sign(t, claims)
}

// A roomReader is a subscription by either way in. It tells each thing that it is sent as a
// word: an event's data, "=a,b" for a reset, "+a-b" for a change, or the code that ends it.
type roomReader struct {
	t    *testing.T
	name string
	next func() string
}

func accessWord(change protocol.AccessChange) string {
	added, removed := strings.Join(change.Added, ","), strings.Join(change.Removed, ",")
	switch {
	case change.Reset:
		return "=" + added
	case removed == "":
		return "+" + added
	case added == "":
		return "-" + removed
	}
	return "+" + added + "-" + removed
}

// dataWord cuts a filler short.
func dataWord(data []byte) string { return strings.Trim(string(data[:min(len(data), 24)]), `"`) }

func socketReader(t *testing.T, client *harness.Client) roomReader {
	return roomReader{t, "a socket", func() string {
		for {
			switch f := client.Next(); f.Type {
			case protocol.TypeEvent:
				return dataWord(f.Data)
			case protocol.TypeAccess:
				return accessWord(f.Access())
			case protocol.TypeClosed:
				return string(f.Code)
			case protocol.TypeSyncRequired:
				client.Send(syncFrame(f))
			}
		}
	}}
}

func sseReader(t *testing.T, stream *harness.SSE) roomReader {
	return roomReader{t, "SSE", func() string {
		cursor := stream.LastID
		message, err := stream.Read()
		var body struct {
			protocol.AccessChange
			Data json.RawMessage
			Code string
		}
		if err = cmp.Or(err, json.Unmarshal([]byte(message.Data), &body)); err != nil {
			t.Fatal(err)
		}
		if message.Name != "access" {
			return cmp.Or(body.Code, dataWord(body.Data))
		} else if !body.Reset && stream.LastID != cursor && strings.HasPrefix(stream.LastID, fmt.Sprint(body.ID, "-")) {
			t.Errorf("%s moved the cursor to %s", message.Data, stream.LastID)
		}
		return accessWord(body.AccessChange)
	}}
}

// followAllowed returns a connection whose subscription 1 takes what is allowed. It reads only SUBSCRIBED.
func followAllowed(node *harness.Relay, token, pattern string, features ...string) *harness.Client {
	client := node.ClientWith(token, append(features, protocol.FeatureAccess)...)
	client.Subscribe(protocol.Frame{Sub: 1, Streams: []string{pattern}, Allowed: true})
	return client
}

// allowedReaders follow what is allowed by both ways in.
func allowedReaders(t *testing.T, node *harness.Relay, token, pattern string) []roomReader {
	return []roomReader{
		socketReader(t, followAllowed(node, token, pattern)),
		sseReader(t, node.SSE("allowed=true&features=access&stream="+pattern, harness.Bearer(token))),
	}
}

// want reads as many words as it is given.
func (r roomReader) want(words string) {
	r.t.Helper()
	for i, want := range strings.Fields(words) {
		if got := r.next(); got != want {
			r.t.Fatalf("%s got %.200q as word %d of %.200q", r.name, got, i+1, words)
		}
	}
}

// through reads up to a word, and returns how often it met each.
func (r roomReader) through(last string) map[string]int {
	seen := map[string]int{}
	for seen[last] == 0 {
		seen[r.next()]++
	}
	return seen
}

// pageWords returns the data of a page's events, or the code of its refusal.
func pageWords(t *testing.T, answer harness.Answer) string {
	t.Helper()
	if code := answer.Refusal().Code; code != "" {
		return string(code)
	}
	return eventWords(decodeAnswer[struct{ Events []protocol.Event }](t, answer).Events)
}

func frameWords(f *protocol.Frame) string {
	if f.Page == nil {
		return string(f.Code)
	}
	return eventWords(f.Page.Events)
}

func eventWords(events []protocol.Event) string {
	var words []string
	for _, e := range events {
		words = append(words, dataWord(e.Data))
	}
	return strings.Join(words, " ")
}

func wantWords(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// awaitListed waits for the list of streams, which lags the log.
func awaitListed(t *testing.T, node *harness.Relay, token, stream string) {
	t.Helper()
	harness.Eventually(t, stream+" to be listed", func() bool {
		return strings.Contains(harness.Do(t, http.MethodGet, node.URL()+"/v1/streams?stream=*", "", harness.Bearer(token)).Body, stream)
	})
}

// holdLanes keeps the answers to a node's statements in some lanes from it, and lets its other
// queries through. It returns once one of each is being held.
func holdLanes(t *testing.T, proxy *harness.Proxy, lanes ...string) (release func()) {
	t.Helper()
	var mu sync.Mutex
	held, released := map[string]bool{}, false
	proxy.OnData(func(link *harness.Link, direction harness.Direction, data []byte) {
		mu.Lock()
		defer mu.Unlock()
		for _, lane := range lanes {
			if !released && direction == harness.ToServer && bytes.Contains(data, []byte(lane+" 1 */")) {
				link.Hold(harness.ToClient)
				held[lane] = true
			}
		}
	})
	harness.Eventually(t, "a statement in each lane", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(held) == len(lanes)
	})
	return func() {
		mu.Lock()
		released = true
		mu.Unlock()
		proxy.Heal()
	}
}
