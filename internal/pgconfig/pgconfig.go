// Package pgconfig reads a database URL, in the same way for the relay and for
// every command. It takes what psql takes and what hosts' dashboards add, and
// its errors never quote a password.
package pgconfig

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// hostTimeout is how long one address may take to answer, unless the URL has a connect_timeout.
	hostTimeout = 3 * time.Second
	// commandTimeout is long enough for a database that has scaled to zero to wake.
	commandTimeout = 10 * time.Second
	// addressesPerName is how many silent addresses of one host name ConnectBudget allows for.
	addressesPerName = 3
)

// Parse reads a URL, which may also be in libpq's keyword=value form. Pass the
// result to [ForNode] or [ForCommand] before connecting.
func Parse(url string) (*pgxpool.Config, error) {
	config, err := read(url)
	if err != nil {
		return nil, err
	}
	if err := applyParameters(&config.ConnConfig.Config); err != nil {
		return nil, err
	}
	return config, nil
}

// ForNode returns a copy of a configuration, perhaps an application's, for our own
// connections to the primary among its hosts. A primary that is read-only is
// accepted, since it can still be read and trimmed.
//
// What says how to reach the server and log in is kept. The pool's other hooks and
// the tracer are about the application's statements, and are left out.
func ForNode(config *pgxpool.Config) *pgxpool.Config { return adapt(config, hostTimeout) }

// ForCommand is ForNode for a caller that connects once and does not retry.
// It gives the hosts longer to answer.
func ForCommand(config *pgxpool.Config) *pgxpool.Config { return adapt(config, commandTimeout) }

// adapt shares the timeout among the hosts, but gives each at least hostTimeout.
func adapt(config *pgxpool.Config, timeout time.Duration) *pgxpool.Config {
	config = config.Copy()
	config.AfterConnect, config.PrepareConn, config.AfterRelease, config.BeforeClose = nil, nil, nil, nil
	config.BeforeAcquire = nil //nolint:staticcheck // an application may still use it
	config.ConnConfig.Tracer = nil

	conn := &config.ConnConfig.Config
	conn.AfterConnect, conn.OnNotice, conn.OnNotification = nil, nil, nil
	if conn.RuntimeParams == nil {
		conn.RuntimeParams = map[string]string{}
	}
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "gapless")
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = max(hostTimeout, timeout/time.Duration(len(hosts(conn))))
	}
	boundLookups(conn)
	if conn.ValidateConnect == nil || sameFunc(conn.ValidateConnect, pgconn.ValidateConnectTargetSessionAttrsReadWrite) {
		conn.ValidateConnect = requirePrimary
	}
	return config
}

// ForConnection returns the configuration of one new connection, as BeforeConnect leaves it.
func ForConnection(ctx context.Context, config *pgxpool.Config) (*pgx.ConnConfig, error) {
	conn := config.ConnConfig.Copy()
	if config.BeforeConnect == nil {
		return conn, nil
	}
	return conn, config.BeforeConnect(ctx, conn)
}

// ConnectBudget returns how long it can take to try every host in turn, with and
// without TLS. A caller whose deadline is shorter may never reach the last one.
func ConnectBudget(config *pgconn.Config) time.Duration {
	var timeouts int
	var previous pgconn.FallbackConfig
	for _, attempt := range attempts(config) {
		if _, err := netip.ParseAddr(attempt.Host); err != nil && !isSocket(attempt.Host) {
			timeouts += 1 + addressesPerName // the lookup, then each address
		} else if attempt.Host != previous.Host || attempt.Port != previous.Port {
			timeouts++ // successive attempts at one address share a timeout
		}
		previous = *attempt
	}
	return time.Duration(timeouts) * config.ConnectTimeout
}

// attempts lists what pgx tries, in order: each host, once or twice by its sslmode.
func attempts(config *pgconn.Config) []*pgconn.FallbackConfig {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	return append([]*pgconn.FallbackConfig{first}, config.Fallbacks...)
}

// hosts returns the first attempt at each host.
func hosts(config *pgconn.Config) []*pgconn.FallbackConfig {
	return slices.CompactFunc(attempts(config), func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
}

func isSocket(host string) bool {
	network, _ := pgconn.NetworkAddress(host, 0)
	return network == "unix"
}

// boundLookups keeps a name server that is silent about one host from hiding the
// others. pgx looks up every name before it dials, outside the connect timeout.
func boundLookups(config *pgconn.Config) {
	lookup, timeout := config.LookupFunc, config.ConnectTimeout
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return lookup(ctx, host)
	}
}

// requirePrimary asks pg_is_in_recovery(). It asks again if a low
// statement_timeout cancels that, as it can the first query of a new backend.
func requirePrimary(ctx context.Context, conn *pgconn.PgConn) (err error) {
	for range 5 {
		err = pgconn.ValidateConnectTargetSessionAttrsPrimary(ctx, conn)
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != "57014" {
			break
		}
	}
	return err
}

// sameFunc compares top-level functions. pgx keeps target_session_attrs in no other form.
func sameFunc(a, b pgconn.ValidateConnectFunc) bool {
	return reflect.ValueOf(a).Pointer() == reflect.ValueOf(b).Pointer()
}
