package pgpool

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// SessionSQL sets up a session that is ours alone. The timeouts that an admin
// chose for the application would end a listener, or a commit's wait for its
// standby. The TCP settings make the server drop a node that has stopped
// reading, whose backend would hold a snapshot and the notification queue.
const SessionSQL = `SELECT set_config(name, value, false) FROM (VALUES
	('statement_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'),
	('idle_in_transaction_session_timeout', '0'), ('lock_timeout', '10s'), ('tcp_user_timeout', '15s'),
	('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3')
) wanted(name, value) WHERE current_setting(name, true) IS NOT NULL`

// keepMemorySQL makes a backend keep the few megabytes that a page or a batch passes through.
// glibc gives freed memory back to the kernel once it is over twice the largest block that it has
// freed. Faulting it in again for each statement would be a third of what reading a page costs.
const keepMemorySQL = `SELECT repeat(repeat('x', 1000), 2000) IS NULL`

// SessionsSQL is a FROM item with the columns of pg_stat_get_activity. The server
// shows a session's statement only to the role that logged in, so this undoes a
// default role, as from ALTER ROLE … SET role, until the transaction ends.
const SessionsSQL = `pg_stat_get_activity(CASE WHEN set_config('role', 'none', true) = 'none' THEN NULL::int END)`

// setUpIfDirect leaves a pooler's sessions alone, since other clients get them
// next. A pooler is recognised by the process id that it reports, which is not the backend's.
func setUpIfDirect(ctx context.Context, conn *pgconn.PgConn) (err error) {
	ctx, cancel := context.WithTimeout(ctx, Silence)
	defer cancel()
	for range 10 {
		err = conn.Exec(ctx, fmt.Sprintf("%s AND pg_backend_pid() = %d; %s", SessionSQL, conn.PID(), keepMemorySQL)).Close()
		if Code(err) != "57014" { // a statement_timeout that is still in force
			break
		}
	}
	return err
}

// Code returns the SQLSTATE of an error that the server sent, or else "".
func Code(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}
