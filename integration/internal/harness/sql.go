package harness

import (
	"testing"

	"github.com/jackc/pgx/v5"
)

// ExecSQL runs statements that must work.
func ExecSQL(t testing.TB, conn *pgx.Conn, sql string, args ...any) {
	t.Helper()
	if _, err := conn.Exec(Context(t), sql, args...); err != nil {
		t.Fatalf("%.200s: %v", sql, err)
	}
}

// SelectOne returns the only value of a query.
func SelectOne[T any](t testing.TB, conn *pgx.Conn, sql string, args ...any) (value T) {
	t.Helper()
	if err := conn.QueryRow(Context(t), sql, args...).Scan(&value); err != nil {
		t.Fatalf("%.200s: %v", sql, err)
	}
	return value
}

// AwaitSQL waits until a condition in SQL holds.
func AwaitSQL(t testing.TB, conn *pgx.Conn, condition string) {
	t.Helper()
	Eventually(t, condition, func() bool { return SelectOne[bool](t, conn, "SELECT "+condition) })
}
