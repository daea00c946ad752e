package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

// Ended returns the id of the stream's final event, or 0 if it has none. It costs no
// query until this node has heard of any such event.
func (s *Store) Ended(ctx context.Context, stream string) (finalID int64, err error) {
	if !s.follower.finalsUsed.Load() {
		return 0, nil
	}
	q := pgpool.Query{SQL: `SELECT gapless.final_event($1)`, Args: []any{stream}, Into: []any{&finalID}}
	if err := s.retry(ctx, "history", s.lanes.history, q); err != nil {
		return 0, unavailable(err)
	}
	return finalID, nil
}

// positionBefore returns the cursor that the first event at or after a time follows.
func (s *Store) positionBefore(ctx context.Context, since int64) (protocol.Cursor, error) {
	var id, ts pgtype.Int8
	q := pgpool.Query{SQL: `SELECT * FROM gapless.position_before($1)`, Args: []any{since}, Into: []any{&id, &ts}}
	if err := s.retry(ctx, "history", s.lanes.history, q); err != nil {
		return protocol.Cursor{}, unavailable(err)
	} else if !id.Valid {
		return protocol.Cursor{}, protocol.CodeCursorExpired.Errorf(
			"events from after %s have been removed; ask for a later time, or for the earliest that is kept", time.UnixMicro(since).UTC().Format(time.RFC3339Nano))
	}
	return protocol.Cursor{ID: id.Int64, TS: ts.Int64}, nil
}
