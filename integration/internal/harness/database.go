package harness

import (
	"context"
	"net"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/internal/pgtest"
	"github.com/gapless-relay/gapless/migrations"
)

// NewDatabase returns the URL of a new database that has been migrated.
func NewDatabase(t testing.TB) string {
	t.Helper()
	return pgtest.NewPreparedDatabase(t, func(databaseURL string) error {
		_, err := migrations.Up(Context(t), databaseURL, migrations.Roles{})
		return err
	})
}

// NewUpgradedDatabase returns the URL of a database that v0.1.0 made, whose upgrade
// is not finished. Nodes of both releases can use it.
func NewUpgradedDatabase(t testing.TB) string {
	t.Helper()
	databaseURL := pgtest.NewDatabase(t)
	MustRunRelease(t, "migrate", "up", "--database-url", databaseURL)
	MustRun(t, "migrate", "up", "--database-url", databaseURL)
	return databaseURL
}

// Connect opens a connection to a database.
func Connect(t testing.TB, databaseURL string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(Context(t), databaseURL)
	if err != nil {
		t.Fatalf("connect to the database: %v", err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Query runs one statement on a connection of its own, and returns the values
// of its only column.
func Query[T any](t testing.TB, databaseURL, sql string, args ...any) []T {
	t.Helper()
	ctx, conn := Context(t), Connect(t, databaseURL)
	defer func() { _ = conn.Close(ctx) }()
	rows, _ := conn.Query(ctx, sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return values
}

// ParseURL returns the parts of a database's URL.
func ParseURL(t testing.TB, databaseURL string) *url.URL {
	t.Helper()
	parsed, err := url.Parse(databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

// ProxyDatabase puts a proxy before a database, and returns the URL that leads
// through it. The link has no TLS, so that the proxy can see what passes.
func ProxyDatabase(t testing.TB, databaseURL string) (*Proxy, string) {
	t.Helper()
	config, err := pgx.ParseConfig(databaseURL)
	if err != nil {
		t.Fatalf("read the database's URL: %v", err)
	}
	network, address := pgconn.NetworkAddress(config.Host, config.Port)
	proxy := newProxy(t, func() (net.Conn, error) { return net.DialTimeout(network, address, Patience) })
	proxied := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(config.User, config.Password),
		Host:     proxy.Addr,
		Path:     "/" + config.Database,
		RawQuery: "sslmode=disable",
	}
	return proxy, proxied.String()
}
