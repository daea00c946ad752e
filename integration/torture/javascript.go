package torture

import (
	"context"
	_ "embed"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

//go:embed subscriber.mjs
var subscriberScript string

var scriptRoles = []subscriber{
	{Name: "js", Patterns: []string{"a.*", "c"}, Removal: true},
	{Name: "js-slow", Patterns: []string{"b.*"}, Removal: true, Slow: true},
}

// installScript puts the script beside the client that the relay itself serves, and returns its path.
func installScript(t testing.TB, relay *harness.Relay) string {
	if _, err := exec.LookPath("node"); err != nil {
		t.Fatal("the JavaScript subscribers need Node 20.10 or later: put node on PATH")
	}
	status, client := harness.Get(t, relay.URL()+"/v1/client.js")
	if status != http.StatusOK {
		t.Fatalf("/v1/client.js answered %d", status)
	}
	dir := t.TempDir()
	for name, text := range map[string]string{"client.mjs": client, "subscriber.mjs": subscriberScript} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "subscriber.mjs")
}

// A report is one line from the script.
type report struct {
	// Who is an index of scriptRoles.
	Who int
	// Kind is that of a note, or "watch", "erased" or "reconnect".
	Kind    kind
	Cursor  *protocol.Cursor
	Event   protocol.Event
	Erasure protocol.Erasure
	Skips   bool
	Code    protocol.Code
}

// startScript returns the job of recording the JavaScript subscribers until ctx ends.
func (r *round) startScript(ctx context.Context, seed uint32) (record func()) {
	config, _ := json.Marshal(map[string]any{ // plain values cannot fail
		"subscribers": scriptRoles, "addresses": r.fronts(), "secret": harness.Secret, "after": r.h.Base, "seed": seed,
		"heartbeatMs": sdkHeartbeat.Milliseconds(), "bufferBytes": sdkBuffer, "loadMs": r.length.Milliseconds(),
	})
	reports, output := io.Pipe()
	cmd := exec.Command("node", "--experimental-websocket", "--no-warnings", r.script, string(config))
	cmd.Stdout = output
	process := harness.Start(r.t, cmd)
	var subscribers []*subscriber
	for _, role := range scriptRoles {
		subscribers = append(subscribers, r.enrol(role))
	}
	context.AfterFunc(ctx, func() { _ = reports.Close() })
	return func() {
		err := r.recordReports(json.NewDecoder(reports), subscribers)
		if ctx.Err() == nil || process.Exited() && process.Stderr() != "" {
			r.t.Errorf("the JavaScript subscribers stopped: %v\n%s", err, process.Stderr())
		}
		_ = reports.Close()
		process.Kill()
	}
}

func (r *round) recordReports(reports *json.Decoder, subscribers []*subscriber) error {
	watches := make([]*watch, len(subscribers))
	for {
		var line report
		if err := reports.Decode(&line); err != nil {
			return err
		}
		switch line.Kind {
		case "watch":
			watches[line.Who] = r.watch(subscribers[line.Who], watch{After: line.Cursor, Skips: line.Skips})
		case "reconnect":
			r.summary.reconnects.Add(1)
		case gotPosition:
			r.note(watches[line.Who], positionNote(*line.Cursor))
		case gotSkipped:
			r.note(watches[line.Who], skippedNote(*line.Cursor))
		case "erased":
			r.note(watches[line.Who], note{Kind: gotEvent, event: digestNotice(line.Erasure)})
		default:
			r.note(watches[line.Who], note{Kind: line.Kind, event: digest(line.Event), Code: line.Code})
		}
	}
}
