package relay_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/relay"
)

const lostOnTheWay = "lost on the way"

// A lossyWriter drops what holds that text.
type lossyWriter struct{ io.Writer }

func (w lossyWriter) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(lostOnTheWay)) {
		return len(p), nil
	}
	return w.Writer.Write(p)
}

// behindTLS returns a configuration that reaches the database only through a proxy, with a
// certificate that only that configuration trusts. It records all that clients send.
func behindTLS(t *testing.T, database *pgxpool.Config) (config *pgxpool.Config, sent *lockedBuffer) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	sent = new(lockedBuffer)
	forward := func(raw net.Conn) {
		defer raw.Close()
		_, _ = io.CopyN(io.Discard, raw, 8) // the request for TLS
		_, _ = raw.Write([]byte("S"))
		client := tls.Server(raw, &tls.Config{Certificates: lender.TLS.Certificates})
		network, address := pgconn.NetworkAddress(database.ConnConfig.Host, database.ConnConfig.Port)
		server, err := net.Dial(network, address)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(lossyWriter{server}, io.TeeReader(client, sent))
	}
	go func() {
		for raw, err := listener.Accept(); err == nil; raw, err = listener.Accept() {
			go forward(raw)
		}
	}()

	config = database.Copy()
	conn := config.ConnConfig
	conn.Host, conn.Port, conn.Fallbacks = "127.0.0.1", uint16(listener.Addr().(*net.TCPAddr).Port), nil
	conn.TLSConfig = &tls.Config{ServerName: conn.Host, RootCAs: x509.NewCertPool()}
	conn.TLSConfig.RootCAs.AddCert(lender.Certificate())
	return config, sent
}

func TestEveryConnectionHasTheApplicationsTLSAndBeforeConnect(t *testing.T) {
	t.Parallel()
	database := emptyDatabase(t)
	config, sent := behindTLS(t, database)
	const missing = "a_database_that_is_not_there"
	config.ConnConfig.Database = missing
	config.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		conn.Database = database.ConnConfig.Database
		return nil
	}
	client := startApp(t, relay.Config{Database: config, Migrate: true, NoAuth: true, Drain: time.Millisecond}).dial("")
	_, err := client.PublishAsync(bounded(t), "a", lostOnTheWay) // which brings the watchdog
	check(t, err)
	for who, text := range map[string]string{"migration": "CREATE FUNCTION", "pool": "gapless.append_events(", "listener": "LISTEN", "watchdog": "'ClientWrite'"} {
		eventually(t, "a statement of the "+who, func() bool { return strings.Contains(sent.String(), text) })
	}
	if strings.Contains(sent.String(), missing) {
		t.Error("a connection was made without BeforeConnect")
	}
}

// hookCounter counts the calls of a pool's hooks and of its tracer.
type hookCounter struct{ atomic.Int64 }

func (c *hookCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}

func (c *hookCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestPoolsConfigIsNotChangedAndItsOtherHooksAreNotCalled(t *testing.T) {
	t.Parallel()
	var calls hookCounter
	config := emptyDatabase(t)
	config.MaxConns = 1
	config.AfterConnect = func(context.Context, *pgx.Conn) error { calls.Add(1); return nil }
	config.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { calls.Add(1); return true, nil }
	config.AfterRelease = func(*pgx.Conn) bool { calls.Add(1); return true }
	config.BeforeClose = func(*pgx.Conn) { calls.Add(1) }
	config.ConnConfig.Tracer = &calls
	config.ConnConfig.AfterConnect = func(context.Context, *pgconn.PgConn) error { calls.Add(1); return nil }
	config.ConnConfig.OnNotice = func(*pgconn.PgConn, *pgconn.Notice) { calls.Add(1) }
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	config.ConnConfig.StatementCacheCapacity, config.ConnConfig.DescriptionCacheCapacity = 0, 0
	describe := func() string { return fmt.Sprintf("%#v %#v", *config, *config.ConnConfig) }
	before := describe()

	a := startApp(t, relay.Config{Database: config, NotifyDatabase: config, Migrate: true, NoAuth: true})
	client := a.dial("")
	events := subscribe(t, client, "a")
	publish(t, client, "a", 1)
	wantNext(t, events, "1", "")
	a.stop()
	if describe() != before || calls.Load() > 0 {
		t.Errorf("the configuration has changed: %t; its hooks got %d calls", describe() != before, calls.Load())
	}
}

func TestApplicationMayChangeItsConfigAfterNew(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	config := database.Copy()
	config.ConnConfig.RuntimeParams["application_name"] = "before"
	startApp(t, relay.Config{Database: config, NoAuth: true})
	config.ConnConfig.RuntimeParams["application_name"] = "after"

	// The listener connects again.
	ctx, pool := bounded(t), newPool(t, database)
	const relays = `FROM pg_stat_activity WHERE datname = current_database() AND application_name IN ('before', 'after')`
	var ended []int32
	check(t, pool.QueryRow(ctx, `SELECT array_agg(pid), count(pg_terminate_backend(pid)) `+relays).Scan(&ended, nil))
	var name string
	eventually(t, "a new listener", func() bool {
		err := pool.QueryRow(ctx, `SELECT application_name `+relays+` AND pid <> ALL($1) AND query LIKE '%LISTEN%'`, ended).Scan(&name)
		return err == nil
	})
	if name != "before" {
		t.Error("the relay took up a change that was made after New")
	}
}
