package store

import (
	"context"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/protocol"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// patience only bounds a test that is already failing.
const patience = time.Minute

// A database is a migrated one, with a connection for the test's own SQL.
type database struct {
	t    *testing.T
	url  string
	conn *pgx.Conn
}

func migrated(t testing.TB) string {
	return pgtest.NewPreparedDatabase(t, func(url string) error {
		_, err := migrations.Up(t.Context(), url, migrations.Roles{})
		return err
	})
}

func connect(t testing.TB, url string) *pgx.Conn {
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func newDatabase(t *testing.T) *database {
	t.Parallel()
	return (&database{t: t, url: migrated(t)}).session()
}

// session returns the database on another connection.
func (d *database) session() *database { return &database{d.t, d.url, connect(d.t, d.url)} }

func (d *database) try(sql string, args ...any) error {
	_, err := d.conn.Exec(d.t.Context(), sql, args...)
	return err
}

func (d *database) exec(sql string, args ...any) {
	d.t.Helper()
	must(d.t, d.try(sql, args...))
}

func (d *database) text(sql string, args ...any) (value string) {
	d.t.Helper()
	must(d.t, d.conn.QueryRow(d.t.Context(), "SELECT coalesce(("+sql+")::text, '')", args...).Scan(&value))
	return value
}

// stored returns the data of the whole log.
func (d *database) stored() string {
	return d.text(`SELECT string_agg(data, ' ' ORDER BY id) FROM gapless.events`)
}

// setDefault changes a setting for connections that are made from now on.
func (d *database) setDefault(setting string) {
	d.exec("ALTER DATABASE " + d.text("current_database()") + " SET " + setting)
}

// open returns a store that is not started.
func (d *database) open(config Config) *Store {
	config.DatabaseURL = d.url
	s, err := Open(config)
	must(d.t, err)
	d.t.Cleanup(s.Close)
	return s
}

// A node is a started store that records what its sink is told.
type node struct {
	*Store
	t *testing.T

	mu                  sync.Mutex
	resets              []protocol.Cursor
	floor               protocol.Cursor
	durable, ephemerals []protocol.Event
}

func (d *database) start(config Config) *node {
	n := &node{Store: d.open(config), t: d.t}
	must(d.t, n.Start(d.t.Context(), n))
	return n
}

func (n *node) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

func (n *node) Reset(head, _ protocol.Cursor) {
	n.locked(func() { n.resets, n.durable = append(n.resets, head), nil })
}

func (n *node) Deliver(events []protocol.Event) {
	n.locked(func() { n.durable = append(n.durable, events...) })
}

func (n *node) DeliverEphemeral(events []protocol.Event) {
	n.locked(func() { n.ephemerals = append(n.ephemerals, events...) })
}

func (n *node) RaiseFloor(floor protocol.Cursor) { n.locked(func() { n.floor = floor }) }

// await waits until the condition, which runs under the node's lock, holds.
func (n *node) await(what string, holds func() bool) {
	n.t.Helper()
	eventually(n.t, what, func() (ok bool) {
		n.locked(func() { ok = holds() })
		return ok
	})
}

// caughtUp returns all that was delivered, once that is all that was committed.
func (n *node) caughtUp() (events []protocol.Event) {
	n.t.Helper()
	must(n.t, n.CatchUp(n.t.Context(), time.Now()))
	n.locked(func() { events = slices.Clone(n.durable) })
	return events
}

// send queues the appends together, and returns where their answers come.
func send(p *Publisher, lists ...[]Entry) <-chan answer {
	answers := make(chan answer, len(lists))
	var appends []Append
	for _, entries := range lists {
		appends = append(appends, Append{Entries: entries, Done: func(r []Receipt, err error) { answers <- answer{r, err} }})
	}
	p.Publish(appends...)
	return answers
}

func (n *node) publish(entries ...Entry) answer { return <-send(n.NewPublisher(), entries) }

func entry(key, data string) Entry { return Entry{Stream: "a", Key: key, Data: []byte(data)} }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
