package pgconfig

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/jackc/pgx/v5/pgconn"
)

// No test here opens a socket.
const base = "postgres://ann:hunter2@127.0.0.1:1/app?"

func mustParse(t *testing.T, url string) *pgconn.Config {
	t.Helper()
	config, err := Parse(url)
	if err != nil {
		t.Fatalf("%s: %v", url, err)
	}
	return &ForNode(config).ConnConfig.Config
}

func TestOnlySettingsAreSentToTheServer(t *testing.T) {
	t.Setenv("PGTZ", "")
	t.Setenv("PGOPTIONS", "")
	t.Setenv("PGAPPNAME", "")
	for _, query := range []string{
		"keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=3&tcp_user_timeout=9000", "keepalives=0",
		"gssencmode=disable&gsslib=gssapi&gssdelegation=0&krbsrvname=postgres", "gssencmode=prefer", "sslcompression=0&sslcrl=",
		"load_balance_hosts=random&replication=false&client_encoding=auto", "hostaddr=127.0.0.1", "requiressl=0", "ssl=false",
		"ssl_min_protocol_version=TLSv1.2&ssl_max_protocol_version=TLSv1.3", "sslmode=require&channel_binding=require",
		"pgbouncer=true&connection_limit=1&pool_timeout=0&schema=public", "sslmode=require&supa=base-pooler.x\r\n",
	} {
		got := mustParse(t, " "+base+"search_path=x&"+query).RuntimeParams
		if want := map[string]string{"application_name": "gapless", "client_encoding": "UTF8", "search_path": "x"}; !maps.Equal(got, want) {
			t.Errorf("%s: the server would get %v", query, got)
		}
	}
	for query, want := range map[string]string{"fallback_application_name=b": "b", "application_name=a&fallback_application_name=b": "a"} {
		if got := mustParse(t, base+query).RuntimeParams; got["application_name"] != want || len(got) != 2 {
			t.Errorf("%s: the server would get %v", query, got)
		}
	}
}

func TestARefusalNamesItsCauseAndNeverThePassword(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty.pem")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for url, want := range map[string]string{
		base + "sslmode=verify-full&sslrootcert=/no/such.pem":      `sslrootcert file "/no/such.pem" cannot be read`,
		base + "sslcert=/no/cert.pem&sslkey=/no/key.pem":           `sslkey file "/no/key.pem"`,
		"host=127.0.0.1 sslrootcert='" + empty + "'":               "holds no certificate",
		"host=127.0.0.1 sslrootcert= password=hunter2":             "sslrootcert",
		base + "sslmode=no-verify":                                 "verify-full",
		base + "connect_timeout=5s":                                "connect_timeout",
		base + "target_session_attrs=master":                       "target_session_attrs",
		base + "gssencmode=require":                                "gssencmode is not supported",
		base + "sslcrl=/a.crl":                                     "sslcrl is not supported",
		base + "sslaccept=strict":                                  "sslmode=verify-full",
		base + "oauth_client_secret=hunter2":                       "oauth_client_secret is not supported",
		base + "keepalives_idle=soon":                              "keepalives_idle is invalid",
		base + "hostaddr=db":                                       "hostaddr is invalid",
		base + "ssl_min_protocol_version=SSLv3":                    "ssl_min_protocol_version is invalid",
		base + "ssl_max_protocol_version=TLSv1":                    "ssl_max_protocol_version is invalid",
		base + "sslmode=disable&requiressl=1":                      "remove one",
		base + "password=a&hunter2":                                "percent-encoded",
		base + "password=a&hunter2!=b":                             "percent-encoded",
		"postgres://ann:hunter2%@127.0.0.1/app":                    "percent-encoded",
		"postgres://ann:hunter2/x@127.0.0.1/app":                   "percent-encoded",
		"jdbc:postgresql://127.0.0.1/app?password=hunter2":         "form that psql takes",
		"postgresql+asyncpg://ann:hunter2@127.0.0.1/app?ssl=true":  "form that psql takes",
		"psql '" + base + "sslmode=require'":                       "form that psql takes",
		`"` + base + `sslmode=require"`:                            "form that psql takes",
		"DATABASE_URL=" + base:                                     "form that psql takes",
		"Server=127.0.0.1;Database=app;Port=5432;Password=hunter2": "form that psql takes",
	} {
		if _, err := Parse(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no password", url, err, want)
		}
	}
}

func TestDemandsForTLSReachEveryHost(t *testing.T) {
	for _, demand := range []string{"requiressl=1", "ssl=require", "ssl=1&sslmode=allow"} {
		all := attempts(mustParse(t, "postgres://127.0.0.1:1,127.0.0.1:2/app?ssl_min_protocol_version=TLSv1.3&"+demand))
		if len(all) != 2 || slices.ContainsFunc(all, func(a *pgconn.FallbackConfig) bool {
			return a.TLSConfig == nil || a.TLSConfig.MinVersion != tls.VersionTLS13
		}) {
			t.Errorf("%s: the attempts are %+v", demand, all)
		}
	}
}

// dialed returns the addresses that a connection tries within its budget, if none answers.
func dialed(t *testing.T, config *pgconn.Config) (addresses []string) {
	synctest.Test(t, func(t *testing.T) {
		config.DialFunc = func(ctx context.Context, _, address string) (net.Conn, error) {
			if ctx.Err() == nil {
				addresses = append(addresses, address)
			}
			<-ctx.Done()
			return nil, ctx.Err()
		}
		ctx, cancel := context.WithTimeout(t.Context(), ConnectBudget(config))
		defer cancel()
		if _, err := pgconn.ConnectConfig(ctx, config); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want a timeout", err)
		}
	})
	return addresses
}

func TestTheBudgetReachesTheLastAddress(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://127.0.0.1:1,127.0.0.1:2,127.0.0.1:3/app":                             "127.0.0.1:1 127.0.0.1:2 127.0.0.1:3",
		"host=a.invalid,b.invalid hostaddr=127.0.0.2,127.0.0.3 port=1,2":                 "127.0.0.2:1 127.0.0.3:2",
		"host=a.invalid hostaddr=127.0.0.2,127.0.0.3,127.0.0.4 port=1 sslmode=require":   "127.0.0.2:1 127.0.0.3:1 127.0.0.4:1",
		"host=/no/such/folder hostaddr=127.0.0.2 port=1":                                 "127.0.0.2:1",
		"postgres:///app?host=/no/such/folder&hostaddr=127.0.0.2&port=1&sslmode=require": "127.0.0.2:1",
	} {
		if got := strings.Join(dialed(t, mustParse(t, url)), " "); got != want {
			t.Errorf("%s: dialed %s, want %s", url, got, want)
		}
	}
}

func TestASilentNameServerDoesNotHideTheNextHost(t *testing.T) {
	config := mustParse(t, "postgres://a.invalid:1,127.0.0.1:2/app")
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if host == "a.invalid" {
			<-ctx.Done()
		}
		return []string{host}, ctx.Err()
	}
	boundLookups(config)
	if got := dialed(t, config); !slices.Equal(got, []string{"127.0.0.1:2"}) {
		t.Errorf("dialed %v", got)
	}
}
