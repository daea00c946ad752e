package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/docker/go-units"

	"github.com/gapless-relay/gapless/internal/removal"
	"github.com/gapless-relay/gapless/protocol"
)

const (
	streamsAtTerminal = 50
	// mostStreams bounds the one statement that reads them.
	mostStreams = 1_000_000
)

type streamsCmd struct {
	Patterns []string `arg:"" optional:"" name:"pattern" help:"A stream name, or a prefix such as 'chat.*'. The default is every stream."`
	Sort     string   `enum:"name,bytes,events,recent" default:"name" placeholder:"name|bytes|events|recent" help:"The order. The largest or most recent come first."`
	Count    *int     `placeholder:"N" help:"Print only the first N. The default is 50 at a terminal, and else all."`
	JSON     bool     `name:"json" help:"Print one JSON object a line."`
	databaseFlags
}

func (*streamsCmd) Help() string {
	return "Example:\n\n\tgapless streams 'room.*' --sort bytes --database-url postgres://relay@db/app"
}

func (c *streamsCmd) ranking() (removal.Ranking, error) {
	ranking := removal.Ranking{Order: c.Sort, Limit: mostStreams}
	if c.Count != nil {
		ranking.Limit = *c.Count
	} else if isTerminal(os.Stdout) {
		ranking.Limit = streamsAtTerminal
	}
	if ranking.Limit < 0 || ranking.Limit > mostStreams {
		return ranking, usagef("--count is %d; give 0 to %d", ranking.Limit, mostStreams)
	}
	if len(c.Patterns) > 0 {
		patterns, err := protocol.ParsePatterns(c.Patterns...)
		if err != nil {
			return ranking, usageError{err}
		}
		ranking.Patterns = &patterns
	}
	return ranking, nil
}

func (c *streamsCmd) Run(ctx context.Context) error {
	ranking, err := c.ranking()
	if err != nil {
		return err
	}
	db, schema, err := c.openStore(ctx, "")
	if err != nil {
		return err
	}
	defer db.Close()
	if schema.Unfinished() {
		return errors.New("streams are counted only once the database's upgrade is finished; when every node is new, run `gapless migrate finish`")
	}
	ranked, err := retried(ctx, func() (removal.Ranked, error) { return db.Removal().RankStreams(ctx, ranking) })
	if err != nil {
		return explainDatabase(err)
	}
	if c.JSON {
		err = writeJSONLines(stdout{}, ranked.First)
	} else {
		_, err = io.WriteString(stdout{}, streamTable(ranked.First))
	}
	if shown := int64(len(ranked.First)); err == nil && shown < ranked.Streams {
		notef("these are %d of %d streams, which hold %d events and %s in all; --count shows more", shown, ranked.Streams, ranked.Events, units.BytesSize(float64(ranked.Bytes)))
	}
	return err
}

func streamTable(streams []protocol.StreamInfo) string {
	rows := []byte("STREAM\tEVENTS\tBYTES\tNEWEST\tLAST EVENT\n")
	for _, s := range streams {
		rows = fmt.Appendf(rows, "%s\t%d\t%s\t%d\t%s\n",
			quoteIfUnclear(s.Stream), s.Events, units.BytesSize(float64(s.Bytes)), s.Newest, time.UnixMicro(s.NewestTS).Format(time.RFC3339))
	}
	return aligned(string(rows))
}
