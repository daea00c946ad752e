package relay

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/protocol"
)

// What a field of [Config] means when it is zero.
const (
	DefaultSyncedInterval        = 25 * time.Second
	DefaultDrain                 = 5 * time.Second
	DefaultPresenceGrace         = 10 * time.Second
	DefaultMemory                = memory.Default
	DefaultSendBuffer            = 8 << 20
	DefaultMaxEventSize          = protocol.MaxEventBytes
	DefaultMaxConnections        = 50_000
	DefaultMaxSubjectConnections = 5_000
	DefaultPublishRate           = 500_000
	DefaultHTTPBudget            = 256 << 20
	DefaultMaxHelloSize          = 128 << 10
	DefaultHelloTimeout          = 10 * time.Second
	DefaultBodyTimeout           = 60 * time.Second
	DefaultPongTimeout           = 120 * time.Second
	DefaultWriteTimeout          = 150 * time.Second
)

// Config describes a relay. It needs Database, and a way to authenticate:
// Authenticate, JWTSecrets, JWKSURL or NoAuth. Every other field may be left zero.
type Config struct {
	// Database says how to reach Postgres: pass your pool's Config(). The relay opens its
	// own connections, at most 13, with that address, login, TLS and BeforeConnect.
	// The pool's size, its other hooks and its tracer are not used.
	Database *pgxpool.Config
	// NotifyDatabase is a direct way to the same database, for when Database
	// leads to a transaction pooler, through which LISTEN does nothing.
	NotifyDatabase *pgxpool.Config
	// Migrate creates or upgrades the schema first. Database's role must own it, or be able to create it.
	Migrate bool

	// Authenticate says who made a request, for example from its cookie. For a
	// WebSocket it is given the request that opened it. A token that a client sends
	// arrives as "Authorization: Bearer", unless JWTSecrets or JWKSURL takes it.
	//
	// An error refuses the client as unauthorized, which is final, and its text is neither
	// sent nor logged. But clients try again after a timeout, a failure of the network or
	// of a pgx query, or an error that wraps [protocol.CodeUnavailable]. A [protocol.Error]
	// that says unauthorized, forbidden, rate_limited or unavailable is sent as it is.
	// The request's context ends after 10 s, or when the relay stops.
	Authenticate func(*http.Request) (Identity, error)
	// JWTSecrets are HMAC secrets of 32 bytes or more, any of which may sign a token.
	JWTSecrets []string
	// JWKSURL is where the public keys that sign tokens are published.
	JWKSURL string
	// JWTIssuer and JWTAudience, unless empty, are the "iss" and "aud" that tokens must have.
	JWTIssuer, JWTAudience string
	// JWTClaim names the claim that holds a token's rights, if it is not "gapless".
	JWTClaim string
	// StoredGrants gives each subject the rights that gapless.allow has stored for it, beside
	// those of its token or its Identity. A token then needs no claim of rights.
	StoredGrants bool
	// NoAuth lets anyone who can connect publish and read everything.
	NoAuth bool

	// AllowOrigins lists the web pages that may use the relay, beside those on its own
	// host, as https://app.example.com or https://*.example.com. With Authenticate it cannot hold "*".
	AllowOrigins []string
	// AllowLocalOrigins also allows pages on localhost, at any port.
	AllowLocalOrigins bool
	// AllowHosts lists the host names that a relay with NoAuth answers to, beside localhost and IP addresses.
	AllowHosts []string
	// Console serves the web console at the handler's root.
	Console bool

	// Retention is how long events are kept. Zero keeps them for ever.
	Retention time.Duration
	// CloseOnOverflow disconnects a client that cannot repair a gap itself, where the relay would repair for it.
	CloseOnOverflow bool
	// SyncedInterval is how often a quiet subscriber's cursor is moved up. An eighth of Retention is the most.
	SyncedInterval time.Duration
	// Drain is how long a stopping relay waits for its clients.
	Drain time.Duration
	// PresenceGrace is how long a member stays present after its connection has ended without a leave.
	PresenceGrace time.Duration

	// Memory bounds the relay's queues, requests and connections, with room for the garbage
	// that they make. It is 128 MiB or more. The relay leaves Go's own limit to you.
	Memory int64
	// SendBuffer is the bytes of events queued for one connection before it has a gap.
	SendBuffer int
	// MaxEventSize is the largest data that a client may publish, up to 1 MiB.
	MaxEventSize int
	// MaxConnections bounds the WebSockets and SSE streams, and MaxSubjectConnections those of one subject.
	MaxConnections, MaxSubjectConnections int
	// PublishRate is the events a second from one subject, or with no subject from one connection.
	PublishRate int
	// HTTPBudget bounds the bytes of HTTP bodies and pages in progress. One subject may have half.
	HTTPBudget int
	// MaxHelloSize bounds a WebSocket's first message, unless NoAuth is set.
	MaxHelloSize int
	// HelloTimeout is how long a WebSocket may take to say HELLO.
	HelloTimeout time.Duration
	// BodyTimeout is how long a request's body may take, on a server that has no ReadTimeout.
	BodyTimeout time.Duration
	// PongTimeout is how long a client without a heartbeat may leave pings unanswered.
	PongTimeout time.Duration
	// WriteTimeout is how long a client may accept no bytes.
	WriteTimeout time.Duration

	// NodeName is what `gapless connections` calls this relay. Empty means the host's name and the process's id.
	NodeName string
	// Logger is told of failures and their remedies. Nil discards them.
	Logger *slog.Logger
	// Registerer, unless nil, holds the relay's metrics until [Relay.Run] returns.
	Registerer prometheus.Registerer
	// SettingName is for a program that fills this struct from flags or a file. Given a
	// field's name, it returns what errors and logs should call it, or "" if it cannot be set.
	SettingName func(field string) string
}

