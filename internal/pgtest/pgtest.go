// Package pgtest gives tests a real Postgres. A package that uses it has
//
//	func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }
//
// The shared server is the one that GAPLESS_TEST_DATABASE_URL names; else a
// container, where Docker runs; else a private Postgres. GAPLESS_POSTGRES_BIN
// names the binaries of private servers, and rules out the container.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/internal/privatepg"
)

const (
	urlVariable = "GAPLESS_TEST_DATABASE_URL"

	maxConnections = "500"
	timeout        = 5 * time.Minute // a first run may have to download Postgres
)

var shared struct {
	inMain bool // set before any test runs

	once sync.Once
	url  *url.URL
	stop func() error
	err  error
}

// Main runs the tests, stops the shared server if one of them needed it, and
// returns the exit code.
func Main(m *testing.M) int {
	shared.inMain = true
	code := m.Run()
	if err := dropTemplate(); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest: drop the template:", err)
		code = max(code, 1)
	}
	if shared.stop == nil {
		return code
	}
	if err := shared.stop(); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest: stop the shared Postgres:", err)
		return max(code, 1)
	}
	return code
}

// NewDatabase returns the URL of an empty UTF-8 database on the shared server,
// which is dropped when the test ends. Its user may create roles. Roles belong
// to the whole server, so give them unique names.
func NewDatabase(t testing.TB) string {
	t.Helper()
	return copyDatabase(t, "template0")
}

func awaitShared(t testing.TB) {
	t.Helper()
	if !shared.inMain {
		t.Fatal("pgtest: add func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) } to this package")
	}
	shared.once.Do(func() { shared.err = startShared() })
	if shared.err != nil {
		t.Fatalf("pgtest: no Postgres: %v\nInstall Postgres or start Docker, or set %s to a superuser's postgres:// URL.", shared.err, urlVariable)
	}
}

func createDatabase(template string) (name string, err error) {
	name = "gapless_test_" + strings.ToLower(rand.Text())
	return name, administer("CREATE DATABASE " + name + " TEMPLATE " + template + " ENCODING 'UTF8'")
}

func copyDatabase(t testing.TB, template string) string {
	t.Helper()
	awaitShared(t)
	name, err := createDatabase(template)
	if err != nil {
		t.Fatalf("pgtest: create a database: %v", err)
	}
	t.Cleanup(func() {
		if err := administer("DROP DATABASE IF EXISTS " + name + " WITH (FORCE)"); err != nil {
			t.Errorf("pgtest: drop the database: %v", err)
		}
	})
	return withDatabase(*shared.url, name)
}

func withDatabase(u url.URL, name string) string {
	query := u.Query()
	query.Del("dbname") // it would win over the path
	u.Path, u.RawQuery = "/"+name, strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}

func startShared() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	address := os.Getenv(urlVariable)
	switch {
	case address != "":
	case os.Getenv(privatepg.BinVariable) == "" && dockerRuns(ctx):
		address, shared.stop, err = startContainer(ctx)
	default:
		address, shared.stop, err = startPrivate(ctx)
	}
	if err != nil {
		return err
	}
	// The parser's error would quote the password.
	if shared.url, err = url.Parse(address); err != nil || !strings.HasPrefix(shared.url.Scheme, "postgres") {
		return errors.New(urlVariable + " is not a postgres:// URL")
	}
	return nil
}

func administer(sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, shared.url.String())
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}
