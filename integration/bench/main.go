// Bench measures Gapless beside NATS JetStream and Centrifugo, on one machine
// and on loopback. Progress goes to standard error, and a report in Markdown to
// standard output. Run it with "make bench", or see "make bench ARGS=-h".
// Relative paths start in this folder.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	workloads, systems string
	rounds             int
	scale              float64
	dir                string
	profiles, chart    string
	jetStreamStreams   int
}

func main() {
	var o options
	flag.StringVar(&o.workloads, "workloads", "all", "what to run, separated by commas: "+strings.Join(workloadNames(), ", "))
	flag.StringVar(&o.systems, "systems", "all", "who runs it, separated by commas: "+strings.Join(systemNames(), ", "))
	flag.IntVar(&o.rounds, "rounds", 3, "turns of each system at each workload; the longest workloads get a third as many")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the size of each workload; try 0.1 while tuning, or 0.02 to see that all is well")
	flag.StringVar(&o.dir, "dir", "/var/tmp", "a `folder` on the disk to measure; a full run needs 5 GB for a while")
	flag.StringVar(&o.profiles, "profiles", "", "save the relay's CPU and heap profiles, and its binary, in this `folder`")
	flag.StringVar(&o.chart, "chart", "", "write the chart to this `file`; without it, a whole run of the bars at full size writes "+docsChart)
	flag.IntVar(&o.jetStreamStreams, "jetstream-streams", 1, "spread the 100 subjects over so many JetStream streams, each with its own order and files")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("%q is not a flag; pick workloads with -workloads, or see -h", flag.Arg(0))
	}
	if o.rounds < 1 || o.rounds > 100 || !(o.scale >= 0.001 && o.scale <= 10) || o.jetStreamStreams < 1 || o.jetStreamStreams > len(streamNames) {
		return errors.New("give -rounds and -jetstream-streams from 1 to 100, and -scale from 0.001 to 10")
	}
	plan, err := choose(o)
	if err != nil {
		return err
	}
	if plan = withoutMissingRelease(ctx, plan); len(plan) == 0 {
		return errors.New("no other system is left to run; add gapless to -systems")
	}
	l, err := openLab(ctx, o, plan)
	if err != nil {
		return err
	}
	defer l.close()

	began := time.Now()
	var failures []error
	measured := results{}
	for _, w := range plan {
		failures = append(failures, l.runWorkload(ctx, w, measured)...)
	}
	progress("Measured for %s.\n", time.Since(began).Round(time.Second))
	fmt.Print(report(l, plan, measured))
	if err := errors.Join(append(failures, ctx.Err())...); err != nil {
		return err
	}
	if path := o.chartPath(plan); path != "" {
		progress("Writing %s\n", path)
		return writeChart(path, fmt.Sprintf("Medians on %s, with Postgres %s. Events have 200 bytes.", machine(), l.postgresVersion), plan, measured)
	}
	return nil
}

// chartPath keeps a partial, shrunken or profiled run out of the docs.
func (o options) chartPath(plan []workload) string {
	whole := o.systems == "all" && o.scale == 1 && o.profiles == ""
	for _, p := range panels {
		whole = whole && slices.ContainsFunc(plan, func(w workload) bool { return w.name == p.workload })
	}
	if o.chart == "" && whole {
		return docsChart
	}
	return o.chart
}

// runWorkload lets the cases take turns. Each round starts one case later, so
// that none always runs in the wake of the same other.
func (l *lab) runWorkload(ctx context.Context, w workload, measured results) (failures []error) {
	rounds := l.rounds
	if w.long {
		rounds = (rounds + 2) / 3
	}
	failed := map[string]bool{}
	for round := range rounds {
		for i := range w.cases {
			c := w.cases[(i+round)%len(w.cases)]
			if failed[c.label] || ctx.Err() != nil {
				continue
			}
			progress("%-12s %d/%d  %-38s ", w.name, round+1, rounds, c.label)
			began, at := time.Now(), cell{w.name, c.label}
			s, err := l.runTrial(ctx, c, fmt.Sprintf("%s-%s-%d", w.name, slug(c.label), round+1))
			if err != nil {
				progress("FAILED: %v\n", err)
				failures = append(failures, fmt.Errorf("%s, %s: %w", w.name, c.label, err))
				failed[c.label] = true
				delete(measured, at)
				continue
			}
			headline := w.columns[max(0, slices.IndexFunc(w.columns, func(m metric) bool { return s[m] != 0 }))]
			progress("%s: %s  (%.1f s)\n", headline, number(s[headline]), time.Since(began).Seconds())
			measured[at] = append(measured[at], s)
		}
	}
	return failures
}

// choose returns the workloads that were asked for, with only the cases of the systems that were.
func choose(o options) ([]workload, error) {
	wanted, err := parseList("-workloads", o.workloads, workloadNames())
	if err != nil {
		return nil, err
	}
	players, err := parseList("-systems", o.systems, systemNames())
	if err != nil {
		return nil, err
	}
	var plan []workload
	for _, w := range workloads(size(o.scale)) {
		w.cases = slices.DeleteFunc(w.cases, func(c benchCase) bool { return !players["all"] && !players[c.system.name] })
		if len(w.cases) > 0 && (wanted["all"] || wanted[w.name] || wanted["bars"] && w.bar) {
			plan = append(plan, w)
		}
	}
	if len(plan) == 0 {
		return nil, errors.New("none of these systems runs these workloads; add gapless to -systems")
	}
	return plan, nil
}

func parseList(flagName, list string, known []string) (map[string]bool, error) {
	chosen := map[string]bool{}
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.TrimSpace(name); !slices.Contains(known, name) {
			return nil, fmt.Errorf("%s has no %q; choose from %s", flagName, name, strings.Join(known, ", "))
		}
		chosen[name] = true
	}
	return chosen, nil
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format, args...) }

func slug(label string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(label), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	}), "-")
}
