package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/internal/consumeradmin"
	"github.com/gapless-relay/gapless/protocol"
)

// patternsShown keeps a row of the table to about a line.
const patternsShown = 3

type consumersListCmd struct {
	JSON bool `name:"json" help:"Print one JSON object a line."`
	databaseFlags
}

func (*consumersListCmd) Help() string {
	return "Example:\n\n\tgapless consumers list --json --database-url postgres://app@db/app"
}

func (c *consumersListCmd) Run(ctx context.Context) error {
	return c.withConsumers(ctx, func(db consumeradmin.Client) error {
		all, err := retried(ctx, func() (all []consumeradmin.Consumer, err error) {
			err = db.Each(ctx, func(consumer consumeradmin.Consumer) { all = append(all, consumer) })
			return all, err
		})
		if err != nil {
			return err
		} else if c.JSON {
			return writeJSONLines(stdout{}, all)
		}
		_, err = io.WriteString(stdout{}, consumerTable(all))
		return err
	})
}

// consumerTable ends with a line for each thing that keeps a consumer from going on.
func consumerTable(all []consumeradmin.Consumer) string {
	rows, notes := "NAME\tWORKERS\tWAITING\tOLDEST\tPARKED\tSTATE\tPATTERNS\n", ""
	for _, c := range all {
		name, waiting, oldest := quoteIfUnclear(c.Name), strconv.FormatInt(c.Waiting, 10), "-"
		if c.Waiting >= consumeradmin.MaxWaiting {
			waiting += "+"
		}
		if c.Waiting > 0 {
			oldest = (time.Duration(c.OldestWaitingSeconds) * time.Second).String()
		}
		rows += fmt.Sprintf("%s\t%d\t%s\t%s\t%d\t%s\t%s\n", name, c.Workers, waiting, oldest, c.Parked, consumerState(c), firstFew(c.Patterns, patternsShown))
		if c.Expired {
			notes += fmt.Sprintf("%s: events were removed before it handled them. It stays stopped until `gapless consumers reset`.\n", name)
		}
		for _, b := range c.Blocked {
			holder := "prepared"
			if b.PID != nil {
				holder = fmt.Sprint("pid ", *b.PID)
			}
			notes += fmt.Sprintf("%s: partition %d waits for a transaction (%s) that has been open for %v.\n", name, b.Partition, holder, time.Duration(b.Seconds)*time.Second)
		}
	}
	if notes != "" {
		notes = "\n" + notes
	}
	return aligned(rows) + notes
}

func consumerState(c consumeradmin.Consumer) string {
	switch {
	case c.Expired:
		return "expired"
	case len(c.Blocked) > 0:
		return "blocked"
	case c.Workers == 0:
		return "stopped"
	}
	return "running"
}

// firstFew lists some of the names, and counts the rest.
func firstFew(names []string, most int) string {
	var shown []string
	for _, name := range names[:min(most, len(names))] {
		shown = append(shown, quoteIfUnclear(name))
	}
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), len(names)-most)
	}
	return strings.Join(shown, ", ")
}

type consumersParkedCmd struct {
	consumerName
	JSON bool `name:"json" help:"Print one JSON object a line, with the event's data."`
	databaseFlags
}

func (*consumersParkedCmd) Help() string {
	return "Example:\n\n\tgapless consumers parked mailer --json --database-url postgres://app@db/app"
}

func (c *consumersParkedCmd) Run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	return c.withConsumers(ctx, func(db consumeradmin.Client) error {
		header := "ID\tSTREAM\tATTEMPTS\tPARKED AT\tERROR\n"
		for after := int64(0); ; header = "" {
			page, err := retried(ctx, func() (*consumeradmin.ParkedPage, error) {
				return db.Parked(ctx, c.Name, consumeradmin.AllStreams, after, protocol.MaxPageEvents)
			})
			if err != nil {
				return err
			}
			if _, err := io.WriteString(stdout{}, c.format(header, page.Parked)); err != nil || !page.More {
				return err
			}
			after = page.Next
		}
	})
}

// format aligns the columns within one page.
func (c *consumersParkedCmd) format(header string, page []consumeradmin.Parked) string {
	var text []byte
	if c.JSON {
		for _, p := range page {
			text = append(p.AppendJSON(text), '\n')
		}
		return escapeControls(string(text))
	}
	for _, p := range page {
		text = fmt.Appendf(text, "%d\t%s\t%d\t%s\t%q\n", p.ID, quoteIfUnclear(p.Stream), p.Attempts, time.UnixMicro(p.ParkedAt).UTC().Format(time.RFC3339), p.Error)
	}
	return aligned(header + string(text))
}
