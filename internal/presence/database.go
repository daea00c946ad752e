package presence

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// patience is how long the server may be silent about a statement.
	patience = 10 * time.Second
	// rosterBytes leaves room for the frame around a roster, within 256 KiB.
	rosterBytes        = 256<<10 - 256
	defaultRosterLimit = 100
	// These give presence its own turns in the lanes that it shares.
	writeClass, readClass = 1, 1
)

// A Database is what the store lends to presence.
type Database struct {
	// Node is the number on the node's lease.
	Node int64
	// Polls is shared with the lease, Writes with the outbox, and Reads with history.
	Polls, Writes, Reads *pgpool.Lane
	// OnAppended is called after a write that may have added events to the log.
	OnAppended func()
	// OnError is told of each failure in the background. The work is tried again.
	OnError func(error)
	Log     *slog.Logger
}

// Roster reads a page of a stream's members, by name, from after the given one. A limit of 0 is the default.
func (t *Tracker) Roster(ctx context.Context, stream, after string, limit int) (protocol.Roster, error) {
	var r protocol.Roster
	var names, datas []string
	var sinces []int64
	if err := t.db.Reads.Run(ctx, patience, pgpool.Query{
		SQL:  `SELECT * FROM gapless.read_roster($1, $2, $3, $4)`,
		Args: []any{stream, after, cmp.Or(limit, defaultRosterLimit), rosterBytes},
		Into: []any{&r.Cursor.ID, &r.Cursor.TS, &r.Count, &r.More, &names, &datas, &sinces}, Class: readClass,
	}); err != nil {
		return protocol.Roster{}, err
	}
	r.Members = make([]protocol.Member, len(names))
	for i, name := range names {
		r.Members[i] = protocol.Member{Member: name, Data: []byte(datas[i]), Since: sinces[i]}
	}
	return r, nil
}

// columns lays a batch out as the arrays of gapless.change_presence.
func columns(batch []*change) []any {
	var actions, streams, members, sessions, datas []string
	for _, c := range batch {
		actions, datas = append(actions, string(c.action)), append(datas, string(c.data))
		streams, members, sessions = append(streams, c.key.Stream), append(members, c.key.Member), append(sessions, c.key.Session)
	}
	return []any{actions, streams, members, sessions, datas}
}
