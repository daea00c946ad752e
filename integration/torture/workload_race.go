package torture

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/protocol"
)

const (
	racerCount = 16
	// All racers send at each raceTick of the clock, so that their publishes meet.
	raceTick = 100 * time.Millisecond
	// One publish in finalOdds is final.
	finalOdds = 25
)

// terms are the conditions of a publish.
type terms struct {
	// Contested marks one that others race with, and that may therefore be refused.
	Contested bool
	Expect    *int64
	Final     bool
}

func (t terms) describe() string {
	if t.Expect == nil {
		return "no expect"
	}
	return fmt.Sprint("expect ", *t.Expect)
}

type defeat struct {
	Code protocol.Code
	// Newest is what a conflict named, or -1 if it named nothing.
	Newest int64
	At     moment
}

func (r *round) noteDefeat(d draft, refusal *protocol.Error) {
	next := defeat{Code: refusal.Code, Newest: -1, At: r.now()}
	if refusal.Newest != nil {
		next.Newest = *refusal.Newest
	}
	r.with(func(*history) { d.Defeats = append(d.Defeats, next) })
}

// In the raceWorkload, writers race with expect on one stream until one of them ends it, and
// then on the next. Intruders publish without expect, to that stream and to the one that has ended.
type raceWorkload struct{}

func (raceWorkload) rules() []*rule         { return nil }
func (raceWorkload) readers(*round) []job   { return nil }
func (raceWorkload) caughtUp(*history) bool { return true }

func (raceWorkload) writers(r *round) (jobs []job) {
	race := &race{round: r}
	race.previous, race.stream = race.newStream(), race.newStream()
	for i := range racerCount {
		p := &publisher{name: fmt.Sprint("racer-", i), keys: true, via: &socketTransport{round: r, node: i, stays: i%2 == 0}}
		if i == 0 {
			p.keys, p.resends, p.via = false, true, &goTransport{round: r}
		} else if i%4 == 1 {
			p.via = &httpTransport{round: r, node: i}
		}
		jobs = append(jobs, func(ctx context.Context, dice *rand.Rand) { race.compete(ctx, p, dice) })
	}
	for i, via := range []transport{&socketTransport{round: r}, &httpTransport{round: r}, &sqlTransport{round: r}} {
		p := &publisher{name: fmt.Sprint("intruder-", i), keys: true, via: via}
		jobs = append(jobs, func(ctx context.Context, dice *rand.Rand) { race.intrude(ctx, p, dice) })
	}
	return jobs
}

func (raceWorkload) tally(h *history) map[string]int64 {
	var won, repeated, finals int64
	defeats := map[protocol.Code]int64{}
	for _, r := range h.Log {
		if p := h.Publishes[r.Serial]; p != nil && p.Expect != nil {
			won++
		}
		if r.Final {
			finals++
		}
	}
	for _, p := range h.Publishes {
		if p.Expect != nil && len(p.Answers) > 0 && p.Answers[len(p.Answers)-1].Duplicate {
			repeated++
		}
		for _, d := range p.Defeats {
			defeats[d.Code]++
		}
	}
	return map[string]int64{
		"publishes with expect that were stored":             won,
		"publishes with expect that were resent, as winners": repeated,
		"publishes with expect that met a conflict":          defeats[protocol.CodeConflict],
		"publishes that ended a stream":                      finals,
		"publishes that met an ended stream":                 defeats[protocol.CodeStreamEnded],
	}
}

// A race is what its writers believe together, so that they all expect the same event.
type race struct {
	*round

	mu               sync.Mutex
	stream, previous string
	newest           int64
}

func (r *race) newStream() string { return fmt.Sprint("race.", r.serials.Add(1)) }

func (r *race) standing() (stream, previous string, newest int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stream, r.previous, r.newest
}

func (r *race) compete(ctx context.Context, p *publisher, dice *rand.Rand) {
	defer p.via.close()
	for sleep(r.load, raceTick-r.now()%raceTick) {
		stream, _, newest := r.standing()
		batch := r.enter(ctx, p, stream, terms{Contested: true, Expect: &newest, Final: dice.IntN(finalOdds) == 0})
		// Only this goroutine adds answers. By the resend, others may have followed the event, or ended the stream.
		if p.keys && len(batch[0].Answers) > 0 && sleep(r.load, between(dice, 0, 3*raceTick)) {
			r.deliver(ctx, p, batch)
		}
	}
}

func (r *race) intrude(ctx context.Context, p *publisher, dice *rand.Rand) {
	defer p.via.close()
	for sleep(r.load, time.Duration(2+dice.IntN(8))*raceTick-r.now()%raceTick) {
		stream, previous, _ := r.standing()
		r.enter(ctx, p, pick(dice, []string{stream, previous}), terms{Contested: true, Final: dice.IntN(finalOdds) == 0})
	}
}

// enter sends one publish until it has an answer, and tells the others what that showed.
func (r *race) enter(ctx context.Context, p *publisher, stream string, t terms) []draft {
	batch := r.draft(p, 1, func(int) (string, int) { return stream, 0 })
	d := batch[0]
	// A delayed attempt of one that lost may yet be stored, after its writer's next.
	r.with(func(*history) { d.terms, d.Line = t, 0 })
	r.deliver(ctx, p, batch)

	r.mu.Lock()
	defer r.mu.Unlock()
	won, lost := len(d.Answers) > 0, len(d.Defeats) > 0
	switch {
	case stream != r.stream:
	case won && d.Final, lost && d.Defeats[0].Code == protocol.CodeStreamEnded:
		r.previous, r.stream, r.newest = stream, r.newStream(), 0
	case won:
		r.newest = max(r.newest, d.Answers[0].ID)
	case lost && d.Expect != nil && *d.Expect == r.newest:
		r.newest = max(0, d.Defeats[0].Newest) // which is lower, after an erase
	}
	return batch
}
