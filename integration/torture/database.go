package torture

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/internal/privatepg"
)

// A database is a primary and its synchronous standby. Everything reaches the
// primary through a proxy, which follows it at a promotion. Only the test's
// goroutine may call its methods.
type database struct {
	t                testing.TB
	primary, standby *privatepg.Server
	replication      route
	routes           []route
	dirs             []string
	// nowhere is an address that refuses connections.
	nowhere string
}

// A route is a proxy, and the URL that leads through it.
type route struct {
	*harness.Proxy
	url string
}

func startDatabase(t testing.TB) *database {
	d := &database{t: t, nowhere: harness.FreeAddress(t)}
	d.replication.Proxy = harness.NewProxy(t, d.nowhere)
	t.Cleanup(func() {
		d.discard(d.primary)
		d.discard(d.standby)
		for _, dir := range d.dirs {
			d.must(os.RemoveAll(dir))
		}
	})
	d.primary = d.open(d.newDir())
	d.replication.url = d.urlThrough(d.replication.Proxy)
	d.standby = d.copyOf(d.primary)
	d.start(d.primary)
	d.start(d.standby)
	d.reopen()
	harness.MustRun(t, "migrate", "up", "--database-url", d.primary.URL())
	d.exec(applicationSchema)
	d.exec(deletedSchema)
	d.exec(effectsSchema)
	for _, stream := range keptStreams {
		d.exec(`SELECT gapless.set_retention($1)`, stream)
	}
	for _, u := range standingRules() {
		d.exec(`SELECT gapless.set_retention($1, $2, keep_last => $3)`, u.Pattern, u.MaxAge, u.KeepLast)
	}
	return d
}

func (d *database) newDir() string {
	dir, err := os.MkdirTemp("", "gapless-torture-")
	d.must(err)
	d.dirs = append(d.dirs, dir)
	return dir
}

func (d *database) open(dir string) *privatepg.Server {
	server, err := privatepg.Open(d.t.Context(), privatepg.Config{
		Dir: dir, BinDir: os.Getenv("GAPLESS_POSTGRES_BIN"), Disposable: true,
		Settings: map[string]string{
			"synchronous_standby_names": "*",
			// With this default, a commit is durable only if the relay makes it so.
			"synchronous_commit": "off",
			// A killed process loses nothing that it has written, so flushing would only cost time.
			"fsync":                       "off",
			"primary_conninfo":            d.replication.url,
			"wal_retrieve_retry_interval": "100ms",
			"wal_keep_size":               "64MB",
			"max_wal_size":                "96MB",
			"min_wal_size":                "32MB",
			"autovacuum_naptime":          "5s",
			"max_connections":             "200",
			"log_min_error_statement":     "panic",
		},
	})
	d.must(err)
	return server
}

// copyOf makes a standby from a server that is not running.
func (d *database) copyOf(server *privatepg.Server) *privatepg.Server {
	dir := d.newDir()
	if output, err := exec.Command("cp", "-Rp", filepath.Dir(server.DataDir())+"/.", dir).CombinedOutput(); err != nil {
		d.t.Fatalf("copy a cluster with cp: %v\n%s", err, output)
	}
	standby := d.open(dir)
	d.must(os.WriteFile(filepath.Join(standby.DataDir(), "standby.signal"), nil, 0o644))
	return standby
}

func (d *database) start(server *privatepg.Server) { d.must(server.Start(d.t.Context())) }

func (d *database) discard(server *privatepg.Server) {
	if server != nil {
		d.must(errors.Join(server.Kill(), server.Close(), os.RemoveAll(filepath.Dir(server.DataDir()))))
	}
}

func (d *database) address() *url.URL {
	address, err := url.Parse(d.primary.URL())
	d.must(err)
	return address
}

func (d *database) urlThrough(proxy *harness.Proxy) string {
	address := d.address()
	address.Host = proxy.Addr
	return address.String()
}

func (d *database) newRoute() route {
	proxy := harness.NewProxy(d.t, d.address().Host)
	d.routes = append(d.routes, route{proxy, d.urlThrough(proxy)})
	return d.routes[len(d.routes)-1]
}

// fence takes the primary off the network, as the loss of its machine would. In
// the instant of dying, Postgres can show a commit that still waited for the standby.
func (d *database) fence() {
	for _, r := range d.routes {
		r.Redirect(d.nowhere)
		r.Cut()
	}
}

// reopen returns once the standby has all that the primary shows.
func (d *database) reopen() {
	for _, r := range append(d.routes, d.replication) {
		r.Redirect(d.address().Host)
	}
	d.exec(`SELECT pg_logical_emit_message(true, 'torture', '')`)
}

func (d *database) exec(sql string, args ...any) {
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	d.must(execOnce(ctx, d.primary.URL(), sql, args...))
}

// session opens a connection that no link fault touches, and on which nothing waits for ever.
func (d *database) session(ctx context.Context) *pgx.Conn {
	conn, err := connect(ctx, fmt.Sprintf("%s&statement_timeout=%d", d.primary.URL(), patience.Milliseconds()))
	d.must(err)
	return conn
}

func (d *database) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatalf("the database: %v", err)
	}
}

// connect opens a connection whose commits wait for the standby.
func connect(ctx context.Context, databaseURL string) (*pgx.Conn, error) {
	return pgx.Connect(ctx, databaseURL+"&synchronous_commit=on")
}

func execOnce(ctx context.Context, databaseURL, sql string, args ...any) error {
	conn, err := connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, sql, args...)
	return err
}
