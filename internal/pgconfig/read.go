package pgconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const urlForm = "postgres://user:password@host:5432/database"

var (
	errSyntax  = errors.New("the database URL cannot be read; write it as " + urlForm + ", with special characters percent-encoded")
	errForeign = errors.New("the database URL is not in a form that psql takes; write it as " + urlForm +
		", with no quotes, command or driver's name around it")

	// foreignForm matches what pgx would misread as keyword=value, and then send to
	// the local server, password and all: jdbc:postgresql://, postgresql+asyncpg://,
	// a URL in quotes or after "psql" or "DATABASE_URL=", and .NET's Server=a;Port=1.
	foreignForm = regexp.MustCompile(`^(?:[^=]*|[A-Z_]+=\S*)://|^(?i:server|host|user id|username)=[^\s']*;`)
	settingName = regexp.MustCompile(`^[\pL_][\pL\d_.$]*$`)
	// swallowedPassword is what an empty value makes of the keyword after it: "sslrootcert= password=…".
	swallowedPassword = regexp.MustCompile(`password\s*=.*`)
)

// read has pgx parse the URL. What pgx does not know is left in RuntimeParams.
func read(url string) (*pgxpool.Config, error) {
	if trimmed := strings.TrimSpace(url); isURL(trimmed) {
		url = trimmed
	} else if foreignForm.MatchString(trimmed) {
		return nil, errForeign
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, explain(err)
	}
	conn := config.ConnConfig
	for name := range conn.RuntimeParams {
		if !settingName.MatchString(name) {
			return nil, errSyntax // the server would quote it, and it may be part of a password
		}
	}
	if addresses := conn.RuntimeParams["hostaddr"]; addresses != "" && isSocket(conn.Host) {
		// With no host, pgx has chosen the local socket, and has set up no TLS.
		if _, err := parseAddresses(addresses); err != nil {
			return nil, err
		}
		if config, err = pgxpool.ParseConfig(withHost(url, addresses)); err != nil {
			return nil, explain(err)
		}
	}
	return config, nil
}

func isURL(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

func withHost(url, host string) string {
	switch {
	case !isURL(url):
		return url + " host='" + host + "'"
	case strings.Contains(url, "?"):
		return strings.TrimSuffix(url, "&") + "&host=" + strings.ReplaceAll(host, "%", "%25")
	}
	return url + "?host=" + strings.ReplaceAll(host, "%", "%25")
}

// explain keeps the cause of pgx's error and drops the URL, which pgx cannot
// always redact. It wraps nothing, since the original holds the password.
func explain(err error) error {
	parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return errSyntax
	}
	anonymous := *parseErr
	anonymous.ConnString = ""
	cause := strings.TrimPrefix(anonymous.Error(), "cannot parse ``: ")
	if strings.HasPrefix(cause, "failed to parse as") || cause == "invalid port" {
		return errSyntax // which may quote any part of the URL
	}
	remedy := "correct that parameter, or the PG… variable that sets it"
	if strings.HasPrefix(cause, "failed to configure TLS") {
		cause = parseErr.Unwrap().Error()
	}
	if fileErr, ok := errors.AsType[*fs.PathError](err); ok {
		cause = fmt.Sprintf("the %s file %q cannot be read: %v", fileParameter(cause), fileErr.Path, fileErr.Err)
		remedy = "correct the path, or put the file there"
	} else if cause == "unable to add CA to cert pool" {
		cause, remedy = "the sslrootcert file holds no certificate", "give a PEM file, or sslrootcert=system"
	} else if cause == "sslmode is invalid" {
		remedy = "use disable, allow, prefer, require, verify-ca or verify-full"
	}
	return fmt.Errorf("the database URL cannot be used (%s); %s", swallowedPassword.ReplaceAllString(cause, "password=(hidden)"), remedy)
}

func fileParameter(cause string) string {
	switch {
	case strings.HasPrefix(cause, "unable to read CA"):
		return "sslrootcert"
	case strings.HasPrefix(cause, "unable to read sslkey"):
		return "sslkey"
	}
	return "sslcert"
}
