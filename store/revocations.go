package store

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
	"github.com/gapless-relay/gapless/internal/revocation"
)

const (
	revocationPoll = time.Second
	// revocationReload is how often all are read again. That finds one which the watermark
	// missed, as when logical replication has brought it from another server.
	revocationReload = 5 * time.Minute
	// saveTimeout bounds how long storing tokens keeps the next poll waiting.
	saveTimeout      = 2 * time.Second
	maxUnsavedTokens = 100_000
)

// Revoke makes every node refuse the subject's tokens that were issued up to
// this second. It needs no Start.
func (s *Store) Revoke(ctx context.Context, subject string) error {
	return s.lanes.upkeep.Run(ctx, outageLimit, pgpool.Query{SQL: `SELECT gapless.revoke($1)`, Args: []any{subject}, Into: []any{nil}})
}

// revocations polls for new revocations. A watermark like the outbox's lets it read each one once.
type revocations struct {
	store    *Store
	server   int64
	seen     *string // nil to read them all
	loadedAt time.Time
	// unsaved has the tokens that this node found to be revoked, until they are stored.
	unsaved []revocation.Token
}

func (r *revocations) read(ctx context.Context) error {
	config := &r.store.config
	if config.OnRevocation == nil && config.ApplyRevocations == nil {
		return nil
	}
	subjects, tokens, err := r.fetch(ctx)
	if err != nil {
		return err
	}
	if config.OnRevocation != nil {
		for _, subject := range subjects {
			config.OnRevocation(subject.Name, time.Unix(subject.Through, 0))
		}
	}
	if config.ApplyRevocations != nil && len(subjects)+len(tokens) > 0 {
		r.unsaved = append(r.unsaved, config.ApplyRevocations(subjects, tokens)...)
	}
	if excess := len(r.unsaved) - maxUnsavedTokens; excess > 0 {
		r.unsaved = r.unsaved[excess:]
		r.store.log.Error("too many revoked tokens wait to be stored, so some are refused by this node only; "+
			"correct their issuer's clock, and revoke their subjects again", "tokens", excess)
	}
	return nil
}

func (r *revocations) fetch(ctx context.Context) (subjects []revocation.Subject, tokens []revocation.Token, err error) {
	if r.seen == nil || time.Since(r.loadedAt) > revocationReload {
		r.seen, r.loadedAt = nil, time.Now()
	}
	var (
		seen                       *string
		names, tokenSubjects       []string
		throughs, stamps, expiries []int64
		digests                    [][]byte
		clock                      int64
	)
	err = r.store.lanes.revocations.Run(ctx, outageLimit, pgpool.Query{
		SQL:  `SELECT server, seen, subjects, throughs, stamps, digests, token_subjects, expiries, clock FROM gapless.revocations_after($1, $2)`,
		Args: []any{r.server, r.seen}, Into: []any{&r.server, &seen, &names, &throughs, &stamps, &digests, &tokenSubjects, &expiries, &clock},
	})
	if err != nil {
		r.seen = nil // the server may have crashed, and give out the same transaction ids again
		return nil, nil, err
	}
	r.seen = seen
	// Only a revocation's age is taken from the database, so the two clocks need not
	// agree. The answer's latency makes it seem that much later, which errs towards refusing.
	now := time.Now()
	for i, name := range names {
		at := now.Add(time.UnixMicro(stamps[i]).Sub(time.UnixMicro(clock)))
		subjects = append(subjects, revocation.Subject{Name: name, Through: throughs[i], Stamp: stamps[i], At: at})
	}
	for i, digest := range digests {
		tokens = append(tokens, revocation.Token{Digest: [sha256.Size]byte(digest), Subject: tokenSubjects[i], ExpiresAt: expiries[i]})
	}
	return subjects, tokens, nil
}

// save stores the unsaved tokens. It goes on while the node stops, since no other node may know them.
func (r *revocations) save(ctx context.Context) error {
	if len(r.unsaved) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	for len(r.unsaved) > 0 {
		var digests [][]byte
		var subjects []string
		var expiries []int64
		for _, token := range r.unsaved[:min(len(r.unsaved), batchRows)] {
			digests, subjects, expiries = append(digests, token.Digest[:]), append(subjects, token.Subject), append(expiries, token.ExpiresAt)
		}
		if err := r.store.lanes.revocations.Run(ctx, outageLimit, pgpool.Query{
			SQL: `SELECT gapless.revoke_tokens($1, $2, $3)`, Args: []any{digests, subjects, expiries}, Into: []any{nil},
		}); err != nil {
			return err
		}
		r.unsaved = r.unsaved[len(digests):]
	}
	r.unsaved = nil
	return nil
}

func (r *revocations) run(ctx context.Context) {
	// These are the previous errors, so that a run of failures is logged once.
	var readErr, saveErr error
	for {
		select {
		case <-r.store.revocationsDue:
		case <-time.After(revocationPoll):
		case <-ctx.Done():
			return
		}
		err := r.read(ctx)
		if err != nil && readErr == nil && ctx.Err() == nil {
			r.store.log.Warn("new revocations cannot be read; retrying", "error", err)
		}
		readErr = err
		if err != nil {
			continue
		}
		if err = r.save(ctx); err != nil && saveErr == nil {
			r.store.log.Warn("revoked tokens cannot be stored, so other nodes may still accept them; retrying", "error", err)
		}
		saveErr = err
	}
}
