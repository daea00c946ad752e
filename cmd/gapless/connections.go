package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/gapless-relay/gapless/internal/inquiry"
)

type connectionsCmd struct {
	Subject *string `placeholder:"SUBJECT" help:"Print only this subject's connections."`
	Behind  bool    `help:"Print only those that are 2 s or more behind."`
	JSON    bool    `name:"json" help:"Print one JSON object a line."`
	databaseFlags
}

func (*connectionsCmd) Help() string {
	return "It asks every node through the database, and names those that do not answer.\n\n" +
		"Example:\n\n\tgapless connections --behind --database-url postgres://relay@db/app"
}

func (c *connectionsCmd) Run(ctx context.Context) error {
	db, schema, err := c.openStore(ctx, "")
	if err != nil {
		return err
	}
	defer db.Close()
	if schema.Unfinished() {
		return errors.New("listing connections needs the database's upgrade to be finished; once every node is new, run `gapless migrate finish`")
	}
	result, err := db.Inquiries().Ask(ctx, inquiry.Filter{Subject: c.Subject, Behind: c.Behind})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w before the nodes answered; run this again", errInterrupted)
	} else if err != nil {
		return explainDatabase(err)
	}
	defer noteOmissions(result)
	if c.JSON {
		return writeJSONLines(stdout{}, result.Connections())
	}
	_, err = io.WriteString(stdout{}, connectionTable(result.Connections()))
	return err
}

func connectionTable(all []inquiry.Connection) string {
	var rows strings.Builder
	rows.WriteString("NODE\tCONN\tSUBJECT\tTRANSPORT\tPEER\tSTATE\tBEHIND\tPATTERNS\n")
	for _, c := range all {
		subject := "(none)"
		if c.Subject != "" {
			subject = quoteIfUnclear(c.Subject)
		}
		fmt.Fprintf(&rows, "%s\t%s\t%s\t%s\t%s\t%s\t%v\t%s\n", quoteIfUnclear(c.Node), c.Conn, subject, c.Transport, quoteIfUnclear(c.Peer),
			c.State, time.Duration(c.BehindSeconds)*time.Second, patternsCell(c))
	}
	return aligned(rows.String())
}

func patternsCell(c inquiry.Connection) string {
	if len(c.Patterns) == 0 {
		return "-"
	}
	shown := min(len(c.Patterns), patternsShown)
	cell := firstFew(c.Patterns[:shown], shown)
	if more := len(c.Patterns) - shown + c.MorePatterns; more > 0 {
		cell += fmt.Sprintf(" and %d more", more)
	}
	if len(c.Consumers) > 0 {
		cell += " (works for " + firstFew(c.Consumers, patternsShown) + ")"
	}
	return cell
}

// noteOmissions says what the list lacks.
func noteOmissions(result inquiry.Result) {
	if len(result.Answers)+len(result.Missing) == 0 {
		notef("no node is running on this database")
	}
	for _, a := range result.Answers {
		if len(a.Connections) < a.Matched {
			notef("warning: node %s listed only the %d furthest behind of %d connections; narrow the list with --subject or --behind",
				quoteIfUnclear(a.Node), len(a.Connections), a.Matched)
		}
	}
	for _, node := range result.Missing {
		if node.HasLease {
			notef("warning: node %s did not answer in %v, so its connections are missing; it is overloaded or frozen, or has just died",
				quoteIfUnclear(node.Name), inquiry.Patience)
		} else {
			notef("warning: node %s has lost its lease; it was killed, is frozen, or cannot write to the database", quoteIfUnclear(node.Name))
		}
	}
}
