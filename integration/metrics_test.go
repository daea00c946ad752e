package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

func closesOf(transport, reason string) string {
	return fmt.Sprintf("gapless_closes_total{reason=%q,transport=%q}", reason, transport)
}

func refusalsOf(reason string) string {
	return fmt.Sprintf("gapless_refusals_total{reason=%q}", reason)
}

func matchesOf(pattern, text string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
}

func readProjectFiles(t *testing.T, patterns ...string) (text string) {
	t.Helper()
	for _, pattern := range patterns {
		paths, _ := filepath.Glob("../" + pattern)
		if len(paths) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		for _, path := range paths {
			text += harness.ReadFile(t, path)
		}
	}
	return text
}

func TestManualAndAlertsNameExactlyANewRelaysMetrics(t *testing.T) {
	t.Parallel()
	_, served := harness.Get(t, "http://"+harness.NewRelay(t, "--jwks-url", harness.NewJWKS(t).URL).AdminAddr+"/metrics")
	text := readProjectFiles(t, "README.md", "docs/*.md", "deploy/alerts.yml")
	for _, m := range matchesOf(`\b(gapless_\w+)(?:\{reason=~?"([^"]+)")?`, text) {
		if !regexp.MustCompile(`(?m)^(# TYPE )?` + m[1] + `[ {]`).MatchString(served) {
			t.Errorf("there is no metric %s", m[1])
		}
		for reason := range strings.SplitSeq(m[2], "|") {
			if reason != "" && !strings.Contains(served, fmt.Sprintf("\n%s{reason=%q", m[1], reason)) {
				t.Errorf("%s has no reason %s", m[1], reason)
			}
		}
	}

	operations := readProjectFiles(t, "docs/operations.md")
	for _, m := range matchesOf(`# TYPE (gapless_\w+)`, served) {
		row := matchesOf("\n\\| `"+m[1]+"` \\|(.*)", operations)
		if len(row) != 1 {
			t.Fatalf("operations.md has %d rows for %s", len(row), m[1])
		}
		// Label values are in the metric's row, or in the first column of a table of its own.
		_, table, _ := strings.Cut(operations, "| Reason in `"+m[1]+"`")
		table, _, _ = strings.Cut(table, "\n\n")
		var documented, actual []string
		for _, value := range matchesOf("`(\\w+)`", row[0][1]+regexp.MustCompile(` \| .*`).ReplaceAllString(table, "")) {
			documented = append(documented, value[1])
		}
		for _, series := range matchesOf(`\n`+m[1]+`\{(.*)\}`, served) {
			for _, value := range matchesOf(`"(\w+)"`, series[1]) {
				actual = append(actual, value[1])
			}
		}
		slices.Sort(documented)
		if slices.Sort(actual); !slices.Equal(documented, slices.Compact(actual)) {
			t.Errorf("%s has the label values %v, and operations.md %v", m[1], actual, documented)
		}
	}
}

func TestCommitsAreTimedAndNotLogged(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	const event = `{"stream":"a","data":1}`
	for range 5 {
		relay.Post("["+event+","+event+"]", "Content-Type: application/json")
	}
	wantMetric(t, relay, "gapless_commit_seconds_count", 5)
	wantMetric(t, relay, "gapless_batch_events_sum", 10)
	if log := relay.Stop().Stderr; strings.Count(log, "\n") > 4 {
		t.Errorf("the log grows with events:\n%s", log)
	}
}

func TestClosesAndRefusalsAreCountedAndLoggedByConnection(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t, "--jwt-secret", harness.Secret, "--log-format", "json", "--max-connections", "3", "--max-subject-connections", "2")
	token := harness.Token(t, "ann", "*")
	relay.ClientWith(token).Cut()
	relay.SSE("stream=a", harness.Bearer(token)).Cut()
	relay.WaitForMetric(closesOf("websocket", "client"), 1)
	relay.WaitForMetric(closesOf("sse", "client"), 1)
	relay.WaitForMetric(connectionsGauge, 0)

	client := harness.Dial(t, relay.Addr)
	client.Send(protocol.Frame{Type: protocol.TypeHello, Token: token})
	id := client.Expect(protocol.TypeWelcome).Conn
	relay.SSE("stream=a", harness.Bearer(token))
	third := harness.Dial(t, relay.Addr)
	relay.SSE("stream=a", harness.Bearer(token))
	third.Send(protocol.Frame{Type: protocol.TypeHello, Token: token})
	third.ExpectClose(protocol.CloseTryAgain)
	relay.Page("stream=a")
	relay.Page("stream=a", "Origin: https://elsewhere.example")
	harness.ExecSQL(t, harness.Connect(t, relay.DatabaseURL), "SELECT gapless.revoke('ann')")
	client.ExpectClose(protocol.CloseRevoked)
	for _, series := range []string{
		refusalsOf("connections"), refusalsOf("subject_connections"), refusalsOf("token"), refusalsOf("origin"),
		closesOf("websocket", "limit"), closesOf("websocket", "revoked"), closesOf("sse", "revoked"),
	} {
		relay.WaitForMetric(series, 1)
	}

	var logged []string
	for line := range strings.Lines(relay.Stop().Stderr) {
		var entry struct{ Conn, Transport, Reason, Subject string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil || strings.Contains(line, token) {
			t.Fatalf("a bad line (%v): %s", err, line)
		} else if entry.Conn != "" {
			logged = append(logged, fmt.Sprint(entry.Transport, " ", entry.Reason, " ", entry.Subject, " ", entry.Conn == id))
		}
	}
	if slices.Sort(logged); !slices.Equal(logged, []string{"sse revoked ann false", "websocket limit  false", "websocket revoked ann true"}) {
		t.Errorf("the log has the closes %q", logged)
	}
}

func TestProfilesAreOnTheAdminAddressOnly(t *testing.T) {
	t.Parallel()
	relay := harness.NewRelay(t)
	admin := "http://" + relay.AdminAddr + "/debug/pprof/"
	const gzip = "\x1f\x8b"
	for path, start := range map[string]string{
		"goroutine?debug=1": "goroutine profile", "heap": gzip, "profile?seconds=1": gzip, "trace?seconds=0.01": "go 1.",
	} {
		if status, body := harness.Get(t, admin+path); status != http.StatusOK || !strings.HasPrefix(body, start) {
			t.Errorf("%s answered %d %.100q", path, status, body)
		}
	}
	// The command line may hold secrets.
	for _, url := range []string{admin + "cmdline", relay.URL() + "/debug/pprof/heap"} {
		if status, _ := harness.Get(t, url); status != http.StatusNotFound {
			t.Errorf("%s answered %d, want 404", url, status)
		}
	}
}
