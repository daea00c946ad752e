package migrations

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestAMigrationThatGetsNoLockNamesItsHolder(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	d.exec(`BEGIN; SELECT gapless.publish('a', '1')`)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tries := 0
	_, err := migrate(ctx, d.config(), func(ctx context.Context, tx pgx.Tx, _ Status) (Change, error) {
		if tries++; tries == 2 {
			cancel()
		}
		_, err := tx.Exec(ctx, "LOCK gapless.outbox")
		return Change{}, err
	})
	expectError(t, err, fmt.Sprintf("process %d of the role", d.conn.PgConn().PID()))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want it to wrap the context's error", err)
	}
}

func TestDownSeesAnEventThatCommitsWhileItWaits(t *testing.T) {
	d := newDatabase(t)
	d.up(Roles{})
	d.exec(`BEGIN; SET LOCAL statement_timeout = '1min'; SELECT gapless.publish('a', '1')`)
	result := make(chan error)
	go func() {
		_, err := Down(t.Context(), d.url, false)
		result <- err
	}()
	d.exec(`DO $$ BEGIN
		WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))) LOOP
			PERFORM pg_sleep(0.01);
		END LOOP;
	END $$; COMMIT`)
	if err := <-result; !errors.Is(err, ErrHasEvents) {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestAnUpThatFailsChangesNothing(t *testing.T) {
	d := newDatabase(t)
	d.exec(`CREATE SCHEMA gapless; CREATE TABLE gapless.revocations ()`)
	_, err := Up(t.Context(), d.url, Roles{})
	expectError(t, err, "nothing was changed, since 00006_revocations failed")
	d.expect(`to_regclass('gapless.log')`, "")
}

func TestTheServersTimeoutsEndNoMigration(t *testing.T) {
	d := newDatabase(t)
	d.exec(`DO $$ DECLARE timeout text; BEGIN
		FOR timeout IN SELECT name FROM pg_settings WHERE name IN
			('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'idle_session_timeout', 'transaction_timeout')
		LOOP
			EXECUTE format('ALTER DATABASE %I SET %s = 100', current_database(), timeout);
		END LOOP;
	END $$`)
	d.up(Roles{})
	d.exec(`BEGIN; SELECT gapless.publish('a', '1')`)
	tries := 0
	if _, err := migrate(t.Context(), d.config(), func(ctx context.Context, tx pgx.Tx, _ Status) (Change, error) {
		if tries++; tries == 2 { // after a pause that outlasts idle_session_timeout
			d.exec("COMMIT; SELECT pg_sleep(0.2)")
		}
		_, err := tx.Exec(ctx, "SELECT pg_sleep(0.2); LOCK gapless.outbox")
		return Change{}, err
	}); err != nil || tries < 2 {
		t.Errorf("got %v after %d tries", err, tries)
	}
}
