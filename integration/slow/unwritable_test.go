//go:build slow

package slow

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func wantPublishRefused(t *testing.T, relay *harness.Relay, data, cause string) {
	t.Helper()
	answer := relay.Client().Request(protocol.Frame{Type: protocol.TypePublish, Stream: "a", Data: []byte(data)})
	if answer.Code != protocol.CodeUnavailable || !strings.Contains(answer.Message, cause) {
		t.Errorf("got %s, want unavailable with %q", harness.Show(answer), cause)
	}
}

// fillDisk stands in for a disk on which only the smallest rows still fit. It counts those that did not.
const fillDisk = `
	CREATE SEQUENCE public.refused;
	CREATE FUNCTION public.full_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		PERFORM nextval('public.refused');
		RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device';
	END $$;
	CREATE TRIGGER full_disk BEFORE INSERT ON gapless.log FOR EACH ROW WHEN (length(NEW.data) > 5) EXECUTE FUNCTION public.full_disk()`

func TestAFullDiskKeepsANodeUnreadyUntilARealWriteWorks(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	admin := harness.Connect(t, relay.DatabaseURL)
	stayUnready := func() {
		t.Helper()
		wantReadyz(t, relay, http.StatusServiceUnavailable, "disk is full")
		harness.ExecSQL(t, admin, `SELECT setval('public.refused', 1)`)
		harness.Eventually(t, "more tries", func() bool {
			if relay.Ready() {
				t.Fatal("the node is ready")
			}
			return harness.SelectOne[bool](t, admin, `SELECT last_value > 3 FROM public.refused`)
		})
		harness.ExecSQL(t, admin, `ALTER TABLE gapless.log DISABLE TRIGGER full_disk`)
		harness.Eventually(t, "the node to be ready", relay.Ready)
	}
	harness.ExecSQL(t, admin, fillDisk)
	wantPublishRefused(t, relay, `"too long"`, "disk is full")
	stayUnready()

	harness.ExecSQL(t, admin, `ALTER TABLE gapless.log ENABLE TRIGGER full_disk; SELECT gapless.publish('a', '"from SQL"')`)
	stayUnready()
	if stored := harness.SelectOne[string](t, admin, `SELECT string_agg(id || data, ' ') FROM gapless.events`); stored != `1"from SQL"` {
		t.Errorf("the log holds %s", stored)
	}
}

func TestAReadOnlyDatabaseIsNamedReadAndTrimmed(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	admin := harness.Connect(t, relay.DatabaseURL)
	relay.Client().PublishMany("a", "1", 3)
	setDefault := `ALTER DATABASE ` + harness.SelectOne[string](t, admin, `SELECT current_database()`) + ` SET default_transaction_read_only = `
	harness.ExecSQL(t, admin, setDefault+`on`)
	relay.Restart()

	wantPublishRefused(t, relay, "2", "read-only")
	wantReadyz(t, relay, http.StatusServiceUnavailable, "read-only")
	wantStatusToSay(t, relay.DatabaseURL, "read-only")
	harness.MustRun(t, "trim", "--through", "1", "--database-url", relay.DatabaseURL)
	if answer := relay.Client().Request(protocol.Frame{Type: protocol.TypeHistory, Streams: []string{"a"}}); answer.Page == nil || len(answer.Page.Events) != 2 {
		t.Errorf("got %s, want the two events that are kept", harness.Show(answer))
	}
	subscriber := relay.Client()
	subscriber.Follow(1, "a")

	harness.ExecSQL(t, admin, setDefault+`off`)
	harness.Eventually(t, "the node to be ready", relay.Ready)
	relay.Client().Publish("a", "3")
	subscriber.Expect(protocol.TypeEvent)
}
