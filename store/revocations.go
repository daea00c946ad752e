package store

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
)

const (
	revocationPoll = time.Second
	// revocationReload bounds the wait of one that a watermark cannot find, as when
	// logical replication has brought it from another server.
	revocationReload = 5 * time.Minute
)

// Revoke makes every node refuse the subject's tokens that were issued up to
// this second. It needs no Start.
func (s *Store) Revoke(ctx context.Context, subject string) error {
	return s.lanes.upkeep.Run(ctx, outageLimit, pgpool.Query{SQL: `SELECT gapless.revoke($1)`, Args: []any{subject}, Into: []any{nil}})
}

// revocations reads each one once, by a watermark like the outbox's.
type revocations struct {
	store    *Store
	server   int64
	seen     *string // nil to read them all
	loadedAt time.Time
}

func (r *revocations) read(ctx context.Context) error {
	report := r.store.config.OnRevocation
	if report == nil {
		return nil
	}
	if r.seen == nil || time.Since(r.loadedAt) > revocationReload {
		r.seen, r.loadedAt = nil, time.Now()
	}
	var subjects []string
	var throughs []int64
	var seen *string
	err := r.store.lanes.revocations.Run(ctx, outageLimit, pgpool.Query{
		SQL:  `SELECT server, seen, subjects, throughs FROM gapless.revocations_after($1, $2)`,
		Args: []any{r.server, r.seen}, Into: []any{&r.server, &seen, &subjects, &throughs},
	})
	if err != nil {
		r.seen = nil // the server may have crashed, and give out the same transaction ids again
		return err
	}
	r.seen = seen
	for i, subject := range subjects {
		report(subject, time.Unix(throughs[i], 0))
	}
	return nil
}

func (r *revocations) run(ctx context.Context) {
	for failing := false; ; {
		select {
		case <-r.store.revocationsDue:
		case <-time.After(revocationPoll):
		case <-ctx.Done():
			return
		}
		err := r.read(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			r.store.log.Warn("new revocations cannot be read; retrying", "error", err)
		}
		failing = err != nil
	}
}
