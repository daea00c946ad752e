package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// A terminal runs the client's commands against one relay.
type terminal struct {
	*testing.T
	relay *harness.Relay
}

func (t terminal) run(input, line string, more ...string) harness.Result {
	t.Helper()
	return harness.RunInput(t, input, append(strings.Fields(line), append(more, "--url", t.relay.Addr)...)...)
}

func (t terminal) wantData(want, line string, more ...string) harness.Result {
	t.Helper()
	got := t.run("", line, more...)
	if wantExit(t.T, got, 0); strings.Join(strings.Fields(printedData(t.T, got.Stdout)), " ") != want {
		t.Fatalf("%s %q printed %q, want the data %q", line, more, got.Stdout, want)
	}
	return got
}

func (t terminal) events(pattern string) []protocol.Event {
	t.Helper()
	return printedEvents(t.T, t.run("", "history "+pattern).Stdout)
}

func TestStateOnTheCommandLine(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	for name, test := range map[string]func(terminal){
		"expect chains the lines, and stops at another writer": expectChainsLines,
		"final ends the stream only after good input":          finalEndsGoodInput,
		"sub on one stream exits at its end":                   subExitsAtTheEnd,
		"latest goes on from a cursor file":                    latestResumes,
		"since gives way to a cursor":                          sinceGivesWay,
		"mistakes are explained":                               stateMistakes,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(terminal{t, relay})
		})
	}
}

func expectChainsLines(t terminal) {
	wantExit(t.T, t.run("1\n2\n", "pub chain --expect 0 --key k"), 0, "2 events stored")
	wantExit(t.T, t.run("1\n2\n3\n", "pub chain --expect 0 --key k"), 0, "1 event stored, 2 already there")
	newest := fmt.Sprint(t.events("chain")[2].ID)
	wantFailure(t.T, t.run("8\n9\n", "pub chain --expect 0"), 4, "line 1: conflict", newest, "0 events stored, 1 refused")

	pub, write := startPubCommand(t.T, t.relay.Addr, "chain", "--expect", "0"+newest)
	write("4\n")
	harness.Eventually(t, "the line to be stored", func() bool { return len(t.events("chain")) == 4 })
	wantExit(t.T, t.run("", "pub chain 5"), 0)
	write("6\n7\n")
	wantExit(t.T, pub.Wait(), 4, "line 2: conflict", "1 event stored, 1 refused")
	t.wantData("1 2 3 4 5", "history chain")
}

func finalEndsGoodInput(t terminal) {
	wantFailure(t.T, t.run("\n", "pub job --final"), 1, "the input is empty")
	wantFailure(t.T, t.run("1\n2\noops\n", "pub job --final --key k"), 1, "line 3", "2 events stored")
	wantFailure(t.T, t.run("1\n9\n3\n", "pub job --final --key k"), 1, "line 2: key_conflict", "0 events stored")
	wantExit(t.T, t.run("1\n2\n3\n4\n", "pub job --final --key k"), 0, "2 events stored, 2 already there")
	for i, event := range t.events("job") {
		if event.Final != (i == 3) {
			t.Errorf("event %d of 4 is %+v; want only the last to be final", i+1, event)
		}
	}
	wantFailure(t.T, t.run("", "pub job 5"), 1, "stream_ended")
}

func subExitsAtTheEnd(t terminal) {
	file := filepath.Join(t.TempDir(), "cursor")
	one, all := startSubCommand(t.T, t.relay.Addr, "run.1", "--cursor-file", file), startSubCommand(t.T, t.relay.Addr, "run.*", "--count", "3")
	wantExit(t.T, t.run("1\n2\n", "pub run.1 --final"), 0)
	wantExit(t.T, one.Wait(), 0, `"data":2,"final":true}`, "run.1 has ended")
	wantExit(t.T, t.run("", "pub run.2 3"), 0)
	wantExit(t.T, all.Wait(), 0, `"data":3`)

	wantExit(t.T, t.wantData("", "sub run.1 --cursor-file", file), 0, "has ended")
	wantExit(t.T, t.wantData("1 2", "sub run.1 --from earliest"), 0, "has ended")
}

func latestResumes(t terminal) {
	file := filepath.Join(t.TempDir(), "cursor")
	wantExit(t.T, t.run("1\n2\n", "pub order.a"), 0)
	wantExit(t.T, t.run("3\n4\n", "pub order.b"), 0)
	t.wantData("2 4", "history order.* --latest")
	t.wantData("2 4", "sub order.* --latest --count 2 --cursor-file", file)
	wantExit(t.T, t.run("5\n6\n", "pub order.a"), 0)
	t.wantData("6", "sub order.* --latest --count 1 --cursor-file", file)

	now := startSubCommand(t.T, t.relay.Addr, "order.*", "--latest", "--from", "now", "--count", "1")
	wantExit(t.T, t.run("", "pub order.c 7"), 0)
	wantExit(t.T, now.Wait(), 0, `"data":7`)
}

func sinceGivesWay(t terminal) {
	for n := range 3 {
		wantExit(t.T, t.run("", "pub alert", fmt.Sprint(n+1)), 0)
	}
	events, file := t.events("alert"), filepath.Join(t.TempDir(), "cursor")
	second := time.UnixMicro(events[1].TS).Format(time.RFC3339Nano)
	t.wantData("1 2 3", "history alert --since 90m")
	t.wantData("2 3", "history alert --since", second)
	t.wantData("3 2", "history alert --reverse --since", second)
	t.wantData("3", "history alert --since 90m --after", events[1].Cursor().String())
	wantExit(t.T, t.wantData("", "history alert --since 2999-01-01"), 0, "in the future")
	for _, want := range []string{"2", "3"} {
		t.wantData(want, "sub alert --count 1 --cursor-file", file, "--since", second)
	}
}

func stateMistakes(t terminal) {
	for line, says := range map[string]string{
		"pub x 1 --expect=":            "not an id",
		"pub x 1 --expect=-1":          "not an id",
		"pub x 1 --expect=null":        "not an id",
		"pub x 1 --final --ephemeral":  "drop those",
		"sub x --latest --last 5":      "drop one",
		"sub x --from then":            `"now","earliest"`,
		"history x --latest --reverse": "drop those",
		"history x --since 01/02/2026": "not a time",
	} {
		wantFailure(t.T, t.run("", line), 2, says)
	}
	t.wantData("", "history x")
}

func TestOnlyATokenWithEndMayEndAStream(t *testing.T) {
	t.Parallel()
	user := terminal{t, harness.NewRelay(t, "--jwt-secret", harness.Secret)}
	token := func(flags ...string) string {
		return strings.TrimSpace(harness.MustRun(t, append([]string{"token", "u", "--jwt-secret", harness.Secret, "--publish=*"}, flags...)...).Stdout)
	}
	wantFailure(t, user.run("", "pub run.1 1 --final --token", token("--end=run.2")), 1, "forbidden")
	wantExit(t, user.run("", "pub run.1 1 --final --token", token("--end=run.*")), 0)
}
