package removal

import (
	"context"
	"time"

	"github.com/gapless-relay/gapless/internal/pgpool"
)

// scanPatience is for a count that may read the whole log.
const scanPatience = 15 * time.Minute

// A Rule says how long the streams of a pattern keep their events. Nil bounds nothing.
type Rule struct {
	Pattern   string
	MaxAge    *time.Duration
	MaxEvents *int64
	KeepLast  bool
}

func (r Rule) args() []any { return []any{r.Pattern, r.MaxAge, r.MaxEvents, r.KeepLast} }

func (c *Client) admin(ctx context.Context, sql string, args []any, into ...any) error {
	return asRefusal(c.Writes.Run(ctx, scanPatience, pgpool.Query{SQL: sql, Args: args, Into: into}))
}

// SetRule adds the rule, or replaces that of its pattern.
func (c *Client) SetRule(ctx context.Context, rule Rule) error {
	return c.admin(ctx, `SELECT gapless.set_retention($1, $2, $3, $4)`, rule.args(), nil)
}

// PreviewRule counts the events that the rule would remove now, and their streams.
func (c *Client) PreviewRule(ctx context.Context, rule Rule) (events, streams int64, err error) {
	err = c.admin(ctx, `SELECT events, streams FROM gapless.preview_retention($1, $2, $3, $4)`, rule.args(), &events, &streams)
	return events, streams, err
}

// UnsetRule reports whether the pattern had a rule.
func (c *Client) UnsetRule(ctx context.Context, pattern string) (found bool, err error) {
	err = c.admin(ctx, `SELECT gapless.unset_retention($1)`, []any{pattern}, &found)
	return found, err
}

// Rules lists the rules by pattern. An age of over 290 years is given as that.
func (c *Client) Rules(ctx context.Context) (rules []Rule, err error) {
	err = c.admin(ctx, `SELECT coalesce(json_agg(json_build_object(
		'Pattern', pattern, 'MaxAge', CASE WHEN max_age IS NOT NULL THEN least(extract(epoch FROM max_age) * 1e9, 9.15e18)::bigint END,
		'MaxEvents', max_events, 'KeepLast', keep_last) ORDER BY pattern), '[]') FROM gapless.retention`, nil, &rules)
	return rules, err
}

// PreviewErase counts the stored events that an erase would take.
func (c *Client) PreviewErase(ctx context.Context, target Target) (events int64, err error) {
	err = c.admin(ctx, `SELECT gapless.preview_erase($1, $2, $3)`, []any{target.ID, target.Stream, target.Sender}, &events)
	return events, err
}

// CountEvents returns how many events are kept up to an id.
func (c *Client) CountEvents(ctx context.Context, through int64) (events int64, err error) {
	err = c.admin(ctx, `SELECT gapless.count_events($1)`, []any{through}, &events)
	return events, err
}

// Advance does one step of a node's work toward an erase, for a command that finds no
// node running. It needs the relay's rights, or the owner's.
func (c *Client) Advance(ctx context.Context, p Progress) error {
	if !p.InLog {
		return c.admin(ctx, `CALL gapless.drain_next(1000, 1048576, NULL, NULL, 0, 0)`, nil, make([]any, 10)...)
	}
	return c.admin(ctx, `CALL gapless.upkeep($1, NULL, 0, NULL)`, []any{taskErase}, nil, nil, nil)
}
