package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gapless-relay/gapless/internal/pgconfig"
	"github.com/gapless-relay/gapless/internal/privatepg"
	"github.com/gapless-relay/gapless/migrations"
)

type devCmd struct {
	DataDir        string `type:"path" placeholder:"DIR" help:"Where the private Postgres keeps its data (default: gapless/dev in your data folder)."`
	DatabaseURL    string `type:"database" placeholder:"URL" help:"Migrate and use this database, instead of a private Postgres."`
	PostgresBin    string `type:"path" placeholder:"DIR" help:"The folder of initdb and postgres (default: the installed ones, else a download)."`
	PostgresMirror string `placeholder:"URL" help:"A Maven repository to download Postgres from, instead of the central one."`

	StoredGrants bool       `help:"Ask for tokens, and add the rights that gapless.allow has stored to theirs. It needs --jwt-secret."`
	JWTSecret    secretList `name:"jwt-secret" placeholder:"SECRET" help:"With --stored-grants, the HMAC secret of tokens, 32 bytes or more."`

	relayFlags
}

func (*devCmd) Help() string {
	return `The data and the database's URL are kept between runs. No token is needed, unless --stored-grants is given.

Example:

	gapless dev --data-dir ./.gapless`
}

func (c *devCmd) Run(ctx context.Context) error {
	dir, err := c.dataDir()
	switch {
	case c.StoredGrants && len(c.JWTSecret) == 0:
		return usagef("--stored-grants needs to know who clients are; give --jwt-secret, and make their tokens with \"gapless token\"")
	case err != nil && c.DatabaseURL == "":
		return err
	// A user who has exported the URL that dev printed still means the private Postgres.
	case c.DatabaseURL == "" || privatepg.Serves(dir, c.DatabaseURL):
		err = c.runPrivate(ctx, dir)
	case c.DataDir != "":
		return usagef("--data-dir is for a private Postgres, but --database-url (or GAPLESS_DATABASE_URL) names another; give only one")
	default:
		err = c.serve(ctx, c.DatabaseURL, "  Database  the one of --database-url or GAPLESS_DATABASE_URL\n")
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil // interrupted while starting
	}
	return err
}

func (c *devCmd) dataDir() (string, error) {
	if c.DataDir != "" {
		return c.DataDir, nil
	}
	dir, err := privatepg.DefaultDir()
	if err != nil {
		return "", fmt.Errorf("%w; name one with --data-dir", err)
	}
	return dir, nil
}

func (c *devCmd) runPrivate(ctx context.Context, dir string) (err error) {
	postgres, err := privatepg.Open(ctx, privatepg.Config{Dir: dir, BinDir: c.PostgresBin, Mirror: c.PostgresMirror, Log: c.logger()})
	if errors.Is(err, privatepg.ErrInUse) {
		return fmt.Errorf("another \"gapless dev\" is using %s; stop it, or give this one its own --data-dir and --listen", dir)
	}
	if err != nil {
		return err
	}
	// Deferred, so that the relay has its database while it drains.
	defer func() { err = errors.Join(err, postgres.Close()) }()
	if err := postgres.Start(ctx); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	exited := postgres.Exited()
	go func() {
		select {
		case <-exited:
			cancel()
		case <-ctx.Done():
		}
	}()
	err = c.serve(ctx, postgres.URL(), fmt.Sprintf("  Data      %[2]s\n  Database  %[1]s\n  SQL       psql '%[1]s'\n", postgres.URL(), dir))
	select {
	case <-exited:
		return fmt.Errorf("the private Postgres stopped unexpectedly; see %s, and run \"gapless dev\" again", postgres.LogPath())
	default:
		return err
	}
}

func (c *devCmd) serve(ctx context.Context, databaseURL, aboutDatabase string) (err error) {
	n := c.node()
	n.config.NoAuth, n.config.AllowLocalOrigins, n.config.Console = !c.StoredGrants, true, true
	if c.StoredGrants {
		n.config.StoredGrants, n.config.JWTSecrets = true, (&signingFlags{JWTSecret: c.JWTSecret}).secrets()
	}
	n.prepare = func(ctx context.Context) error { return c.migrate(ctx, databaseURL) }
	if n.config.Database, err = pgconfig.Parse(databaseURL); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	return n.run(ctx, func(address, adminAddress string) {
		// Not the log, which must never hold the database's password.
		if _, err := fmt.Print(devGreeting(address, adminAddress, aboutDatabase, c.StoredGrants)); isClosedPipe(err) {
			stop()
		}
	})
}

// migrate also finishes an upgrade, since dev is its database's only node.
func (c *devCmd) migrate(ctx context.Context, databaseURL string) error {
	change, err := migrations.Up(ctx, databaseURL, migrations.Roles{})
	if err != nil {
		return err
	}
	for _, rights := range change.Revoked {
		c.logger().Warn("took rights from a role that `gapless migrate up` was never given; name it there if it needs them", "rights", rights)
	}
	finished, err := migrations.Finish(ctx, databaseURL)
	if finished {
		c.logger().Info("finished the upgrade; v0.1.0 can no longer use this database")
	}
	return err
}

func devGreeting(addr, adminAddr, aboutDatabase string, tokens bool) string {
	asks := "no token"
	if tokens {
		asks = "tokens: put one from \"gapless token\" in GAPLESS_TOKEN"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Gapless is running, and asks for %[2]s.\n\n  Console   http://%[1]s/\n  Relay     http://%[1]s\n  WebSocket ws://%[1]s/v1/ws\n", addr, asks)
	if adminAddr != "" {
		fmt.Fprintf(&text, "  Admin     http://%s\n", adminAddr)
	}
	text.WriteString(aboutDatabase)

	program, url := os.Args[0], ""
	if strings.Contains(program, "go-build") {
		program = "go run ./cmd/gapless"
	}
	if addr != "127.0.0.1:7480" {
		url = " --url " + addr
	}
	fmt.Fprintf(&text, `
Try these in other terminals:

  %[1]s sub%[2]s 'demo.*'
  echo '{"hello":"world"}' | %[1]s pub%[2]s demo.greetings
  %[1]s history%[2]s 'demo.*'

Ctrl-C stops it.
`, program, url)
	return text.String()
}
