package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/internal/pgconfig"
	"github.com/gapless-relay/gapless/internal/pgpool"
)

const (
	// grantsPerPage bounds the memory of a listing. Each page is a statement of its
	// own, so that a reader who pauses keeps no transaction open.
	grantsPerPage = 25_000
	// grantPatience is how long the server may be silent, as behind a transaction that changes the same grant.
	grantPatience = 5 * time.Minute
)

// A grant is a row of gapless.grants. Scripts rely on the names in JSON.
type grant struct {
	Subject *string  `json:"subject"` // nil for every subject
	Pattern string   `json:"pattern"`
	Rights  []string `json:"rights"`
}

// A grantStore uses only the public SQL, which the application's role may.
type grantStore struct{ lane *pgpool.Lane }

// withGrants is withStore for the stored grants.
func (f *databaseFlags) withGrants(ctx context.Context, task func(grantStore) error) error {
	if _, err := f.usableSchema(ctx); err != nil {
		return err
	}
	config, err := pgconfig.Parse(f.DatabaseURL)
	if err != nil {
		return err
	}
	pool, err := pgpool.Open(config, rand.Int64(), 1)
	if err != nil {
		return err
	}
	defer pool.Close()
	return explainDatabase(explainAppRights(task(grantStore{pool.Lane("grants", 1)})))
}

func (s grantStore) query(ctx context.Context, into any, sql string, args ...any) error {
	err := retryTimeouts(ctx, func() (bool, error) {
		return false, s.lane.Run(ctx, grantPatience, pgpool.Query{SQL: sql, Args: args, Into: []any{into}})
	})
	const badArgument, overLimit, notFinished = "22023", "54000", "55000"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && hasSQLState(badArgument, overLimit, notFinished)(err) {
		return errors.New(strings.TrimPrefix(pgErr.Message, "gapless: ")) // the schema's own, with a remedy
	} else if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w before the database answered; run this again", errInterrupted)
	}
	return err
}

func (s grantStore) allow(ctx context.Context, g grant) error {
	return s.query(ctx, nil, `SELECT gapless.allow($1, $2, $3)`, g.Subject, g.Pattern, g.Rights)
}

// disallow takes all of the grant's rights if g has none, and reports whether it took any.
func (s grantStore) disallow(ctx context.Context, g grant) (found bool, err error) {
	err = s.query(ctx, &found, `SELECT gapless.disallow($1, $2, $3)`, g.Subject, g.Pattern, g.Rights)
	return found, err
}

// grantsOf returns one subject's grants, or for nil those of every subject. The schema bounds their number.
func (s grantStore) grantsOf(ctx context.Context, subject *string) (grants []grant, err error) {
	const all = `SELECT coalesce(json_agg(g ORDER BY pattern), '[]') FROM gapless.grants g `
	if subject == nil {
		err = s.query(ctx, &grants, all+`WHERE subject IS NULL`)
	} else {
		err = s.query(ctx, &grants, all+`WHERE subject = $1`, *subject)
	}
	return grants, err
}

// namedGrantsAfter returns the next page of the grants that have a subject.
func (s grantStore) namedGrantsAfter(ctx context.Context, after grant) (page []grant, err error) {
	err = s.query(ctx, &page, `SELECT coalesce(json_agg(g ORDER BY subject, pattern), '[]') FROM (
		SELECT * FROM gapless.grants WHERE subject IS NOT NULL AND (subject, pattern) > ($1, $2) ORDER BY subject, pattern LIMIT $3) g`,
		after.Subject, after.Pattern, grantsPerPage)
	return page, err
}
