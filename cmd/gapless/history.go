package main

import (
	"context"
	"os"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/internal/pageorder"
	"github.com/gapless-relay/gapless/protocol"
)

type historyCmd struct {
	clientFlags
	selection
	Before  *protocol.Cursor `placeholder:"CURSOR" help:"Only events before this id, or id-ts."`
	Reverse bool             `help:"Print the newest first."`
	timeoutFlag
}

func (*historyCmd) Help() string {
	return `Examples:

  gapless history 'orders.*' > orders.jsonl
  gapless history 'alerts.*' --since 09:00
  gapless history 'order.*' --latest
  gapless history chat.general --reverse --count 10 --pretty`
}

func (c *historyCmd) Run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	if c.Latest && (c.Before != nil || c.Reverse) {
		return usagef("--latest does not go with --before or --reverse; drop those, or --latest")
	}
	query := clientsdk.Query{
		Patterns: c.Patterns, After: c.After, Reverse: c.Reverse, Latest: c.Latest, Limit: protocol.MaxPageEvents, SkipRemoved: c.SkipRemoved,
	}
	query.Allowed = c.Allowed
	if c.Since != nil {
		query.Since = c.Since.Time
	}
	if c.Before != nil {
		query.Before = max(c.Before.ID, 1) // to the client, 0 means no bound
	}
	client, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	return c.printPages(ctx, client, query)
}

// printPages requests each page itself, so that time spent blocked on the output
// does not count towards --timeout.
func (c *historyCmd) printPages(ctx context.Context, client *clientsdk.Client, query clientsdk.Query) error {
	out := newPrinter(c.Pretty)
	var notedSkip bool
	progress := stderr.track("written", !isTerminal(os.Stdout))
	defer progress.stop()
	for !c.countReached(out.printed) {
		if c.Count != nil {
			query.Limit = int(min(*c.Count-out.printed, protocol.MaxPageEvents))
		}
		page, err := callWithTimeout(ctx, c.timeoutFlag, func(ctx context.Context) (protocol.Page, error) { return client.History(ctx, query) })
		if err != nil {
			return err
		}
		if page.Skipped && !notedSkip {
			notedSkip = true
			notef("skipping events that retention has removed")
		}
		if err := c.printPage(out, page); err != nil {
			return err
		} else if !page.More {
			if out.printed == 0 {
				c.suggestPrefixes(ctx, client)
			}
			return nil
		}
		progress.events.Store(out.printed)
		query = query.Next(page)
	}
	return nil
}

func (c *historyCmd) printPage(out *printer, page protocol.Page) error {
	for event, erasure := range pageorder.Entries(page, c.Reverse) {
		var err error
		if event != nil {
			err = out.print(*event)
		} else if c.Notices {
			err = out.printNotice(*erasure)
		}
		if err != nil {
			return err
		}
	}
	return out.flush()
}
