package store

import (
	"context"
	"errors"
	"time"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// grantSilence is how long a load waits for a silent database. Clients that are connecting wait with it.
	grantSilence = 4 * time.Second
	// A load that fails at once, as on a connection that has died, is tried so many times.
	grantAttempts, grantPause = 3, 100 * time.Millisecond
)

// LoadGrants is for the relay. It returns what gapless.load_grants does: the stored grants
// of the first loaded subjects as JSON, which include every change up to headID.
func (s *Store) LoadGrants(ctx context.Context, subjects []string, maxRows int) (headID int64, loaded int, grants []byte, err error) {
	for attempt := 1; ; attempt++ {
		var r struct {
			headID int64
			loaded int
			grants []byte
		}
		_, err = s.lanes.revocations.RunUntil(ctx, pgpool.Query{
			SQL:  `SELECT head_id, loaded, grants FROM gapless.load_grants($1, $2)`,
			Args: []any{subjects, maxRows}, Into: []any{&r.headID, &r.loaded, &r.grants},
		}, func(silence time.Duration) bool { return silence >= grantSilence })
		if err == nil {
			return r.headID, r.loaded, r.grants, nil
		}
		if attempt == grantAttempts || errors.Is(err, pgpool.ErrSilent) || pgpool.Code(err) == lockTimeout || !notify.Sleep(ctx, grantPause) {
			s.logBackgroundFailure(err, "the database failed a request", "request", "load stored grants")
			return 0, 0, nil, unavailable(err)
		}
	}
}

// checkMissedGrants asks whether retention has removed a change of access after the head.
// It is for a page that has lost something, and must come before that page is delivered.
func (f *follower) checkMissedGrants(ctx context.Context) {
	var r pageResult
	q := r.queryFor([]string{"$access"}, []string{}, protocol.Query{After: &f.head, Limit: 1})
	if err := f.store.lanes.follow.Run(ctx, outageLimit, q); err != nil || r.lostID.Valid || r.floor.ID > f.head.ID {
		f.store.config.OnMissedGrants()
	}
}
