package relay_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/relay"
)

const (
	historyPath = "/v1/events?stream=chat.a"
	event       = `{"stream":"chat.a","data":1}`
)

func TestIdentityDecidesWhatAClientMayDo(t *testing.T) {
	t.Parallel()
	a := startApp(t, relay.Config{Database: newDatabase(t), Authenticate: func(r *http.Request) (relay.Identity, error) {
		if user, err := byCookie(r); err == nil {
			return user, nil
		}
		own := []string{"chat.b"}
		return relay.Identity{Subscribe: []string{"chat.a"}, Ephemeral: []string{"chat.a"}, Publish: own, Erase: own, End: own}, nil
	}})
	visitor := a.dial("")
	events := subscribe(t, visitor, "chat.a")
	want(t, a.open("ann", "POST", "/v1/events", event), http.StatusOK, `"id":1`)
	wantNext(t, events, "1", "ann")
	_, err := visitor.Publish(bounded(t), "chat.a", 2, clientsdk.Ephemeral())
	check(t, err)
	wantNext(t, events, "2", "")
	want(t, a.open("", "POST", "/v1/events", event), http.StatusForbidden, "this user may not publish")
	want(t, a.open("", "GET", "/v1/events?stream=chat.*", ""), http.StatusForbidden, "this user may not read")
	want(t, a.open("", "DELETE", "/v1/events?stream=chat.a", ""), http.StatusForbidden, "this user may not erase")
	want(t, a.open("", "DELETE", "/v1/events?stream=chat.b", ""), http.StatusOK, "{}")
	const final = `{"stream":"chat.b","data":1,"final":true}`
	want(t, a.open("ann", "POST", "/v1/events", final), http.StatusForbidden, "this user may not end")
	want(t, a.open("", "POST", "/v1/events", final), http.StatusOK, `"id":2`)
}

func TestStoredGrantsAddToAnIdentityThatHasASubject(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	a := startApp(t, relay.Config{Database: database, StoredGrants: true, Authenticate: func(r *http.Request) (relay.Identity, error) {
		who, _ := byCookie(r)
		return who, nil
	}})
	_, err := newPool(t, database).Exec(bounded(t), `SELECT gapless.allow(NULL, 'lobby', '{subscribe}'), gapless.allow('ann', 'room', '{subscribe}')`)
	check(t, err)
	want(t, a.open("ann", "GET", historyPath+"&stream=lobby&stream=room", ""), http.StatusOK, "events")
	want(t, a.open("bob", "GET", "/v1/events?stream=room", ""), http.StatusForbidden, "gapless.allow")
	want(t, a.open("", "GET", "/v1/events?stream=lobby", ""), http.StatusForbidden, "connect again")
}

