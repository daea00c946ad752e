package relay_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
)

// connect gives an example a pool on an empty database, and a function that drops it.
func connect() (pool *pgxpool.Pool, drop func()) {
	t := new(exampleT)
	pool, err := pgxpool.NewWithConfig(context.Background(), emptyDatabase(t))
	check(t, err)
	t.Cleanup(pool.Close)
	return pool, func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}
}

// An exampleT is as much of a test as pgtest needs.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (*exampleT) Helper()                           {}
func (*exampleT) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (*exampleT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (*exampleT) Errorf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (t *exampleT) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }
