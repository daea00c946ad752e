//go:build interop && unix

package interop

import (
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// An sseClient is one of the examples in docs/http.md, and the EventSource that it is given.
type sseClient struct{ example, source string }

var (
	browserClients = []sseClient{
		{"short", "EventSource"}, {"short", "event-source-polyfill"},
		{"lasting", "EventSource"}, {"lasting", "event-source-polyfill"}, {"fetch-event-source", "fetch"},
	}
	nodeClients = []sseClient{{"short", "eventsource"}, {"lasting", "eventsource"}}
)

// sseScript bundles testdata/sse.js with the docs' examples, each as the body of a function.
func sseScript(t *testing.T) string {
	t.Helper()
	names, examples := []string{"short", "lasting", "fetch"}, codeBlocks(t, "docs/http.md", "js")
	if len(examples) != len(names) {
		t.Fatalf("docs/http.md has %d examples in JavaScript, want %q", len(examples), names)
	}
	modules, imports := t.TempDir(), regexp.MustCompile(`(?m)^import .*\n`)
	for i, example := range examples {
		harness.WriteFile(t, filepath.Join(modules, "example", names[i]+".js"), fmt.Sprintf(
			"%sexport default async ({ relay, EventSource, getToken, show, fail }) => {\n%s}",
			strings.Join(imports.FindAllString(example, -1), ""), imports.ReplaceAllString(example, "")))
	}
	return bundle(t, "sse.js", modules)
}

// followers are SSE clients in both browsers and in Node, which all follow chat.*.
type followers struct {
	t       *testing.T
	remotes []*remote
	tokens  *tokenServer
	// publisher is on a node of its own, which stays up.
	publisher *harness.Client
	published []int64
	probes    int
}

// seen is what one follower has shown.
type seen struct {
	IDs     []int64
	Probe   int
	Failure string
}

func newFollowers(t *testing.T, databaseURL string) *followers {
	t.Helper()
	f, script := &followers{t: t, tokens: &tokenServer{t: t}}, sseScript(t)
	for _, name := range []string{"chromium", "firefox", "node"} {
		f.remotes = append(f.remotes, startRemote(t, name, script, f.tokens))
	}
	f.publisher = harness.StartRelay(t, databaseURL, "--pong-timeout", "1h").Client()
	return f
}

// follow starts every client, but for those whose name holds one of the exceptions.
func (f *followers) follow(route, address string, except ...string) {
	f.t.Helper()
	for _, r := range f.remotes {
		clients := browserClients
		if r.name == "node" {
			clients = nodeClients
		}
		for _, c := range clients {
			name := fmt.Sprintf("%s, %s example, %s, %s", r.name, c.example, c.source, route)
			if !slices.ContainsFunc(except, func(part string) bool { return strings.Contains(name, part) }) {
				r.do("follow", name, c.example, c.source, "http://"+address)
			}
		}
	}
}

func (f *followers) seen() map[string]seen {
	f.t.Helper()
	all := map[string]seen{}
	for _, r := range f.remotes {
		maps.Copy(all, ask[map[string]seen](r, "seen"))
	}
	return all
}

func (f *followers) publish(data string) {
	f.t.Helper()
	f.published = append(f.published, f.publisher.Publish("chat.a", data).ID)
}

// await fails unless every follower comes to be as wanted. It calls prod before each look.
func (f *followers) await(when string, prod func(), wanted func(seen) bool) {
	f.t.Helper()
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(200 * time.Millisecond) {
		prod()
		others := f.seen()
		if maps.DeleteFunc(others, func(_ string, s seen) bool { return wanted(s) }); len(others) == 0 {
			return
		} else if time.Now().After(deadline) {
			for _, name := range slices.Sorted(maps.Keys(others)) {
				f.t.Errorf("%s: %s has %+v, of the events %v and the probe %d", when, name, others[name], f.published, f.probes)
			}
			f.t.FailNow()
		}
	}
}

// wantComplete waits until every follower is live, with each event once. It probes with
// an ephemeral event, which shows that all before it has arrived, and moves no cursor.
func (f *followers) wantComplete(when string) {
	f.t.Helper()
	f.probes++
	f.await(when, func() { f.publisher.PublishEphemeral("chat.probe", strconv.Itoa(f.probes)) }, func(s seen) bool {
		return s.Probe == f.probes && s.Failure == "" && slices.Equal(s.IDs, f.published)
	})
}

// outlastRetention moves the log on with another stream's events, and removes all of it.
func (f *followers) outlastRetention(nodes ...*harness.Relay) {
	f.t.Helper()
	f.publisher.Publish("other", "1")
	var witnesses []*harness.SSE
	for _, node := range nodes {
		witnesses = append(witnesses, node.SSE("stream=quiet", harness.Bearer(harness.Token(f.t, "witness", "quiet"))))
	}
	head := f.publisher.Publish("other", "2").Cursor()
	for _, witness := range witnesses {
		witness.AwaitPosition(head) // a node tells all its quiet streams at once
		witness.Cut()
	}
	f.wantComplete("while other streams moved on")
	trimThrough(f.t, nodes[0], head)
}

func trimThrough(t *testing.T, node *harness.Relay, cursor protocol.Cursor) {
	t.Helper()
	harness.MustRun(t, "trim", "--database-url", node.DatabaseURL, "--through", strconv.FormatInt(cursor.ID, 10))
}

func wantStatus(t *testing.T, url string, want int) {
	t.Helper()
	if status, body := harness.Get(t, url); status != want {
		t.Fatalf("%s answered %d, want %d %s: %s", url, status, want, http.StatusText(want), body)
	}
}
