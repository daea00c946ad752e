package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

type subCmd struct {
	clientFlags
	selection
	Last       *int       `placeholder:"N" help:"Start with the newest N events, at most 1000."`
	From       *string    `enum:"now,earliest" placeholder:"now|earliest" help:"Start now, or at the earliest event that is kept. The default is now, and with --latest, earliest."`
	CursorFile cursorFile `placeholder:"PATH" help:"Keep the position in this file, and resume from it if it exists."`
	Consumer   *string    `placeholder:"NAME" help:"Share the events with this consumer's other workers. The relay keeps the position."`
	Partitions *int       `placeholder:"N" help:"How many partitions a new consumer has. The default is 16."`
}

func (*subCmd) Help() string {
	return `The first of these that is there sets the start: the cursor file, --after, --since, --last, --from.
On one stream, it exits when that has ended.

Examples:

  gapless sub 'chat.*' --last 20 --pretty
  gapless sub 'order.*' --latest
  gapless sub 'orders.*' --from earliest --cursor-file orders.cursor >> orders.jsonl
  gapless sub 'orders.*' --consumer archive >> orders.jsonl`
}

func (c *subCmd) Run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	if c.Last != nil && (*c.Last < 0 || *c.Last > protocol.MaxPageEvents) {
		return usagef("--last is %d; give 0 to %d, or use --from earliest", *c.Last, protocol.MaxPageEvents)
	}
	if c.Last != nil && c.Latest {
		return usagef("--latest does not go with --last; drop one of the two")
	}
	if err := c.checkConsumer(); err != nil {
		return err
	}
	follow := c.subscribe
	if c.Consumer != nil {
		follow = c.consume
	}
	err := follow(ctx)
	switch {
	case errors.Is(err, errStreamEnded):
		notef("%s has ended", c.Patterns[0])
		return nil
	case errors.Is(err, context.Canceled), errors.Is(err, errInterrupted):
		return nil // a signal is the usual end
	case exitCode(err) == exitCursor && c.CursorFile != "":
		return fmt.Errorf("%w (to start afresh, delete %s)", err, c.CursorFile)
	}
	return err
}

func (c *subCmd) start() (clientsdk.Start, error) {
	after := c.After
	if c.CursorFile != "" {
		saved, err := c.CursorFile.load()
		if err != nil {
			return clientsdk.Start{}, err
		}
		if saved != nil && c.CursorFile.inFirstReplay() {
			return clientsdk.After(*saved).FirstReplay(), nil
		}
		after = cmp.Or(saved, after)
	}
	switch {
	case after != nil:
		return clientsdk.After(*after), nil
	case c.Since != nil:
		return clientsdk.Since(c.Since.Time), nil
	case c.Last != nil:
		return clientsdk.Last(*c.Last), nil
	case c.From == nil && c.Latest, c.From != nil && *c.From == protocol.FromEarliest:
		return clientsdk.Earliest(), nil
	}
	return clientsdk.Now(), nil
}

func (c *subCmd) subscribe(ctx context.Context) error {
	start, err := c.start()
	if err != nil {
		return err
	}
	if c.SkipRemoved {
		start = start.SkipRemoved()
	}
	if c.Latest {
		start = start.Latest()
	}
	if c.Allowed {
		start = start.Allowed()
	}
	client, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	sub, err := client.Subscribe(ctx, start, c.Patterns...)
	if err != nil {
		return err
	}
	w := subscriptionWriter{sub: sub, out: newPrinter(c.Pretty), file: c.CursorFile, notices: c.Notices}
	if err := w.commit(); err != nil {
		return err
	}
	notef("following %s after %v", strings.Join(c.Patterns, " "), sub.Cursor())
	if c.countReached(0) {
		return nil
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go c.suggestPrefixes(ctx, client)
	if c.isOneStream() {
		w.endsAtFinal = true
		go func(start protocol.Cursor) {
			if endedBy(ctx, client, c.Patterns[0], start) {
				end(errStreamEnded)
			}
		}(sub.Cursor())
	}
	if err = w.run(ctx, c.countReached); errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errStreamEnded) {
		return errStreamEnded
	}
	return err
}

// commitInterval is how often the cursor is saved while events arrive without a
// pause. It bounds how many are printed again after a kill.
const commitInterval = 100 * time.Millisecond

// A subscriptionWriter prints a subscription's events and saves its cursor. The
// cursor is saved only after the events before it are written out, so a crash can
// repeat events but never skip one.
type subscriptionWriter struct {
	sub              *clientsdk.Subscription
	out              *printer
	file             cursorFile
	notices          bool // whether to print those of erases
	endsAtFinal      bool
	saved            *protocol.Cursor
	savedFirstReplay bool
	lastCommit       time.Time
}

func (w *subscriptionWriter) run(ctx context.Context, done func(printed int64) bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var failure error
	commitIfDue := func() {
		if failure == nil && (w.sub.Buffered() == 0 || time.Since(w.lastCommit) >= commitInterval) {
			failure = w.commit()
		}
		if failure != nil {
			stop()
		}
	}
	w.sub.OnCheckpoint(func(protocol.Cursor) { commitIfDue() }) // a quiet stream's cursor moves too
	w.sub.OnSkipped(func(through protocol.Cursor) {
		notef("skipping events up to %d that retention has removed", through.ID)
	})
	w.sub.OnAccess(accessReporter(notef))
	w.sub.OnErased(func(erasure protocol.Erasure) {
		if w.notices && failure == nil {
			failure = w.out.printNotice(erasure) // the checkpoint that follows acts on it
		}
	})
	for event, err := range w.sub.Events(ctx) {
		if err == nil {
			failure = w.out.print(event)
			commitIfDue()
		}
		if failure != nil {
			return failure // the output may lack events, so the cursor must stay
		} else if event.Final && w.endsAtFinal {
			return cmp.Or(w.commit(), errStreamEnded)
		} else if err != nil || done(w.out.printed) {
			return cmp.Or(w.commit(), err)
		}
	}
	return nil
}

// commit writes out every event taken so far, and only then saves the cursor.
func (w *subscriptionWriter) commit() error {
	if err := w.out.flush(); err != nil {
		return err
	}
	cursor, firstReplay := w.sub.Cursor(), w.sub.FirstReplay()
	if w.file != "" && (w.saved == nil || *w.saved != cursor || w.savedFirstReplay != firstReplay) {
		if err := syncOutput(); err != nil {
			return err
		}
		if err := w.file.saveWithMark(cursor, firstReplay); err != nil {
			return err
		}
		w.saved, w.savedFirstReplay = &cursor, firstReplay
	}
	w.lastCommit = time.Now()
	return nil
}
