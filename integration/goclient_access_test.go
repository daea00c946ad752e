package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func TestTheGoClientAndTheCommandLineFollowStoredGrants(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL)
	node, db := harness.StartRelay(t, databaseURL, "--jwt-secret", harness.Secret, "--stored-grants"), harness.Connect(t, databaseURL)
	tokenOf := func(t *testing.T, subject string) string {
		return strings.TrimSpace(harness.MustRun(t, "token", subject, "--jwt-secret", harness.Secret).Stdout)
	}

	t.Run("the command line", func(t *testing.T) {
		as := []string{"room.*", "--allowed", "--url", node.Addr, "--token", tokenOf(t, "ann")}
		sub := harness.Start(t, harness.Command(t, append([]string{"sub"}, as...)...))
		sub.WaitForOutput("may read no matching stream yet")
		harness.MustRun(t, "allow", "ann", "room.a", "--rights", "subscribe", "--database-url", databaseURL)
		harness.ExecSQL(t, db, `SELECT gapless.publish('room.b', '"secret"'); SELECT gapless.publish('room.a', '"welcome"')`)
		sub.WaitForOutput("may now read room.a")
		sub.WaitForOutput("welcome")
		if got := harness.MustRun(t, append([]string{"history"}, as...)...).Stdout; got != sub.Stdout() || strings.Contains(got, "secret") {
			t.Errorf("history printed %q, and sub %q; want the welcome alone", got, sub.Stdout())
		}
		harness.MustRun(t, "disallow", "ann", "room.a", "--database-url", databaseURL)
		sub.WaitForOutput("may no longer read room.a")
	})

	t.Run("a buffer that is smaller than the set of patterns", func(t *testing.T) {
		ctx := harness.Context(t)
		client, err := clientsdk.Dial(ctx, node.Addr, &clientsdk.Options{Token: tokenOf(t, "bob"), BufferBytes: 600})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		sub, err := client.Subscribe(ctx, clientsdk.Now().Allowed(), "room.*")
		if err != nil {
			t.Fatal(err)
		}
		var known, got, want []string
		sub.OnAccess(func(change clientsdk.AccessChange) {
			known = slices.DeleteFunc(known, func(pattern string) bool { return change.Reset || slices.Contains(change.Removed, pattern) })
			known = append(known, change.Added...)
		})
		for n := range 40 {
			want = append(want, fmt.Sprint("room.", n))
			harness.ExecSQL(t, db, `SELECT gapless.allow('bob', $1, '{subscribe}'), gapless.publish($1, '1'), gapless.publish('room.b', '1')`, want[n])
		}
		for event, err := range sub.Events(ctx) {
			if err != nil || !slices.Contains(known, event.Stream) {
				t.Fatalf("got an event of %q (%v) with the patterns %q", event.Stream, err, known)
			}
			if got = append(got, event.Stream); len(got) == len(want) {
				break
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got events of %q, want %q", got, want)
		}
	})
}
