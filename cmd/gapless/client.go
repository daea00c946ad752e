package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

var errInterrupted = errors.New("interrupted")

// clientFlags are those of every command that talks to a relay.
type clientFlags struct {
	URL   string `default:"127.0.0.1:7480" help:"The relay, as host:port or an http, https, ws or wss URL."`
	Token string `help:"A token, for a relay that wants one."`
}

func (f clientFlags) dial(ctx context.Context) (*clientsdk.Client, error) {
	client, err := clientsdk.Dial(ctx, f.URL, &clientsdk.Options{Token: f.Token, OnState: stateReporter(notef)})
	if err != nil && ctx.Err() != nil {
		return nil, errInterrupted
	} else if errors.Is(err, protocol.CodeBadRequest) {
		return nil, usagef("--url: %w", err)
	}
	return client, err
}

// stateReporter logs each connection problem once, and logs the recovery. Repairs
// are routine, so it leaves them out.
func stateReporter(logf func(format string, args ...any)) func(clientsdk.State, error) {
	var problem string
	return func(state clientsdk.State, cause error) {
		previous := problem
		switch state {
		case clientsdk.Connecting:
			problem = fmt.Sprint("reconnecting: ", cause)
		case clientsdk.Degraded:
			problem = fmt.Sprint("degraded, and still trying: ", cause)
		case clientsdk.Live:
			problem = ""
			if previous != "" {
				logf("live again")
			}
		}
		if problem != "" && problem != previous {
			logf("%s", problem)
		}
	}
}

// timeoutFlag bounds each request of pub, history and members. The client itself retries for ever.
type timeoutFlag struct {
	Timeout duration `default:"1m" help:"How long to wait for one answer, across reconnects. 0 waits for ever."`
}

// callWithTimeout applies --timeout to call, and turns a context error into a message for the user.
func callWithTimeout[T any](ctx context.Context, f timeoutFlag, call func(context.Context) (T, error)) (T, error) {
	if f.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(f.Timeout))
		defer cancel()
	}
	answer, err := call(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer in %v; check the relay and its database, or raise --timeout", time.Duration(f.Timeout))
	} else if errors.Is(err, context.Canceled) {
		err = errInterrupted
	}
	return answer, err
}

// selection is what sub and history print.
type selection struct {
	Patterns []string         `arg:"" name:"pattern" help:"A stream name, a prefix such as 'chat.*', or '*' for all. Quote the star."`
	After    *protocol.Cursor `placeholder:"CURSOR" help:"Only events after this id, or id-ts."`
	Since    *moment          `placeholder:"TIME" help:"Only events from this time on: 90m, 7d, 09:00, \"2026-12-29 09:00\" or RFC 3339."`
	Count    *int64           `placeholder:"N" help:"Exit after this many events."`

	Latest      bool `help:"Of the stored events, print only the newest of each stream."`
	Allowed     bool `help:"Take what you may read within the patterns, where the rest would be forbidden."`
	SkipRemoved bool `help:"Carry on past events that retention has removed after the cursor."`
	Notices     bool `help:"Also print the notices of erases, which have ids or through in place of data."`
	Pretty      bool `help:"Print for people: local time, id, stream, sender and data."`
}

func (s selection) check() error {
	if _, err := protocol.ParsePatterns(s.Patterns...); err != nil {
		return usageError{err}
	}
	if s.Count != nil && *s.Count < 0 {
		return usagef("--count is %d; give 0 or more", *s.Count)
	}
	if s.Since != nil && time.Until(s.Since.Time) > 0 {
		notef("warning: --since is in the future (%s), and counts as now", s.Since.Format(time.RFC3339))
	}
	return nil
}

// countReached reports whether --count events have been printed.
func (s selection) countReached(printed int64) bool { return s.Count != nil && printed >= *s.Count }
