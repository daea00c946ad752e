package auth

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

// loginTimeout bounds the context that an application's login is given.
const loginTimeout = 10 * time.Second

// Credentials are what a client has to show who it is. Either may be missing.
type Credentials struct {
	Token string
	// Request is the HTTP request, or the one that opened the WebSocket.
	Request *http.Request
}

// An Identity is what an application's login says of a client.
type Identity struct {
	Subject   string
	Access    Access
	ExpiresAt time.Time
}

// An Authenticator turns credentials into a grant, by tokens, by the login of the
// application that embeds the relay, or by both. Then a token goes first.
type Authenticator struct {
	Tokens *Verifier
	Login  func(*http.Request) (Identity, error)
	Log    *slog.Logger

	// lastFlaw is the Unix time of the latest line about a broken login.
	lastFlaw atomic.Int64
}

// TakesToken reports whether the credentials will be judged by their token alone.
func (a *Authenticator) TakesToken(credentials Credentials) bool {
	return a.Login == nil || a.Tokens != nil && credentials.Token != ""
}

// Authenticate fails with a [protocol.Error].
func (a *Authenticator) Authenticate(ctx context.Context, credentials Credentials) (*Grant, error) {
	if a.TakesToken(credentials) {
		return a.Tokens.Verify(ctx, credentials.Token)
	}
	// The time is taken first, so that a revocation during the login covers the grant.
	grant := &Grant{IssuedAt: time.Now(), FromLogin: true}
	identity, err := a.login(ctx, credentials)
	if err != nil {
		return nil, a.explainLogin(err)
	}
	if !identity.ExpiresAt.IsZero() && !time.Now().Before(identity.ExpiresAt) {
		return nil, errNotSignedIn
	}
	if err := grant.readIdentity(identity); err != nil {
		a.logFlaw("Authenticate returned an invalid Identity; correct it", "error", err)
		return nil, errLoginBroken
	}
	return grant, nil
}

// login gives the application a copy of the request, with no body. A token from
// elsewhere, such as HELLO, becomes its Authorization header.
func (a *Authenticator) login(ctx context.Context, credentials Credentials) (_ Identity, err error) {
	// A WebSocket outlives any deadline that middleware gave its request.
	loginCtx, cancel := context.WithTimeout(context.WithoutCancel(credentials.Request.Context()), loginTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	request := credentials.Request.Clone(loginCtx)
	request.Body = http.NoBody
	if credentials.Token != "" {
		request.Header.Set("Authorization", "Bearer "+credentials.Token)
	}
	defer func() {
		if value := recover(); value != nil {
			a.logFlaw("Authenticate panicked", "panic", value, "stack", string(debug.Stack()))
			err = errLoginBroken
		}
	}()
	return a.Login(request)
}

func (g *Grant) readIdentity(identity Identity) error {
	if identity.Subject != "" && protocol.CheckKey(identity.Subject) != nil {
		return errors.New("its Subject must be at most 255 bytes of UTF-8 with no control character")
	}
	g.Subject, g.ExpiresAt = identity.Subject, identity.ExpiresAt
	_, _ = rand.Read(g.Digest[:]) // it never fails
	access := identity.Access
	return g.allow(map[string][]string{
		"publish": access.Publish, "subscribe": access.Subscribe, "ephemeral": access.Ephemeral, "erase": access.Erase, "end": access.End,
		"presence": access.Presence,
	})
}
