package torture

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// eraseTimeout is how long the harness waits for an erase, and for a reading of what it erased.
const eraseTimeout = 2 * time.Second

var (
	// rulePatterns lie within one another, and around the keptStreams.
	rulePatterns = []string{"a.*", "a.1", "a.2.*", "b.*", "b.1", "c"}
	// keptStreams always have a rule that keeps them for ever, so their readers must never expire.
	keptStreams = []string{"a.0", "b.0"}
)

var removalFaults = []fault{
	{"set a rule by age", func(r *round, ctx context.Context, dice *rand.Rand) {
		r.changeRule(ctx, rule{Pattern: pick(dice, rulePatterns), MaxAge: time.Duration(1+dice.IntN(8)) * time.Second, KeepLast: dice.IntN(2) == 0})
	}},
	{"set a rule by count", func(r *round, ctx context.Context, dice *rand.Rand) {
		r.changeRule(ctx, rule{Pattern: pick(dice, rulePatterns), MaxEvents: 1 + dice.IntN(600)})
	}},
	{"unset a rule", func(r *round, ctx context.Context, dice *rand.Rand) {
		r.changeRule(ctx, rule{Pattern: pick(dice, rulePatterns)})
	}},
	{"erase an event from SQL", erasing((*round).eraseInSQL, func(e event) erase { return erase{ID: e.ID} })},
	{"erase a stream from SQL", erasing((*round).eraseInSQL, func(e event) erase { return erase{Stream: e.Stream} })},
	{"erase a sender from SQL", erasing((*round).eraseInSQL, func(e event) erase { return erase{Sender: e.From} })},
	{"erase an event by DELETE", erasing((*round).eraseByHTTP, func(e event) erase { return erase{ID: e.ID, Stream: e.Stream} })},
	{"erase a stream by DELETE", erasing((*round).eraseByHTTP, func(e event) erase { return erase{Stream: e.Stream} })},
}

func pick(dice *rand.Rand, list []string) string { return list[dice.IntN(len(list))] }

// changeRule sets a rule, or unsets its pattern if it has no bound, and tries until that is confirmed.
func (r *round) changeRule(ctx context.Context, next rule) {
	sql, args := `SELECT gapless.unset_retention($1)`, []any{next.Pattern}
	if next.MaxAge > 0 || next.MaxEvents > 0 {
		sql = `SELECT gapless.set_retention($1, nullif($2::interval, '0'), nullif($3::bigint, 0), $4)`
		args = append(args, next.MaxAge, next.MaxEvents, next.KeepLast)
		r.with(func(h *history) {
			next.Sent = r.now()
			h.Rules = append(h.Rules, &next)
		})
	}
	if !await(ctx, func() bool { return execOnce(ctx, r.observer.url, sql, args...) == nil }) {
		r.t.Errorf("the rule for %s could never be changed", next.Pattern)
		return
	}
	r.with(func(h *history) {
		for _, earlier := range h.Rules {
			if earlier != &next && earlier.Pattern == next.Pattern && earlier.Replaced == 0 {
				earlier.Replaced = r.now()
			}
		}
	})
}

// erasing makes a fault that erases around a recent event, which rings and queues are
// likely to hold, and then asks a node for that event again.
func erasing(send func(*round, context.Context, erase, int) bool, target func(event) erase) func(*round, context.Context, *rand.Rand) {
	return func(r *round, ctx context.Context, dice *rand.Rand) {
		back, sendTo, readFrom := 1+dice.IntN(1<<dice.IntN(11)), dice.IntN(nodeCount), dice.IntN(nodeCount)
		var before, victim row
		var e erase
		r.with(func(h *history) {
			for i := len(h.Log) - back; i > 0 && victim.ID == 0; i-- {
				if !h.Log[i].Notice && !h.Log[i].reserved() {
					before, victim, e = h.Log[i-1], h.Log[i], target(h.Log[i].event)
					e.Sent = r.now()
					h.Erases = append(h.Erases, &e)
				}
			}
		})
		attempt, cancel := context.WithTimeout(ctx, eraseTimeout)
		defer cancel()
		if victim.ID == 0 || !send(r, attempt, e, sendTo) {
			return
		}
		r.with(func(*history) { e.Confirmed = true })
		for noticed := false; !noticed && sleep(attempt, 50*time.Millisecond); {
			r.with(func(h *history) { _, noticed = h.noticeOf(victim.event) })
		}
		r.reread(ctx, readFrom, victim.Stream, protocol.Cursor{ID: before.ID, TS: before.TS})
	}
}