// An Identity is who a client is, and what it may do. Its lists hold patterns such
// as "chat.general", "chat.*" or "*". The zero Identity may do nothing.
type Identity struct {
	// Subject becomes the "from" of the client's events. It may be empty, for a visitor.
	Subject string
	// Subscribe allows reading, live and from history.
	Subscribe []string
	// Publish allows both kinds of event, and Ephemeral only ephemeral ones.
	Publish, Ephemeral []string
	// Erase allows erasing a stream's events, whoever published them.
	Erase []string
	// End allows publishing a stream's final event. That needs Publish too.
	End []string
	// Presence allows joining a stream, as the Subject. Seeing who is present needs Subscribe.
	Presence []string
	// Consume allows working for the consumers of these names, and listing them. Their streams need Subscribe.
	Consume []string
	// ExpiresAt, unless zero, ends the client's connections. Clients then connect
	// again by themselves, and [Config.Authenticate] decides anew.
	ExpiresAt time.Time
}

func (c Config) withDefaults() Config {
	c.SyncedInterval = cmp.Or(c.SyncedInterval, DefaultSyncedInterval)
	c.Drain = cmp.Or(c.Drain, DefaultDrain)
	c.PresenceGrace = cmp.Or(c.PresenceGrace, DefaultPresenceGrace)
	c.Memory = cmp.Or(c.Memory, DefaultMemory)
	c.SendBuffer = cmp.Or(c.SendBuffer, DefaultSendBuffer)
	c.MaxEventSize = cmp.Or(c.MaxEventSize, DefaultMaxEventSize)
	c.MaxConnections = cmp.Or(c.MaxConnections, DefaultMaxConnections)
	c.MaxSubjectConnections = cmp.Or(c.MaxSubjectConnections, DefaultMaxSubjectConnections)
	c.PublishRate = cmp.Or(c.PublishRate, DefaultPublishRate)
	c.HTTPBudget = cmp.Or(c.HTTPBudget, DefaultHTTPBudget)
	c.MaxHelloSize = cmp.Or(c.MaxHelloSize, DefaultMaxHelloSize)
	c.HelloTimeout = cmp.Or(c.HelloTimeout, DefaultHelloTimeout)
	c.BodyTimeout = cmp.Or(c.BodyTimeout, DefaultBodyTimeout)
	c.PongTimeout = cmp.Or(c.PongTimeout, DefaultPongTimeout)
	c.WriteTimeout = cmp.Or(c.WriteTimeout, DefaultWriteTimeout)
	c.NodeName = cmp.Or(c.NodeName, defaultNodeName())
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c
}

