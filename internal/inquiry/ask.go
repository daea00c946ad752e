package inquiry

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
)

const (
	// Patience is how long the nodes have to answer.
	Patience     = 2 * time.Second
	readInterval = 40 * time.Millisecond
	// cleanUpTimeout bounds a removal that others would otherwise do later.
	cleanUpTimeout = 250 * time.Millisecond
)

// A Result is what an inquiry has brought.
type Result struct {
	Answers []Answer
	Missing []MissingNode
}

// A MissingNode gave no answer. One with no lease was not waited for.
type MissingNode struct {
	Name     string `json:"name"`
	HasLease bool   `json:"has_lease"`
}

// Connections returns those of all nodes, the furthest behind first.
func (r Result) Connections() (all []Connection) {
	for _, answer := range r.Answers {
		for _, c := range answer.Connections {
			c.Node = answer.Node
			all = append(all, c)
		}
	}
	slices.SortFunc(all, furthestBehindFirst)
	return all
}

// Ask returns once every node with a lease has answered, or [Patience] has run out.
func (db Database) Ask(ctx context.Context, filter Filter) (Result, error) {
	id, deadline := rand.Int64(), time.Now().Add(Patience)
	wanted, _ := json.Marshal(filter) // a text and a flag cannot fail
	if err := db.call(ctx, `SELECT gapless.open_inquiry($1, $2)`, id, string(wanted)); err != nil {
		return Result{}, err
	}
	defer db.cleanUp(ctx, `SELECT gapless.close_inquiry($1)`, id)
	var result Result
	var heard []int64
	for notify.Sleep(ctx, readInterval) {
		late := time.Now().After(deadline)
		nodes, err := db.read(ctx, id, heard, &result)
		if err != nil || late || !slices.ContainsFunc(result.Missing, func(n MissingNode) bool { return n.HasLease }) {
			return result, err
		}
		heard = append(heard, nodes...)
	}
	return result, ctx.Err()
}

// read adds the new answers to the result, and returns the nodes that gave them.
func (db Database) read(ctx context.Context, id int64, heard []int64, result *Result) (nodes []int64, err error) {
	var answers []string
	var missing []MissingNode
	if err := db.Lane.Run(ctx, pgpool.Silence, pgpool.Query{
		SQL: `SELECT nodes, answers, missing FROM gapless.read_inquiry($1, $2)`, Args: []any{id, heard}, Into: []any{&nodes, &answers, &missing},
	}); err != nil {
		return nil, err
	}
	result.Missing = missing
	for _, text := range answers {
		var answer Answer
		if err := json.Unmarshal([]byte(text), &answer); err != nil {
			return nil, fmt.Errorf("a node's answer cannot be read (%w); use the same release of gapless as the nodes", err)
		}
		result.Answers = append(result.Answers, answer)
	}
	return nodes, nil
}

func (db Database) call(ctx context.Context, sql string, args ...any) error {
	return db.Lane.Run(ctx, pgpool.Silence, pgpool.Query{SQL: sql, Args: args, Into: []any{nil}})
}

// cleanUp runs even after the context has ended.
func (db Database) cleanUp(ctx context.Context, sql string, args ...any) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	_ = db.call(ctx, sql, args...) // otherwise it expires
}
