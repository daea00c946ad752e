package metrics

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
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
)

// A Refusal is why a connection or a request was not let in.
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

// Each reason to close may write closeLines at once, and then one a closeLinePause.
const (
	closeLines     = 20
	closeLinePause = 10 * time.Second
)

// A Recorder is told what happens on a node, as opposed to what can be read at any time.
type Recorder struct {
	log              *slog.Logger
	commits, batches prometheus.Histogram
	closes, refusals *prometheus.CounterVec
	// Each reason has its own, so that a flood of one hides no other.
	allowances map[Close]*allowance
}

type allowance struct {
	lines   *rate.Limiter
	skipped atomic.Int64
}

// NewRecorder returns a Recorder with every series at 0, so that a first
// occurrence shows as an increase.
func NewRecorder(log *slog.Logger) *Recorder {
	r := &Recorder{
		log: log,
		commits: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "commit_seconds", Help: "How long an append took, with its wait for its turn and its retries.",
			Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10},
		}),
		batches: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "batch_events", Help: "The events that an append stored.", Buckets: prometheus.ExponentialBuckets(1, 4, 7),
		}),
		closes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "closes_total", Help: "WebSockets and SSE streams that have ended.",
		}, []string{"transport", "reason"}),
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "refusals_total", Help: "Connections, requests and tokens that were not let in.",
		}, []string{"reason"}),
		allowances: map[Close]*allowance{},
	}
	shared := []Close{CloseClient, CloseStopping, CloseUnauthorized, CloseRevoked, CloseStalled, CloseRewound, CloseUnavailable, CloseMemory}
	r.expectCloses(WebSocket, append(shared, CloseNoHello, CloseTooLarge, CloseSilent, CloseOverflow, CloseLimit))
	r.expectCloses(SSE, append(shared, CloseCursor))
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
		r.allowances[reason] = &allowance{lines: rate.NewLimiter(rate.Every(closeLinePause), closeLines)}
	}
}

// Committed records an append.
func (r *Recorder) Committed(events int, took time.Duration) {
	r.commits.Observe(took.Seconds())
	r.batches.Observe(float64(events))
}

// Refused counts a refusal. It logs nothing, since anyone can cause one.
func (r *Recorder) Refused(reason Refusal) { r.refusals.WithLabelValues(string(reason)).Inc() }

// Closed counts the end of a connection, and logs it with the attributes if the
// relay had a cause that concerns this connection.
func (r *Recorder) Closed(transport Transport, reason Close, attributes ...any) {
	defer r.closes.WithLabelValues(string(transport), string(reason)).Inc()
	if reason == CloseClient || reason == CloseStopping {
		return
	}
	allowance := r.allowances[reason]
	if !allowance.lines.Allow() {
		allowance.skipped.Add(1)
		return
	}
	attributes = append(attributes, "transport", transport, "reason", reason)
	if skipped := allowance.skipped.Swap(0); skipped > 0 {
		attributes = append(attributes, "skipped", skipped)
	}
	r.log.Info("closed a connection", attributes...)
}
