package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/gapless-relay/gapless/protocol"
)

// allRights is what gapless.allow takes.
const allRights = "subscribe,publish,ephemeral,end,erase,presence,consume"

// A rightList refuses an empty value, which kong would drop. To disallow, no rights means all.
type rightList []string

func (l *rightList) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("rights")
	if err != nil {
		return err
	}
	known := strings.Split(allRights, ",")
	for right := range strings.SplitSeq(token.String(), ",") {
		if right = strings.TrimSpace(right); !slices.Contains(known, right) {
			return fmt.Errorf("%q is not a right; list one or more of %s, with commas between them", right, strings.Join(known, ", "))
		}
		*l = append(*l, right)
	}
	return nil
}

// grantArguments name one grant. They are pointers, so that an empty one is refused and not taken for absent.
type grantArguments struct {
	Subject  *string `arg:"" optional:"" help:"The \"sub\" of the tokens. Leave it out with --everyone."`
	Pattern  *string `arg:"" optional:"" help:"A stream, a prefix such as 'chat.*', or '*'. A segment {sub} stands for the subject."`
	Everyone bool    `explicit:"" help:"The grant is for every subject."`
}

func (a grantArguments) grant(rights rightList) (grant, error) {
	g := grant{Rights: rights}
	switch {
	case a.Everyone && a.Pattern != nil:
		return g, usagef("--everyone takes the place of the subject; give only a pattern, and quote its star")
	case a.Everyone && a.Subject != nil:
		g.Pattern = *a.Subject // the only argument
	case a.Pattern == nil:
		return g, usagef("an argument is missing; give a subject and a pattern, or --everyone and a pattern")
	default:
		g.Subject, g.Pattern = a.Subject, *a.Pattern
	}
	if _, err := protocol.ParsePatterns(g.Pattern); err != nil {
		return g, usagef("%s", protocol.AsError(err).Message)
	}
	if protocol.IsReserved(g.Pattern) {
		return g, usagef("no grant can name %q; whoever may read a stream may read its presence, so grant that stream", g.Pattern)
	}
	if slices.ContainsFunc(strings.Split(g.Pattern, "."), func(segment string) bool { return segment != "{sub}" && strings.Contains(segment, "{sub}") }) {
		return g, usagef("bad pattern %q; {sub} must be a whole segment, as in user.{sub}.*", g.Pattern)
	}
	return g, checkGrantSubject(g.Subject)
}

func checkGrantSubject(subject *string) error {
	if subject == nil {
		return nil
	}
	if *subject == "*" || strings.EqualFold(*subject, "null") || *subject == everyoneLabel {
		notef("warning: %q is taken as the name of one subject; for every subject, use --everyone", *subject)
	}
	return checkSubject(*subject)
}

func describeHolder(subject *string) string {
	if subject == nil {
		return "every subject"
	}
	return fmt.Sprintf("%q", *subject)
}

type allowCmd struct {
	grantArguments
	Rights rightList `required:"" explicit:"" enum:"${rights}" placeholder:"RIGHT" help:"The rights to add: ${enum}."`
	databaseFlags
}

func (*allowCmd) Help() string {
	return `Only a relay with --stored-grants goes by these grants.

Examples:

  gapless allow bob room.7 --rights subscribe,publish --database-url postgres://app@db/app
  gapless allow --everyone 'user.{sub}.*' --rights subscribe --database-url postgres://app@db/app`
}

func (c *allowCmd) Run(ctx context.Context) error {
	g, err := c.grant(c.Rights)
	if err != nil {
		return err
	}
	return c.withGrants(ctx, func(db grantStore) error {
		if err := db.allow(ctx, g); err != nil {
			return err
		}
		fmt.Printf("Allowed %s on %s for %s.\n", strings.Join(g.Rights, ","), quoteIfUnclear(g.Pattern), describeHolder(g.Subject))
		return nil
	})
}

type disallowCmd struct {
	grantArguments
	Rights rightList `explicit:"" enum:"${rights}" placeholder:"RIGHT" help:"The rights to take away, if not all: ${enum}."`
	databaseFlags
}

func (*disallowCmd) Help() string {
	return "It changes only the grant with exactly that subject and pattern. A token or a broader grant may still give the rights.\n\n" +
		"Example:\n\n\tgapless disallow bob room.7 --database-url postgres://app@db/app"
}

func (c *disallowCmd) Run(ctx context.Context) error {
	g, err := c.grant(c.Rights)
	if err != nil {
		return err
	}
	what := "the grant"
	if len(g.Rights) > 0 {
		what = strings.Join(g.Rights, ",")
	}
	return c.withGrants(ctx, func(db grantStore) error {
		switch found, err := db.disallow(ctx, g); {
		case err != nil:
			return err
		case found:
			fmt.Printf("Removed %s on %s for %s.\n", what, quoteIfUnclear(g.Pattern), describeHolder(g.Subject))
		default:
			fmt.Printf("Nothing to remove: there is no such grant on exactly %s for %s.\n", quoteIfUnclear(g.Pattern), describeHolder(g.Subject))
		}
		return nil
	})
}
