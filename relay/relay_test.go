package relay_test

import (
	"bytes"
	"context"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-relay/gapless/relay"
)

func TestTwoRelaysOnOneDatabaseShareItsLog(t *testing.T) {
	t.Parallel()
	config := relay.Config{Database: emptyDatabase(t), Migrate: true, Authenticate: byCookie}
	first, second := startApp(t, config), startApp(t, config)
	events := subscribe(t, second.dial("bob"), "chat.a")
	publish(t, first.dial("ann"), "chat.a", 1)
	wantNext(t, events, "1", "ann")

	first.stop()
	want(t, first.open("ann", "GET", "/readyz", ""), http.StatusServiceUnavailable, "stopping")
	want(t, first.open("ann", "GET", "/v1/events?stream=chat.a", ""), http.StatusServiceUnavailable, "stopping")
	publish(t, second.dial("cy"), "chat.a", 2)
	wantNext(t, events, "2", "cy")
}

func TestTwoRelaysOnTwoDatabasesShareNothing(t *testing.T) {
	t.Parallel()
	first := startApp(t, relay.Config{Database: newDatabase(t), NoAuth: true})
	second := startApp(t, relay.Config{Database: newDatabase(t), Authenticate: byCookie})
	events := subscribe(t, second.dial("bob"), "chat.a")
	publish(t, first.dial(""), "chat.a", 1)
	publish(t, second.dial("ann"), "chat.a", 2)
	wantNext(t, events, "2", "ann")
	want(t, second.open("", "GET", "/v1/events?stream=chat.a", ""), http.StatusUnauthorized, "")
}

func TestRunRefusesASecondCall(t *testing.T) {
	t.Parallel()
	r, err := relay.New(bounded(t), relay.Config{Database: newDatabase(t), NoAuth: true})
	check(t, err)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	check(t, r.Run(ended))
	if err := r.Run(ended); err == nil {
		t.Error("the second Run returned nil")
	}
}

func TestEachRelayHasItsMetricsUntilItStops(t *testing.T) {
	t.Parallel()
	registry, database := prometheus.NewPedanticRegistry(), newDatabase(t)
	named := func(name string) relay.Config {
		return relay.Config{Database: database, NoAuth: true, Registerer: prometheus.WrapRegistererWith(prometheus.Labels{"relay": name}, registry)}
	}
	wantConnections := func(want string) {
		t.Helper()
		families, err := registry.Gather()
		check(t, err)
		var got string
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				if family.GetName() == "gapless_connections" {
					got += metric.GetLabel()[0].GetValue() + strings.Repeat("+", int(metric.GetGauge().GetValue()))
				}
			}
		}
		if got != want {
			t.Errorf("the relays, with a + for each connection, are %q; want %q", got, want)
		}
	}
	a, b := startApp(t, named("a")), startApp(t, named("b"))
	publish(t, a.dial(""), "chat.a", 1)
	b.dial("")
	b.dial("")
	if _, err := relay.New(bounded(t), named("a")); err == nil || !strings.Contains(err.Error(), "WrapRegistererWith") {
		t.Errorf("a second relay with the same label got %v", err)
	}
	wantConnections("a+b++")
	a.stop()
	wantConnections("b++")
	startApp(t, named("a"))
	wantConnections("ab++")
}

// It is not parallel, since it replaces the default logger.
func TestRelayTouchesNothingGlobal(t *testing.T) {
	database := emptyDatabase(t)
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged) // slog's default writes here too
	gcPercent := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	logger, limit, percent := slog.Default(), debug.SetMemoryLimit(-1), gcPercent()

	r, err := relay.New(bounded(t), relay.Config{Database: database, Migrate: true, NoAuth: true, Console: true, Memory: 128 << 20})
	check(t, err)
	families, err := prometheus.DefaultGatherer.Gather()
	check(t, err)
	for _, family := range families {
		if strings.HasPrefix(family.GetName(), "gapless") {
			t.Errorf("the default registerer has %s", family.GetName())
		}
	}
	for _, path := range []string{"/", "/v1/ws", "/healthz", "/metrics", "/debug/pprof/"} {
		if _, pattern := http.DefaultServeMux.Handler(httptest.NewRequest("GET", path, nil)); pattern != "" {
			t.Errorf("the default mux has %s", pattern)
		}
	}
	if slog.Default() != logger || debug.SetMemoryLimit(-1) != limit || gcPercent() != percent {
		t.Error("the default logger, the memory limit or GOGC has changed")
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	check(t, r.Run(ended))
	if logged.Len() > 0 {
		t.Errorf("the default logger got %q", &logged)
	}
}
