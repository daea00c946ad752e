package auth

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/protocol"
)

var (
	errNotSignedIn = protocol.CodeUnauthorized.Errorf("the application did not accept this request's credentials; sign in, and connect again")
	errLoginBroken = protocol.CodeUnavailable.Errorf("the application's Authenticate failed; see the relay's log")
	errLoginOutage = protocol.CodeUnavailable.Errorf("the application cannot check this request's credentials now; try again")
)

// flawPause is the least time, in seconds, between two lines about a broken login.
const flawPause = 10

// loginCodes are those with which an application may refuse a client in its own words.
var loginCodes = []protocol.Code{protocol.CodeUnauthorized, protocol.CodeForbidden, protocol.CodeRateLimited, protocol.CodeUnavailable}

// explainLogin returns what a client is told of an error from the application's login.
//
// Clients take "unauthorized" as final. A login usually returns its lookup's error as it
// is, so one that only says that the lookup failed must not sign everybody out. The
// error's text may hold a secret, and is neither sent nor logged.
func (a *Authenticator) explainLogin(err error) error {
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && slices.Contains(loginCodes, refusal.Code) {
		return refusal
	}
	// Class 22 is a value that the database cannot read, such as a cookie that is no UUID. P0 is RAISE.
	if raised, ok := errors.AsType[*pgconn.PgError](err); ok && !strings.HasPrefix(raised.Code, "22") && !strings.HasPrefix(raised.Code, "P0") {
		a.logFlaw("a query of Authenticate failed; see the database's log", "sqlstate", raised.Code)
		return errLoginBroken
	}
	if isOutage(err) {
		return errLoginOutage
	}
	return errNotSignedIn
}

func isOutage(err error) bool {
	_, network := errors.AsType[net.Error](err) // timeouts too
	_, connect := errors.AsType[*pgconn.ConnectError](err)
	return network || connect || slices.ContainsFunc([]error{
		protocol.CodeUnavailable, context.Canceled, io.ErrUnexpectedEOF, pgconn.ErrConnClosed,
	}, func(cause error) bool { return errors.Is(err, cause) })
}

// logFlaw spaces out its lines, since any client can cause them.
func (a *Authenticator) logFlaw(message string, attributes ...any) {
	if now, last := time.Now().Unix(), a.lastFlaw.Load(); now >= last+flawPause && a.lastFlaw.CompareAndSwap(last, now) {
		a.Log.Error(message, attributes...)
	}
}
