package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/protocol"
)

// explainDatabase adds the remedy to the errors that admins commonly meet.
func explainDatabase(err error) error {
	if connectErr, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return explainConnect(connectErr)
	}
	if errors.Is(err, migrations.ErrNeedsUp) {
		return fmt.Errorf("%w with the same --database-url", err)
	}
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code == protocol.CodeBadRequest {
		return errors.New(refusal.Message) // the schema's own, with a remedy
	}
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	switch pgErr.Code {
	case "42501":
		return fmt.Errorf("%s; connect as the database's owner, or have the owner run `gapless migrate up --relay-role ROLE` for this role", pgErr.Message)
	case "2BP01":
		return fmt.Errorf("%s (%s); drop those objects first", pgErr.Message, pgErr.Detail)
	case "25006":
		return fmt.Errorf("the database is read-only (%s), as when a host turns default_transaction_read_only on because the disk is full; "+
			"make room and turn that off, or override it by adding default_transaction_read_only=off to --database-url", pgErr.Message)
	case "53100":
		return fmt.Errorf("the database's disk is full (%s); make room, and run this again", pgErr.Message)
	case "55P03":
		return fmt.Errorf("%w; end the transaction that holds a lock in the schema gapless, which pg_locks shows", err)
	case "P0001":
		return errors.New(pgErr.Message) // raised by the schema's own functions, with a remedy
	}
	if isServerTimeout(err) {
		return fmt.Errorf("%w; raise that timeout for this role, or give the database's direct address in place of a pooler's", err)
	}
	return err
}

func isDenied(err error) bool { return err != nil && hasSQLState("42501")(err) }

// explainAppRights is for the commands that the application's role may run.
func explainAppRights(err error) error {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && isDenied(err) {
		return fmt.Errorf("%s; connect as the database's owner, or as the role given to `gapless migrate up --app-role`", pgErr.Message)
	}
	return err
}

// A connectFailure is one reason why no connection was made.
type connectFailure struct {
	matches         func(error) bool
	summary, remedy string
}

const cannotConnect = "cannot connect to the database"

// connectFailures is ordered from most to least specific. pgx tries each address
// with and without TLS, and often only one of those attempts shows the real cause.
var connectFailures = []connectFailure{
	{hasSQLState("28P01"), "the database refused the login", "check the user and the password in --database-url"},
	{hasSQLState("3D000"), cannotConnect, "create it, or correct --database-url"},
	{hasSQLState("42501"), cannotConnect, "grant this role that right, or correct --database-url"},
	{hasSQLState("42704", "22023", "55P02", "42601"), "the database refused a setting",
		"correct or remove that parameter in --database-url, or in PGOPTIONS"},
	{hasText("unsupported startup parameter"), "the pooler refused a setting", "remove that parameter from --database-url, or give the direct address"},
	{hasSQLState("53300"), cannotConnect, "close some connections, or raise the limit"},
	{isServerTimeout, cannotConnect, "raise that timeout for this role"},
	{hasSQLState("57P03"), cannotConnect, "try again once it has started"},
	{hasSQLState("28000"), "the database refused the login",
		"check the user and the password in --database-url, and its sslmode against the server's pg_hba.conf"},
	{hasType[x509.HostnameError], "the database's certificate is for another name", "connect by a name that it has, or use sslmode=verify-ca"},
	{hasType[x509.UnknownAuthorityError], "the database's certificate is not trusted", "give your host's CA file as sslrootcert in --database-url"},
	{hasType[*tls.CertificateVerificationError], "the database's certificate is not valid", "renew it, and check this machine's clock"},
	{hasText("channel binding"), cannotConnect, "channel_binding=require needs TLS and a SCRAM password, so check sslmode in --database-url"},
	{hasType[*pgconn.PgError], "the database refused the connection", "check --database-url, and the server's log"},
	{func(err error) bool { return errors.Is(err, pgconn.ErrStandbyConnection) }, "found no primary",
		"give the primary's address in --database-url, or promote a standby"},
	{hasType[*net.DNSError], "cannot find the database", "check the host's name in --database-url"},
	{func(err error) bool { return !hasText("tls error")(err) || pgconn.Timeout(err) }, "cannot reach the database",
		"check that it is running, and check --database-url"},
	{func(error) bool { return true }, "cannot set up TLS with the database", "check that the server has TLS on, and check sslmode in --database-url"},
}

func hasSQLState(states ...string) func(error) bool {
	return func(err error) bool {
		pgErr, ok := errors.AsType[*pgconn.PgError](err)
		return ok && slices.Contains(states, pgErr.Code)
	}
}

func hasType[E error](err error) bool { return errors.As(err, new(E)) }

func hasText(text string) func(error) bool {
	return func(err error) bool { return strings.Contains(err.Error(), text) }
}

// explainConnect gives the cause at each address, and the remedy for the most specific one.
func explainConnect(err *pgconn.ConnectError) error {
	rank := func(attempt error) int {
		return slices.IndexFunc(connectFailures, func(f connectFailure) bool { return f.matches(attempt) })
	}
	attempts := joinedErrors(err)
	slices.SortStableFunc(attempts, func(a, b error) int { return rank(a) - rank(b) })
	var addresses, causes []string
	for _, attempt := range attempts {
		address, cause := describeAttempt(attempt)
		if !slices.Contains(addresses, address) {
			addresses, causes = append(addresses, address), append(causes, address+"("+cause+")")
		}
	}
	failure := connectFailures[rank(attempts[0])]
	return fmt.Errorf("%s %s; %s", failure.summary, strings.Join(causes, " or "), failure.remedy)
}

// describeAttempt returns "at ADDRESS ", if known, and the cause. pgx has the address
// only in its text, "address (host): cause".
func describeAttempt(attempt error) (address, cause string) {
	if dnsErr, ok := errors.AsType[*net.DNSError](attempt); ok {
		return "at " + dnsErr.Name + " ", dnsErr.Err
	}
	if before, _, ok := strings.Cut(attempt.Error(), " ("); ok && !strings.Contains(before, ": ") {
		address = "at " + before + " "
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](attempt); ok {
		return address, pgErr.Message
	} else if pgconn.Timeout(attempt) {
		return address, "no answer within connect_timeout"
	}
	return address, rootCause(attempt).Error()
}

// joinedErrors returns the first list of errors under err, or else its cause alone.
func joinedErrors(err *pgconn.ConnectError) []error {
	for inner := err.Unwrap(); inner != nil; inner = errors.Unwrap(inner) {
		if joined, ok := inner.(interface{ Unwrap() []error }); ok {
			return slices.Clone(joined.Unwrap())
		}
	}
	return []error{err.Unwrap()}
}

// rootCause unwraps err fully. Of joined errors it follows the last.
func rootCause(err error) error {
	for {
		var inner error
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			causes := joined.Unwrap()
			inner = causes[len(causes)-1]
		} else if inner = errors.Unwrap(err); inner == nil {
			return err
		}
		err = inner
	}
}
