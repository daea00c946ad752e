package store

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/internal/removal"
)

const (
	trimRows    = 5000
	trimTimeout = time.Minute
)

// Trim removes the events with ids up to through, and returns how many it
// removed and the new floor. It works in short transactions, and calls progress,
// unless nil, after each. It needs no Start.
func (s *Store) Trim(ctx context.Context, through int64, progress func(removed int64)) (removed, floor int64, err error) {
	for more := true; more; {
		var step int64
		if err := s.lanes.upkeep.Run(ctx, trimTimeout, pgpool.Query{
			SQL: `CALL gapless.trim_log($1, $2)`, Args: []any{through, trimRows}, Into: []any{&step, &floor, &more},
		}); err != nil {
			return removed, floor, err
		}
		if removed += step; progress != nil {
			progress(removed)
		}
	}
	return removed, floor, nil
}

// Removal is the relay's own way to erase and to list streams, whose type other programs cannot name. It needs no Start.
func (s *Store) Removal() *removal.Client {
	return &removal.Client{Reads: s.lanes.history, Writes: s.lanes.upkeep, OnQueued: s.outbox.due.Notify}
}

func (s *Store) newRemovalWorker() *removal.Worker {
	return &removal.Worker{
		Lane: s.lanes.upkeep, Node: s.node, Retention: s.config.Retention, OnAppended: s.noteAppended,
		OnError: func(err error) {
			s.logBackgroundFailure(err, "old events could not be removed, or streams counted; retrying")
		},
	}
}