func defaultNodeName() string {
	host, _ := os.Hostname() // without it, the id still tells one from another
	return fmt.Sprintf("%s/pid-%d", host, os.Getpid())
}

func (c *Config) name(field setting.Field) string { return setting.Names(c.SettingName).Of(field) }

func (c *Config) takesTokens() bool { return len(c.JWTSecrets) > 0 || c.JWKSURL != "" }

// Validate checks that there is one way to authenticate, and that the limits are in
// range. [New] calls it, and checks the database, the secrets and the origins too.
func (c Config) Validate() error {
	c = c.withDefaults()
	return cmp.Or(c.validateLimits(), c.validateAuthentication())
}

func (c *Config) validateAuthentication() error {
	ways := c.name(setting.JWTSecrets) + " or " + c.name(setting.JWKSURL)
	if login := c.name(setting.Authenticate); login != "" {
		ways = login + ", " + ways
	}
	switch authenticates := c.takesTokens() || c.Authenticate != nil; {
	case !authenticates && c.StoredGrants:
		return fmt.Errorf("%s needs to know who clients are; give %s, and not %s", c.name(setting.StoredGrants), ways, c.name(setting.NoAuth))
	case !authenticates && !c.NoAuth:
		return fmt.Errorf("say how clients authenticate: with %s, or with %s to let anyone who can connect do everything", ways, c.name(setting.NoAuth))
	case authenticates && c.NoAuth:
		return fmt.Errorf("%s contradicts %s; give only one", c.name(setting.NoAuth), ways)
	}
	return nil
}

func (c *Config) validateLimits() error {
	const (
		minTimeout  = 10 * time.Millisecond
		timeoutHelp = "cannot be turned off; give 10ms or more"
		countHelp   = "cannot be turned off; give 1 or more"
	)
	for _, limit := range []struct {
		field setting.Field
		valid bool
		help  string
	}{
		{setting.Memory, c.Memory >= memory.Minimum, "has no room for the largest request; give 128MiB or more"},
		{setting.MaxEventSize, c.MaxEventSize > 0 && c.MaxEventSize <= protocol.MaxEventBytes, "may only lower the limit; give a size from 1 to 1MiB"},
		{setting.SendBuffer, c.SendBuffer >= 1<<10, "is too small; give 1KiB or more"},
		{setting.MaxHelloSize, c.MaxHelloSize >= 1<<10, "is too small; give 1KiB or more"},
		{setting.HTTPBudget, c.HTTPBudget >= 2*protocol.MaxMessageBytes, "has no room for the largest request; give 8MiB or more"},
		{setting.MaxConnections, c.MaxConnections > 0, countHelp},
		{setting.MaxSubjectConnections, c.MaxSubjectConnections > 0, countHelp},
		{setting.PublishRate, c.PublishRate > 0, countHelp},
		{setting.HelloTimeout, c.HelloTimeout >= minTimeout, timeoutHelp},
		{setting.BodyTimeout, c.BodyTimeout >= minTimeout, timeoutHelp},
		{setting.PongTimeout, c.PongTimeout >= minTimeout, timeoutHelp},
		{setting.WriteTimeout, c.WriteTimeout >= minTimeout, timeoutHelp},
		{setting.SyncedInterval, c.SyncedInterval >= minTimeout, timeoutHelp},
		{setting.PresenceGrace, c.PresenceGrace >= minTimeout, timeoutHelp},
		{setting.Retention, c.Retention >= 0, "is negative; give 0 to keep events for ever"},
		{setting.Drain, c.Drain > 0, "is negative; give how long to wait"},
	} {
		if !limit.valid {
			return fmt.Errorf("%s %s", c.name(limit.field), limit.help)
		}
	}
	return nil
}
