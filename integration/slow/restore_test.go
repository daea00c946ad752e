//go:build slow

package slow

import (
	"fmt"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/protocol"
)

func TestARestoredLogWithHolesKeepsItsCursorsAndNoticesLaterOnes(t *testing.T) {
	t.Parallel()
	original := harness.NewRelay(t)
	publisher, conn := original.Client(), harness.Connect(t, original.DatabaseURL)
	publish := func(stream string) string { return publisher.Publish(stream, "1").Cursor().String() }
	erased, kept, expired := publish("chat"), publish("chat"), publish("room")
	publish("room")
	wantCommand(t, original.DatabaseURL, "erase --id 1", 0, "Erased 1 events")
	// The head is then a hole too.
	head := publish("notif")
	harness.ExecSQL(t, conn, "SELECT gapless.set_retention('room', max_events => 1), gapless.set_retention('notif', '1 ms')")
	harness.AwaitSQL(t, conn, "array_agg(id ORDER BY id) = '{2,4}' FROM gapless.events")

	copyURL := pgtest.NewDatabase(t)
	harness.RestoreCopy(t, original.DatabaseURL, copyURL)
	later := publish("chat")
	wantCommand(t, copyURL, "migrate up", 0, "Nothing to apply")
	restored := harness.StartRelay(t, copyURL)
	wantCode := func(stream, after string, want protocol.Code) {
		t.Helper()
		if got := restored.Page(fmt.Sprintf("stream=%s&after=%s", stream, after)); got.Refusal().Code != want {
			t.Errorf("%s after %s got %+v, want the code %q", stream, after, got, want)
		}
	}
	for _, cursor := range []string{erased, kept, expired, head} {
		wantCode("chat", cursor, "")
	}
	wantCode("room", kept, protocol.CodeCursorExpired)
	wantCode("chat", later, protocol.CodeCursorInvalid)

	// The later cursor's id is given out again, and then becomes a hole.
	if id := restored.Client().Publish("chat", "2").ID; id != 7 {
		t.Fatalf("the next id is %d, want 7", id)
	}
	wantCode("chat", later, protocol.CodeCursorInvalid)
	wantCommand(t, copyURL, "erase --id 7", 0, "Erased 1 events")
	wantCode("chat", later, protocol.CodeCursorInvalid)
	restored.Restart()
	wantCode("chat", later, protocol.CodeCursorInvalid)

	restored.Client().Publish("room", "2")
	harness.AwaitSQL(t, harness.Connect(t, copyURL), "array_agg(id ORDER BY id) = '{2,9}' FROM gapless.events")
}
