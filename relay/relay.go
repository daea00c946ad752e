// Package relay runs a Gapless relay inside a Go program, on the program's own
// HTTP server, database and login.
//
// Make one with [New], mount its [Relay.Handler], and call [Relay.Run]. Publish from
// your own transactions with [PublishTx]. Package relaytest starts a relay for a test.
//
// A relay touches nothing global, so a process may run several. Any number of them,
// and of `gapless serve`, may share a database. Prometheus's library does import expvar,
// which adds /debug/vars to [http.DefaultServeMux], so serve a mux of your own.
package relay

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-relay/gapless/fanout"
	"github.com/gapless-relay/gapless/internal/access"
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/consumer"
	"github.com/gapless-relay/gapless/internal/inquiry"
	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/metrics"
	"github.com/gapless-relay/gapless/internal/origin"
	"github.com/gapless-relay/gapless/internal/presence"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/protocol"
	"github.com/gapless-relay/gapless/store"
)

// abortWait bounds the wait for handlers that were told to give up, should middleware hide their deadlines.
const abortWait = time.Second

// A Relay is one node. Its methods are safe for concurrent use.
type Relay struct {
	config  Config // with its defaults
	node    *session.Node
	tokens  *auth.Verifier // nil if it takes none
	handler http.Handler
	// sockets holds the connections that ConnState has counted.
	sockets sync.Map
	// unregister takes the metrics out of the Registerer.
	unregister func()
	// stopAnswering ends the answers to inquiries about its connections.
	stopAnswering func()
	started       atomic.Bool
}

// New connects to the database, and returns a relay whose handler works at once.
// The context bounds only that. The caller must then call [Relay.Run], which frees it.
func New(ctx context.Context, config Config) (_ *Relay, err error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config = config.withDefaults()
	r := &Relay{config: config, node: newNode(&config), unregister: func() {}, stopAnswering: func() {}}
	defer func() {
		if err != nil {
			r.release()
		}
	}()
	guard, err := origin.NewGuard(origin.Config{
		Origins: config.AllowOrigins, LocalOrigins: config.AllowLocalOrigins, Cookies: config.Authenticate != nil,
		CheckHost: config.NoAuth, Hosts: config.AllowHosts, Names: config.SettingName,
		OnRefusal: func() { r.node.Metrics.Refused(metrics.RefusedOrigin) },
	})
	if err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{r.setUpAuthentication, r.copyDatabases, r.checkSchema, r.openLog, r.registerMetrics} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	r.handler = r.routes(guard)
	return r, nil
}

func newNode(config *Config) *session.Node {
	node := session.NewNode(config.Logger)
	node.Names = config.SettingName
	node.Memory = memory.New(config.Memory)
	node.Quotas = session.Quotas{
		Connections:        config.MaxConnections,
		SubjectConnections: config.MaxSubjectConnections,
		RequestBytes:       config.HTTPBudget,
		PublishRate:        config.PublishRate,
	}
	node.Limits = protocol.Limits{
		MaxEventBytes:    config.MaxEventSize,
		MaxMessageBytes:  protocol.MaxMessageBytes,
		MaxInFlight:      1024,
		MaxInFlightBytes: 8 << 20,
		MaxSubscriptions: 1000,
		MaxPatterns:      10_000,
		MaxPresences:     presence.MaxPerConn,
	}
	return node
}

func (r *Relay) setUpAuthentication(context.Context) (err error) {
	c := &r.config
	if c.NoAuth {
		return nil
	}
	if c.takesTokens() {
		r.tokens, err = auth.NewVerifier(auth.Config{
			Secrets: c.JWTSecrets, JWKSURL: c.JWKSURL, Issuer: c.JWTIssuer, Audience: c.JWTAudience, Claim: c.JWTClaim,
			ClaimOptional: c.StoredGrants, Names: c.SettingName,
		}, c.Logger)
	}
	r.node.Auth = &auth.Authenticator{Tokens: r.tokens, Log: c.Logger}
	if c.Authenticate != nil {
		r.node.Auth.Login = func(request *http.Request) (auth.Identity, error) {
			who, err := c.Authenticate(request)
			access := auth.Access{
				Subscribe: who.Subscribe, Publish: who.Publish, Ephemeral: who.Ephemeral, Erase: who.Erase, End: who.End,
				Presence: who.Presence, Consume: who.Consume,
			}
			return auth.Identity{Subject: who.Subject, Access: access, ExpiresAt: who.ExpiresAt}, err
		}
	}
	return err
}

// copyDatabases leaves the application free to change its own configurations later.
func (r *Relay) copyDatabases(context.Context) error {
	const remedy = "give a pool's Config(), or the result of pgxpool.ParseConfig"
	c := &r.config
	if c.Database == nil || c.Database.ConnConfig == nil {
		return fmt.Errorf("%s is missing; %s", c.name(setting.Database), remedy)
	}
	c.Database = c.Database.Copy()
	if c.NotifyDatabase == nil {
		return nil
	}
	if c.NotifyDatabase.ConnConfig == nil {
		return fmt.Errorf("%s is empty; leave it nil, or %s", c.name(setting.NotifyDatabase), remedy)
	}
	c.NotifyDatabase = c.NotifyDatabase.Copy()
	return nil
}

