// Package relay puts one node together, and starts and stops it.
package relay

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/httpapi"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/ws"
	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// Config holds the settings of `gapless serve`, which documents them.
type Config struct {
	DatabaseURL, NotifyURL string
	Listen, AdminListen    string
	TLSCert, TLSKey        string
	// Auth is nil for a relay that needs no tokens.
	Auth                     *auth.Config
	AllowOrigins, AllowHosts []string
	// Dev is set for `gapless dev`.
	Dev bool
	// Console serves the web console at /.
	Console bool

	// Memory bounds the whole process, and is at least [memory.Minimum]. Zero means
	// [memory.Default]. The caller sets Go's own limit, which is global.
	Memory int64

	SendBuffer, MaxEventSize   int
	Quotas                     session.Quotas
	Sockets                    ws.Config
	HeaderTimeout, BodyTimeout time.Duration
	SyncedInterval             time.Duration
	Retention, Drain           time.Duration
	Logger                     *slog.Logger
}

// A Relay is a running node.
type Relay struct {
	config        Config
	node          *session.Node
	public, admin *server // admin may be nil
	failed        chan error
	workers       sync.WaitGroup
}

// Start returns once the relay serves. The caller must then call [Relay.Run].
func Start(ctx context.Context, config Config) (_ *Relay, err error) {
	r := &Relay{config: config, node: newNode(config), failed: make(chan error, 2)}
	defer func() {
		if err != nil {
			r.release()
		}
	}()
	guard, err := httpapi.NewGuard(httpapi.GuardConfig{
		Origins: config.AllowOrigins, LocalOrigins: config.Dev, CheckHost: config.Auth == nil, Hosts: config.AllowHosts,
		OnRefusal: func() { r.node.Metrics.Refused(metrics.RefusedOrigin) },
	})
	if err != nil {
		return nil, err
	}
	if config.Auth != nil {
		if r.node.Verifier, err = auth.NewVerifier(*config.Auth, config.Logger); err != nil {
			return nil, err
		}
	}
	if err := r.listen(ctx); err != nil {
		return nil, err
	}
	if err := r.openLog(ctx); err != nil {
		return nil, err
	}
	r.serve(r.public, r.publicRoutes(guard))
	if r.admin != nil {
		r.serve(r.admin, r.adminRoutes())
	}
	return r, nil
}

func newNode(config Config) *session.Node {
	node := session.NewNode(metrics.NewRecorder(config.Logger))
	node.Quotas = config.Quotas
	node.Memory = memory.New(cmp.Or(config.Memory, memory.Default))
	node.Limits = protocol.Limits{
		MaxEventBytes:    config.MaxEventSize,
		MaxMessageBytes:  protocol.MaxMessageBytes,
		MaxInFlight:      1024,
		MaxInFlightBytes: 8 << 20,
		MaxSubscriptions: 1000,
		MaxPatterns:      10_000,
	}
	return node
}

func (r *Relay) openLog(ctx context.Context) error {
	schema, err := migrations.Inspect(ctx, r.config.DatabaseURL)
	if err != nil {
		return err
	}
	if err := schema.Usable(); err != nil {
		return err
	}
	config := store.Config{
		DatabaseURL: r.config.DatabaseURL, NotifyURL: r.config.NotifyURL, Retention: r.config.Retention, Logger: r.config.Logger,
		// One batch alone should never overflow a reader that keeps up.
		BatchBytes: min(1<<20, r.config.SendBuffer/4),
		OnCommit:   r.node.Metrics.Committed,
	}
	if r.config.Auth != nil {
		config.ApplyRevocations = r.node.Revoke
	}
	if r.node.Store, err = store.Open(config); err != nil {
		return err
	}
	r.node.Hub = fanout.NewHub(r.node.Store, fanout.Config{SendBuffer: r.config.SendBuffer, Budget: r.node.Memory})
	return r.node.Store.Start(ctx, r.node.Hub)
}

// Run serves until the context ends or a listener fails, and then drains.
func (r *Relay) Run(ctx context.Context) error {
	defer r.release()
	defer r.drain()
	checkpoints := time.NewTicker(r.checkpointInterval())
	defer checkpoints.Stop()
	for {
		select {
		case <-checkpoints.C:
			r.node.Hub.Checkpoint()
		case err := <-r.failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

// checkpointInterval keeps a quiet subscriber's cursor well inside the retention.
func (r *Relay) checkpointInterval() time.Duration {
	usual := r.config.SyncedInterval
	if r.config.Retention == 0 {
		return usual
	}
	return min(usual, max(r.config.Retention/8, 50*time.Millisecond))
}

// drain keeps the listeners open, so that /readyz can say what is going on.
func (r *Relay) drain() {
	r.config.Logger.Info("stopping", "drain", r.config.Drain)
	ctx, cancel := context.WithTimeout(context.Background(), r.config.Drain)
	defer cancel()
	r.node.Stop(ctx)
	// A response's last bytes are written after its session has closed.
	ctx, cancel = context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	_ = r.public.http.Shutdown(ctx) // release cuts who is left
}

func (r *Relay) release() {
	r.public.close()
	r.admin.close()
	r.workers.Wait()
	if r.node.Store != nil {
		r.node.Store.Close()
	}
	if r.node.Verifier != nil {
		r.node.Verifier.Close()
	}
}