// eraseStream records an erase of a whole stream, and tries it once.
func (r *round) eraseStream(ctx context.Context, stream string) {
	e := &erase{Stream: stream, Sent: r.now()}
	r.with(func(h *history) { h.Erases = append(h.Erases, e) })
	attempt, cancel := context.WithTimeout(ctx, eraseTimeout)
	confirmed := r.eraseInSQL(attempt, *e, 0)
	cancel()
	r.with(func(*history) { e.Confirmed = confirmed })
}

func (r *round) eraseInSQL(ctx context.Context, e erase, _ int) (confirmed bool) {
	return execOnce(ctx, r.application.url,
		`SELECT gapless.erase(nullif($1::bigint, 0), nullif($2, ''), nullif($3, ''))`, e.ID, e.Stream, e.Sender) == nil
}

func (r *round) eraseByHTTP(ctx context.Context, e erase, node int) (confirmed bool) {
	query, claims := url.Values{"stream": {e.Stream}}, harness.Claims("eraser")
	if claims["gapless"] = map[string]any{"erase": []string{e.Stream}}; e.ID != 0 {
		query.Set("id", strconv.FormatInt(e.ID, 10))
	}
	response, err := r.request(ctx, http.MethodDelete, "http://"+r.front(node)+"/v1/events?"+query.Encode(), harness.Sign(r.t, claims), nil)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusServiceUnavailable {
		r.t.Errorf("DELETE answered %s to %+v", response.Status, e)
	}
	return response.StatusCode == http.StatusOK
}

// reread has a node show how far it has come, and then asks it for a stream, in a replay and in a page.
func (r *round) reread(ctx context.Context, node int, stream string, after protocol.Cursor) {
	const head, replay, history = 1, 2, 3
	ctx, cancel := context.WithTimeout(ctx, eraseTimeout)
	defer cancel()
	s, err := r.dial(ctx, r.front(node), r.token("rereader", time.Hour, stream), protocol.FeatureRemoval)
	if err != nil {
		return
	}
	defer s.close()
	streams := []string{stream}
	rereader := r.enrol(subscriber{Name: "rereader", Patterns: streams, Removal: true, Witness: true})
	watches := map[int64]*watch{head: r.watch(rereader, watch{Node: &node})}
	err = s.send(ctx, protocol.Frame{Type: protocol.TypeSubscribe, Sub: head, Streams: streams})
	for waiting := 2; err == nil && waiting > 0; {
		var f protocol.Frame
		if f, err = s.read(ctx); watches[f.Sub] != nil {
			r.noteFrame(watches[f.Sub], f, s.writtenAfter)
		}
		switch {
		case f.Sub == head && f.Type == protocol.TypeSubscribed:
			watches[replay] = r.watch(rereader, watch{After: &after, Skips: true, Node: &node})
			err = s.send(ctx, protocol.Frame{Type: protocol.TypeHeartbeat},
				protocol.Frame{Type: protocol.TypeSubscribe, Sub: replay, Streams: streams, After: &after, SkipRemoved: true},
				protocol.Frame{Type: protocol.TypeHistory, Ref: history, Streams: streams, After: &after, Limit: 1})
		case f.Ref == history && f.Page != nil && len(f.Page.Events) > 0:
			// The same subscriber would be owed the page's notices.
			w := r.watch(r.enrol(subscriber{Name: "pager", Patterns: streams, Witness: true}), watch{After: &after, Node: &node, Page: true})
			r.note(w, positionNote(after))
			r.note(w, note{Kind: gotEvent, event: digest(f.Page.Events[0]), WrittenAfter: s.writtenAfter})
			waiting--
		case f.Ref == history, f.Sub == replay && (f.Type == protocol.TypeSynced || f.Type == protocol.TypeClosed):
			waiting--
		}
	}
}

// settleRemoval waits until all that was due at a time is removed, and then unsets the rules.
func (r *round) settleRemoval(ctx context.Context, conn *pgx.Conn, dueBy time.Time) {
	var overdue int64
	await(ctx, func() bool {
		r.db.must(conn.QueryRow(r.t.Context(), `SELECT coalesce(sum(events), 0)
			FROM gapless.retention r, gapless.preview_retention(r.pattern, r.max_age + (now() - $1), r.max_events, r.keep_last)`, dueBy).Scan(&overdue))
		return overdue == 0
	})
	r.with(func(h *history) { h.Overdue = overdue })
	for _, pattern := range rulePatterns {
		r.changeRule(ctx, rule{Pattern: pattern})
	}
}
