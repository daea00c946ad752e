package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-relay/gapless/internal/consumeradmin"
	"github.com/gapless-relay/gapless/protocol"
)

type consumersCmd struct {
	List   consumersListCmd   `cmd:"" default:"withargs" help:"Print the consumers, and how far behind each is."`
	Parked consumersParkedCmd `cmd:"" help:"Print the events that a consumer has given up on."`
	Reset  consumersResetCmd  `cmd:"" help:"Move a consumer to another position."`
	Delete consumersDeleteCmd `cmd:"" help:"Delete a consumer, and end its workers."`
}

func (*consumersCmd) Help() string {
	return "With no further command, it lists them.\n\nExample:\n\n\tgapless consumers --database-url postgres://app@db/app"
}

// withConsumers is withStore for the consumers.
func (f *databaseFlags) withConsumers(ctx context.Context, task func(consumeradmin.Client) error) error {
	db, schema, err := f.openStore(ctx, "")
	if err != nil {
		return err
	}
	defer db.Close()
	if schema.Unfinished() {
		return errors.New("consumers need the database's upgrade to be finished; once every node is new, run `gapless migrate finish`")
	}
	err = task(db.ConsumerAdmin())
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(pgErr.Message, "gapless: ") {
		return errors.New(strings.TrimPrefix(pgErr.Message, "gapless: ")) // the schema's own, with a remedy
	} else if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		return errors.New(refusal.Message)
	} else if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w before the database answered; run this again", errInterrupted)
	}
	return explainDatabase(explainAppRights(err))
}

// A consumerName is the argument of the commands for one consumer.
type consumerName struct {
	Name string `arg:"" help:"The consumer's name."`
}

func (c consumerName) check() error {
	if protocol.CheckStream(c.Name) != nil {
		return usagef("%.64q cannot be a consumer's name; `gapless consumers` lists them", c.Name)
	}
	return nil
}

type consumersResetCmd struct {
	consumerName
	To *string `explicit:"" placeholder:"earliest|now|CURSOR" help:"Where it goes on: with the oldest event that is kept, with the next one, or after a cursor."`
	databaseFlags
}

func (*consumersResetCmd) Help() string {
	return "Events before that position are never handled, and those after it are handled again. Running workers go on from there.\n\n" +
		"Example:\n\n\tgapless consumers reset mailer --to earliest --database-url postgres://app@db/app"
}

func (c *consumersResetCmd) Run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	} else if c.To == nil {
		return usagef("--to is missing; give earliest, now, or a cursor")
	}
	start, next := strings.ToLower(strings.TrimSpace(*c.To)), ""
	switch start {
	case protocol.FromEarliest:
		next = "with the oldest event that is kept"
	case protocol.FromNow:
		next = "with the next event"
	default:
		cursor, err := protocol.ParseCursor(start)
		if err != nil {
			return usagef("--to is %.64q; give earliest, now, or a cursor such as 42-1798178400123456", *c.To)
		}
		start, next = cursor.String(), "after "+cursor.String()
	}
	return c.withConsumers(ctx, func(db consumeradmin.Client) error {
		err := db.Reset(ctx, c.Name, start)
		if err == nil {
			fmt.Printf("Consumer %q goes on %s.\n", c.Name, next)
		}
		return err
	})
}

type consumersDeleteCmd struct {
	consumerName
	databaseFlags
}

func (*consumersDeleteCmd) Help() string {
	return "Its position and its list of parked events go, and the events stay. Stop its workers first: one that starts creates it anew.\n\n" +
		"Example:\n\n\tgapless consumers delete mailer --database-url postgres://app@db/app"
}

func (c *consumersDeleteCmd) Run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	return c.withConsumers(ctx, func(db consumeradmin.Client) error {
		switch existed, err := db.Delete(ctx, c.Name); {
		case err != nil:
			return err
		case existed:
			fmt.Printf("Deleted consumer %q.\n", c.Name)
		default:
			fmt.Printf("Nothing to delete: there is no consumer %q.\n", c.Name)
		}
		return nil
	})
}
