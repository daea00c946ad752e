package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gapless-relay/gapless/relay"
)

// A node is a relay with a process and HTTP servers of its own.
type node struct {
	config              relay.Config
	listen, adminListen string
	tlsCert, tlsKey     string
	headerTimeout       time.Duration
	// prepare, unless nil, runs once the addresses are taken, before the relay opens its database.
	prepare func(context.Context) error
}

// run serves until the context ends or a listener fails. The listeners stay open
// while the relay drains, so that /readyz can say what is going on.
func (n *node) run(ctx context.Context, ready func(address, adminAddress string)) error {
	limitRuntime(n.config.Memory)
	public, admin, err := n.openServers(ctx)
	defer public.close()
	defer admin.close()
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	n.config.Registerer, n.config.NodeName = registry, nodeName(public.address())
	r, err := n.newRelay(ctx)
	if err != nil && ctx.Err() != nil {
		return nil // stopped while starting
	} else if err != nil {
		return explainDatabase(err)
	}

	serving, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	public.http.ConnState = r.ConnState
	public.serve(r.Handler(), fail)
	if admin != nil {
		admin.serve(adminRoutes(r, registry), fail)
	}
	ready(public.address(), admin.address())
	if err := r.Run(serving); err != nil {
		return err
	}
	defer public.finishResponses()
	if ctx.Err() == nil {
		return context.Cause(serving)
	}
	return nil
}

// nodeName is like "web-1:7480" for a node that listens on all addresses, and otherwise like "web-1/10.0.0.5:7480".
func nodeName(address string) string {
	host, _ := os.Hostname() // without it, the address still says something
	if listen, err := netip.ParseAddrPort(address); err == nil && listen.Addr().IsUnspecified() {
		return fmt.Sprintf("%s:%d", host, listen.Port())
	}
	return host + "/" + address
}

func (n *node) newRelay(ctx context.Context) (*relay.Relay, error) {
	if n.prepare != nil {
		if err := n.prepare(ctx); err != nil {
			return nil, err
		}
	}
	return relay.New(ctx, n.config)
}

func adminRoutes(r *relay.Relay, registry *prometheus.Registry) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", r.Handler())
	mux.Handle("GET /readyz", r.Handler())
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	// Not pprof's cmdline, which would show the secrets in the arguments.
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	return mux
}
