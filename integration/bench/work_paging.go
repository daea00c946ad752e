package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
)

const (
	rareStreamMS  metric = "Rare stream, ms"
	rarePrefixMS  metric = "Rare prefix, ms"
	everythingMS  metric = "`*`, ms"
	trimmed       metric = "Trimmed"
	trimMS        metric = "Trim, ms"
	trimStallMS   metric = "Longest publish, ms"
	idleStallMS   metric = "and with no trim"
	smallLog             = "Small log"
	largeLog             = "Large log"
	pages                = 20
	eventsPerPage        = 100
	// The rare stream and the rare prefix each have so many events, in a log of any size.
	rareEvents = pages * eventsPerPage
)

// firstRead is shown apart because it compares caches too: only the small log fits Postgres's.
func firstRead(m metric) metric { return m + ", first read" }

func pagingWorkload(s size) workload {
	spacing := max(5, s.of(500_000/rareEvents))
	patient := setup{limit: 6 * time.Minute}
	return workload{
		name: "paging", title: "Paging and trimming a large log", long: true,
		columns: []metric{
			rareStreamMS, rarePrefixMS, everythingMS, firstRead(rareStreamMS), firstRead(rarePrefixMS), firstRead(everythingMS),
			count, trimmed, trimMS, trimStallMS, idleStallMS,
		},
		about: fmt.Sprintf("The median time for %d events of history, at %d places along the log, read twice. The rare stream and the rare prefix have %s events each. "+
			"Then `gapless trim` removes a fifth of the log, while a client publishes one event after another.", eventsPerPage, pages, number(rareEvents)),
		cases: []benchCase{gaplessCase(smallLog, patient, paging(spacing)), gaplessCase(largeLog, patient, paging(10*spacing))},
	}
}

// paging takes the distance between two events of the rare stream.
func paging(spacing int) func(*trial) (sample, error) {
	events := spacing * rareEvents
	return func(t *trial) (sample, error) {
		if err := t.fillInBulk(events, spacing); err != nil {
			return nil, err
		}
		clients, err := t.sdkClients(1)
		if err != nil {
			return nil, err
		}
		s := sample{count: float64(events), trimmed: float64(events / 5)}
		for m, pattern := range map[metric]string{rareStreamMS: "rare", rarePrefixMS: "scarce.*", everythingMS: "*"} {
			for _, column := range []metric{firstRead(m), m} {
				if s[column], err = timePages(t.ctx, clients[0], pattern, events); err != nil {
					return nil, err
				}
			}
		}
		if s[idleStallMS], err = t.longestPublish(clients[0], func() error { return t.sleep(time.Second) }); err != nil {
			return nil, err
		}
		began := time.Now()
		if s[trimStallMS], err = t.longestPublish(clients[0], func() error { return t.trim(events / 5) }); err != nil {
			return nil, err
		}
		s[trimMS] = milliseconds(time.Since(began))
		return s, nil
	}
}

func (t *trial) fillInBulk(events, spacing int) error {
	return t.restartSettled(func() error {
		return execSQL(t.ctx, t.databaseURL, `INSERT INTO gapless.log (id, ts, stream, data)
			SELECT id, $1::bigint + id, CASE id % $2 WHEN 1 THEN 'rare' WHEN 2 THEN 'scarce.' || id / $2 % 10 ELSE 'bench.' || id % 100 END, $3
			FROM generate_series(1, $4::bigint) id`, time.Now().Add(-time.Hour).UnixMicro(), spacing, string(smallData), events)
	})
}

// timePages goes on after a short page, so that one cannot pass for a cheap one.
func timePages(ctx context.Context, client *clientsdk.Client, pattern string, events int) (float64, error) {
	times := make([]float64, pages)
	for i := range times {
		after, began := clientsdk.Cursor{ID: int64(i * events / pages)}, time.Now()
		for left := eventsPerPage; left > 0; {
			page, err := client.History(ctx, clientsdk.Query{Patterns: []string{pattern}, After: &after, Limit: left})
			if err != nil {
				return 0, err
			}
			if after, left = page.Next, left-len(page.Events); left > 0 && !page.More {
				return 0, fmt.Errorf("the history of %s ended %d events early", pattern, left)
			}
		}
		times[i] = milliseconds(time.Since(began))
	}
	slices.Sort(times)
	return median(times), nil
}

func (t *trial) longestPublish(client *clientsdk.Client, meanwhile func() error) (float64, error) {
	var longest time.Duration
	done := make(chan struct{})
	err := t.together(func() error { defer close(done); return meanwhile() }, func() error {
		for {
			began := time.Now()
			if err := sdkPump(t.ctx, client, oneStream, 1); err != nil {
				return err
			}
			longest = max(longest, time.Since(began))
			select {
			case <-done:
				return nil
			default:
			}
		}
	})
	return milliseconds(longest), err
}

func (t *trial) trim(through int) error {
	cmd := exec.CommandContext(t.ctx, t.lab.binaries[gapless.binary], "trim", "--through", strconv.Itoa(through))
	cmd.Env = []string{"GAPLESS_DATABASE_URL=" + t.databaseURL}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("gapless trim: %w: %s", err, output)
	}
	return nil
}
