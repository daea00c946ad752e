package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/alecthomas/kong"

	"github.com/gapless-relay/gapless/internal/setting"
	"github.com/gapless-relay/gapless/relay"
)

// relayFlags are the settings that serve and dev share.
type relayFlags struct {
	Listen         string     `default:"127.0.0.1:7480" help:"The address for clients."`
	AdminListen    string     `placeholder:"HOST:PORT" help:"The address for /metrics and /debug/pprof. Off unless given."`
	AllowOrigin    []string   `placeholder:"ORIGIN" help:"Let pages from this origin connect: https://app.example.com, https://*.example.com or *."`
	AllowHost      []string   `placeholder:"NAME" help:"Without tokens, also answer to this host name."`
	Retention      duration   `placeholder:"7d" help:"How long events are kept. For ever unless given."`
	Overflow       string     `default:"repair" enum:"repair,close" help:"What a gap does to a client that cannot repair: repair or close."`
	SyncedInterval duration   `default:"${SyncedInterval}" help:"How often quiet subscribers' cursors are moved up. At most an eighth of --retention."`
	Drain          duration   `default:"${Drain}" help:"How long a stopping relay waits for its clients."`
	PresenceGrace  duration   `default:"${PresenceGrace}" help:"How long a member stays present after its connection is lost."`
	LogLevel       slog.Level `default:"info" help:"The least that is logged: debug, info, warn or error."`
	LogFormat      string     `default:"text" enum:"text,json" help:"How the log is written: text or json."`

	Memory                *size    `group:"Limits" placeholder:"SIZE" help:"The bound of the whole process (default: 80% of the container's limit, else 2GiB)."`
	SendBuffer            size     `group:"Limits" default:"${SendBuffer}" help:"The events queued for one connection before it has a gap."`
	MaxEventSize          size     `group:"Limits" default:"${MaxEventSize}" help:"The largest data that clients may publish. At most 1MiB."`
	MaxConnections        int      `group:"Limits" default:"${MaxConnections}" help:"WebSockets and SSE streams on this node."`
	MaxSubjectConnections int      `group:"Limits" default:"${MaxSubjectConnections}" help:"WebSockets and SSE streams of one subject on this node."`
	PublishRate           int      `group:"Limits" default:"${PublishRate}" help:"Events a second from one subject, or without tokens from one connection."`
	HTTPBudget            size     `group:"Limits" default:"${HTTPBudget}" name:"http-budget" help:"HTTP bodies and pages in progress. One subject may have half."`
	MaxHelloSize          size     `group:"Limits" default:"${MaxHelloSize}" help:"The first message of a WebSocket, where tokens are needed."`
	HelloTimeout          duration `group:"Limits" default:"${HelloTimeout}" help:"How long a WebSocket may take to say HELLO."`
	HeaderTimeout         duration `group:"Limits" default:"10s" help:"How long a request's headers may take."`
	BodyTimeout           duration `group:"Limits" default:"${BodyTimeout}" help:"How long a whole request may take to arrive."`
	PongTimeout           duration `group:"Limits" default:"${PongTimeout}" help:"How long a client without a heartbeat may leave pings unanswered."`
	WriteTimeout          duration `group:"Limits" default:"${WriteTimeout}" help:"How long a client may accept no bytes."`
}

// relayDefaults fills in the flags' defaults from the library's.
func relayDefaults() kong.Vars {
	seconds := func(d time.Duration) string { return fmt.Sprint(d.Seconds(), "s") }
	return kong.Vars{
		"SyncedInterval":        seconds(relay.DefaultSyncedInterval),
		"Drain":                 seconds(relay.DefaultDrain),
		"PresenceGrace":         seconds(relay.DefaultPresenceGrace),
		"SendBuffer":            fmt.Sprint(relay.DefaultSendBuffer>>20, "MiB"),
		"MaxEventSize":          fmt.Sprint(relay.DefaultMaxEventSize>>20, "MiB"),
		"MaxConnections":        fmt.Sprint(relay.DefaultMaxConnections),
		"MaxSubjectConnections": fmt.Sprint(relay.DefaultMaxSubjectConnections),
		"PublishRate":           fmt.Sprint(relay.DefaultPublishRate),
		"HTTPBudget":            fmt.Sprint(relay.DefaultHTTPBudget>>20, "MiB"),
		"MaxHelloSize":          fmt.Sprint(relay.DefaultMaxHelloSize>>10, "KiB"),
		"HelloTimeout":          seconds(relay.DefaultHelloTimeout),
		"BodyTimeout":           seconds(relay.DefaultBodyTimeout),
		"PongTimeout":           seconds(relay.DefaultPongTimeout),
		"WriteTimeout":          seconds(relay.DefaultWriteTimeout),
	}
}

