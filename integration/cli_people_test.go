package integration

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/creack/pty"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

// atTerminal returns what a command that succeeds shows on a terminal.
func atTerminal(t *testing.T, args ...string) string {
	t.Helper()
	screen, device, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	cmd := harness.Command(t, args...)
	cmd.Stdout, cmd.Stderr = device, device
	err = cmd.Start()
	_ = device.Close()
	if err != nil {
		t.Fatal(err)
	}
	shown, _ := io.ReadAll(screen) // Linux ends it with an error
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v: %s", err, shown)
	}
	return strings.ReplaceAll(string(shown), "\r\n", "\n")
}

func TestPrettyLinesHaveLocalTimeStreamSenderAndData(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret)
	token := harness.Token(t, "Zoë B", "*")
	first := relay.ClientWith(token).Publish("room.long", `{"n":1234567890123456789}`)
	harness.ExecSQL(t, harness.Connect(t, relay.DatabaseURL), `SELECT gapless.publish('a', '"bye"', final => true)`)
	for _, command := range [][]string{{"sub", "--from=earliest", "--count=2"}, {"history"}} {
		cmd := harness.Command(t, append(command, "*", "--pretty", "--url", relay.Addr, "--token", token)...)
		cmd.Env = append(cmd.Env, "TZ=Asia/Kolkata")
		got := harness.Start(t, cmd).Wait()
		local := time.UnixMicro(first.TS).In(time.FixedZone("", 5*3600+1800)).Format("2006-01-02 15:04:05.000")
		wantExit(t, got, 0, local+`  1  room.long  "Zoë B"  {"n":1234567890123456789}`+"\n", `  2  a          -        "bye"  (final)`+"\n")
	}
}

func TestControlCharactersReachAProgramButNoTerminal(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	const data = "\"\u009b2J\x7f\u202e\\u001b[2J\""
	relay.Client().Publish("a\u202eb", data)
	wantExit(t, harness.Run(t, "history", "*", "--url", relay.Addr), 0, data)
	for _, args := range [][]string{
		{"history", "*", "--url", relay.Addr},
		{"history", "*", "--pretty", "--url", relay.Addr},
		{"sub", "*", "--last=1", "--count=1", "--url", relay.Addr},
		{"streams", "--database-url", relay.DatabaseURL},
		{"streams", "--json", "--database-url", relay.DatabaseURL},
	} {
		shown := atTerminal(t, args...)
		if !strings.Contains(shown, `a\u202eb`) || strings.ContainsFunc(shown, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s showed %q", args[:2], shown)
		}
	}
}

func TestANameWithEventsOnlyUnderItGetsAHint(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	client := relay.Client()
	for _, stream := range []string{"db.users", "app", "app.x"} {
		client.Publish(stream, "1")
	}
	const hint = "db has no events, but db.users has; for the streams under it, give 'db.*'"
	sub := harness.Start(t, harness.Command(t, "sub", "app", "none", "db", "--url", relay.Addr))
	sub.WaitForOutput(hint)
	if got := sub.Stop(); strings.Count(got.Stderr, "has no events") != 1 {
		t.Errorf("sub said %q", got.Stderr)
	}
	wantExit(t, harness.Run(t, "history", "db", "--url", relay.Addr), 0, hint)
	if got := harness.MustRun(t, "history", "db", "db.*", "--after=3", "--url", relay.Addr); got.Stderr != "" {
		t.Errorf("with the prefix already given, history said %q", got.Stderr)
	}
}

func TestStreamsAreListedFromTheDatabaseInEachOrder(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	relayRole, relayURL := harness.NewRole(t, relay.DatabaseURL, "relay")
	appRole, appURL := harness.NewRole(t, relay.DatabaseURL, "app")
	harness.MustRun(t, "migrate", "up", "--database-url", relay.DatabaseURL, "--relay-role", relayRole, "--app-role", appRole)
	client := relay.Client()
	client.PublishMany("room.many", "1", 3)
	client.Publish("room.large", jsonOfSize(2048))
	newest := client.Publish("a", "1234")

	for line, want := range map[string]string{
		"":                              "a room.large room.many",
		"--sort=bytes":                  "room.large a room.many",
		"--sort=events":                 "room.many a room.large",
		"--sort=recent":                 "a room.large room.many",
		"room.* --sort=bytes --count=1": "room.large",
		"a room.many nothing.*":         "a room.many",
		"room":                          "",
	} {
		var names []string
		for row := range strings.Lines(harness.MustRun(t, append(strings.Fields("streams "+line), "--database-url", relayURL)...).Stdout) {
			names = append(names, strings.Fields(row)[0])
		}
		if got := strings.Join(names[1:], " "); got != want {
			t.Errorf("streams %s listed %q, want %q", line, got, want)
		}
	}
	wantExit(t, harness.Run(t, "streams", "room.large", "--database-url", appURL), 0, "room.large  1       2KiB   4 ")
	wantExit(t, harness.Run(t, "streams", "--json", "--count=1", "--database-url", appURL), 0,
		fmt.Sprintf(`{"stream":"a","events":1,"bytes":4,"newest":5,"newest_ts":%d}`, newest.TS), "1 of 3 streams, which hold 5 events")
	wantFailure(t, harness.Run(t, "streams", "room*", "--database-url", appURL), 2, "room*")
	wantFailure(t, harness.Run(t, "streams", "--sort=size", "--database-url", appURL), 2, "bytes")
	wantFailure(t, harness.Run(t, "streams", "--count=-1", "--database-url", appURL), 2, "--count")
	wantFailure(t, harness.Run(t, "streams", "--database-url", harness.NewUpgradedDatabase(t)), 1, "migrate finish")
}
