package migrations

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/pgconfig"
)

const (
	// lockTimeout is how long a statement may wait for a lock. The application's
	// publishes queue behind that wait. It is well under the default
	// deadlock_timeout, so that a deadlock aborts the migration and not the application.
	lockTimeout = 250 * time.Millisecond
	// lockRetryTimeout is how long a transaction that gets no lock is retried.
	lockRetryTimeout = time.Minute
	maxRetryDelay    = 2 * time.Second

	// These bound one try.
	inspectTimeout   = time.Minute
	migrationTimeout = 15 * time.Minute

	beginAttempts = 10
)

const (
	lockNotAvailable      = "55P03"
	deadlockDetected      = "40P01"
	insufficientPrivilege = "42501"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// transact commits work, under our own timeouts in place of the server's.
//
// A migration that waits for a table's lock blocks every publish that queues behind
// it, so one long wait would stall the application. Each wait therefore has a short
// timeout, after which work is rolled back and retried with backoff.
func transact(ctx context.Context, database *pgxpool.Config, timeout time.Duration, work func(context.Context, pgx.Tx) error) error {
	s := session{config: pgconfig.ForCommand(database), timeout: timeout}
	defer s.close(ctx)

	var inUse error
	deadline := time.Now().Add(lockRetryTimeout)
	for delay := lockTimeout; ; delay = min(2*delay, maxRetryDelay) {
		err := s.try(ctx, work)
		if err != nil && inUse != nil && ctx.Err() != nil {
			return fmt.Errorf("%w (%w)", inUse, ctx.Err())
		} else if state := sqlState(err); state != lockNotAvailable && state != deadlockDetected {
			return err
		}
		inUse = s.inUseError(ctx)
		if time.Now().After(deadline) {
			return inUse
		}
		notify.Sleep(ctx, delay) // if the context ends, the next try says so
	}
}

// A session is one connection, which is made again if the server ends it.
type session struct {
	config  *pgxpool.Config
	timeout time.Duration
	conn    *pgx.Conn
}

func (s *session) try(ctx context.Context, work func(context.Context, pgx.Tx) error) error {
	bounded, cancel := context.WithTimeout(ctx, pgconfig.ConnectBudget(&s.config.ConnConfig.Config)+s.timeout)
	defer cancel()
	tx, err := s.begin(bounded)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(bounded) }()
	if err = work(bounded, tx); err == nil {
		err = tx.Commit(bounded)
	}
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("the database did not finish in %v (%w); check that it and any synchronous standby are running, and run this again", s.timeout, err)
	}
	return err
}

// begin tries several times, since the server's timeouts apply until it has worked.
func (s *session) begin(ctx context.Context) (tx pgx.Tx, err error) {
	for range beginAttempts {
		if s.conn == nil || s.conn.IsClosed() {
			if s.conn, err = s.connect(ctx); isServerTimeout(err) {
				continue
			} else if err != nil {
				return nil, err
			}
		}
		if tx, err = s.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: beginQuery(s.conn)}); err == nil {
			break
		}
		s.close(ctx)
	}
	return tx, err
}

func (s *session) connect(ctx context.Context) (*pgx.Conn, error) {
	config, err := pgconfig.ForConnection(ctx, s.config)
	if err != nil {
		return nil, err
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // no prepared statements, for poolers
	return pgx.ConnectConfig(ctx, config)
}

// isServerTimeout recognises statement_timeout, idle_session_timeout and transaction_timeout.
func isServerTimeout(err error) bool {
	state := sqlState(err)
	return state == "57014" || state == "57P05" || state == "25P04"
}

// beginQuery sets nothing beyond the transaction, since behind a pooler the
// application gets the same backend next. The idle timeout frees our locks if
// this process freezes.
func beginQuery(conn *pgx.Conn) string {
	query := "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0;"
	if majorVersion(conn) >= 17 {
		query += "SET LOCAL transaction_timeout = 0;"
	}
	return query + fmt.Sprintf(`SET LOCAL lock_timeout = %d; SET LOCAL idle_in_transaction_session_timeout = '15s';
		SET LOCAL search_path = pg_catalog, pg_temp`, lockTimeout.Milliseconds())
}

// stopAutovacuum takes a lock that holds up no publisher, and so may wait long enough
// for Postgres to cancel autovacuum. That takes deadlock_timeout, which lockWait never reaches.
func stopAutovacuum(ctx context.Context, tx pgx.Tx, tables []string) error {
	_, err := tx.Exec(ctx, fmt.Sprintf(`SET LOCAL lock_timeout = '3s'; LOCK %s IN SHARE UPDATE EXCLUSIVE MODE; SET LOCAL lock_timeout = %d`,
		strings.Join(tables, ", "), lockTimeout.Milliseconds()))
	return err
}

func majorVersion(conn *pgx.Conn) (major int) {
	_, _ = fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &major) // every server reports it
	return major
}

// inUseError returns the error for a lock timeout, and names its holders if it can.
func (s *session) inUseError(ctx context.Context) error {
	var holders string
	_ = s.try(ctx, func(ctx context.Context, tx pgx.Tx) error {
		return tx.QueryRow(ctx, `
			SELECT coalesce(' by ' || string_agg(holder, ', '), '') FROM (
				SELECT coalesce('process ' || pid || coalesce(' of the role ' || usename, ''), 'a prepared transaction') AS holder
				FROM pg_locks JOIN pg_class ON pg_class.oid = relation LEFT JOIN pg_stat_activity USING (pid)
				WHERE granted AND relnamespace = to_regnamespace('gapless')
					AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
				GROUP BY 1 ORDER BY min(xact_start) LIMIT 5) oldest`).Scan(&holders)
	})
	return fmt.Errorf("nothing was changed: the schema is in use%s; "+
		"end the open transactions that have published, read or locked it, or wait for a running pg_dump, and run this again", holders)
}

func (s *session) close(ctx context.Context) {
	if s.conn != nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = s.conn.Close(ctx)
	}
}