// flagsByField has the flag for each field of [relay.Config] that a message may name.
var flagsByField = map[setting.Field]string{
	setting.Database: "--database-url", setting.NotifyDatabase: "--notify-url",
	setting.JWTSecrets: "--jwt-secret", setting.JWKSURL: "--jwks-url", setting.NoAuth: "--no-auth",
	setting.JWTIssuer: "--jwt-issuer", setting.JWTAudience: "--jwt-audience", setting.JWTClaim: "--jwt-claim",
	setting.StoredGrants: "--stored-grants", setting.PresenceGrace: "--presence-grace",
	setting.AllowOrigins: "--allow-origin", setting.AllowHosts: "--allow-host", setting.Console: "--console",
	setting.Retention: "--retention", setting.SyncedInterval: "--synced-interval", setting.Drain: "--drain",
	setting.Memory: "--memory", setting.SendBuffer: "--send-buffer", setting.HTTPBudget: "--http-budget",
	setting.MaxEventSize: "--max-event-size", setting.MaxHelloSize: "--max-hello-size", setting.PublishRate: "--publish-rate",
	setting.MaxConnections: "--max-connections", setting.MaxSubjectConnections: "--max-subject-connections",
	setting.HelloTimeout: "--hello-timeout", setting.BodyTimeout: "--body-timeout",
	setting.PongTimeout: "--pong-timeout", setting.WriteTimeout: "--write-timeout",
}

func flagOf(field string) string { return flagsByField[setting.Field(field)] }

// Validate is called by kong.
func (f *relayFlags) Validate() error {
	if f.HeaderTimeout < duration(10*time.Millisecond) {
		return errors.New("--header-timeout cannot be turned off; give 10ms or more")
	}
	config := f.config()
	config.NoAuth = true // serve checks how clients authenticate
	return config.Validate()
}

// explicit turns a flag's 0 into -1, which the library refuses. It would take 0 to mean the default.
func explicit[T ~int | ~int64](value T) T { return cmp.Or(value, -1) }

func (f *relayFlags) config() relay.Config {
	config := relay.Config{
		AllowOrigins:          f.AllowOrigin,
		AllowHosts:            f.AllowHost,
		Retention:             time.Duration(f.Retention),
		CloseOnOverflow:       f.Overflow == "close",
		SyncedInterval:        time.Duration(explicit(f.SyncedInterval)),
		Drain:                 max(time.Duration(f.Drain), time.Nanosecond), // 0 is valid here, and means no wait
		PresenceGrace:         time.Duration(explicit(f.PresenceGrace)),
		SendBuffer:            int(explicit(f.SendBuffer)),
		MaxEventSize:          int(explicit(f.MaxEventSize)),
		MaxConnections:        explicit(f.MaxConnections),
		MaxSubjectConnections: explicit(f.MaxSubjectConnections),
		PublishRate:           explicit(f.PublishRate),
		HTTPBudget:            int(explicit(f.HTTPBudget)),
		MaxHelloSize:          int(explicit(f.MaxHelloSize)),
		HelloTimeout:          time.Duration(explicit(f.HelloTimeout)),
		BodyTimeout:           time.Duration(explicit(f.BodyTimeout)),
		PongTimeout:           time.Duration(explicit(f.PongTimeout)),
		WriteTimeout:          time.Duration(explicit(f.WriteTimeout)),
		Logger:                f.logger(),
		SettingName:           flagOf,
	}
	if f.Memory != nil {
		config.Memory = int64(explicit(*f.Memory))
	}
	return config
}

func (f *relayFlags) node() *node {
	config := f.config()
	config.Memory = memoryBound(f.Memory, memlimit.FromCgroup, config.Logger)
	return &node{config: config, listen: f.Listen, adminListen: f.AdminListen, headerTimeout: time.Duration(f.HeaderTimeout)}
}

func (f *relayFlags) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: f.LogLevel}
	if f.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}
