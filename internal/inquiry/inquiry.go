// Package inquiry lets a command ask every node for its connections, through the database alone.
//
// A table of connections would cost a write at each connect, and could not keep up with
// their lag. So nothing is stored until someone asks. The command leaves an inquiry, each
// node describes its connections as they are at that moment, and the command removes it all.
package inquiry

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
)

const (
	// Behind is the lag from which a connection counts as behind.
	Behind = 2 * time.Second
	// MaxNames bounds the patterns, and the consumers, that are listed for one connection.
	MaxNames = 8
	// These bound one node's answer.
	maxConnections, maxAnswerBytes = 10_000, 4 << 20
)

// A Database is what the store lends to a command or a node.
type Database struct {
	Node int64
	Lane *pgpool.Lane
	// Due says that an inquiry may be waiting for this node.
	Due notify.Signal
}

// A Filter says which connections are wanted.
type Filter struct {
	// Subject is nil for any, and empty for the clients that have none.
	Subject *string `json:"subject"`
	Behind  bool    `json:"behind"`
}

// A Connection is a WebSocket or an SSE stream. Scripts rely on the names in JSON.
type Connection struct {
	Node          string   `json:"node"`
	Conn          string   `json:"conn"`
	Subject       string   `json:"subject"`
	Transport     string   `json:"transport"`
	Peer          string   `json:"peer"`
	Patterns      []string `json:"patterns"`
	MorePatterns  int      `json:"more_patterns,omitempty"`
	Consumers     []string `json:"consumers,omitempty"`
	State         string   `json:"state"`
	BehindSeconds float64  `json:"behind_seconds"`
}

// An Answer is one node's. It lists fewer connections than it has matched if it was cut.
type Answer struct {
	Node        string       `json:"node"`
	Matched     int          `json:"matched"`
	Connections []Connection `json:"connections"`
}

// newAnswer keeps the connections that are furthest behind, within the bounds.
func newAnswer(node string, matches []Connection) Answer {
	slices.SortFunc(matches, furthestBehindFirst)
	kept, bytes := 0, 0
	for ; kept < min(len(matches), maxConnections); kept++ {
		text, _ := json.Marshal(matches[kept]) // texts and finite numbers cannot fail
		if bytes += len(text); bytes > maxAnswerBytes {
			break
		}
	}
	return Answer{Node: node, Matched: len(matches), Connections: matches[:kept]}
}

func furthestBehindFirst(a, b Connection) int {
	return cmp.Or(cmp.Compare(b.BehindSeconds, a.BehindSeconds), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Conn, b.Conn))
}
