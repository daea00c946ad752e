package main

import (
	"context"

	"github.com/gapless-relay/gapless/internal/relay"
)

type serveCmd struct {
	databaseFlags
	notifyFlag
	signingFlags
	JWKSURL string `name:"jwks-url" placeholder:"URL" help:"Where the public keys that sign tokens are published."`
	NoAuth  bool   `help:"Let anyone who can connect publish and read everything."`
	TLSCert string `name:"tls-cert" type:"path" placeholder:"FILE" help:"Serve --listen over TLS, with this PEM certificate chain."`
	TLSKey  string `name:"tls-key" type:"path" placeholder:"FILE" help:"The certificate's private key."`
	Console bool   `help:"Serve the web console at /. It needs a token like any other page."`
	relayFlags
}

func (*serveCmd) Help() string {
	return "Example:\n\n\tGAPLESS_JWT_SECRET=… gapless serve --database-url postgres://relay@db/app --listen :7480"
}

func (c *serveCmd) Run(ctx context.Context) error {
	tokens := len(c.JWTSecret) > 0 || c.JWKSURL != ""
	switch {
	case !tokens && !c.NoAuth:
		return usagef("say how clients authenticate: with --jwt-secret or --jwks-url, or with --no-auth to let anyone who can connect do everything")
	case tokens && c.NoAuth:
		return usagef("--no-auth contradicts --jwt-secret and --jwks-url; give only one, and check the GAPLESS_ variables too")
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return usagef("--tls-cert and --tls-key go together; give both or neither")
	}
	config := c.config()
	config.DatabaseURL, config.NotifyURL, config.TLSCert, config.TLSKey = c.DatabaseURL, c.NotifyURL, c.TLSCert, c.TLSKey
	config.Console = c.Console
	if tokens {
		config.Auth = new(c.authConfig())
		config.Auth.JWKSURL = c.JWKSURL
	}
	return runRelay(ctx, config, func(r *relay.Relay) {
		config.Logger.Info("serving", "listen", r.Addr(), "admin", r.AdminAddr(), "tokens", tokens, "memory_mib", config.Memory>>20)
	})
}

// runRelay serves until the context ends.
func runRelay(ctx context.Context, config relay.Config, ready func(*relay.Relay)) error {
	limitRuntime(config.Memory)
	r, err := relay.Start(ctx, config)
	if err != nil && ctx.Err() != nil {
		return nil // stopped while starting
	} else if err != nil {
		return explainDatabase(err)
	}
	ready(r)
	return r.Run(ctx)
}
