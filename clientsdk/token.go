package clientsdk

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

const minRefreshWait = 250 * time.Millisecond

// fetchToken times out even if the callback ignores its context.
func (c *Client) fetchToken(ctx context.Context) (string, error) {
	if c.options.TokenFunc == nil {
		return c.options.Token, nil
	}
	ctx, cancel := context.WithTimeout(ctx, stageTimeout)
	defer cancel()
	var token string
	done := make(chan error, 1)
	go func() {
		var err error
		token, err = c.options.TokenFunc(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return "", fmt.Errorf("TokenFunc failed: %w", err)
		}
		return token, nil
	case <-ctx.Done():
		return "", fmt.Errorf("TokenFunc gave no token in time: %w", ctx.Err())
	}
}

// RefreshToken calls [Options.TokenFunc] now, and returns once the relay has
// accepted the result, as after a change of the user's rights. It waits for a
// connection. After an error the connection carries on with the token it had.
func (c *Client) RefreshToken(ctx context.Context) error {
	if c.options.TokenFunc == nil {
		return protocol.CodeBadRequest.Errorf("there is no function to get a token from; set Options.TokenFunc")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	conn, lost, err := c.awaitConnection(ctx)
	if err != nil {
		return err
	}
	outcome := make(chan error, 1)
	refreshes := conn.refreshes
	for {
		select {
		case refreshes <- outcome:
			refreshes = nil // ask only once
		case err := <-outcome:
			return err
		case <-lost:
			_, _, err := c.awaitConnection(ctx) // the next connection gets a token of its own
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// refreshLoop replaces the connection's token when asked to, halfway to its expiry,
// and after a failure halfway through what is left. Since it alone does so, an
// older token never overtakes a newer one.
func (c *Client) refreshLoop(ctx context.Context, conn *connection) {
	if c.options.TokenFunc == nil {
		return
	}
	current, expiry := conn.token, expiryOf(conn.token, false)
	due := refreshDue(expiry)
	for {
		var caller chan<- error
		select {
		case <-due:
		case caller = <-conn.refreshes:
		case <-ctx.Done():
			return
		}
		fresh, err := c.fetchToken(ctx)
		if err == nil && fresh != current {
			if err = c.authenticate(ctx, conn, fresh); err == nil {
				current, expiry = fresh, expiryOf(fresh, true)
			}
		}
		if ctx.Err() != nil {
			return
		}
		if caller == nil || err == nil { // a failure of RefreshToken goes only to its caller
			c.noteRefresh(conn, err)
			due = refreshDue(expiry)
		}
		if caller != nil {
			caller <- err
		}
	}
}

// refreshDue never fires for a token that does not expire.
func refreshDue(expiry time.Time) <-chan time.Time {
	if expiry.IsZero() {
		return nil
	}
	if left := time.Until(expiry); left > 0 {
		return time.After(max(left/2, minRefreshWait))
	}
	return time.After(maxBackoff)
}

func (c *Client) authenticate(ctx context.Context, conn *connection, token string) error {
	c.mu.Lock()
	r := &request{ref: c.nextRefLocked(), done: make(chan struct{})}
	conn.auth = r
	conn.sendLocked(&protocol.Frame{Type: protocol.TypeAuth, Ref: r.ref, Token: token})
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err := r.await(ctx); err != nil {
		return fmt.Errorf("the relay did not accept the new token: %w", err)
	}
	return nil
}

func (c *Client) noteRefresh(conn *connection, err error) {
	c.mu.Lock()
	defer c.updateStateAndUnlock()
	conn.refreshErr, c.stateDirty = err, true
}

// expiryOf returns when a JWT that the relay has just accepted will expire, or
// zero if it does not say. Its lifetime corrects for a wrong local clock.
func expiryOf(token string, renewed bool) time.Time {
	_, rest, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(rest, ".")
	text, err := base64.RawURLEncoding.DecodeString(payload)
	var claims struct{ Exp, Iat float64 }
	if err != nil || json.Unmarshal(text, &claims) != nil || claims.Exp == 0 {
		return time.Time{}
	}
	now := time.Now()
	left, lifetime := claims.Exp-float64(now.UnixMilli())/1000, claims.Exp-claims.Iat
	if left <= 0 || left > lifetime {
		left = lifetime
	} else if renewed {
		// To a fast clock every token seems about to expire, and would be renewed in a tight loop.
		left = max(left, min(lifetime/4, 60))
	}
	const year = 365 * 24 * 60 * 60 // far from overflowing a Duration
	return now.Add(time.Duration(min(left, year) * float64(time.Second)))
}
