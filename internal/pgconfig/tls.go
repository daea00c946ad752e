package pgconfig

import (
	"crypto/tls"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// applyRequireTLS honours the older spellings of sslmode=require.
func applyRequireTLS(config *pgconn.Config, params parameters) error {
	required := strings.HasPrefix(params.take("requiressl"), "1")
	switch strings.ToLower(params.take("ssl")) {
	case "", "0", "false", "off", "disable", "allow", "prefer":
	case "1", "true", "on", "require":
		required = true
	default:
		return invalid("ssl", "sslmode in its place")
	}
	if !required {
		return nil
	}
	kept := slices.DeleteFunc(attempts(config), func(attempt *pgconn.FallbackConfig) bool {
		return attempt.TLSConfig == nil && !isSocket(attempt.Host)
	})
	if len(kept) == 0 {
		return errors.New("the database URL has sslmode=disable, and also asks for TLS with ssl or requiressl; remove one of them")
	}
	config.Host, config.Port, config.TLSConfig, config.Fallbacks = kept[0].Host, kept[0].Port, kept[0].TLSConfig, kept[1:]
	return nil
}

var tlsVersions = map[string]uint16{
	"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

func applyTLSVersions(config *pgconn.Config, params parameters) error {
	const versions = "TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3"
	oldest, ok := tlsVersions[strings.ToLower(params.take("ssl_min_protocol_version"))]
	if !ok {
		return invalid("ssl_min_protocol_version", versions)
	}
	newest, ok := tlsVersions[strings.ToLower(params.take("ssl_max_protocol_version"))]
	if !ok {
		return invalid("ssl_max_protocol_version", versions)
	}
	if oldest == 0 {
		oldest = tls.VersionTLS12 // the default of libpq and of Go
	}
	if newest != 0 && newest < oldest {
		return invalid("ssl_max_protocol_version", "one that is not below ssl_min_protocol_version, which is TLSv1.2 by default")
	}
	for _, attempt := range attempts(config) {
		if attempt.TLSConfig != nil {
			attempt.TLSConfig.MinVersion, attempt.TLSConfig.MaxVersion = oldest, newest
		}
	}
	return nil
}