func TestWhatClientsAreToldWhenAuthenticateFails(t *testing.T) {
	t.Parallel()
	const private = "a private detail"
	type outcome struct {
		identity relay.Identity
		err      error
		status   int
		code     protocol.Code
		log      string
	}
	refused := func(err error) outcome {
		return outcome{member("ann"), err, http.StatusUnauthorized, protocol.CodeUnauthorized, ""}
	}
	retried := func(identity relay.Identity, err error, log string) outcome {
		return outcome{identity, err, http.StatusServiceUnavailable, protocol.CodeUnavailable, log}
	}
	failed := func(err error, log string) outcome {
		return retried(member("ann"), fmt.Errorf("%s: %w", private, err), log)
	}
	outcomes := map[string]outcome{
		"error":         refused(errors.New(private)),
		"no-row":        refused(pgx.ErrNoRows),
		"bad-uuid":      refused(&pgconn.PgError{Code: "22P02", Message: private}),
		"unknown-code":  refused(&protocol.Error{Code: "banned", Message: private}),
		"expired":       {relay.Identity{ExpiresAt: time.Now()}, nil, http.StatusUnauthorized, protocol.CodeUnauthorized, ""},
		"own-refusal":   {member("ann"), protocol.CodeForbidden.Errorf("pay first"), http.StatusForbidden, protocol.CodeForbidden, ""},
		"own-outage":    failed(protocol.CodeUnavailable.Errorf("try later"), ""),
		"bare-code":     failed(protocol.CodeUnavailable, ""),
		"timeout":       failed(context.DeadlineExceeded, ""),
		"network":       failed(syscall.ECONNRESET, ""),
		"cut-off":       failed(io.ErrUnexpectedEOF, ""),
		"shutting-down": failed(&pgconn.PgError{Code: "57P01", Message: private}, ""),
		"missing-table": failed(&pgconn.PgError{Code: "42P01", Message: private}, "42P01"),
		"bad-subject":   retried(member("a\nb"), nil, "its Subject"),
		"bad-pattern":   retried(relay.Identity{Publish: []string{"a*b"}}, nil, "invalid Identity"),
		"panic":         retried(member("ann"), nil, "out of luck"),
	}
	database := newDatabase(t)
	for name, o := range outcomes {
		t.Run(name, func(t *testing.T) {
			a := startApp(t, relay.Config{Database: database, Authenticate: func(*http.Request) (relay.Identity, error) {
				if name == "panic" {
					panic("out of luck")
				}
				return o.identity, o.err
			}})
			told := want(t, a.open("", "GET", historyPath, ""), o.status, string(o.code))
			_, err := a.tryDial("", "")
			if !errors.Is(err, o.code) {
				t.Errorf("a WebSocket got %v, want %s", err, o.code)
			}
			if log := a.log.String(); !strings.Contains(log, o.log) || strings.Contains(fmt.Sprint(log, told, err), private) {
				t.Errorf("want %q in the log, and the error's text nowhere; got:\n%s%s%v", o.log, log, told, err)
			}
		})
	}
}

func TestStrangersCannotFloodTheLogThroughAuthenticate(t *testing.T) {
	t.Parallel()
	a := startApp(t, relay.Config{Database: newDatabase(t), Authenticate: func(*http.Request) (relay.Identity, error) { panic("out of luck") }})
	for range 50 {
		want(t, a.open("", "GET", historyPath, ""), http.StatusServiceUnavailable, "")
	}
	if lines := strings.Count(a.log.String(), "panicked"); lines > 10 {
		t.Errorf("50 requests wrote %d lines", lines)
	}
}

func TestClientsAreJudgedAnewAfterAnExpiryOrARevocation(t *testing.T) {
	t.Parallel()
	for _, cause := range []string{"expiry", "revocation"} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			var annsLogins atomic.Int64
			var signedOut atomic.Bool
			database := newDatabase(t)
			a := startApp(t, relay.Config{Database: database, Authenticate: func(r *http.Request) (relay.Identity, error) {
				user, err := byCookie(r)
				late := signedOut.Load()
				if user.Subject == "ann" {
					annsLogins.Add(1)
				} else if user.Subject == "bob" && late {
					return user, pgx.ErrNoRows
				}
				if cause == "expiry" && !late {
					user.ExpiresAt = time.Now().Add(2 * time.Second)
				}
				return user, err
			}})
			ann, bob := subscribe(t, a.dial("ann"), "chat.a"), subscribe(t, a.dial("bob"), "chat.a")
			awaitSSE := a.followSSE("cy", "chat.a")
			signedOut.Store(true)
			if cause == "revocation" {
				_, err := newPool(t, database).Exec(bounded(t), `SELECT gapless.revoke(name) FROM unnest('{ann,bob,cy}'::text[]) name`)
				check(t, err)
			}

			awaitSSE(`: {"code":"unavailable"`)
			if _, err := next(t, bob); !errors.Is(err, protocol.CodeUnauthorized) {
				t.Errorf("a user who has signed out got %v, want unauthorized", err)
			}
			eventually(t, "a second login", func() bool { return annsLogins.Load() > 1 })
			publish(t, a.dial("dee"), "chat.a", 1)
			wantNext(t, ann, "1", "dee")
		})
	}
}

type middlewareKey struct{}

