package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/gapless-relay/gapless/internal/auth"
)

// signingFlags are the settings that token and serve must agree on.
type signingFlags struct {
	JWTSecret   secretList `name:"jwt-secret" placeholder:"SECRET" help:"An HMAC secret of 32 bytes or more. Repeat it to rotate; the first one signs. In the variable, separate them with commas."`
	JWTIssuer   string     `name:"jwt-issuer" placeholder:"ISS" help:"The \"iss\" that tokens must have."`
	JWTAudience string     `name:"jwt-audience" placeholder:"AUD" help:"The \"aud\" that tokens must have, or without one their \"client_id\"."`
	JWTClaim    string     `name:"jwt-claim" placeholder:"NAME" help:"The claim that holds a token's rights (default: gapless)."`
}

// A secretList takes one secret from each use of its flag.
type secretList []string

// Decode replaces kong's decoder, which would refuse a secret that starts with a
// dash, and quote it in the error.
func (l *secretList) Decode(ctx *kong.DecodeContext) error {
	token := ctx.Scan.Pop()
	if token.IsEOL() || token.InferredType() == kong.FlagToken {
		return errors.New("the secret is missing; write --jwt-secret=SECRET")
	}
	*l = append(*l, token.String())
	return nil
}

func (f *signingFlags) secrets() []string {
	secrets := f.JWTSecret
	// Only the variable is split at commas, since it cannot be repeated as the flag can.
	if len(secrets) == 1 && secrets[0] == os.Getenv(variablePrefix+"JWT_SECRET") {
		secrets = strings.Split(secrets[0], ",")
	}
	return secrets
}

type tokenCmd struct {
	Subject string `arg:"" help:"Whom the token is for. It becomes the \"from\" of their events."`
	signingFlags
	Publish   []string `placeholder:"PATTERN" help:"Allow publishing both kinds of event here."`
	Subscribe []string `placeholder:"PATTERN" help:"Allow reading these streams."`
	Ephemeral []string `placeholder:"PATTERN" help:"Allow publishing only ephemeral events here."`
	Erase     []string `placeholder:"PATTERN" help:"Allow erasing events from these streams. Nodes of v0.1.0 refuse such a token."`
	End       []string `placeholder:"PATTERN" help:"Allow ending these streams with a final event, where --publish allows them too. Nodes of v0.1.0 refuse such a token."`
	Presence  []string `placeholder:"PATTERN" help:"Allow joining these streams as a member. Nodes of v0.1.0 refuse such a token."`
	Consume   []string `placeholder:"PATTERN" help:"Allow working for the consumers of these names, and listing them. Nodes of v0.1.0 refuse such a token."`
	TTL       duration `name:"ttl" default:"1h" help:"How long the token lasts."`
}

func (*tokenCmd) Help() string {
	return "With no rights, it is for a relay with --stored-grants, which adds those of \"gapless allow\".\n\n" +
		"Example:\n\n\tGAPLESS_JWT_SECRET=… gapless token user-42 --subscribe 'chat.*' --publish chat.general --ttl 12h"
}

func (c *tokenCmd) Run() error {
	if len(c.JWTSecret) == 0 {
		return usagef("there is no secret to sign with; give the relay's with --jwt-secret or GAPLESS_JWT_SECRET")
	} else if time.Duration(c.TTL) < time.Second {
		return usagef("--ttl is under a second, which a token cannot express; give 1s or more")
	}
	access := auth.Access{Publish: c.Publish, Subscribe: c.Subscribe, Ephemeral: c.Ephemeral, Erase: c.Erase, End: c.End, Presence: c.Presence, Consume: c.Consume}
	config := auth.Config{Secrets: c.secrets(), Issuer: c.JWTIssuer, Audience: c.JWTAudience, Claim: c.JWTClaim, Names: flagOf}
	token, err := auth.Sign(config, c.Subject, access, time.Duration(c.TTL))
	if err != nil {
		return usagef("%v", err)
	}
	if len(c.Publish)+len(c.Subscribe)+len(c.Ephemeral)+len(c.Erase)+len(c.Presence)+len(c.Consume) == 0 {
		notef("this token has no rights of its own, so it needs a relay with --stored-grants; for any other, add --subscribe or --publish")
	} else if len(c.End) > 0 && len(c.Publish) == 0 {
		notef("warning: a final event is a publish too, so --end alone allows none; add --publish")
	} else if len(c.Consume) > 0 && len(c.Subscribe) == 0 {
		notef("warning: a worker must also be allowed to read its consumer's streams, so --consume alone only lists; add --subscribe")
	}
	_, err = fmt.Fprintln(stdout{}, token)
	return err
}
