package migrations

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// lockFirstRelease takes at once every lock that an upgrade from v0.1.0 needs.
//
// A node of that release reads the log and then the outbox when it polls, and the outbox
// and then the log when it drains. So whichever we lock first, a statement that arrives
// before we have the other deadlocks with us. Taking both together keeps that window
// short. A try that is caught in it gives up within milliseconds, and the next one takes
// the other order. A first lock that times out has a lasting holder, and is left to [transact].
func lockFirstRelease(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, fmt.Sprintf(`DO $$
		DECLARE
			tries CONSTANT int := 40;
			holds_first boolean;
		BEGIN
			FOR try IN 1 .. tries LOOP
				BEGIN
					holds_first := false;
					-- Locking a view locks its tables too.
					IF try %% 2 = 1 THEN LOCK gapless.outbox; ELSE LOCK gapless.bounds; END IF;
					holds_first := true;
					PERFORM set_config('lock_timeout', (5 + try)::text, true);
					LOCK gapless.bounds, gapless.outbox, gapless.events, gapless.revocations;
					EXIT;
				EXCEPTION WHEN lock_not_available THEN
					IF NOT holds_first OR try = tries THEN RAISE; END IF;
				END;
				PERFORM pg_sleep(0.02 + random() * 0.04);
			END LOOP;
		END $$;
		SET LOCAL lock_timeout = %d`, lockTimeout.Milliseconds()))
	return err
}
