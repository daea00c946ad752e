package torture

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/protocol"
)

// changeInterval is about how often each of the two granters changes a grant.
const changeInterval = 200 * time.Millisecond

var (
	// Only the first has a claim in its token. Unless its name is escaped, the second would reach "inbox.ann.x.new".
	accounts = []account{{"ann", "ann", []string{"room.lobby"}}, {"ann.x", "ann%2Ex", nil}, {"$*%", "%24%2A%25", nil}}

	privateStreams = []string{
		"room.lobby", "room.0", "room.1", "room.2", "room.deep.0", "room.deep.1",
		"inbox.ann.new", "inbox.ann.x.new", "inbox.ann%2Ex.new", "inbox.%24%2A%25.new",
	}
)

// storedGrants overlap, so that taking one may take nothing away. The first ones change most often.
func storedGrants() []grant {
	grants := []grant{{"", "inbox.{sub}.*"}}
	for _, pattern := range []string{"room.0", "room.deep.*", "room.1", "room.deep.0", "room.2"} {
		for _, a := range accounts {
			grants = append(grants, grant{a.Subject, pattern})
		}
	}
	return slices.Insert(grants, 8, grant{"", "room.1"}, grant{accounts[2].Subject, "room.*"})
}

// In the accessWorkload, transactions allow with a welcome and disallow with a secret, while members read by every way out.
type accessWorkload struct{}

func (accessWorkload) rules() []*rule { return nil }

func (accessWorkload) writers(r *round) []job {
	chatter := &publisher{name: "rooms", rate: 80, keys: true, shape: drawChatter, via: &socketTransport{round: r}}
	return []job{r.changeGrants, r.changeGrants, func(ctx context.Context, dice *rand.Rand) { r.publishAll(ctx, chatter, dice) }}
}

// drawChatter has enough large events to give members gaps, and so repairs under changing rights.
func drawChatter(dice *rand.Rand) (stream string, pad int) {
	switch n := dice.IntN(40); {
	case n == 0:
		pad = largestPad
	case n < 4:
		pad = heavyPad
	}
	return pick(dice, privateStreams), pad
}

// changeGrants sends each transaction once. Some are rolled back, and of some it never learns the outcome.
func (r *round) changeGrants(ctx context.Context, dice *rand.Rand) {
	p, grants := &publisher{name: "granter", atomic: true, via: &sqlTransport{round: r, rollsBack: true}}, storedGrants()
	defer p.via.close()
	for sleep(r.load, between(dice, 0, 2*changeInterval)) {
		c := &change{grant: grants[dice.IntN(1+dice.IntN(len(grants)))], Allows: dice.IntN(5) < 3, Rights: []string{"subscribe"}}
		if whole := dice.IntN(2) == 0; whole && c.Allows {
			c.Rights = append(c.Rights, "publish")
		} else if whole {
			c.Rights = nil
		}
		covered := slices.DeleteFunc(slices.Clone(privateStreams), func(stream string) bool {
			return !slices.ContainsFunc(accounts, func(a account) bool { return c.covers(&member{account: a}, stream) })
		})
		batch := r.draft(p, 1, func(int) (string, int) { return pick(dice, covered), 0 })
		r.with(func(*history) { batch[0].Change = c })
		r.deliver(ctx, p, batch)
	}
}

// queue adds the change to a transaction. The lock keeps any other change of the grant from coming between it and its event.
func (c *change) queue(statements *pgx.Batch) {
	statements.Queue(`SELECT pg_advisory_xact_lock(hashtext($1), hashtext($2))`, c.Subject, c.Pattern)
	sql := `SELECT gapless.disallow(nullif($1, ''), $2, $3)`
	if c.Allows {
		sql = `SELECT gapless.allow(nullif($1, ''), $2, $3)`
	}
	statements.Queue(sql, c.Subject, c.Pattern, c.Rights)
}

