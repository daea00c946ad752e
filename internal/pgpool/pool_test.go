package pgpool

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/internal/pgconfig"
	"github.com/gapless-relay/gapless/internal/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A rig is a lane of one slot, and a lock that its statements can be made to wait for.
type rig struct {
	t     *testing.T
	lane  *Lane
	admin *pgx.Conn
}

const waitForLock = `SELECT true FROM pg_advisory_xact_lock(1)`

func newRig(t *testing.T) rig {
	t.Parallel()
	url := pgtest.NewDatabase(t)
	config, err := pgconfig.Parse(url)
	if err != nil {
		t.Fatal(err)
	}
	pool, err := Open(config, rand.Int64(), 1)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	admin, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { HangUp(admin) })
	r := rig{t, pool.Lane("test", 1), admin}
	r.count(`SELECT 1 FROM pg_advisory_lock(1)`)
	return r
}

func (r rig) count(sql string) (n int) {
	if err := r.admin.QueryRow(r.t.Context(), sql).Scan(&n); err != nil {
		r.t.Fatal(err)
	}
	return n
}

func (r rig) unlock() { r.count(`SELECT 1 FROM pg_advisory_unlock(1)`) }

func (r rig) waiters() int {
	return r.count(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`)
}

func (r rig) await(holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatal("still waiting")
		}
	}
}

func (r rig) queued() (n int) {
	r.lane.mu.Lock()
	defer r.lane.mu.Unlock()
	for _, class := range r.lane.classes {
		n += class.waiting.Len()
	}
	return n
}

func TestAStatementThatWasGivenUpKeepsItsSlotAndItsSession(t *testing.T) {
	r := newRig(t)
	var first, last int
	var written bool
	if err := r.lane.Run(t.Context(), time.Minute, Query{SQL: `SELECT pg_backend_pid()`, Into: []any{&first}}); err != nil {
		t.Fatal(err)
	}
	// Long enough for the watchdog to have looked.
	for _, patience := range []time.Duration{Silence + time.Second, 0} {
		_, err := r.lane.RunUntil(t.Context(), Query{SQL: waitForLock, Into: []any{&written}}, func(silence time.Duration) bool { return silence >= patience })
		if !errors.Is(err, ErrSilent) || r.waiters() != 1 || r.queued() != 0 {
			t.Fatalf("got %v, with %d backends waiting and %d statements queued", err, r.waiters(), r.queued())
		}
	}
	r.unlock()
	if err := r.lane.Run(t.Context(), time.Minute, Query{SQL: `SELECT pg_backend_pid()`, Into: []any{&last}}); err != nil || last != first || written {
		t.Errorf("got %v, the sessions %d and %d, and a late result: %v", err, first, last, written)
	}
}

func TestACheapClassDoesNotWaitBehindACrowd(t *testing.T) {
	r := newRig(t)
	const crowd, costly, cheap = 20, 1, 2
	if _, err := r.admin.Exec(t.Context(), `CREATE SEQUENCE turns MINVALUE 0 START 0`); err != nil {
		t.Fatal(err)
	}
	var calls sync.WaitGroup
	turns := make([]int, crowd+1)
	run := func(i, class int) {
		calls.Go(func() {
			q := Query{SQL: `SELECT nextval('turns') FROM pg_advisory_xact_lock(1)`, Into: []any{&turns[i]}, Class: class}
			if err := r.lane.Run(t.Context(), time.Minute, q); err != nil {
				t.Error(err)
			}
		})
		r.await(func() bool { return r.waiters() == 1 && r.queued() == i })
	}
	for i := range crowd {
		run(i, costly)
	}
	run(crowd, cheap)
	r.unlock()
	calls.Wait()
	if turns[crowd] != 1 || !slices.IsSorted(turns[:crowd]) {
		t.Errorf("the turns were %v; want the last one second, and the others in order", turns)
	}
}

func TestAStallIsNotChargedToTheClassThatWaitedThroughIt(t *testing.T) {
	r := newRig(t)
	const crowd, cheap, costly = 60, 1, 2
	if _, err := r.admin.Exec(t.Context(), `CREATE SEQUENCE turns`); err != nil {
		t.Fatal(err)
	}
	run := func(class int, from string) (turn int) {
		if err := r.lane.Run(t.Context(), time.Minute, Query{SQL: `SELECT nextval('turns') FROM ` + from, Into: []any{&turn}, Class: class}); err != nil {
			t.Error(err)
		}
		return turn
	}
	var calls sync.WaitGroup
	var turn int
	for i, call := range []func(){func() { run(cheap, `pg_advisory_xact_lock(1), pg_sleep(2)`) }, func() { turn = run(cheap, `now()`) }} {
		calls.Go(call)
		r.await(func() bool { return r.waiters() == 1 && r.queued() == i })
	}
	for range crowd {
		calls.Go(func() { run(costly, `pg_sleep(0.025)`) })
	}
	r.await(func() bool { return r.queued() == crowd+1 })
	r.unlock()
	calls.Wait()
	if most := 2 + int(longestLead/(25*time.Millisecond)); turn > most {
		t.Errorf("the cheap class had turn %d, want at most %d", turn, most)
	}
}

func TestTheWatchdogSparesAStatementThatTheServerHides(t *testing.T) {
	for name, setting := range map[string]string{"a default role": "role = pg_signal_backend", "no tracking": "track_activities = off"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			if _, err := r.admin.Exec(t.Context(), "ALTER DATABASE "+pgx.Identifier{r.admin.Config().Database}.Sanitize()+" SET "+setting); err != nil {
				t.Fatal(err)
			}
			q := Query{SQL: `SELECT true FROM pg_sleep($1)`, Args: []any{(Silence + checkInterval).Seconds()}, Into: []any{nil}}
			if err := r.lane.Run(t.Context(), time.Minute, q); err != nil {
				t.Error(err)
			}
			if activities, err := r.lane.pool.activities(); err != nil || (len(activities) == 0) != (name == "no tracking") {
				t.Errorf("the watchdog sees %v, %v", activities, err)
			}
		})
	}
}
