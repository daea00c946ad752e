package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/alecthomas/kong"

	"github.com/gapless-relay/gapless/internal/notify"
	"github.com/gapless-relay/gapless/internal/removal"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	// nodeCheckInterval is how often a waiting erase asks whether any node runs.
	nodeCheckInterval = time.Second
	// waitNoteDelay is longer than a running node needs to take up an erase.
	waitNoteDelay = 2 * time.Second
)

// The flags are pointers, so that an empty one is refused. Dropping it would widen the erase.
type eraseCmd struct {
	ID     *string `name:"id" explicit:"" placeholder:"ID" help:"The event to erase."`
	Stream *string `explicit:"" placeholder:"STREAM" help:"Erase the events of this stream."`
	Sender *string `explicit:"" placeholder:"SENDER" help:"Erase the events from this sender."`
	DryRun bool    `help:"Say how many events would be erased, and erase nothing."`
	databaseFlags
}

func (*eraseCmd) Help() string {
	return "Given together, --id, --stream and --sender narrow each other. It waits until the events are gone, and cannot be undone.\n\n" +
		"Example:\n\n\tgapless erase --sender user-42 --database-url postgres://app@db/app"
}

// Validate refuses a repeated flag, of which kong would keep only the last.
func (*eraseCmd) Validate(parsed *kong.Context) error {
	seen := map[*kong.Flag]bool{}
	for _, part := range parsed.Path {
		if part.Flag != nil && isExplicit(part.Flag) && seen[part.Flag] {
			return fmt.Errorf("--%s is given twice; run one erase for each", part.Flag.Name)
		}
		seen[part.Flag] = true
	}
	return nil
}

func (c *eraseCmd) target() (removal.Target, error) {
	target := removal.Target{Stream: c.Stream, Sender: c.Sender}
	if c.ID != nil {
		id, err := strconv.ParseInt(*c.ID, 10, 64) // kong would read 010 as 8
		if err != nil || id < 1 {
			return target, usagef("--id is %q; give an event's id, 1 or more", *c.ID)
		}
		target.ID = &id
	}
	switch {
	case target == removal.Target{}:
		return target, usagef("nothing was named to erase; give --id, --stream or --sender")
	case c.Stream != nil && protocol.CheckStream(*c.Stream) != nil:
		return target, usagef("--stream %q is not a stream's name; name one stream, and no pattern", *c.Stream)
	case c.Sender != nil && protocol.CheckKey(*c.Sender) != nil:
		return target, usagef("--sender %q cannot be a sender; give 1 to 255 bytes of UTF-8 with no control character", *c.Sender)
	}
	return target, nil
}

func (c *eraseCmd) Run(ctx context.Context) error {
	target, err := c.target()
	if err != nil {
		return err
	}
	return c.withStore(ctx, func(db adminStore) error {
		if c.DryRun {
			events, err := retried(ctx, func() (int64, error) { return db.Removal().PreviewErase(ctx, target) })
			if err == nil {
				fmt.Printf("Would erase %d events.\n", events)
			}
			return explainAppRights(err)
		}
		return erase(ctx, db, target)
	})
}

func erase(ctx context.Context, db adminStore, target removal.Target) error {
	ticket, err := retried(ctx, func() (string, error) { return db.Removal().Erase(ctx, target) })
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w before the database answered, so the erase may go on; run this again to be sure", errInterrupted)
	} else if err != nil {
		return explainAppRights(err)
	}
	erased, err := awaitErase(ctx, db, ticket)
	const goesOn = "the erase goes on whenever a node runs, and --dry-run counts what is left"
	switch {
	case err == nil:
		fmt.Printf("Erased %d events.\n", erased)
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%w, but %s", errInterrupted, goesOn)
	}
	notef("stopped waiting, but %s", goesOn)
	return err
}

// awaitErase follows an erase to its end. While no node runs it does a node's work, if its role may.
func awaitErase(ctx context.Context, db adminStore, ticket string) (erased int64, err error) {
	shown := stderr.track("erased", true)
	defer shown.stop()
	client, began := db.Removal(), time.Now()
	var checkedAt time.Time
	var alone, denied, noted, wasInLog bool
	for pause := time.Millisecond; notify.Sleep(ctx, pause); {
		state, err := retried(ctx, func() (removal.Progress, error) { return client.Progress(ctx, ticket) })
		if err != nil || state.Done {
			return state.Erased, err
		} else if wasInLog && !state.InLog {
			return 0, errors.New("the database no longer knows of this erase, as after a failover; run it again")
		}
		wasInLog = state.InLog
		shown.events.Store(state.Erased)

		if !denied && time.Since(checkedAt) > nodeCheckInterval {
			status, err := db.Status(ctx)
			if denied = isDenied(err); err != nil && !denied {
				return 0, err
			}
			alone, checkedAt = !denied && status.Nodes == 0, time.Now()
		}
		if alone {
			if err := retryTimeouts(ctx, func() (bool, error) { return false, client.Advance(ctx, state) }); err != nil {
				return 0, err
			}
			pause = time.Millisecond
			continue
		}
		if !noted && time.Since(began) > waitNoteDelay {
			noteWait(state, denied)
			noted = true
		}
		pause = min(2*pause, 200*time.Millisecond)
	}
	return 0, ctx.Err()
}

func noteWait(state removal.Progress, denied bool) {
	what := "take the erase from the outbox"
	if state.InLog {
		what = "find and delete the events"
	}
	if denied {
		what += "; if none runs, start one, or run this as the owner or the relay's role"
	}
	notef("waiting for a node to %s", what)
}
