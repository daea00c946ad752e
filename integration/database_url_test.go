package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

func withParameters(t *testing.T, databaseURL, parameters string) string {
	return changeURL(t, databaseURL, func(u *url.URL) { u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+parameters, "&") })
}

func TestURLsFromPsqlAndFromDashboardsWork(t *testing.T) {
	t.Parallel()
	databaseURL := withParameters(t, harness.NewDatabase(t),
		"keepalives=1&keepalives_idle=30&tcp_user_timeout=9000&gssencmode=disable&sslcompression=0&target_session_attrs=read-write"+
			"&pgbouncer=true&connection_limit=1&schema=public&supa=base-pooler.x")
	harness.MustRun(t, "migrate", "up", "--database-url", databaseURL)
	wantExit(t, harness.Run(t, "status", "--json", "--database-url", databaseURL, "--notify-url", databaseURL), 0, `"notifications":true`)
	relay := harness.StartRelay(t, databaseURL)
	relay.WaitForMetric(notificationsGauge, 1)
	relay.Client().Publish("a", "1")
	wantExit(t, harness.Run(t, "trim", "--through", "1", "--database-url", databaseURL), 0, "Removed 1")
}

// terminateTLS puts TLS before a database, as a host's proxy does, with a
// certificate for db.invalid. It returns the address, and the certificate's file.
func terminateTLS(t *testing.T, target string) (address, certFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{DNSNames: []string{"db.invalid"}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	certFile = filepath.Join(t.TempDir(), "root.pem")
	harness.WriteFile(t, certFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	forward := func(plain net.Conn) {
		defer plain.Close()
		_ = plain.SetDeadline(time.Now().Add(harness.Patience))
		_, _ = io.CopyN(io.Discard, plain, 8) // the request for TLS
		_, _ = plain.Write([]byte("S"))
		client := tls.Server(plain, config)
		if server, err := net.DialTimeout("tcp", target, harness.Patience); err == nil {
			defer server.Close()
			go func() { _, _ = io.Copy(client, server) }()
			_, _ = io.Copy(server, client)
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go forward(conn)
		}
	}()
	return listener.Addr().String(), certFile
}

func TestAConnectionThatFailsNamesItsTrueCause(t *testing.T) {
	t.Parallel()
	proxy, plain := harness.ProxyDatabase(t, harness.NewDatabase(t))
	address, certFile := terminateTLS(t, proxy.Addr)
	_, port, _ := net.SplitHostPort(address)
	at := func(host, parameters string) string {
		return changeURL(t, plain, func(u *url.URL) { u.Host, u.RawQuery = host, parameters })
	}
	trusted := "sslmode=verify-full&sslrootcert=" + url.QueryEscape(certFile)
	harness.MustRun(t, "migrate", "status", "--database-url", at("db.invalid:"+port, trusted+"&hostaddr=127.0.0.1"))

	missing, closed := filepath.Join(t.TempDir(), "missing.pem"), harness.FreeAddress(t)
	password, _ := harness.ParseURL(t, plain).User.Password()
	commands := [][]string{{"serve", "--no-auth", "--listen", "127.0.0.1:0"}, {"migrate", "up"}, {"status"}, {"trim", "--through", "1"}, {"revoke", "ann"}}
	for i, c := range []struct {
		url  string
		says []string
	}{
		{at(address, "sslmode=verify-full&sslrootcert="+url.QueryEscape(missing)), []string{"sslrootcert file", "missing.pem", "correct the path"}},
		{at(address, trusted), []string{"certificate is for another name", "verify-ca"}},
		{at("db.invalid:"+port, "sslmode=verify-full&hostaddr=127.0.0.1"), []string{"certificate is not trusted", "sslrootcert"}},
		{at(address, "sslmode=require&gssencmode=require"), []string{"gssencmode is not supported"}},
		{at(address, "sslmod=require"), []string{"refused a setting", `"sslmod"`, "remove that parameter"}},
		{at(proxy.Addr, "sslmode=disable&channel_binding=require"), []string{"channel_binding=require needs TLS"}},
		{at(closed+","+address, "sslmode=require&work_mem=lots"), []string{"at " + address + ` (invalid value for parameter "work_mem"`, "at " + closed}},
	} {
		got := harness.Run(t, append(commands[i%len(commands)], "--database-url", c.url)...)
		wantFailure(t, got, 1, c.says...)
		if password != "" && strings.Contains(got.Stderr, ":"+password) {
			t.Errorf("the password is in %q", got.Stderr)
		}
	}
}
