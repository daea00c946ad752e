// Package consumeradmin is the operator's side of named consumers: their figures, their
// parked events, and resetting and deleting them. All of it comes from the database, so
// it holds for every node, and for a consumer that has no workers.
package consumeradmin

import (
	"context"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// patience is how long the server may be silent about a page or a change.
	patience = 30 * time.Second
	// scanPatience is for a look at all of every consumer's waiting streams.
	scanPatience = 15 * time.Minute
	// defaultPageSize holds unless the caller says otherwise.
	defaultPageSize = 100
	// queryClass keeps these reads, which can be slow, from crowding out history on the same lane.
	queryClass = -1
)

// A Client makes the requests of one node or command.
type Client struct{ Lane *pgpool.Lane }

// A Consumer is a row of the view gapless.consumers. Scripts and clients rely on the names in JSON.
type Consumer struct {
	Name                 string    `json:"name"`
	Workers              int64     `json:"workers"`
	Waiting              int64     `json:"waiting"`
	OldestWaitingSeconds float64   `json:"oldest_waiting_seconds"`
	Parked               int64     `json:"parked"`
	Patterns             []string  `json:"patterns"`
	Partitions           int       `json:"partitions"`
	Expired              bool      `json:"expired"`
	Blocked              []Blocked `json:"blocked"`
}

// MaxWaiting is where the count of a consumer's waiting events stops.
const MaxWaiting = 10_000

// Blocked is a partition that an open transaction holds up.
type Blocked struct {
	Partition int   `json:"partition"`
	Seconds   int64 `json:"seconds"`
	// PID is nil for a prepared transaction.
	PID *int `json:"pid"`
}

// A List is one page of consumers, by name. While More is set, the next starts after Next.
type List struct {
	Consumers []Consumer `json:"consumers"`
	More      bool       `json:"more"`
	Next      string     `json:"next"`
}

func (c Client) query(ctx context.Context, sql string, args []any, into ...any) error {
	return c.Lane.Run(ctx, patience, pgpool.Query{SQL: sql, Args: args, Into: into, Class: queryClass})
}

// List reads a page of the visible consumers after a name. It may be shorter than the limit.
func (c Client) List(ctx context.Context, after string, limit int, visible func(name string) bool) (List, error) {
	list := List{Consumers: []Consumer{}, Next: after}
	var names []string
	if err := c.query(ctx, `SELECT gapless.consumer_names($1)`, []any{after}, &names); err != nil {
		return list, err
	}
	if names = slices.DeleteFunc(names, func(name string) bool { return !visible(name) }); len(names) == 0 {
		return list, nil
	}
	wanted, covered := names[:min(len(names), pageSize(limit))], 0
	if err := c.query(ctx, `SELECT consumers, covered FROM gapless.describe_consumers($1)`, []any{wanted}, &list.Consumers, &covered); err != nil {
		return list, err
	}
	list.More, list.Next = covered < len(names), names[covered-1]
	return list, nil
}

func pageSize(limit int) int {
	if limit == 0 {
		return defaultPageSize
	}
	return limit
}

// Each visits every consumer, by name, with one page in memory at a time.
func (c Client) Each(ctx context.Context, visit func(Consumer)) (err error) {
	for list := (List{More: true}); list.More; {
		if list, err = c.List(ctx, list.Next, 0, func(string) bool { return true }); err != nil {
			return err
		}
		for _, consumer := range list.Consumers {
			visit(consumer)
		}
	}
	return nil
}

// Reset moves all of a consumer's partitions to "now", "earliest" or a cursor.
func (c Client) Reset(ctx context.Context, name, start string) error {
	var existed bool
	if err := c.query(ctx, `CALL gapless.reset_consumer($1, $2)`, []any{name, start}, &existed); err != nil || existed {
		return err
	}
	return unknown(name)
}

// Delete reports whether there was such a consumer.
func (c Client) Delete(ctx context.Context, name string) (existed bool, err error) {
	err = c.query(ctx, `CALL gapless.delete_consumer($1)`, []any{name}, &existed)
	return existed, err
}

func unknown(name string) error {
	return protocol.CodeBadRequest.Errorf("there is no consumer %q; list the consumers to see their names", name)
}

// A Danger is a consumer that retention has overtaken, or has come halfway to.
type Danger struct {
	Name    string
	Expired bool
	// Unless it has expired, the waiting events of Stream have used this Share of the age or
	// the number that Rule allows. Rule is empty for a node's own retention.
	Stream, Rule string
	Share        float64
}

// Dangers lists the expired consumers, and then the others, the worst first.
func (c Client) Dangers(ctx context.Context) (dangers []Danger, err error) {
	err = c.Lane.Run(ctx, scanPatience, pgpool.Query{SQL: `SELECT gapless.endangered_consumers()`, Into: []any{&dangers}})
	return dangers, err
}
