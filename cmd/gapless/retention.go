package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gapless-relay/gapless/internal/removal"
	"github.com/gapless-relay/gapless/protocol"
)

type retentionCmd struct {
	Set   retentionSetCmd   `cmd:"" help:"Add a pattern's rule, or replace it."`
	Unset retentionUnsetCmd `cmd:"" help:"Remove a pattern's rule."`
	List  retentionListCmd  `cmd:"" help:"Print the rules."`
}

func (*retentionCmd) Help() string {
	return "The most specific pattern rules a stream. A relay's --retention covers the streams with no rule.\n\n" +
		"Example:\n\n\tgapless retention set 'notif.*' --max-age 7d --database-url postgres://app@db/app"
}

type retentionSetCmd struct {
	Pattern   string    `arg:"" help:"A stream, a prefix such as 'chat.*', or '*'."`
	MaxAge    *duration `explicit:"" placeholder:"DURATION" help:"Remove events that are older than this."`
	MaxEvents *int64    `explicit:"" placeholder:"N" help:"Keep only the newest N events of each stream."`
	KeepLast  bool      `explicit:"" help:"Spare each stream's newest event from --max-age."`
	DryRun    bool      `help:"Say what the rule would remove now, and change nothing."`
	databaseFlags
}

func (*retentionSetCmd) Help() string {
	return "With neither --max-age nor --max-events, the streams keep their events for ever.\n\n" +
		"Example:\n\n\tgapless retention set 'room.*' --max-events 1000 --database-url postgres://app@db/app"
}

func (c *retentionSetCmd) Run(ctx context.Context) error {
	rule := removal.Rule{Pattern: c.Pattern, MaxAge: (*time.Duration)(c.MaxAge), MaxEvents: c.MaxEvents, KeepLast: c.KeepLast}
	if err := checkRule(rule); err != nil {
		return err
	}
	return c.withStore(ctx, func(db adminStore) error {
		err := retryTimeouts(ctx, func() (bool, error) { return false, c.apply(ctx, db.Removal(), rule) })
		return explainAppRights(err)
	})
}

func (c *retentionSetCmd) apply(ctx context.Context, client *removal.Client, rule removal.Rule) error {
	if c.DryRun {
		events, streams, err := client.PreviewRule(ctx, rule)
		if err == nil {
			fmt.Printf("Would remove %d events now, from %d streams.\n", events, streams)
		}
		return err
	}
	err := client.SetRule(ctx, rule)
	if err == nil {
		fmt.Printf("Each stream of %s now keeps %s.\n", rule.Pattern, describeRule(rule))
	}
	return err
}

func checkRule(rule removal.Rule) error {
	switch _, err := protocol.ParsePatterns(rule.Pattern); {
	case err != nil:
		return usagef("%s", protocol.AsError(err).Message)
	case rule.MaxAge != nil && *rule.MaxAge < time.Microsecond:
		return usagef("--max-age is %v; give a time such as 7d, or leave it out to keep events of any age", *rule.MaxAge)
	case rule.MaxEvents != nil && *rule.MaxEvents < 1:
		return usagef("--max-events is %d; give 1 or more, or leave it out to keep any number", *rule.MaxEvents)
	case rule.KeepLast && rule.MaxAge == nil:
		return usagef("--keep-last only spares an event from --max-age; give that too, or leave --keep-last out")
	}
	return nil
}

func describeRule(rule removal.Rule) string {
	text := "its events"
	if rule.MaxEvents != nil {
		text = fmt.Sprintf("its newest %d events", *rule.MaxEvents)
	}
	if rule.MaxAge != nil {
		text += " for " + formatDuration(*rule.MaxAge)
	} else if rule.MaxEvents == nil {
		text += " for ever"
	}
	if rule.KeepLast {
		text += ", and the last one for ever"
	}
	return text
}

type retentionUnsetCmd struct {
	Pattern string `arg:"" help:"The rule's pattern, as it was set."`
	databaseFlags
}

func (*retentionUnsetCmd) Help() string {
	return "Its streams fall to the next broader rule, or else to --retention, which may remove their events at once.\n\n" +
		"Example:\n\n\tgapless retention unset 'notif.*' --database-url postgres://app@db/app"
}

func (c *retentionUnsetCmd) Run(ctx context.Context) error {
	if err := checkRule(removal.Rule{Pattern: c.Pattern}); err != nil {
		return err
	}
	return c.withStore(ctx, func(db adminStore) error {
		switch found, err := retried(ctx, func() (bool, error) { return db.Removal().UnsetRule(ctx, c.Pattern) }); {
		case err != nil:
			return explainAppRights(err)
		case found:
			fmt.Printf("Removed the rule of %s.\n", c.Pattern)
		default:
			fmt.Printf("Nothing to remove: %s has no rule of its own.\n", c.Pattern)
		}
		return nil
	})
}

type retentionListCmd struct {
	JSON bool `name:"json" help:"Print one JSON object a line."`
	databaseFlags
}

func (*retentionListCmd) Help() string {
	return "Example:\n\n\tgapless retention list --database-url postgres://app@db/app"
}

func (c *retentionListCmd) Run(ctx context.Context) error {
	return c.withStore(ctx, func(db adminStore) error {
		rules, err := db.Rules(ctx)
		if err != nil {
			return explainAppRights(err)
		} else if c.JSON {
			return printRulesAsJSON(rules)
		}
		return printRuleTable(rules)
	})
}

func printRulesAsJSON(rules []removal.Rule) error {
	encoder := json.NewEncoder(stdout{})
	encoder.SetEscapeHTML(false)
	for _, rule := range rules {
		// Scripts rely on these names.
		line := struct {
			Pattern   string   `json:"pattern"`
			MaxAge    *float64 `json:"max_age_seconds"`
			MaxEvents *int64   `json:"max_events"`
			KeepLast  bool     `json:"keep_last"`
		}{Pattern: rule.Pattern, MaxEvents: rule.MaxEvents, KeepLast: rule.KeepLast}
		if rule.MaxAge != nil {
			line.MaxAge = new(rule.MaxAge.Seconds())
		}
		if err := encoder.Encode(line); err != nil {
			return err
		}
	}
	return nil
}

func printRuleTable(rules []removal.Rule) error {
	var rows strings.Builder
	rows.WriteString("PATTERN\tMAX AGE\tMAX EVENTS\tKEEP LAST\n")
	for _, rule := range rules {
		age, events, keepLast := "-", "-", "no"
		if rule.MaxAge != nil {
			age = formatDuration(*rule.MaxAge)
		}
		if rule.MaxEvents != nil {
			events = strconv.FormatInt(*rule.MaxEvents, 10)
		}
		if rule.KeepLast {
			keepLast = "yes"
		}
		fmt.Fprintf(&rows, "%s\t%s\t%s\t%s\n", rule.Pattern, age, events, keepLast)
	}
	table := tabwriter.NewWriter(stdout{}, 0, 0, 2, ' ', 0)
	if _, err := fmt.Fprint(table, rows.String()); err != nil {
		return err
	}
	return table.Flush()
}
