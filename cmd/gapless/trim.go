package main

import (
	"context"
	"fmt"
	"math"
	"os"
)

type trimCmd struct {
	databaseFlags
	Through int64 `required:"" placeholder:"ID" help:"The newest event to remove."`
	DryRun  bool  `help:"Say what would be removed, and remove nothing."`
	Force   bool  `help:"At a terminal, go on although the id is beyond the newest event."`
}

func (*trimCmd) Help() string {
	return "It ignores the retention rules, and removes from every stream. A subscriber whose cursor is older is told so, with cursor_expired.\n\n" +
		"Example:\n\n\tgapless trim --database-url postgres://relay@db/app --through 1000000"
}

func (c *trimCmd) Run(ctx context.Context) error {
	if c.Through < 1 {
		return usagef("--through is %d; give an event's id, 1 or more", c.Through)
	}
	return c.withStore(ctx, func(db adminStore) error {
		if rules, err := db.Rules(ctx); err == nil && len(rules) > 0 {
			notef("trim ignores the retention rules, and removes from every stream")
		}
		if c.DryRun {
			return c.preview(ctx, db)
		}
		// A script may give a huge id on purpose, to empty the log.
		if !c.Force && isTerminal(os.Stdin) && isTerminal(os.Stdout) {
			if err := c.refuseBeyondHead(ctx, db); err != nil {
				return err
			}
		}
		return c.trim(ctx, db)
	})
}

func (c *trimCmd) refuseBeyondHead(ctx context.Context, db adminStore) error {
	status, err := db.Status(ctx)
	if err == nil && c.Through > status.Head.ID {
		return usagef("--through %d is beyond the newest event, %d, so the whole log would go; check the id, or add --force", c.Through, status.Head.ID)
	}
	return err
}

func (c *trimCmd) preview(ctx context.Context, db adminStore) error {
	status, err := db.Status(ctx)
	if err != nil {
		return err
	}
	through := min(c.Through, status.Head.ID)
	if through <= status.Floor.ID {
		fmt.Printf("Would remove 0 events. The floor is %d.\n", status.Floor.ID)
		return nil
	}
	removed, err := db.CountEvents(ctx, through)
	if err != nil {
		return err
	}
	all, err := db.CountEvents(ctx, math.MaxInt64)
	if err != nil {
		return err
	}
	fmt.Printf("Would remove %d events, through id %d, and keep %d.\n", removed, through, max(all-removed, 0))
	return nil
}

func (c *trimCmd) trim(ctx context.Context, db adminStore) error {
	progress := stderr.track("removed", true)
	removed, floor, err := db.Trim(ctx, c.Through, progress.events.Store)
	progress.stop()
	switch {
	case err != nil:
		return fmt.Errorf("stopped after removing %d events, so run it again: %w", removed, err)
	case removed == 0:
		fmt.Printf("Removed 0 events. The floor is %d.\n", floor)
	default:
		fmt.Printf("Removed %d events, through id %d. The floor is now %d.\n", removed, floor, floor)
	}
	return nil
}
