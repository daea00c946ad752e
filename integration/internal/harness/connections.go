package harness

import (
	"encoding/json"
	"strings"
	"testing"
)

// A Connection is a line of "gapless connections --json". Its names are written here, and not taken from the product.
type Connection struct {
	Node, Conn, Subject, Transport, Peer, State string
	Patterns, Consumers                         []string
	MorePatterns                                int     `json:"more_patterns"`
	BehindSeconds                               float64 `json:"behind_seconds"`
}

// Connections runs "gapless connections", and returns its list and its standard error.
func Connections(t testing.TB, databaseURL string, flags ...string) (all []Connection, notes string) {
	t.Helper()
	result := MustRun(t, append([]string{"connections", "--json", "--database-url", databaseURL}, flags...)...)
	for line := range strings.Lines(result.Stdout) {
		var c Connection
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		all = append(all, c)
	}
	return all, result.Stderr
}

// AwaitConnections asks until so many are listed, since a node on a loaded machine may answer too late.
func AwaitConnections(t testing.TB, databaseURL string, count int, flags ...string) (all []Connection) {
	t.Helper()
	Eventually(t, "the connections to be listed", func() bool {
		all, _ = Connections(t, databaseURL, flags...)
		return len(all) == count
	})
	return all
}
