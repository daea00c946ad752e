package main

import (
	"context"

	"github.com/gapless-relay/gapless/internal/pgconfig"
)

type serveCmd struct {
	databaseFlags
	notifyFlag
	signingFlags
	JWKSURL      string `name:"jwks-url" placeholder:"URL" help:"Where the public keys that sign tokens are published."`
	StoredGrants bool   `help:"Add the rights that gapless.allow has stored to those of each token."`
	NoAuth       bool   `help:"Let anyone who can connect publish and read everything."`
	TLSCert      string `name:"tls-cert" type:"path" placeholder:"FILE" help:"Serve --listen over TLS, with this PEM certificate chain."`
	TLSKey       string `name:"tls-key" type:"path" placeholder:"FILE" help:"The certificate's private key."`
	Console      bool   `help:"Serve the web console at /. It needs a token like any other page."`
	relayFlags
}

func (*serveCmd) Help() string {
	return "Example:\n\n\tGAPLESS_JWT_SECRET=… gapless serve --database-url postgres://relay@db/app --listen :7480"
}

func (c *serveCmd) Run(ctx context.Context) (err error) {
	n := c.node()
	n.tlsCert, n.tlsKey = c.TLSCert, c.TLSKey
	config := &n.config
	config.JWTSecrets, config.JWKSURL, config.NoAuth = c.secrets(), c.JWKSURL, c.NoAuth
	config.JWTIssuer, config.JWTAudience, config.JWTClaim = c.JWTIssuer, c.JWTAudience, c.JWTClaim
	config.Console, config.StoredGrants = c.Console, c.StoredGrants
	switch err := config.Validate(); {
	case err != nil && c.NoAuth:
		return usagef("%v, and check the GAPLESS_ variables too", err)
	case err != nil:
		return usageError{err}
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return usagef("--tls-cert and --tls-key go together; give both or neither")
	}
	if config.Database, err = pgconfig.Parse(c.DatabaseURL); err != nil {
		return err
	}
	if c.NotifyURL != "" {
		if config.NotifyDatabase, err = pgconfig.Parse(c.NotifyURL); err != nil {
			return err
		}
	}
	return n.run(ctx, func(address, adminAddress string) {
		config.Logger.Info("serving", "listen", address, "admin", adminAddress, "tokens", !c.NoAuth, "memory_mib", config.Memory>>20)
	})
}
