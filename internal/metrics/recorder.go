// Package metrics counts what happens on a node. No label holds anything that a client chose.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// A Transport is a kind of lasting connection.
type Transport string

// The values of the label "transport".
const (
	WebSocket Transport = "websocket"
	SSE       Transport = "sse"
)

// A Close is why a connection ended.
type Close string

// docs/operations.md explains each of these.
const (
	CloseClient       Close = "client"
	CloseStopping     Close = "stopping"
	CloseUnauthorized Close = "unauthorized"
	CloseRevoked      Close = "revoked"
	CloseStalled      Close = "stalled"
	CloseRewound      Close = "rewound"
	CloseUnavailable  Close = "unavailable"
	CloseNoHello      Close = "no_hello"
	CloseTooLarge     Close = "too_large"
	CloseSilent       Close = "silent"
	CloseOverflow     Close = "overflow"
	CloseLimit        Close = "limit"
	CloseCursor       Close = "cursor"
	CloseMemory       Close = "memory"
	CloseEnded        Close = "ended"
	CloseForbidden    Close = "forbidden"
)

// A Refusal is why a connection or a request was refused.
type Refusal string

// docs/operations.md explains each of these.
const (
	RefusedOrigin             Refusal = "origin"
	RefusedToken              Refusal = "token"
	RefusedConnections        Refusal = "connections"
	RefusedSubjectConnections Refusal = "subject_connections"
	RefusedHTTPBudget         Refusal = "http_budget"
	RefusedPublishRate        Refusal = "publish_rate"
	RefusedMemory             Refusal = "memory"
	RefusedStopping           Refusal = "stopping"
)

// Prefix starts the name of every metric.
const Prefix = "gapless_"

// A Recorder is told what happens on a node, as opposed to what can be read at any time.
type Recorder struct {
	commits, batches prometheus.Histogram
	closes, refusals *prometheus.CounterVec
}

// NewRecorder returns a Recorder with every series at 0, so that a first
// occurrence shows as an increase.
func NewRecorder() *Recorder {
	r := &Recorder{
		commits: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: Prefix + "commit_seconds", Help: "How long an append took, with its wait for its turn and its retries.",
			Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10},
		}),
		batches: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: Prefix + "batch_events", Help: "The events that an append stored.", Buckets: prometheus.ExponentialBuckets(1, 4, 7),
		}),
		closes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: Prefix + "closes_total", Help: "WebSockets and SSE streams that have ended.",
		}, []string{"transport", "reason"}),
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: Prefix + "refusals_total", Help: "Connections, requests and tokens that were refused.",
		}, []string{"reason"}),
	}
	shared := []Close{CloseClient, CloseStopping, CloseUnauthorized, CloseRevoked, CloseStalled, CloseRewound, CloseUnavailable, CloseMemory}
	r.expectCloses(WebSocket, append(shared, CloseNoHello, CloseTooLarge, CloseSilent, CloseOverflow, CloseLimit))
	r.expectCloses(SSE, append(shared, CloseCursor, CloseEnded, CloseForbidden))
	for _, reason := range []Refusal{
		RefusedOrigin, RefusedToken, RefusedConnections, RefusedSubjectConnections, RefusedHTTPBudget, RefusedPublishRate,
		RefusedMemory, RefusedStopping,
	} {
		r.refusals.WithLabelValues(string(reason))
	}
	return r
}

func (r *Recorder) expectCloses(transport Transport, reasons []Close) {
	for _, reason := range reasons {
		r.closes.WithLabelValues(string(transport), string(reason))
	}
}

// Committed records an append.
func (r *Recorder) Committed(events int, took time.Duration) {
	r.commits.Observe(took.Seconds())
	r.batches.Observe(float64(events))
}

// Refused counts a refusal.
func (r *Recorder) Refused(reason Refusal) { r.refusals.WithLabelValues(string(reason)).Inc() }

// Closed counts the end of a connection.
func (r *Recorder) Closed(transport Transport, reason Close) {
	r.closes.WithLabelValues(string(transport), string(reason)).Inc()
}

// Collectors returns all that the Recorder counts, to be registered.
func (r *Recorder) Collectors() []prometheus.Collector {
	return []prometheus.Collector{r.commits, r.batches, r.closes, r.refusals}
}
