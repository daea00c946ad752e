package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/consumeradmin"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/store"
)

// registerMetrics adds what the node counts, and the figures that are read at each scrape.
func (r *Relay) registerMetrics(context.Context) error {
	registerer := r.config.Registerer
	if registerer == nil {
		return nil
	}
	consumers := r.node.Store.MonitorConsumers()
	all := prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for _, counted := range r.node.Metrics.Collectors() {
			counted.Collect(out)
		}
		scrape(out).hub(r.node.Hub.Stats())
		scrape(out).lag(r.node.Lag())
		scrape(out).store(r.node.Store.Health())
		scrape(out).memory(r.node.Memory)
		scrape(out).presence(r.node.Presence.Figures())
		scrape(out).consumers(consumers.Totals())
		if keys, configured := r.tokens.PublishedKeys(); configured {
			scrape(out).gauge("jwks_keys", "Usable keys in the published key set, at the latest fetch that worked.", float64(keys))
		}
	})
	if err := registerer.Register(all); err != nil {
		consumers.Close()
		return fmt.Errorf("the metrics cannot be registered (%w); give each relay a label of its own, with prometheus.WrapRegistererWith", err)
	}
	r.unregister = func() {
		registerer.Unregister(all)
		consumers.Close()
	}
	return nil
}

// A scrape takes the figures of one collection.
type scrape chan<- prometheus.Metric

func (s scrape) memory(budget *memory.Budget) {
	s.gauge("memory_limit_bytes", "The bound of the whole process.", float64(budget.Process()))
	s.gauge("memory_budget_bytes", "The part of that bound which all uses together may have.", float64(budget.Limit()))
	used := describe("memory_bytes", "Bytes of the budget, by use.", "use")
	for use := range memory.Uses {
		s <- prometheus.MustNewConstMetric(used, prometheus.GaugeValue, float64(budget.Used(use)), use.String())
	}
}

func (s scrape) hub(stats fanout.Stats) {
	s.gauge("connections", "Open client connections.", float64(stats.Connections))
	s.gauge("subscriptions", "Open subscriptions.", float64(stats.Subscriptions))
	s.gauge("paused_subscriptions", "Subscriptions that have a gap and are not yet replaying it.", float64(stats.Paused))
	s.gauge("queued_bytes", "Bytes in send buffers, with a shared event counted once.", float64(stats.QueuedBytes))
	s.counter("repairs_total", "Replays started to fill a gap.", float64(stats.Repairs))
	byReason(s, "dropped_frames_total", "Events that did not fit a send buffer.",
		map[string]int64{"backpressure": stats.DroppedDurable, "ephemeral": stats.DroppedEphemeral})
	byReason(s, "sync_required_total", "SYNC_REQUIRED frames sent.", stats.Signals)
}

func (s scrape) lag(connections int, furthest time.Duration) {
	s.gauge("behind_connections", "Connections with a subscription that is 2 s or more behind.", float64(connections))
	s.gauge("behind_seconds", "How long the oldest event that is due to a subscriber has waited for its application.", furthest.Seconds())
}

func (s scrape) store(health store.Health) {
	s.gauge("database_up", "1 while the log can be read.", oneIf(health.Reachable))
	s.gauge("database_writable", "0 from when a write has failed until one works.", oneIf(health.Writable))
	s.gauge("tail_lag_events", "Events that this node had yet to read, at its latest poll.", float64(health.Lag))
	s.gauge("outbox_age_seconds", "How long the first SQL publish in line had waited, at the latest look.", health.OutboxAge.Seconds())
	s.gauge("notifications_up", "1 while notifications are known to arrive.", oneIf(health.Listening))
	s.counter("broadcast_failures_total", "Notifications for other nodes that could not be sent.", float64(health.BroadcastFailures))
	s.gauge("notification_queue_usage", "The share of the server's notification queue that is in use.", health.QueueUsage)
	s.counter("rewinds_total", "Times that the log was found to have lost events.", float64(health.Rewinds))
	s.gauge("log_ahead_seconds", "By how much the newest event's time is past the database's clock.", health.LogAhead.Seconds())
	s.gauge("peers", "Other nodes that hold a lease.", float64(health.Peers))
}

func (s scrape) presence(sessions int, fences int64) {
	s.gauge("presence_sessions", "Sessions of members that this node's connections hold.", float64(sessions))
	s.counter("presence_fences_total", "Times that this node lost its members, and had their clients join again.", float64(fences))
}

func (s scrape) consumers(totals consumeradmin.Totals) {
	s.gauge("consumers", "Named consumers in the database.", float64(totals.Consumers))
	s.gauge("consumers_expired", "Consumers that have stopped, because an event was removed before they handled it.", float64(totals.Expired))
	s.gauge("consumer_waiting_events", "Events that consumers have yet to handle, up to 10,000 for each.", float64(totals.Waiting))
	s.gauge("consumer_oldest_waiting_seconds", "The age of the oldest event that a consumer has yet to handle.", totals.OldestWaitingSeconds)
	s.gauge("consumer_parked_events", "Events that consumers have given up on.", float64(totals.Parked))
	s.gauge("consumer_blocked_partitions", "Partitions that an open transaction holds up.", float64(totals.BlockedPartitions))
	s.gauge("consumer_figures_age_seconds", "How long ago this node read the figures of the consumers.", time.Since(totals.ReadAt).Seconds())
}

func (s scrape) gauge(name, help string, value float64) {
	s <- prometheus.MustNewConstMetric(describe(name, help), prometheus.GaugeValue, value)
}

func (s scrape) counter(name, help string, value float64) {
	s <- prometheus.MustNewConstMetric(describe(name, help), prometheus.CounterValue, value)
}

func byReason[R ~string](s scrape, name, help string, counts map[R]int64) {
	for reason, n := range counts {
		s <- prometheus.MustNewConstMetric(describe(name, help, "reason"), prometheus.CounterValue, float64(n), string(reason))
	}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(metrics.Prefix+name, help, labels, nil)
}

func oneIf(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
