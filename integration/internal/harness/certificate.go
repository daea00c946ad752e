package harness

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

// CertificateFlags borrows the certificate of httptest, which is good for 127.0.0.1.
func CertificateFlags(t testing.TB) (flags []string, trust *tls.Config) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	for flag, block := range map[string]*pem.Block{
		"--tls-cert": {Type: "CERTIFICATE", Bytes: server.Certificate().Raw}, "--tls-key": {Type: "PRIVATE KEY", Bytes: key},
	} {
		path := filepath.Join(t.TempDir(), "file.pem")
		flags, err = append(flags, flag, path), errors.Join(err, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	trust = &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(server.Certificate())
	return flags, trust
}
