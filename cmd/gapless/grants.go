package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// everyoneLabel stands for every subject in a table. A subject of that name is shown in quotes.
const everyoneLabel = "(everyone)"

type grantsCmd struct {
	Subject  *string `arg:"" optional:"" help:"Print only this subject's own grants."`
	Everyone bool    `explicit:"" help:"Print only the grants that are for every subject."`
	JSON     bool    `name:"json" help:"Print one JSON object a line."`
	databaseFlags
}

func (*grantsCmd) Help() string {
	return "Example:\n\n\tgapless grants bob --database-url postgres://app@db/app"
}

func (c *grantsCmd) Run(ctx context.Context) error {
	if c.Everyone && c.Subject != nil {
		return usagef("--everyone takes the place of the subject; give one of the two")
	} else if err := checkGrantSubject(c.Subject); err != nil {
		return err
	}
	header := "SUBJECT\tPATTERN\tRIGHTS\n"
	printPage := func(page []grant) (err error) {
		var text bytes.Buffer
		if c.JSON {
			err = writeJSONLines(&text, page)
		} else {
			err = writeGrantTable(&text, header, page)
		}
		if header = ""; err == nil {
			_, err = text.WriteTo(stdout{})
		}
		return err
	}
	return c.withGrants(ctx, func(db grantStore) error {
		first, err := db.grantsOf(ctx, c.Subject)
		if err != nil {
			return err
		} else if c.Subject != nil || c.Everyone {
			return printPage(first)
		}
		for after := (grant{Subject: new("")}); ; first = nil {
			page, err := db.namedGrantsAfter(ctx, after)
			if err != nil {
				return err
			}
			if err := printPage(append(first, page...)); err != nil || len(page) < grantsPerPage {
				return err
			}
			after = page[len(page)-1]
		}
	})
}

// writeGrantTable aligns the columns within one page.
func writeGrantTable(w io.Writer, header string, page []grant) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(table, header) // it only buffers until Flush
	for _, g := range page {
		subject := everyoneLabel
		if g.Subject != nil {
			subject = quoteIfUnclear(*g.Subject)
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", subject, quoteIfUnclear(g.Pattern), quoteIfUnclear(strings.Join(g.Rights, ",")))
	}
	return table.Flush()
}
