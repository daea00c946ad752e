package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

type membersCmd struct {
	Stream string `arg:"" help:"One stream's name."`
	JSON   bool   `name:"json" help:"Print one JSON object a line."`
	clientFlags
	timeoutFlag
}

func (*membersCmd) Help() string {
	return "To follow who comes and goes, use \"gapless sub '$presence.STREAM'\".\n\nExample:\n\n\tgapless members room.7"
}

func (c *membersCmd) Run(ctx context.Context) error {
	if err := protocol.CheckStream(c.Stream); err != nil {
		return usageError{err}
	}
	client, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	query := clientsdk.MemberQuery{Stream: c.Stream, Limit: protocol.MaxPageEvents}
	for header := "MEMBER\tSINCE\tDATA\n"; ; header = "" {
		page, err := callWithTimeout(ctx, c.timeoutFlag, func(ctx context.Context) (protocol.Roster, error) { return client.Members(ctx, query) })
		if err != nil {
			return err
		}
		if err := c.printPage(header, page.Members); err != nil || !page.More || len(page.Members) == 0 {
			return err
		}
		query.After = page.Members[len(page.Members)-1].Member
	}
}

// printPage aligns the columns within one page.
func (c *membersCmd) printPage(header string, members []protocol.Member) error {
	if c.JSON {
		return writeJSONLines(stdout{}, members)
	}
	rows := []byte(header)
	for _, m := range members {
		rows = fmt.Appendf(rows, "%s\t%s\t%s\n", quoteIfUnclear(m.Member), time.UnixMicro(m.Since).Format(time.RFC3339), escapeControls(string(m.Data)))
	}
	_, err := io.WriteString(stdout{}, aligned(string(rows)))
	return err
}
