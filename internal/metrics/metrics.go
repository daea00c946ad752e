// Package metrics shows a node's figures to Prometheus, and logs why it closed
// connections. No label holds anything that a client chose.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/store"
)

const prefix = "gapless_"

// Handler serves the metrics of one node.
func (r *Recorder) Handler(hub *fanout.Hub, log *store.Store, budget *memory.Budget, verifier *auth.Verifier) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		r.commits, r.batches, r.closes, r.refusals,
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
			sink(out).hub(hub.Stats())
			sink(out).store(log.Health())
			sink(out).memory(budget)
			if keys, configured := verifier.PublishedKeys(); configured {
				sink(out).gauge("jwks_keys", "Usable keys from --jwks-url, at the latest fetch that worked.", float64(keys))
			}
		}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

type sink chan<- prometheus.Metric

func (s sink) hub(stats fanout.Stats) {
	s.gauge("connections", "Open client connections.", float64(stats.Connections))
	s.gauge("subscriptions", "Open subscriptions.", float64(stats.Subscriptions))
	s.gauge("paused_subscriptions", "Subscriptions that have a gap and are not yet replaying it.", float64(stats.Paused))
	s.gauge("queued_bytes", "Bytes in send buffers, with a shared event counted once.", float64(stats.QueuedBytes))
	s.counter("repairs_total", "Replays started to fill a gap.", float64(stats.Repairs))
	byReason(s, "dropped_frames_total", "Events that did not fit a send buffer.",
		map[string]int64{"backpressure": stats.DroppedDurable, "ephemeral": stats.DroppedEphemeral})
	byReason(s, "sync_required_total", "SYNC_REQUIRED frames sent.", stats.Signals)
}

func (s sink) store(health store.Health) {
	s.gauge("database_up", "1 while the log can be read.", flag(health.Reachable))
	s.gauge("database_writable", "0 from when a write has failed until one works.", flag(health.Writable))
	s.gauge("tail_lag_events", "Events that this node had yet to read, at its latest poll.", float64(health.Lag))
	s.gauge("outbox_age_seconds", "How long the first SQL publish in line had waited, at the latest look.", health.OutboxAge.Seconds())
	s.gauge("notifications_up", "1 while notifications are known to arrive.", flag(health.Listening))
	s.counter("broadcast_failures_total", "Notifications for other nodes that could not be sent.", float64(health.BroadcastFailures))
	s.gauge("notification_queue_usage", "The share of the server's notification queue that is in use.", health.QueueUsage)
	s.counter("rewinds_total", "Times that the log was found to have lost events.", float64(health.Rewinds))
	s.gauge("log_ahead_seconds", "By how much the newest event's time is past the database's clock.", health.LogAhead.Seconds())
	s.gauge("peers", "Other nodes that hold a lease.", float64(health.Peers))
}

func (s sink) gauge(name, help string, value float64) {
	s <- prometheus.MustNewConstMetric(describe(name, help), prometheus.GaugeValue, value)
}

func (s sink) counter(name, help string, value float64) {
	s <- prometheus.MustNewConstMetric(describe(name, help), prometheus.CounterValue, value)
}

func byReason[R ~string](s sink, name, help string, counts map[R]int64) {
	for reason, n := range counts {
		s <- prometheus.MustNewConstMetric(describe(name, help, "reason"), prometheus.CounterValue, float64(n), string(reason))
	}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help, labels, nil)
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
