// Package removal lets the log forget: it keeps the catalog of streams, applies the
// retention rules, and carries out erases. The schema does the work, in short
// transactions. This package decides when, and waits for the results.
package removal

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// patience is how long the server may be silent about a request.
	patience = 10 * time.Second
	// defaultListSize is the number of streams on a page, unless the caller says otherwise.
	defaultListSize = 100
)

// A Client makes the requests of one node or command.
type Client struct {
	// Reads is shared with history, and Writes with the other upkeep.
	Reads, Writes *pgpool.Lane
	// OnQueued is called when an erase waits in the outbox.
	OnQueued func()
}

// Streams lists the streams that match and hold events, by name, from after the given one.
func (c *Client) Streams(ctx context.Context, patterns protocol.Patterns, after string, limit int) (protocol.StreamList, error) {
	if limit == 0 {
		limit = defaultListSize
	}
	names, prefixes := patterns.Split()
	list := protocol.StreamList{Next: after}
	if err := c.Reads.Run(ctx, patience, pgpool.Query{
		SQL: `SELECT gapless.list_streams($1, $2, $3, $4)`, Args: []any{names, prefixes, after, limit + 1}, Into: []any{&list.Streams},
	}); err != nil {
		return list, err
	}
	if list.More = len(list.Streams) > limit; list.More {
		list.Streams = list.Streams[:limit]
	}
	if n := len(list.Streams); n > 0 {
		list.Next = list.Streams[n-1].Stream
	}
	return list, nil
}

// A Target picks the events to erase. Those of its fields that are set narrow each other.
type Target struct {
	ID             *int64
	Stream, Sender *string
}

// A Progress says how far an erase has come.
type Progress struct {
	// InLog is set once it has taken its turn. An erase by id or of a whole stream has left its notice by then.
	InLog bool
	// Done is set once all its rows are deleted.
	Done bool
	// Erased counts the events that are deleted so far.
	Erased int64
}

// Erase queues an erase, and returns the ticket by which to follow it. The schema's
// refusals, such as that of an upgrade that is not finished, are a [protocol.Error].
func (c *Client) Erase(ctx context.Context, target Target) (ticket string, err error) {
	err = c.Writes.Run(ctx, patience, pgpool.Query{
		SQL: `CALL gapless.request_erase($1, $2, $3)`, Args: []any{target.ID, target.Stream, target.Sender}, Into: []any{&ticket},
	})
	if err == nil {
		c.OnQueued()
	}
	return ticket, asRefusal(err)
}

// Progress reads the state of an erase. One that is done is remembered for ten minutes.
func (c *Client) Progress(ctx context.Context, ticket string) (p Progress, err error) {
	err = c.Reads.Run(ctx, patience, pgpool.Query{
		SQL: `SELECT in_log, done, erased FROM gapless.erase_progress($1)`, Args: []any{ticket}, Into: []any{&p.InLog, &p.Done, &p.Erased},
	})
	return p, err
}

// AwaitInLog returns once a running node has given the erase its turn, or the context ends.
func (c *Client) AwaitInLog(ctx context.Context, ticket string) error {
	for pause := 2 * time.Millisecond; notify.Sleep(ctx, pause); pause = min(2*pause, 200*time.Millisecond) {
		if p, err := c.Progress(ctx, ticket); err != nil || p.InLog {
			return err
		}
	}
	return ctx.Err()
}

func asRefusal(err error) error {
	const invalidParameter, notReady = "22023", "55000"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && (pgErr.Code == invalidParameter || pgErr.Code == notReady) {
		return protocol.CodeBadRequest.Errorf("%s", strings.TrimPrefix(pgErr.Message, "gapless: "))
	}
	return err
}