func TestAuthenticateSeesATokenAsBearerAndWhatMiddlewareAdded(t *testing.T) {
	t.Parallel()
	addValue := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), middlewareKey{}, "tenant/")))
		})
	}
	a := startApp(t, relay.Config{Database: newDatabase(t), Authenticate: func(r *http.Request) (relay.Identity, error) {
		_, _ = io.Copy(io.Discard, r.Body) // as a careless login might
		return member(fmt.Sprint(r.Context().Value(middlewareKey{}), r.Header.Get("Authorization"))), nil
	}}, behind(addValue))
	client, err := a.tryDial("", "in-hello")
	check(t, err)
	events := subscribe(t, client, "chat.a")
	publish(t, client, "chat.a", 1)
	want(t, a.open("", "POST", "/v1/events?access_token=in-query", event), http.StatusOK, "")
	want(t, a.open("", "POST", "/v1/events", event, "Authorization", "Basic as-sent"), http.StatusOK, "")
	for _, header := range []string{"Bearer in-hello", "Bearer in-query", "Basic as-sent"} {
		wantNext(t, events, "1", "tenant/"+header)
	}
}

func TestTokenGoesBeforeACookie(t *testing.T) {
	t.Parallel()
	a := startApp(t, relay.Config{Database: newDatabase(t), Authenticate: byCookie, JWTSecrets: []string{secret}})
	token, err := auth.Sign(auth.Config{Secrets: []string{secret}}, "service", auth.Access{Publish: []string{"chat.*"}}, time.Hour)
	check(t, err)
	events := subscribe(t, a.dial("ann"), "chat.a")
	service, err := a.tryDial("ann", token)
	check(t, err)
	publish(t, service, "chat.a", 1)
	wantNext(t, events, "1", "service")

	// As on a relay that takes only tokens, curl needs no Content-Type. With a cookie, any form could send this.
	want(t, a.open("ann", "POST", "/v1/events", event, "Content-Type", "text/plain", "Authorization", "Bearer "+token), http.StatusOK, "")
	wantNext(t, events, "1", "service")
	want(t, a.open("ann", "POST", "/v1/events", event, "Content-Type", "text/plain"), http.StatusBadRequest, "application/json")

	want(t, a.open("ann", "GET", historyPath+"&access_token=wrong", ""), http.StatusUnauthorized, "not a JWT")
	if _, err := a.tryDial("ann", "wrong"); !errors.Is(err, protocol.CodeUnauthorized) {
		t.Errorf("a bad token beside a good cookie got %v, want unauthorized", err)
	}
}

func TestCookiesServeOnlyOwnAndNamedOrigins(t *testing.T) {
	t.Parallel()
	config := relay.Config{Database: newDatabase(t), Authenticate: byCookie, AllowOrigins: []string{"https://app.example.com"}}
	a := startApp(t, config)
	own := a.server.URL
	for status, requests := range map[int][][]string{
		http.StatusOK: {
			{}, {"Origin", own}, {"Origin", own, "Sec-Fetch-Site", "same-origin"},
			{"Origin", strings.Replace(own, "http", "https", 1), "X-Forwarded-Proto", "https"},
			{"Origin", "https://app.example.com", "Sec-Fetch-Site", "cross-site"},
		},
		http.StatusForbidden: {
			{"Origin", "https://other.example.com"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"},
			{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "script"},
			// A page that came over plain HTTP, where a proxy ends the relay's TLS.
			{"Origin", own, "Sec-Fetch-Site", "cross-site"}, {"Origin", own, "X-Forwarded-Proto", "https"},
		},
	} {
		for _, headers := range requests {
			if got := a.open("ann", "GET", historyPath, "", headers...).StatusCode; got != status {
				t.Errorf("%q got %d, want %d", headers, got, status)
			}
		}
	}
	secure := startApp(t, config, func(server *httptest.Server) { server.EnableHTTP2 = true })
	want(t, secure.open("ann", "GET", historyPath, "", "Origin", strings.Replace(secure.server.URL, "https", "http", 1)), http.StatusForbidden, "Config.AllowOrigins")
}
