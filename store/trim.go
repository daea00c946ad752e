package store

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
)

const (
	trimRows    = 5000
	trimTimeout = time.Minute
)

// Trim removes the events with ids up to through, and returns how many it
// removed and the new floor. It works in short transactions, and calls progress,
// unless nil, after each. It needs no Start.
func (s *Store) Trim(ctx context.Context, through int64, progress func(removed int64)) (removed, floor int64, err error) {
	return s.trim(ctx, &through, nil, progress)
}

func (s *Store) trim(ctx context.Context, through *int64, keep *time.Duration, progress func(int64)) (removed, floor int64, err error) {
	for {
		var step int64
		if err := s.lanes.upkeep.Run(ctx, trimTimeout, pgpool.Query{
			SQL: `CALL gapless.trim($1, $2, $3)`, Args: []any{through, keep, trimRows}, Into: []any{&step, &floor},
		}); err != nil {
			return removed, floor, err
		}
		removed += step
		if progress != nil {
			progress(removed)
		}
		if step < trimRows {
			return removed, floor, nil
		}
	}
}

func (s *Store) runRetention(ctx context.Context) {
	keep := s.config.Retention
	if keep == 0 {
		return
	}
	for notify.Sleep(ctx, min(max(keep/10, 100*time.Millisecond), 10*time.Second)) {
		if _, _, err := s.trim(ctx, nil, &keep, nil); err != nil && ctx.Err() == nil && s.Health().Reachable {
			s.log.Error("old events could not be removed; retrying", "error", err)
		}
	}
}
