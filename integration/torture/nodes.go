package torture

import (
	"bufio"
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
)

const (
	nodeCount  = 3
	sendBuffer = 16 << 10
	// heavyPad makes an event that overflows a send buffer if a crowd follows it.
	heavyPad = sendBuffer / 4
	// largestPad makes an event that fits only an empty send buffer.
	largestPad = 20 << 10
	// mostQueued covers a full buffer or its one large event, and the ephemeral share.
	mostQueued = 2 * sendBuffer
	// nodeRetention covers the streams that have no rule. It never raises the floor, since the keptStreams have one.
	nodeRetention = 20 * time.Second
)

// A node is one relay, with the links on both sides of it.
type node struct {
	number int
	relay  *harness.Relay
	front  *harness.Proxy
	back   route
	// soundLink keeps faults off the way to the database, without which a relay does not start.
	soundLink sync.Mutex
}

func startNode(t testing.TB, number int, back route) *node {
	n := &node{number: number, back: back}
	n.relay = harness.StartRelay(t, back.url+"&application_name="+n.applicationName(), "--jwt-secret", harness.Secret, "--send-buffer", strconv.Itoa(sendBuffer),
		"--stored-grants", "--synced-interval", "2s", "--drain", "1s", "--log-level", "error", "--retention", nodeRetention.String(),
		"--presence-grace", presenceGrace.String())
	n.front = harness.NewProxy(t, n.relay.Addr)
	return n
}

// applicationName marks the node's backends.
func (n *node) applicationName() string { return "node-" + strconv.Itoa(n.number) }

func (n *node) restart() {
	n.soundLink.Lock()
	defer n.soundLink.Unlock()
	n.relay.Restart()
}

// meter samples a node until ctx ends.
func (r *round) meter(ctx context.Context, n *node) {
	for sleep(ctx, time.Second) {
		r.sample(ctx, n)
	}
}

// sample does nothing if the node is down or frozen.
func (r *round) sample(ctx context.Context, n *node) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	response, err := r.request(ctx, http.MethodGet, "http://"+n.relay.AdminAddr+"/metrics", "", nil)
	if err != nil {
		return
	}
	defer response.Body.Close()
	metrics, lines := map[string]float64{}, bufio.NewScanner(response.Body)
	for lines.Scan() {
		name, text, _ := strings.Cut(lines.Text(), " ")
		metrics[name], _ = strconv.ParseFloat(text, 64) // a comment has no number
	}
	if lines.Err() != nil {
		return
	}
	r.with(func(h *history) {
		h.Samples = append(h.Samples, sample{n.number, int64(metrics["gapless_queued_bytes"]), int64(metrics["gapless_connections"])})
	})
	r.summary.noteProcess(process{n.number, metrics["process_start_time_seconds"]}, counters{
		drops:   int64(metrics[`gapless_dropped_frames_total{reason="backpressure"}`]),
		repairs: int64(metrics["gapless_repairs_total"]),
	})
}
