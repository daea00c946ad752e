package store

import (
	"context"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
)

// A notice is one notification between nodes. On the wire it is
// "<kind> <node> <number> <text>". A node ignores kinds that it does not know.
type notice struct {
	kind string
	node int64
	// number counts a connection's probes, or the parts of a message, from 0. It keeps parts
	// distinct, because Postgres folds equal notifications in one transaction.
	number int
	text   string
}

const (
	noticeHint     = "hint"  // the log has grown
	noticeProbe    = "probe" // a node checks that it hears itself
	noticePart     = "part"  // a piece of a message of ephemeral events
	noticeLastPart = "last"
	noticeWelcome  = "welcome" // the text is a node whose first probe has been heard
	noticeInquiry  = "inquiry" // a command, which is no node, asks for the connections

	// noticeTextBytes leaves room for the header within NOTIFY's 7,999 bytes.
	noticeTextBytes = 7900

	// hintPause spaces out a busy node's hints. The first after an idle time goes at once.
	hintPause = 5 * time.Millisecond
)

func (n notice) String() string {
	return n.kind + " " + strconv.FormatInt(n.node, 10) + " " + strconv.Itoa(n.number) + " " + n.text
}

func parseNotice(payload string) (n notice, ok bool) {
	fields := strings.SplitN(payload, " ", 4)
	if len(fields) != 4 {
		return n, false
	}
	node, nodeErr := strconv.ParseInt(fields[1], 10, 64)
	number, numberErr := strconv.Atoi(fields[2])
	return notice{fields[0], node, number, fields[3]}, nodeErr == nil && numberErr == nil
}

// split cuts a message into notices, never inside a character.
func split(node int64, message []byte) (parts []notice) {
	for len(message) > noticeTextBytes {
		n := noticeTextBytes
		for !utf8.RuneStart(message[n]) {
			n--
		}
		parts = append(parts, notice{noticePart, node, len(parts), string(message[:n])})
		message = message[n:]
	}
	return append(parts, notice{noticeLastPart, node, len(parts), string(message)})
}

// broadcast sends the notices in one transaction, and never twice.
func (s *Store) broadcast(ctx context.Context, notices ...notice) error {
	payloads := make([]string, len(notices))
	for i, n := range notices {
		payloads[i] = n.String()
	}
	_, err := s.lanes.broadcast.RunUntil(ctx,
		pgpool.Query{SQL: `SELECT gapless.broadcast($1)`, Args: []any{payloads}, Into: []any{nil}},
		func(silence time.Duration) bool { return silence >= outageLimit || !s.Health().Reachable })
	if ctx.Err() == nil {
		s.noteBroadcast(err)
	}
	return err
}

// runHints tells other nodes to read the log, and welcomes new ones. It does so
// outside the append, because commits that notify take turns across the whole server.
func (s *Store) runHints(ctx context.Context) {
	for {
		var n notice
		select {
		case <-s.hintDue:
			if !s.peers.needsHints() {
				continue
			}
			n = notice{kind: noticeHint, node: s.node}
		case joiner := <-s.peers.welcomesDue:
			n = notice{kind: noticeWelcome, node: s.node, text: strconv.FormatInt(joiner, 10)}
		case <-ctx.Done():
			return
		}
		_ = s.broadcast(ctx, n) // their next poll makes up for a lost one
		notify.Sleep(ctx, hintPause)
	}
}
