package main

import (
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/gapless-relay/gapless/internal/memory"
	"github.com/gapless-relay/gapless/internal/relay"
	"github.com/gapless-relay/gapless/internal/session"
	"github.com/gapless-relay/gapless/internal/ws"
	"github.com/gapless-relay/gapless/protocol"
)

// relayFlags are the settings that serve and dev share.
type relayFlags struct {
	Listen         string     `default:"127.0.0.1:7480" help:"The address for clients."`
	AdminListen    string     `placeholder:"HOST:PORT" help:"The address for /metrics and /debug/pprof. Off unless given."`
	AllowOrigin    []string   `placeholder:"ORIGIN" help:"Let pages from this origin connect: https://app.example.com, https://*.example.com or *."`
	AllowHost      []string   `placeholder:"NAME" help:"Without tokens, also answer to this host name."`
	Retention      duration   `placeholder:"7d" help:"How long events are kept. For ever unless given."`
	Overflow       string     `default:"repair" enum:"repair,close" help:"What a gap does to a client that cannot repair: repair or close."`
	SyncedInterval duration   `default:"25s" help:"How often quiet subscribers' cursors are moved up. At most an eighth of --retention."`
	Drain          duration   `default:"5s" help:"How long a stopping relay waits for its clients."`
	LogLevel       slog.Level `default:"info" help:"The least that is logged: debug, info, warn or error."`
	LogFormat      string     `default:"text" enum:"text,json" help:"How the log is written: text or json."`

	Memory                *size    `group:"Limits" placeholder:"SIZE" help:"The bound of the whole process (default: 80% of the container's limit, else 2GiB)."`
	SendBuffer            size     `group:"Limits" default:"8MiB" help:"The events queued for one connection before it has a gap."`
	MaxEventSize          size     `group:"Limits" default:"1MiB" help:"The largest data that clients may publish. At most 1MiB."`
	MaxConnections        int      `group:"Limits" default:"50000" help:"WebSockets and SSE streams on this node."`
	MaxSubjectConnections int      `group:"Limits" default:"5000" help:"WebSockets and SSE streams of one subject on this node."`
	PublishRate           int      `group:"Limits" default:"500000" help:"Events a second from one subject, or without tokens from one connection."`
	HTTPBudget            size     `group:"Limits" default:"256MiB" name:"http-budget" help:"HTTP bodies and pages in progress. One subject may have half."`
	MaxHelloSize          size     `group:"Limits" default:"128KiB" help:"The first message of a WebSocket, where tokens are needed."`
	HelloTimeout          duration `group:"Limits" default:"10s" help:"How long a WebSocket may take to say HELLO."`
	HeaderTimeout         duration `group:"Limits" default:"10s" help:"How long a request's headers may take."`
	BodyTimeout           duration `group:"Limits" default:"60s" help:"How long a whole request may take to arrive."`
	PongTimeout           duration `group:"Limits" default:"120s" help:"How long a client without a heartbeat may leave pings unanswered."`
	WriteTimeout          duration `group:"Limits" default:"150s" help:"How long a client may accept no bytes."`
}

// Validate is called by kong.
func (f *relayFlags) Validate() error {
	switch {
	case f.Memory != nil && *f.Memory < memory.Minimum:
		return errors.New("--memory has no room for the largest request; give 128MiB or more")
	case f.MaxEventSize < 1 || f.MaxEventSize > protocol.MaxEventBytes:
		return errors.New("--max-event-size may only lower the limit; give a size from 1 to 1MiB")
	case min(f.SendBuffer, f.MaxHelloSize) < 1<<10:
		return errors.New("--send-buffer or --max-hello-size is too small; give 1KiB or more")
	case f.HTTPBudget < 2*protocol.MaxMessageBytes:
		return errors.New("--http-budget has no room for the largest request; give 8MiB or more")
	case min(f.MaxConnections, f.MaxSubjectConnections, f.PublishRate) < 1:
		return errors.New("--max-connections, --max-subject-connections and --publish-rate cannot be turned off; give 1 or more")
	case min(f.HelloTimeout, f.HeaderTimeout, f.BodyTimeout, f.PongTimeout, f.WriteTimeout, f.SyncedInterval) < duration(10*time.Millisecond):
		return errors.New("a timeout cannot be turned off; give --synced-interval and each --…-timeout 10ms or more")
	}
	return nil
}

func (f *relayFlags) config() relay.Config {
	log := f.logger()
	return relay.Config{
		Memory:       memoryBound(f.Memory, memlimit.FromCgroup, log),
		Listen:       f.Listen,
		AdminListen:  f.AdminListen,
		AllowOrigins: f.AllowOrigin,
		AllowHosts:   f.AllowHost,
		SendBuffer:   int(f.SendBuffer),
		MaxEventSize: int(f.MaxEventSize),
		Quotas: session.Quotas{
			Connections:        f.MaxConnections,
			SubjectConnections: f.MaxSubjectConnections,
			RequestBytes:       int(f.HTTPBudget),
			PublishRate:        f.PublishRate,
		},
		Sockets: ws.Config{
			CloseOnOverflow: f.Overflow == "close",
			MaxHelloBytes:   int(f.MaxHelloSize),
			HelloTimeout:    time.Duration(f.HelloTimeout),
			PongTimeout:     time.Duration(f.PongTimeout),
			WriteTimeout:    time.Duration(f.WriteTimeout),
			Drain:           time.Duration(f.Drain),
		},
		HeaderTimeout:  time.Duration(f.HeaderTimeout),
		BodyTimeout:    time.Duration(f.BodyTimeout),
		SyncedInterval: time.Duration(f.SyncedInterval),
		Retention:      time.Duration(f.Retention),
		Drain:          time.Duration(f.Drain),
		Logger:         log,
	}
}

func (f *relayFlags) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: f.LogLevel}
	if f.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}
