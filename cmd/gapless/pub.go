package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/internal/input"
	"github.com/gapless-relay/gapless/protocol"
)

type pubCmd struct {
	Stream string  `arg:"" help:"The stream to publish to."`
	Data   *string `arg:"" optional:"" help:"One event's data. Without it, each line of standard input is an event."`
	clientFlags
	Key       *string     `help:"Store nothing twice when run again. Events from standard input get KEY:1, KEY:2 and so on."`
	Ephemeral bool        `help:"Deliver to those subscribed now, and store nothing."`
	Expect    *expectedID `placeholder:"ID" help:"Store only if the stream's newest event has this id, or for 0, if it has none. Each later event from standard input expects the one before it."`
	Final     bool        `help:"End the stream with this event, or with the last from standard input."`
	Text      bool        `help:"Take plain text, not JSON, and publish it as strings."`
	timeoutFlag
}

// An expectedID is decimal. Kong's own integers would read 010 as 8.
type expectedID int64

func (e *expectedID) UnmarshalText(text []byte) error {
	id, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 63)
	if err != nil {
		return fmt.Errorf("%q is not an id; give that of the stream's newest event, or 0 for an empty stream", text)
	}
	*e = expectedID(id)
	return nil
}

func (*pubCmd) Help() string {
	return `Examples:

  gapless pub orders.eu '{"id": 7}'
  go test -json ./... | gapless pub ci.tests
  gapless pub logs.app --text --key monday < monday.log
  gapless pub run.7 '"done"' --expect 41 --final`
}

func (c *pubCmd) Run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return usageError{err}
	}
	if c.Data != nil {
		return c.publishArgument(ctx)
	}
	client, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	read := input.JSON
	if c.Text {
		read = input.Text
	}
	if isTerminal(os.Stdin) {
		notef("reading events from standard input, one a line")
	}
	result, err := c.publishAll(ctx, client, read(os.Stdin))
	if err != nil {
		return fmt.Errorf("%w; %v", err, result)
	}
	notef("%v", result)
	return nil
}

func (c *pubCmd) check() error {
	if c.Ephemeral && (c.Expect != nil || c.Final) {
		return usagef("an ephemeral event is not stored, so it cannot have --expect or --final; drop those, or --ephemeral")
	}
	if err := protocol.CheckStream(c.Stream); err != nil || c.Key == nil {
		return err
	}
	// Checked up front, or a key would become too long midway, as its number grows.
	const maxKeyPrefix = 240
	switch {
	case c.Ephemeral:
		return usagef("an ephemeral event is not stored, so it cannot have a key; drop --key or --ephemeral")
	case c.Data == nil && len(*c.Key) > maxKeyPrefix:
		return usagef("--key leaves no room for each event's number; shorten it to %d bytes", maxKeyPrefix)
	}
	return protocol.CheckKey(*c.Key)
}

// options returns the options for the nth event, counting from 1. The form of the key
// must never change, or running an import again would store it twice.
func (c *pubCmd) options(n int) []clientsdk.PublishOption {
	switch {
	case c.Ephemeral:
		return []clientsdk.PublishOption{clientsdk.Ephemeral()}
	case c.Key == nil:
		return nil
	case c.Data != nil:
		return []clientsdk.PublishOption{clientsdk.WithKey(*c.Key)}
	}
	return []clientsdk.PublishOption{clientsdk.WithKey(*c.Key + ":" + strconv.Itoa(n))}
}

func (c *pubCmd) publishArgument(ctx context.Context) error {
	read := input.Compact
	if c.Text {
		read = input.Quote
	}
	data, err := read([]byte(*c.Data))
	if err != nil {
		return usagef("data: %w", err)
	}
	client, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	result, err := c.publishAll(ctx, client, func(yield func(input.Value, error) bool) { yield(input.Value{Data: data}, nil) })
	if err != nil {
		return fmt.Errorf("%w; %v", err, result)
	}
	duplicate := ""
	if result.last.Duplicate {
		duplicate = `,"duplicate":true`
	}
	_, err = fmt.Fprintf(stdout{}, `{"id":%d,"ts":%d%s}`+"\n", result.last.ID, result.last.TS, duplicate)
	return err
}
