package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// relayWithHoles has the events 1 to 2,000, each with its id as data. Those of "a" are
// kept: all up to 1,500, and the last. Retention has removed the others, which were of "brief".
func relayWithHoles(t *testing.T) (relay *harness.Relay, kept string) {
	t.Helper()
	relay = harness.NewRelay(t)
	for _, part := range []struct {
		stream      string
		first, last int
	}{{"a", 1, 1500}, {"brief", 1501, 1999}, {"a", 2000, 2000}} {
		wantExit(t, harness.RunInput(t, numberLines(part.first, part.last), "pub", part.stream, "--url", relay.Addr), 0)
	}
	db := harness.Connect(t, relay.DatabaseURL)
	harness.ExecSQL(t, db, `SELECT gapless.set_retention('brief', max_age => '1 second')`)
	harness.AwaitSQL(t, db, `NOT EXISTS (SELECT FROM gapless.events WHERE stream = 'brief')`)
	// A new node has no removed event in its ring.
	return harness.StartRelay(t, relay.DatabaseURL), numberLines(1, 1500) + "2000\n"
}

func TestClientsOfALogWithHoles(t *testing.T) {
	t.Parallel()
	relay, kept := relayWithHoles(t)
	run := func(t *testing.T, args ...string) harness.Result {
		return harness.Run(t, append(args, "--url", relay.Addr)...)
	}
	wantSkip := func(t *testing.T, got harness.Result, data string) {
		t.Helper()
		if wantExit(t, got, 0, "skipping"); printedData(t, got.Stdout) != data {
			t.Fatalf("printed %.200q, want the data %.200q", got.Stdout, data)
		}
	}

	t.Run("history prints all that is kept", func(t *testing.T) {
		wantSkip(t, run(t, "history", "*"), kept)
	})
	t.Run("a cursor expires unless it skips", func(t *testing.T) {
		for _, command := range []string{"history", "sub"} {
			wantExit(t, run(t, command, "*", "--after", "1500", "--count", "1"), 3, "cursor_expired", "brief")
			wantSkip(t, run(t, command, "*", "--after", "1500", "--count", "1", "--skip-removed"), "2000\n")
		}
	})
	t.Run("a cursor file goes on skipping until it has caught up", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "cursor")
		args := []string{"*", "--from", "earliest", "--cursor-file", file}
		wantExit(t, run(t, append([]string{"sub", "--count", "2"}, args...)...), 0)
		sub := startSubCommand(t, relay.Addr, args...)
		harness.Eventually(t, "the first replay to end", func() bool {
			_, err := os.Stat(file + ".first-replay")
			return errors.Is(err, os.ErrNotExist)
		})
		wantSkip(t, sub.Stop(), strings.TrimPrefix(kept, "1\n2\n"))
		harness.WriteFile(t, file, "1500\n")
		wantExit(t, run(t, append([]string{"sub"}, args...)...), 3, "cursor_expired")
	})
	t.Run("a small buffer gets all that is kept", func(t *testing.T) {
		client := dialGoClient(t, relay.Addr, &clientsdk.Options{BufferBytes: 20_000})
		sub, err := client.Subscribe(harness.Context(t), clientsdk.Earliest(), "*")
		if err != nil {
			t.Fatal(err)
		}
		var through int64
		sub.OnSkipped(func(cursor clientsdk.Cursor) { through = cursor.ID })
		if ids := takeThrough(t, sub, 2000); len(ids) != 1501 || through < 1999 {
			t.Fatalf("got %d events, and skips through %d", len(ids), through)
		}
	})
}

func TestGoClientErasesAndListsStreams(t *testing.T) {
	t.Parallel()
	relay, ctx := harness.NewRelay(t), harness.Context(t)
	client, publisher := dialGoClient(t, relay.Addr, nil), relay.Client()
	publisher.PublishMany("a", "1", 3)
	publisher.Publish("b", "1")
	sub := subscribeLive(t, client, clientsdk.Earliest())
	var notices []string
	sub.OnErased(func(e clientsdk.Erasure) { notices = append(notices, fmt.Sprint(e.Stream, e.IDs, e.Through > 0)) })

	if err := errors.Join(client.Erase(ctx, "a", 2), client.EraseStream(ctx, "a")); err != nil {
		t.Fatal(err)
	}
	last := publisher.Publish("a", "22")
	harness.Eventually(t, "the erased events to leave the buffer", func() bool { return sub.Buffered() <= 1 })
	if ids := takeThrough(t, sub, last.ID); len(ids) != 1 || !slices.Equal(notices, []string{"a[2] false", "a[] true"}) {
		t.Fatalf("got the events %v and the notices %q", ids, notices)
	}

	want := []protocol.StreamInfo{{Stream: "a", Events: 1, Bytes: 2, Newest: last.ID, NewestTS: last.TS}}
	harness.Eventually(t, "the list to show the erase", func() bool {
		list, err := client.Streams(ctx, clientsdk.StreamQuery{Patterns: []string{"*"}, Limit: 1})
		return err == nil && slices.Equal(list.Streams, want) && list.More && list.Next == "a"
	})
}

func TestCommandsPrintNoticesOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	publisher := relay.Client()
	publisher.Publish("a", "1")
	erased := publisher.Publish("a", "2")
	if err := dialGoClient(t, relay.Addr, nil).Erase(harness.Context(t), "a", erased.ID); err != nil {
		t.Fatal(err)
	}
	publisher.Publish("a", "3")
	for _, args := range [][]string{{"history"}, {"sub", "--from", "earliest"}} {
		args = append(args, "a", "--count", "2", "--url", relay.Addr)
		if got := harness.MustRun(t, args...).Stdout; printedData(t, got) != "1\n3\n" {
			t.Errorf("%s printed %s", args[0], got)
		}
		got := harness.MustRun(t, append(args, "--notices")...).Stdout
		if lines := slices.Collect(strings.Lines(got)); len(lines) != 3 || !strings.HasSuffix(lines[1], `"stream":"a","ids":[2]}`+"\n") {
			t.Errorf("%s --notices printed %s", args[0], got)
		}
	}
}
