package integration

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// accessExamples returns the code blocks of docs/access.md in one language.
func accessExamples(t *testing.T, language string, want int) (blocks []string) {
	t.Helper()
	for _, match := range matchesOf("(?s)```"+language+"\n(.*?)```", readProjectFiles(t, "docs/access.md")) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) != want {
		t.Fatalf("the page has %d blocks of %s, want %d", len(blocks), language, want)
	}
	return blocks
}

func TestDocumentedPrivateRoomsWork(t *testing.T) {
	t.Parallel()
	keys := harness.NewJWKS(t)
	key := keys.Rotate()
	flags := strings.Fields(strings.NewReplacer("gapless serve", "", "\\\n", "", "https://id.example.com/keys", keys.URL).Replace(accessExamples(t, "sh", 2)[0]))
	relay := harness.NewRelay(t, flags...)
	follow := func(subject, pattern string) *harness.Client {
		claims := harness.Claims(subject)
		delete(claims, "gapless")
		claims["iss"], claims["aud"] = "https://id.example.com/", "my-app"
		client := relay.ClientWith(key.Sign(claims))
		client.Subscribe(protocol.Frame{Sub: 1, Streams: []string{pattern}, Allowed: true})
		client.Expect(protocol.TypeSynced)
		return client
	}
	wantNext := func(client *harness.Client, want string) {
		t.Helper()
		if got := client.Expect(protocol.TypeEvent); got.Stream+" "+string(got.Data) != want {
			t.Fatalf("got %s, want %s", harness.Show(got), want)
		}
	}
	bob, other, conn := follow("bob", "room.*"), follow("auth0|a.b", "user.*"), harness.Connect(t, relay.DatabaseURL)
	sql := accessExamples(t, "sql", 4)
	trigger, join, leave, inbox := sql[0], sql[1], sql[2], sql[3]

	harness.ExecSQL(t, conn, trigger)
	harness.ExecSQL(t, conn, join)
	wantNext(bob, `room.7 {"text":"Welcome, Bob"}`)
	harness.ExecSQL(t, conn, leave)
	harness.ExecSQL(t, conn, `INSERT INTO memberships VALUES (8, 'bob'); UPDATE memberships SET room = 9; UPDATE memberships SET room = room;
		SELECT gapless.publish('room.8', '8'), gapless.publish('room.9', '9')`)
	wantNext(bob, "room.9 9")
	harness.ExecSQL(t, conn, inbox)
	wantNext(other, `user.auth0%7Ca%2Eb.inbox "hi"`)

	harness.ExecSQL(t, conn, documentedSQL(t, "Grants"))
	got := harness.Query[string](t, relay.DatabaseURL, `SELECT concat_ws(' ', subject, pattern, rights) FROM gapless.grants ORDER BY pattern`)
	if want := []string{"news.* {subscribe}", "bob room.7 {subscribe}", "bob room.9 {subscribe,publish}", "user.{sub}.* {subscribe}"}; !slices.Equal(got, want) {
		t.Errorf("the grants are %q, want %q", got, want)
	}
}

func TestDocumentedJavaScriptEscapesAsSQLDoes(t *testing.T) {
	t.Parallel()
	subject := "é😀"
	for c := ' '; c <= '~'; c++ {
		subject += string(c)
	}
	script := accessExamples(t, "js", 1)[0] + "process.stdout.write(escapeSubject(process.argv[1]))"
	got, err := exec.CommandContext(harness.Context(t), "node", "--eval", script, subject).CombinedOutput()
	if err != nil {
		t.Fatalf("node: %v\n%s", err, got)
	}
	if want := harness.Query[string](t, harness.NewDatabase(t), `SELECT gapless.escape($1)`, subject)[0]; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
