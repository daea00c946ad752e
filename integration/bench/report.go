package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

func report(l *lab, plan []workload, measured results) string {
	var out strings.Builder
	fmt.Fprintf(&out, "Measured on %s. Each figure is the median of the rounds, and the spread is the lowest and highest of the first figure. "+
		"CPU is user and system time; the load clients' is not part of the total.\n", l.describe(plan))
	if l.scale != 1 {
		fmt.Fprintf(&out, "\n**The workloads ran at %g times their size.**\n", l.scale)
	}
	if l.jetStreamStreams > 1 {
		fmt.Fprintf(&out, "\nJetStream's subjects were spread over %d of its streams.\n", l.jetStreamStreams)
	}
	out.WriteString(ratioSection("Beside the peers", peerRatios(), measured))
	out.WriteString(ratioSection("Beside v0.1.0", releaseRatios(), measured))
	out.WriteString(ratioSection("Beside itself", ownRatios(), measured))
	for _, w := range plan {
		fmt.Fprintf(&out, "\n### %s\n\n%s\n\n%s", w.title, w.about, workloadTable(w, measured))
	}
	return out.String()
}

func (l *lab) describe(plan []workload) string {
	parts := []string{
		machine(), runtime.Version(), "Postgres " + l.postgresVersion + " with `fsync` and `synchronous_commit` on",
	}
	for _, w := range plan {
		for _, c := range w.cases {
			_, version, isPeer := strings.Cut(c.system.module, "@")
			if peer := c.system.binary + " " + version; isPeer && !slices.Contains(parts, peer) {
				parts = append(parts, peer)
			}
		}
	}
	return strings.Join(parts, ", ")
}

func machine() string {
	return strings.TrimSpace(fmt.Sprintf("%d cores of %s/%s %s", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, processorName()))
}

func workloadTable(w workload, measured results) string {
	head := []string{"", string(w.columns[0]), "Spread", "Rounds"}
	for _, m := range w.columns[1:] {
		head = append(head, string(m))
	}
	var rows [][]string
	for _, c := range w.cases {
		samples := measured[cell{w.name, c.label}]
		if len(samples) == 0 {
			rows = append(rows, []string{c.label, "did not finish"})
			continue
		}
		row := []string{c.label, medianText(samples, w.columns[0]), "", number(len(samples))}
		if first := values(samples, w.columns[0]); len(first) > 1 {
			row[2] = number(first[0]) + "–" + number(first[len(first)-1])
		}
		for _, m := range w.columns[1:] {
			row = append(row, medianText(samples, m))
		}
		rows = append(rows, row)
	}
	return table(head, 1, rows)
}

func medianText(samples []sample, m metric) string {
	if all := values(samples, m); len(all) > 0 {
		return number(median(all))
	}
	return ""
}

// table writes Markdown that also lines up in a terminal. Columns after the first textColumns are set right.
func table(head []string, textColumns int, rows [][]string) string {
	rows = append([][]string{head, nil}, rows...)
	lines := make([]string, len(rows))
	for column := range head {
		cells, width := make([]string, len(rows)), 3
		for i, row := range rows {
			if column < len(row) {
				cells[i] = row[column]
			}
			width = max(width, len([]rune(cells[i])))
		}
		format := "| %-*s "
		cells[1] = strings.Repeat("-", width)
		if column >= textColumns {
			format, cells[1] = "| %*s ", cells[1][1:]+":"
		}
		for i := range lines {
			lines[i] += fmt.Sprintf(format, width, cells[i])
		}
	}
	return strings.Join(lines, "|\n") + "|\n"
}
