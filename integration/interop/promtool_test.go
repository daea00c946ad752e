//go:build interop

package interop

import (
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

const alertsFile = "../../deploy/alerts.yml"

func TestPromtoolAcceptsTheAlertsAndTheMetrics(t *testing.T) {
	t.Parallel()
	mustRun(t, "prometheus", exec.Command("promtool", "check", "rules", "--lint-fatal", alertsFile))
	_, metrics := harness.Get(t, "http://"+harness.NewRelay(t).AdminAddr+"/metrics")
	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(metrics)
	mustRun(t, "prometheus", lint)
}

// A timeline maps each series to its values, one a minute, in promtool's notation:
// "5x20" stays at 5 for 20 minutes, and "0+60x20" grows by 60 a minute.
type timeline map[string]string

// scrape returns a node's series as Prometheus would store them, each staying at its present value for 20 minutes.
func scrape(t *testing.T, relay *harness.Relay) timeline {
	t.Helper()
	series := timeline{`up{job="gapless"}`: "1x20"}
	_, metrics := harness.Get(t, "http://"+relay.AdminAddr+"/metrics")
	for line := range strings.Lines(metrics) {
		if fields := strings.Fields(line); strings.HasPrefix(line, "gapless_") {
			series[fields[0]] = fields[1] + "x20"
		}
	}
	return series
}

// with replaces the values of some series. A case cannot invent one that no node has.
func (l timeline) with(t *testing.T, changes timeline) timeline {
	t.Helper()
	for name := range changes {
		if l[name] == "" {
			t.Fatalf("a node has no series %s", name)
		}
	}
	changed := maps.Clone(l)
	maps.Copy(changed, changes)
	return changed
}

// then joins two scrapes: the first holds for ten minutes, and the later one from then on.
func (l timeline) then(later timeline) timeline {
	joined := timeline{}
	for name, values := range l {
		joined[name] = strings.Replace(values, "x20", "x10 ", 1) + later[name]
	}
	return joined
}

// wantFiring has promtool run the rules for 20 minutes. Then exactly these alerts
// must be firing, among those whose names match the pattern.
func wantFiring(t *testing.T, series timeline, pattern string, alerts ...string) {
	t.Helper()
	type object = map[string]any
	var inputs, firing []object
	for name, values := range series {
		inputs = append(inputs, object{"series": name, "values": values})
	}
	for _, alert := range alerts {
		firing = append(firing, object{"labels": `{alertname="` + alert + `"}`, "value": 1})
	}
	rules, err := filepath.Abs(alertsFile)
	if err != nil {
		t.Fatal(err)
	}
	query := `group by (alertname) (ALERTS{alertstate="firing", alertname=~"` + pattern + `"})`
	text, err := yaml.Marshal(object{"rule_files": []string{rules}, "tests": []object{{
		"interval": "1m", "input_series": inputs,
		"promql_expr_test": []object{{"expr": query, "eval_time": "20m", "exp_samples": firing}},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "test.yml")
	harness.WriteFile(t, path, string(text))
	mustRun(t, "prometheus", exec.Command("promtool", "test", "rules", path))
}