func (r *Relay) checkSchema(ctx context.Context) error {
	c := &r.config
	if c.Migrate {
		change, err := migrations.UpConfig(ctx, c.Database, migrations.Roles{})
		if err != nil {
			return err
		}
		for _, rights := range change.Revoked {
			c.Logger.Warn("took rights from a role that `gapless migrate up` was never given; name it there if it needs them", "rights", rights)
		}
	}
	schema, err := migrations.InspectConfig(ctx, c.Database)
	if err != nil {
		return err
	}
	err = schema.Usable()
	if name := c.name(setting.Migrate); errors.Is(err, migrations.ErrNeedsUp) && name != "" {
		return fmt.Errorf("%w, or set %s", err, name)
	}
	return err
}

func (r *Relay) openLog(ctx context.Context) (err error) {
	c := &r.config
	config := store.Config{
		Database: c.Database, NotifyDatabase: c.NotifyDatabase, Retention: c.Retention, Logger: c.Logger, SettingNames: c.SettingName,
		// One batch alone should never overflow a reader that keeps up.
		BatchBytes: min(1<<20, c.SendBuffer/4),
		OnCommit:   r.node.Metrics.Committed,
	}
	if !c.NoAuth {
		config.ApplyRevocations = r.node.Revoke
	}
	if c.StoredGrants {
		r.node.Grants = access.New(r.node.Memory)
		config.OnMissedGrants, config.OnServerChanged = r.node.Grants.NoteMissed, r.node.Grants.ForgetLoadedSince
	}
	if r.node.Store, err = store.Open(config); err != nil {
		return err
	}
	r.node.Hub = fanout.NewHub(r.node.Store, fanout.Config{SendBuffer: c.SendBuffer, Budget: r.node.Memory})
	var sink store.RemovalSink = r.node.Hub
	if c.StoredGrants {
		sink = r.node.Grants.Before(sink)
		r.node.Grants.Start(r.node.Store)
	}
	if err := r.node.Store.Start(ctx, sink); err != nil {
		return err
	}
	r.node.Presence = presence.Start(r.node.Store.Presence(), c.PresenceGrace)
	r.node.Consumers = consumer.Start(consumer.Database(r.node.Store.Consumers()), r.node.Hub)
	responder := &inquiry.Responder{Database: r.node.Store.Inquiries(), Name: c.NodeName, List: r.node.Connections, Log: c.Logger}
	r.stopAnswering = responder.Start()
	return nil
}

// Handler serves WebSocket at /v1/ws, HTTP at /v1/events, /v1/streams, /v1/presence, /v1/consumers and /v1/parked,
// SSE at /v1/sse, the JavaScript client at /v1/client.js, and /healthz and /readyz. To serve them under a prefix,
// wrap it in [http.StripPrefix], and give clients the address with that prefix.
//
// Middleware that wraps the ResponseWriter needs an Unwrap method, as [http.ResponseController] describes.
func (r *Relay) Handler() http.Handler { return r.handler }

// Run keeps the relay going until the context ends. It then answers what it has
// accepted, tells its clients to reconnect, and waits up to [Config.Drain] for them.
// Once it returns the relay has no goroutine and no connection left, and its handler
// tells clients to try again. It returns nil, unless it was called before.
//
// End the context before you shut your server down, which would wait for the SSE streams.
func (r *Relay) Run(ctx context.Context) error {
	if r.started.Swap(true) {
		return errors.New("this relay has already been run; make another with New")
	}
	checkpoints := time.NewTicker(r.checkpointInterval())
	defer checkpoints.Stop()
	for ctx.Err() == nil {
		select {
		case <-checkpoints.C:
			r.node.Hub.Checkpoint()
		case <-ctx.Done():
		}
	}
	r.config.Logger.Info("stopping", "drain", r.config.Drain)
	r.node.Stop()
	r.node.AwaitIdle(r.config.Drain)
	r.release()
	return nil
}

// checkpointInterval keeps a quiet subscriber's cursor well inside the retention.
func (r *Relay) checkpointInterval() time.Duration {
	usual := r.config.SyncedInterval
	if r.config.Retention == 0 {
		return usual
	}
	return min(usual, max(r.config.Retention/8, 50*time.Millisecond))
}

// release fails whatever still waits for a client or for the database.
func (r *Relay) release() {
	r.unregister()
	r.node.Abort()
	r.stopAnswering()
	if r.node.Presence != nil {
		r.node.Presence.Close()
	}
	if r.node.Consumers != nil {
		r.node.Consumers.Close()
	}
	if r.node.Grants != nil {
		r.node.Grants.Close()
	}
	if r.node.Store != nil {
		r.node.Store.Close()
	}
	if r.tokens != nil {
		r.tokens.Close()
	}
	r.node.AwaitIdle(abortWait)
}
