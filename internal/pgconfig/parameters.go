package pgconfig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// ignored lists the parameters that ask nothing of us.
var ignored = []string{
	// libpq's. Only one host is the primary, so there is no load to balance.
	"gsslib", "gssdelegation", "load_balance_hosts", "sslcompression", "sslkeylogfile",
	// Those that dashboards add for Prisma, Vercel, node-postgres and JDBC.
	"pgbouncer", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size", "schema", "pool",
	"max_connection_lifetime", "max_idle_connection_lifetime", "supa", "workaround", "uselibpqcompat",
	"currentSchema", "prepareThreshold",
}

// unsupported lists the demands that pgx cannot meet. To connect without them
// would be less safe than the URL asks, or would log in some other way.
var unsupported = []struct {
	name     string
	harmless []string // values that demand nothing
	remedy   string
}{
	{"gssencmode", []string{"disable", "prefer"}, "encrypt with sslmode=verify-full, and set gssencmode=disable"},
	{"sslcrl", nil, "no revocation list is checked, so remove it if that is acceptable"},
	{"sslcrldir", nil, "no revocation list is checked, so remove it if that is acceptable"},
	{"requirepeer", nil, "remove it, and protect the socket with its folder's permissions"},
	{"replication", []string{"0", "false", "off", "no"}, "remove it, since Gapless makes ordinary connections"},
	{"scram_client_key", nil, passwordRemedy},
	{"scram_server_key", nil, passwordRemedy},
	{"oauth_issuer", nil, passwordRemedy},
	{"oauth_client_id", nil, passwordRemedy},
	{"oauth_client_secret", nil, passwordRemedy},
	{"oauth_scope", nil, passwordRemedy},
	{"sslaccept", []string{"accept_invalid_certs"}, "write sslmode=verify-full in its place"},
	{"sslidentity", nil, "give PEM files as sslcert and sslkey"},
}

const passwordRemedy = "log in with a password or a client certificate"

// parameters holds what pgx did not recognise. It sends whatever stays here to
// the server, as settings, and the server refuses a name that it does not know.
type parameters map[string]string

func (p parameters) take(name string) string {
	value := p[name]
	delete(p, name)
	return value
}

func applyParameters(config *pgconn.Config) error {
	params := parameters(config.RuntimeParams)
	for _, name := range ignored {
		delete(params, name)
	}
	for _, demand := range unsupported {
		if value := params.take(demand.name); value != "" && !slices.Contains(demand.harmless, strings.ToLower(value)) {
			return fmt.Errorf("the database URL's %s is not supported; %s", demand.name, demand.remedy)
		}
	}
	params["application_name"] = cmp.Or(params["application_name"], params.take("fallback_application_name"))
	for _, apply := range []func(*pgconn.Config, parameters) error{applyHostAddresses, applyTCP, applyRequireTLS, applyTLSVersions} {
		if err := apply(config, params); err != nil {
			return err
		}
	}
	return nil
}

func invalid(name, want string) error {
	return fmt.Errorf("the database URL's %s is invalid; give %s", name, want)
}
