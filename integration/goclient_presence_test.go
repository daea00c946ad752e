package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func TestTheGoClientAndTheCommandLineFollowPresence(t *testing.T) {
	t.Parallel()
	ctx, databaseURL := harness.Context(t), harness.NewDatabase(t)
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL)
	harness.MustRun(t, "retention", "set", "$presence.*", "--max-age", "7d", "--database-url", databaseURL)
	wantFailure(t, harness.Run(t, "allow", "ann", "$presence.*", "--rights", "subscribe", "--database-url", databaseURL), 2, "$")
	// With this grace, only a LEAVE ends a session in time.
	node := harness.StartRelay(t, databaseURL, "--jwt-secret", harness.Secret, "--stored-grants", "--presence-grace", "5m")
	tokenOf := func(subject string, rights ...string) string {
		return strings.TrimSpace(harness.MustRun(t, append([]string{"token", subject, "--jwt-secret", harness.Secret}, rights...)...).Stdout)
	}
	join := func(token string, noRoster bool) (*clientsdk.Client, *clientsdk.Presence) {
		client, err := clientsdk.Dial(ctx, node.Addr, &clientsdk.Options{Token: token})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close() })
		room, err := client.Presence(ctx, "room.7", &clientsdk.PresenceOptions{Data: "Zoë\u009b", NoRoster: noRoster})
		if err != nil {
			t.Fatal(err)
		}
		return client, room
	}
	reader := tokenOf("cy", "--subscribe", "room.*")
	harness.MustRun(t, "allow", "cy", "room.7", "--rights", "presence", "--database-url", databaseURL)
	sub := harness.Start(t, harness.Command(t, "sub", "$presence.room.*", "--from", "earliest", "--url", node.Addr, "--token", reader))
	saw := func(kind, member string) { sub.WaitForOutput(fmt.Sprintf(`"type":%q,"member":%q`, kind, member)) }

	ann, _ := join(tokenOf("ann", "--presence", "room.7"), true)
	_, bob := join(tokenOf("bob b", "--presence", "room.7", "--subscribe", "room.7"), false)
	if got := bob.Members(); len(got) != 2 || got[0].Member != "ann" {
		t.Errorf("the roster is %+v", got)
	}
	members := []string{"members", "room.7", "--url", node.Addr, "--token", reader}
	if table := harness.MustRun(t, members...).Stdout; !strings.Contains(table, "\n\"bob b\"  20") || !strings.HasSuffix(table, `"Zoë\u009b"`+"\n") {
		t.Errorf("members printed %q", table)
	}
	if lines := harness.MustRun(t, append(members, "--json")...).Stdout; !strings.HasPrefix(lines, `{"member":"ann","data":"Zoë\u009b","since":`) {
		t.Errorf("members --json printed %q", lines)
	}
	_ = ann.Close()
	saw("leave", "ann")
	_ = bob.Close()
	saw("leave", "bob b")

	_, cy := join(reader, false)
	harness.MustRun(t, "disallow", "cy", "room.7", "--database-url", databaseURL)
	select {
	case <-cy.Done():
	case <-ctx.Done():
	}
	if !errors.Is(cy.Err(), protocol.CodeForbidden) {
		t.Errorf("after its right went, the presence has the error %v", cy.Err())
	}
}