func (accessWorkload) readers(r *round) (jobs []job) {
	everything := []string{"room.*", "inbox.*"}
	for i, role := range []struct {
		member
		read func(*memberReader, context.Context, int)
	}{
		{member{subscriber: subscriber{Name: "member", Patterns: everything, Syncs: true}, Allowed: true, Told: true}, (*memberReader).readSocket},
		{member{subscriber: subscriber{Name: "member-slow", Patterns: everything, Syncs: true, Slow: true}, Allowed: true, Told: true}, (*memberReader).readSocket},
		{member{subscriber: subscriber{Name: "member-bare-slow", Patterns: everything, Slow: true}, Allowed: true, Told: true}, (*memberReader).readSocket},
		{member{subscriber: subscriber{Name: "member-untold", Patterns: []string{"*"}}, Allowed: true}, (*memberReader).readSocket},
		{member{subscriber: subscriber{Name: "member-named", Patterns: []string{"room.0", "room.deep.1"}}, Allowed: true, Told: true}, (*memberReader).readSocket},
		{member{subscriber: subscriber{Name: "member-sse", Patterns: everything}, Allowed: true, Told: true}, (*memberReader).readSSE},
		{member{subscriber: subscriber{Name: "member-sse-slow", Patterns: everything, Slow: true}, Allowed: true, Told: true}, (*memberReader).readSSE},
		{member{subscriber: subscriber{Name: "member-pages", Patterns: everything}, Allowed: true}, (*memberReader).readPage},
		{member{subscriber: subscriber{Name: "member-pages-slow", Patterns: everything, Slow: true}, Allowed: true}, (*memberReader).readPage},
		{member{subscriber: subscriber{Name: "strict", Patterns: []string{"room.0"}, Syncs: true}, Told: true}, (*memberReader).readSocket},
		{member{subscriber: subscriber{Name: "strict-slow", Patterns: []string{"room.deep.*", "room.1"}, Slow: true}}, (*memberReader).readSocket},
		{member{subscriber: subscriber{Name: "strict-sse", Patterns: []string{"room.0"}}}, (*memberReader).readSSE},
		{member{subscriber: subscriber{Name: "strict-pages", Patterns: []string{"room.0"}}}, (*memberReader).readPage},
	} {
		role.account = accounts[i%len(accounts)]
		r.with(func(h *history) { h.Access.Members = append(h.Access.Members, &role.member) })
		jobs = append(jobs, func(ctx context.Context, dice *rand.Rand) {
			reader := &memberReader{round: r, member: &role.member, dice: dice, cursor: r.h.Base}
			for sleep(ctx, retryPause) {
				role.read(reader, ctx, dice.IntN(nodeCount))
			}
		})
	}
	return jobs
}

func (accessWorkload) caughtUp(h *history) bool {
	return !slices.ContainsFunc(h.Access.Members, h.memberIsBehind)
}

func (accessWorkload) tally(h *history) map[string]int64 {
	var rolledBack, deliveries, changes, repairs, forbidden int64
	for _, p := range h.Publishes {
		if p.Change != nil && p.RolledBack {
			rolledBack++
		}
	}
	for _, m := range h.Access.Members {
		for _, w := range m.Watches {
			var resets int64
			for _, n := range w.Notes {
				switch {
				case n.durable():
					deliveries++
				case n.Kind == gotAccess && n.Access.Reset:
					resets++
				case n.Kind == gotAccess:
					changes++
				case n.Code == protocol.CodeForbidden:
					forbidden++
				}
			}
			repairs += max(resets-1, 0)
		}
	}
	return map[string]int64{
		"grants changed":                      int64(len(h.Access.Announcements)),
		"grants' changes rolled back":         rolledBack,
		"members' deliveries checked":         deliveries,
		"members' live ACCESS frames checked": changes,
		"members' resets after the first":     repairs,
		"members' refusals as forbidden":      forbidden,
	}
}
