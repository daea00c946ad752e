package consumer

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// callTimeout lets a poll follow a write that has stalled, before the node takes itself for cut off.
	callTimeout = 5 * time.Second
	// class gives consumers their own turns in the lanes that they share.
	class = 2
	// These stand in for the position that a step returns.
	stepBusy, stepLost = -1, -2
)

// A Database is what the store lends to consumers.
type Database struct {
	// Node is the number on the node's lease.
	Node int64
	// Polls is shared with the lease, Writes with the outbox, Opens with removal, and Reads with history.
	Polls, Writes, Opens, Reads *pgpool.Lane
	// OnError is told of each failure in the background. The work is tried again.
	OnError func(error)
}

// A definition is a consumer as gapless.open_consumer returns it, or else a refusal.
type definition struct {
	Code       protocol.Code
	Message    string
	ID         int64
	Patterns   []string
	Partitions int
	// Lost is an event that was removed before it was handled, or 0.
	Lost int64
}

// A survey is the answer of gapless.survey_consumers.
type survey struct {
	Own       []int64
	Consumers map[string]*standing
}

// A standing says who works for a consumer, and who holds each partition under which token.
type standing struct {
	ID, Lost        int64
	Workers         []int64
	Holders, Tokens []int64
	// Gone is set if one of the workers is on a node that is gone.
	Gone bool
}

// progress is what the database keeps of a partition's failures, as gapless.partition_positions describes.
type progress struct {
	DoubtThrough int64 `json:"doubt_through"`
	Tried        int64 `json:"tried"`
	Attempts     int64 `json:"attempts"`
	Alone        bool  `json:"alone"`
}

// A step is a gapless.partition_step, with what is needed to apply its outcome.
type step struct {
	progress
	Consumer  int64   `json:"consumer"`
	Partition int     `json:"partition"`
	Token     int64   `json:"token"`
	ID        int64   `json:"id"`
	TS        int64   `json:"ts"`
	Whole     bool    `json:"whole"`
	Error     *string `json:"error"`
	TriedTS   int64   `json:"tried_ts"`
	Release   bool    `json:"release"`

	of      *partition
	version int
}

type registration struct {
	Consumer int64 `json:"consumer"`
	Worker   int64 `json:"worker"`
}

// A claim asks for up to Most partitions beside the Known ones.
type claim struct {
	registration
	Known []int `json:"known"`
	Most  int   `json:"most"`
}

// An assignment is a partition that a claim has won. ID is its position.
type assignment struct {
	progress
	Worker, Token, ID int64
	Partition         int
}

// A change is one call of gapless.change_consumers. workers is nil if the database has the right list.
type change struct {
	steps   []step
	workers []registration
	claims  []claim
}

type outcome struct {
	// Positions has one for each step.
	Positions []int64
	Taken     []assignment
}

func (db Database) open(ctx context.Context, r Request) (d definition, err error) {
	names, prefixes := r.Patterns.Split()
	err = call(ctx, db.Opens, &d, `CALL gapless.open_consumer($1, $2, $3, $4, $5, $6)`,
		r.Name, slices.Collect(r.Patterns.All()), names, prefixes, cmp.Or(r.Partitions, defaultPartitions), r.Start)
	return d, err
}

const surveySQL = `SELECT gapless.survey_consumers($1, $2)`

func (db Database) survey(ctx context.Context, names []string) (s survey, err error) {
	err = call(ctx, db.Polls, &s, surveySQL, db.Node, names)
	return s, err
}

// surveyAfterRead waits for its turn among the reads for as long as that takes. Giving up
// would waste the read before it, and a busy node would then never get past a removal.
func (db Database) surveyAfterRead(ctx context.Context, name string) (s survey, err error) {
	err = callInTurn(ctx, db.Reads, &s, surveySQL, db.Node, []string{name})
	return s, err
}

func (db Database) write(ctx context.Context, c change) (o outcome, err error) {
	err = call(ctx, db.Writes, &o, `CALL gapless.change_consumers($1, $2, $3, $4)`, db.Node, jsonList(c.steps), jsonList(c.workers), jsonList(c.claims))
	return o, err
}

// jsonList returns SQL's null for a nil list.
func jsonList[T any](list []T) *string {
	if list == nil {
		return nil
	}
	text, _ := json.Marshal(list) // numbers and strings cannot fail
	return new(string(text))
}

func call(ctx context.Context, lane *pgpool.Lane, answer any, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return callInTurn(ctx, lane, answer, sql, args...)
}

func callInTurn(ctx context.Context, lane *pgpool.Lane, answer any, sql string, args ...any) error {
	var text string
	if err := lane.Run(ctx, callTimeout, pgpool.Query{SQL: sql, Args: args, Into: []any{&text}, Class: class}); err != nil {
		return err
	}
	return json.Unmarshal([]byte(text), answer)
}
