package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gapless-relay/gapless/migrations"
)

const (
	unfinishedProblem = "The upgrade is not finished, so retention rules, erasing and the list of streams are refused."
	unfinishedRemedy  = "Once no node of v0.1.0 is left, run `gapless migrate finish` as the owner. There is no way back after it."
)

type migrateCmd struct {
	Up     migrateUpCmd     `cmd:"" help:"Create or upgrade the schema. Relays may keep serving."`
	Finish migrateFinishCmd `cmd:"" help:"End an upgrade, once every node is new. Nodes of v0.1.0 then stop working."`
	Down   migrateDownCmd   `cmd:"" help:"Remove the whole schema."`
	Status migrateStatusCmd `cmd:"" help:"Say which version the schema is at."`
}

func (*migrateCmd) Help() string {
	return "Example:\n\n\tgapless migrate up --database-url postgres://owner@db/app"
}

type migrateUpCmd struct {
	databaseFlags
	RelayRole string `placeholder:"ROLE" help:"An existing role to be allowed to run \"gapless serve\"."`
	AppRole   string `placeholder:"ROLE" help:"An existing role to be allowed to publish and read in SQL."`
}

func (*migrateUpCmd) Help() string {
	return "Example:\n\n\tgapless migrate up --database-url postgres://owner@db/app --relay-role relay --app-role app"
}

func (c *migrateUpCmd) Run(ctx context.Context) error {
	change, err := migrations.Up(ctx, c.DatabaseURL, migrations.Roles{Relay: c.RelayRole, App: c.AppRole})
	if err != nil {
		return explainDatabase(err)
	}
	if change.Repaired {
		fmt.Println("The schema had been restored without its rows. Put back those that it needs.")
	}
	if len(change.Steps) == 0 {
		fmt.Printf("Nothing to apply: the schema is up to date, at version %d.\n", change.To)
	} else {
		fmt.Printf("Applied %s.\nThe schema went from version %d to %d.\n", strings.Join(change.Steps, ", "), change.From, change.To)
	}
	if c.RelayRole != "" {
		fmt.Printf("Granted %q what a relay needs.\n", c.RelayRole)
	}
	if c.AppRole != "" {
		fmt.Printf("Granted %q what an application needs.\n", c.AppRole)
	}
	for _, rights := range change.Revoked {
		fmt.Printf("Revoked from %s.\n", rights)
	}
	if len(change.Revoked) > 0 {
		fmt.Println("Only named roles keep rights. If a relay or an application connects as one of these, name it now with --relay-role or --app-role.")
	}
	// The upgrade has worked, so a failure to read its result is not this command's.
	if status, err := migrations.Inspect(ctx, c.DatabaseURL); err == nil {
		sayIfUnfinished(status)
	}
	return nil
}

func sayIfUnfinished(status migrations.Status) {
	if status.Unfinished() {
		fmt.Printf("%s\n%s\n", unfinishedProblem, unfinishedRemedy)
	}
}

type migrateFinishCmd struct{ databaseFlags }

func (*migrateFinishCmd) Help() string {
	return "It allows the features that v0.1.0 lacks, and cannot be undone.\n\n" +
		"Example:\n\n\tgapless migrate finish --database-url postgres://owner@db/app"
}

func (c *migrateFinishCmd) Run(ctx context.Context) error {
	switch finished, err := migrations.Finish(ctx, c.DatabaseURL); {
	case err != nil:
		return explainDatabase(err)
	case finished:
		fmt.Println("Finished the upgrade. Nodes offer its features with no restart, and v0.1.0 can no longer use this database.")
	default:
		fmt.Println("Nothing to finish: every feature may be used already.")
	}
	return nil
}

type migrateDownCmd struct {
	databaseFlags
	Force bool `help:"Go on although it destroys events."`
}

func (*migrateDownCmd) Help() string {
	return "Example:\n\n\tgapless migrate down --database-url postgres://owner@db/app --force"
}

func (c *migrateDownCmd) Run(ctx context.Context) error {
	change, err := migrations.Down(ctx, c.DatabaseURL, c.Force)
	switch {
	case errors.Is(err, migrations.ErrHasEvents):
		return fmt.Errorf("%w, and removing the schema would destroy them; add --force to do so", err)
	case err != nil:
		return explainDatabase(err)
	case len(change.Steps) == 0:
		fmt.Println("Nothing to remove: the database has no gapless schema.")
	default:
		fmt.Printf("Rolled back %s.\nRemoved the schema, which was at version %d.\n", strings.Join(change.Steps, ", "), change.From)
	}
	return nil
}

type migrateStatusCmd struct{ databaseFlags }

func (*migrateStatusCmd) Help() string {
	return "Example:\n\n\tgapless migrate status --database-url postgres://owner@db/app"
}

func (c *migrateStatusCmd) Run(ctx context.Context) error {
	status, err := migrations.Inspect(ctx, c.DatabaseURL)
	switch {
	case err != nil:
		return explainDatabase(err)
	case len(status.Pending) > 0:
		fmt.Printf("The schema is at version %d of %d.\nPending: %s.\nRun `gapless migrate up` to apply them.\n",
			status.Version, status.Latest, strings.Join(status.Pending, ", "))
	case status.Usable() != nil:
		fmt.Printf("This release cannot use the database: %v.\n", status.Usable())
	case status.Version > status.Latest:
		fmt.Printf("The schema is at version %d, newer than this release's %d, which can still use it.\n", status.Version, status.Latest)
	default:
		fmt.Printf("The schema is up to date, at version %d.\n", status.Version)
	}
	sayIfUnfinished(status)
	return nil
}
