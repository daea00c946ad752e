package main

import (
	"fmt"
	"html"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	docsChart = "../../docs/images/benchmark.svg"

	chartMargin, panelWidth, panelHeight = 20, 460, 176
	labelWidth, longestBar, rowHeight    = 200, 160, 23
)

// The chart brings its own background, as a page may be dark where the reader's system is light.
const chartStyle = `text { font: 13px system-ui, -apple-system, "Segoe UI", sans-serif; fill: #1f2328 }
.title { font-size: 15px } .title, text.ours { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.paper { fill: #ffffff } rect.ours { fill: #0969da } rect.peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
text { fill: #f0f6fc } .note { fill: #9198a1 } .paper { fill: #0d1117 } rect.ours { fill: #4493f8 } rect.peer { fill: #656c76 }
}`

type panel struct {
	workload string
	metric   metric
	note     string
}

var panels = []panel{
	{"publish", perSecond, "events a second; more is better"},
	{"fanout", perSecond, "deliveries a second; more is better"},
	{"catchup", perSecond, "events a second; more is better"},
	{"cold", perSecond, "events a second; more is better"},
	{"latency", medianMS, "median in milliseconds; less is better"},
	{"latency", p99MS, "99th percentile in milliseconds; less is better"},
	{"rooms", perCPUSecond, "deliveries for each CPU second; more is better"},
	{"memory", perConnectionKiB, "KiB for each; less is better"},
}

func writeChart(path, caption string, plan []workload, measured results) error {
	var body strings.Builder
	drawn := 0
	for _, p := range panels {
		for _, w := range plan {
			if w.name == p.workload {
				w.cases = slices.DeleteFunc(slices.Clone(w.cases), isRelease)
				fmt.Fprintf(&body, "<g transform=\"translate(%d %d)\">\n%s</g>\n", chartMargin+drawn%2*panelWidth, chartMargin+drawn/2*panelHeight, p.draw(w, measured))
				drawn++
			}
		}
	}
	width, height := chartMargin+2*panelWidth, 2*chartMargin+(drawn+1)/2*panelHeight
	svg := fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Gapless beside NATS JetStream and Centrifugo</title>
<style>%[3]s</style>
<rect class="paper" width="100%%" height="100%%" rx="8"/>
%[4]s<text class="note" x="%[5]d" y="%[6]d">%[7]s</text>
</svg>
`, width, height, chartStyle, body.String(), chartMargin, height-chartMargin, html.EscapeString(caption))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(svg), 0o644)
}

func (p panel) draw(w workload, measured results) string {
	var out strings.Builder
	fmt.Fprintf(&out, "<text class=\"title\" y=\"14\">%s</text><text class=\"note\" y=\"32\">%s</text>\n", html.EscapeString(w.title), p.note)
	medians, largest := map[string]float64{}, 0.0
	for _, c := range w.cases {
		if all := values(measured[cell{w.name, c.label}], p.metric); len(all) > 0 {
			medians[c.label], largest = median(all), max(largest, median(all))
		}
	}
	y := 42
	for _, c := range w.cases {
		value, ok := medians[c.label]
		if !ok {
			continue
		}
		class, length := "peer", 1.0
		if c.system == gapless {
			class = "ours"
		}
		if value > 0 {
			length = max(length, longestBar*value/largest)
		}
		fmt.Fprintf(&out, `<text class="%[1]s" y="%[2]d">%[3]s</text><rect class="%[1]s" x="%[4]d" y="%[5]d" width="%.1[6]f" height="16"/><text class="%[1]s" x="%.1[7]f" y="%[2]d">%[8]s</text>`+"\n",
			class, y+13, html.EscapeString(c.label), labelWidth, y, length, labelWidth+length+6, number(value))
		y += rowHeight
	}
	return out.String()
}
